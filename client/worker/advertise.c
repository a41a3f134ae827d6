#include "client/worker/advertise.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

/* Leaves `address` as it is if this network namespace has only loopback. */
static void find_outer_address(struct address *address)
{
    struct ifaddrs *all;
    if (getifaddrs(&all))
        return;
    for (const struct ifaddrs *each = all; each && address->storage.ss_family == AF_UNIX; each = each->ifa_next) {
        const struct sockaddr *found = each->ifa_addr;
        if (!found || (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
            continue;
        bool six = found->sa_family == AF_INET6 && !((const struct sockaddr_in6 *)found)->sin6_scope_id;
        if (six || found->sa_family == AF_INET) {
            address->length = six ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
            memcpy(&address->storage, found, address->length);
        }
    }
    freeifaddrs(all);
}

/* The address with which we reach the daemon is one that works, whatever the host's name resolves to. A worker that
 * came by the Unix socket takes loopback, unless it is in a container with a loopback of its own. */
void advertise_choose(const struct settings *settings, struct session *session, char out[LINK_ADDRESS])
{
    struct address ours;
    char text[ADDRESS_TEXT], daemons[ADDRESS_TEXT];
    session_origin(session, &ours, daemons);
    if (ours.storage.ss_family == AF_UNIX && *daemons && strcmp(daemons, address_network(text)) != 0)
        find_outer_address(&ours);
    const char *address = *settings->advertise                ? settings->advertise
                          : ours.storage.ss_family == AF_UNIX ? "127.0.0.1"
                                                              : address_format(&ours, false, text);
    snprintf(out, LINK_ADDRESS, "%.*s", LINK_ADDRESS - 1, address);
}
