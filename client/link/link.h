/* Authenticated stream sockets between the members of one generation. */
#ifndef CLIENT_LINK_LINK_H
#define CLIENT_LINK_LINK_H

#include "client/link/alarm.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    LINK_ADDRESS = 64,
    LINK_SOCKET = 48,
    LINK_LABEL = 320,
    LINK_SECRET = 32
};

struct link_endpoint {
    char address[LINK_ADDRESS]; /* numeric, IPv4 or IPv6 */
    uint16_t port;
    char socket[LINK_SOCKET]; /* a random abstract Unix socket's name, printable, without the leading NUL */
};

struct link_listener;

/* Listens on `address` alone, on a port from low to high (0 and 0: any), and on an abstract Unix socket. If `address`
 * is not this host's own, as behind NAT, it listens on every address of that family. Fills in `endpoint`. */
coord_status link_listen(const char *address, uint16_t low, uint16_t high, struct link_listener **listener,
                         struct link_endpoint *endpoint);
void link_listener_free(struct link_listener *listener);

struct link_self {
    uint64_t job;
    uint32_t generation;
    int rank;               /* in the job */
    char label[LINK_LABEL]; /* "rank 3 (host b, pid 12)" */
    uint8_t secret[LINK_SECRET];
};

struct link_peer {
    int rank; /* in the job */
    char label[LINK_LABEL];
    uint64_t channel; /* tells apart several links between the same two ranks; both ends give the same number */
    bool local;       /* by Unix socket rather than TCP */
    bool dial;        /* we dial `endpoint`; otherwise the peer dials us */
    struct link_endpoint endpoint;
    int fd; /* the result: non-blocking and close-on-exec; the caller closes it */
};

/* Makes all the links at once. Each end proves that it holds the secret without sending it; strangers are dropped and
 * delay nobody. On failure no link stays open: COORD_ERR_LINK names both ends and the address, also when the deadline
 * passes, and COORD_ERR_INTERRUPTED means that the alarm was raised. */
coord_status link_connect(struct link_listener *listener, const struct link_self *self, struct link_peer *peers,
                          size_t count, struct alarm *alarm, int64_t deadline);

/* Whether this process may make the memory that a node shares. */
bool link_can_share(void);

/* Makes zeroed memory that can be passed to other processes. Its pages are reserved and its size is sealed, so no
 * access to it can raise SIGBUS. The caller closes *fd. */
coord_status link_memory_new(size_t size, int *fd);

/* Maps such memory for reading and writing, after checking its seal and size. The caller unmaps it. */
coord_status link_memory_map(int fd, size_t size, void **memory);

/* Pass a descriptor over a local link. They fail as link_connect does. */
coord_status link_send_fd(int link, int fd, struct alarm *alarm, int64_t deadline);
coord_status link_receive_fd(int link, int *fd, struct alarm *alarm, int64_t deadline);

#endif
