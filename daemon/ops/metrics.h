/* Prometheus's text format. The set of series is fixed: none has a job, a host or a user's text as a label. */
#ifndef DAEMON_OPS_METRICS_H
#define DAEMON_OPS_METRICS_H

#include "daemon/net/net.h"

void metrics_write(const struct net *net, struct evbuffer *out);

#endif
