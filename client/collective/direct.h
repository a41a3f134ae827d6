/* A gather or scatter of large blocks, in a team in which each node has one rank. Each block goes between the callers'
 * own buffers, by a route of its own, and only a node that passes one on puts it in the stage. */
#ifndef CLIENT_COLLECTIVE_DIRECT_H
#define CLIENT_COLLECTIVE_DIRECT_H

#include "client/collective/stages.h"

/* The team's blocks must be cut, and its ranks must have agreed on the call. The root's own block is not moved. */
coord_status direct_move(struct team *team, bool gathers, const char *in, char *out, int root);

#endif
