/* The two sockets on which a worker awaits its peers, and their addresses. */
#ifndef CLIENT_LINK_LISTENER_H
#define CLIENT_LINK_LISTENER_H

#include "client/link/link.h"
#include "proto/base/address.h"
#include "proto/coord.pb-c.h"

struct link_listener {
    int tcp, local;
    struct link_endpoint endpoint;
    atomic_int claims; /* calls of link_connect under way, to which a standing connector leaves the sockets */
};

/* Listens on `address` alone, on a port from low to high (0 and 0: any), and on an abstract Unix socket. If `address`
 * is not this host's own, as behind NAT, it listens on every address of that family. Fills in `endpoint`. */
coord_status link_listen(const char *address, uint16_t low, uint16_t high, struct link_listener **listener,
                         struct link_endpoint *endpoint);

/* Accepts NULL. */
void link_listener_free(struct link_listener *listener);

void endpoint_from_wire(struct link_endpoint *endpoint, const Wire__Endpoint *wire);

/* The endpoint's Unix socket if `local`, else its TCP port. False if it is malformed. */
bool endpoint_address(const struct link_endpoint *endpoint, bool local, struct address *address);

/* The same for a message. Returns `out`. */
char *endpoint_text(const struct link_endpoint *endpoint, bool local, char out[ADDRESS_TEXT]);

#endif
