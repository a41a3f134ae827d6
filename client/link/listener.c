#include "client/link/listener.h"

#include "client/base/descriptor.h"
#include "client/base/error.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

/* Without a host, it gives the wildcard address of `family`. */
static bool numeric_address(const char *host, int family, unsigned port, struct address *address)
{
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV | AI_PASSIVE,
                                     .ai_family = family,
                                     .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(host, service, &hints, &found) != 0)
        return false;
    memcpy(&address->storage, found->ai_addr, found->ai_addrlen);
    address->length = found->ai_addrlen;
    freeaddrinfo(found);
    return true;
}

void endpoint_from_wire(struct link_endpoint *endpoint, const Wire__Endpoint *wire)
{
    snprintf(endpoint->address, sizeof endpoint->address, "%s", wire->address);
    snprintf(endpoint->socket, sizeof endpoint->socket, "%s", wire->socket);
    endpoint->port = (uint16_t)wire->port;
}

bool endpoint_address(const struct link_endpoint *endpoint, bool local, struct address *address)
{
    if (!local)
        return numeric_address(endpoint->address, AF_UNSPEC, endpoint->port, address);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    size_t length = strnlen(endpoint->socket, LINK_SOCKET);
    memcpy(name.sun_path + 1, endpoint->socket, length);
    memcpy(&address->storage, &name, sizeof name);
    address->length = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    return length > 0;
}

char *endpoint_text(const struct link_endpoint *endpoint, bool local, char out[ADDRESS_TEXT])
{
    if (local)
        snprintf(out, ADDRESS_TEXT, "@%s", endpoint->socket);
    else
        snprintf(out, ADDRESS_TEXT, strchr(endpoint->address, ':') ? "[%s]:%u" : "%s:%u", endpoint->address,
                 endpoint->port);
    return out;
}

/* Returns the socket, or -1 with errno set. */
static int listen_on(const struct address *address)
{
    int fd = descriptor_open(socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return -1;
    /* A narrow range of ports must not be used up by the closed links of earlier jobs. */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, (const struct sockaddr *)&address->storage, address->length) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    descriptor_close(fd);
    return -1;
}

static coord_status listen_tcp(struct link_listener *listener, const char *host, unsigned low, unsigned high)
{
    struct address address;
    for (unsigned port = low; listener->tcp < 0; port++) {
        if (port > high)
            return fail(COORD_ERR_SYSTEM, "no port from %u to %u is free on %s; widen COORD_PORTS", low, high, host);
        if (strlen(host) >= LINK_ADDRESS || !numeric_address(host, AF_UNSPEC, port, &address))
            return fail(COORD_ERR_ARGUMENT, "cannot await peers on \"%s\": it is not an IP address", host);
        listener->tcp = listen_on(&address);
        if (listener->tcp < 0 && errno == EADDRNOTAVAIL &&
            numeric_address(NULL, address.storage.ss_family, port, &address))
            listener->tcp = listen_on(&address);
        if (listener->tcp < 0 && errno != EADDRINUSE)
            return fail(COORD_ERR_SYSTEM, "cannot await peers on %s, port %u: %m", host, port);
    }
    if (getsockname(listener->tcp, (struct sockaddr *)&address.storage, &address.length) != 0)
        return fail(COORD_ERR_SYSTEM, "cannot tell which port we have on %s: %m", host);
    struct sockaddr_in bound; /* IPv6 keeps its port in the same place */
    memcpy(&bound, &address.storage, sizeof bound);
    listener->endpoint.port = ntohs(bound.sin_port);
    snprintf(listener->endpoint.address, LINK_ADDRESS, "%s", host);
    return COORD_OK;
}

static coord_status listen_local(struct link_listener *listener)
{
    uint64_t random[2];
    struct address address;
    if (getentropy(random, sizeof random) != 0)
        return fail(COORD_ERR_SYSTEM, "cannot get random bytes: %m");
    snprintf(listener->endpoint.socket, LINK_SOCKET, "coordclient-%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    endpoint_address(&listener->endpoint, true, &address);
    listener->local = listen_on(&address);
    return listener->local < 0 ? fail(COORD_ERR_SYSTEM, "cannot await peers on a Unix socket: %m") : COORD_OK;
}

coord_status link_listen(const char *address, uint16_t low, uint16_t high, struct link_listener **listener,
                         struct link_endpoint *endpoint)
{
    *listener = NULL;
    struct link_listener *made = malloc(sizeof *made);
    if (!made)
        return fail_memory();
    *made = (struct link_listener){.tcp = -1, .local = -1};
    coord_status status = listen_tcp(made, address, low, high);
    if (status == COORD_OK)
        status = listen_local(made);
    if (status != COORD_OK) {
        link_listener_free(made);
        return status;
    }
    *endpoint = made->endpoint;
    *listener = made;
    return COORD_OK;
}

void link_listener_free(struct link_listener *listener)
{
    if (!listener)
        return;
    /* This frees the port even if a child that was forked a moment ago has not closed its copy yet. */
    if (listener->tcp >= 0)
        shutdown(listener->tcp, SHUT_RDWR);
    descriptor_close(listener->tcp);
    descriptor_close(listener->local);
    free(listener);
}
