/* Listening sockets: binding them, and accepting without ever spinning. */
#ifndef DAEMON_NET_LISTENER_H
#define DAEMON_NET_LISTENER_H

#include "daemon/net/net.h"

struct listener {
    struct net *net;
    const struct protocol *protocol; /* NULL if the caller accepts by itself */
    int fd;
    struct address address;  /* as bound */
    char text[ADDRESS_TEXT]; /* the same; empty when off */
    /* The rest is private. */
    bool owns_path;
    struct event *readable, *resume;
    struct log_limit complaints;
};

/* The caller zeroes a listener and fills in its first two fields. Then it either binds it, or gives it a socket that is
 * already listening. On failure these return false and set errno. A Unix socket's path appears only once it takes
 * connections, and replaces a socket that nobody listens on. */
bool listener_bind(struct listener *listener, const struct address *address, mode_t mode);
bool listener_adopt(struct listener *listener, int fd);

/* Leaves new connections in the kernel's queue for a while. */
void listener_pause(struct listener *listener, int64_t ms);

/* Accepts a listener that is off. */
void listener_close(struct listener *listener);

#endif
