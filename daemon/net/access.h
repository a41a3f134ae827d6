/* Who is at the other end of a connection, and whether they may come in. docs/security.md has the rules. */
#ifndef DAEMON_NET_ACCESS_H
#define DAEMON_NET_ACCESS_H

#include "daemon/net/net.h"
#include "proto/codes.h"
#include "proto/frame.h"

/* For a stranger whose first bytes are `header`. Sets conn->caller and returns 0, or else a code and its sentence. */
enum code access_check(struct conn *conn, const uint8_t header[FRAME_HEADER], const char **why);

#endif
