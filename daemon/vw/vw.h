/* Vowpal Wabbit's rendezvous, as its spanning_tree server speaks it, on the core's jobs. */
#ifndef DAEMON_VW_VW_H
#define DAEMON_VW_VW_H

#include "daemon/net/net.h"

extern const struct protocol VW_PROTOCOL;

#endif
