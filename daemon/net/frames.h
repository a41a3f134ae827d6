/* Our own protocol: frames to the core's requests, and its replies back to frames. */
#ifndef DAEMON_NET_FRAMES_H
#define DAEMON_NET_FRAMES_H

#include "daemon/net/net.h"

extern const struct protocol FRAMES_PROTOCOL;

#endif
