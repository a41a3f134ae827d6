/* The read-only HTTP listener: health, metrics, status as JSON, and one page that draws it. */
#ifndef DAEMON_OPS_HTTP_H
#define DAEMON_OPS_HTTP_H

#include "daemon/net/net.h"

#include <event2/http.h>

/* Serves a listening socket, which stays the caller's. Free the result with evhttp_free. NULL if memory ran out. */
struct evhttp *http_serve(struct net *net, int fd);

#endif
