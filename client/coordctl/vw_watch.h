/* A process that vw-args leaves behind to look after the node that is started with its arguments.
 *
 * In `vw $(coordctl vw-args) --ftrl`, only VW's own command line shows what it was asked to do. And a node first meets
 * the daemon when its first pass ends, so until then only its host can tell a slow node from one that has gone. */
#ifndef CLIENT_COORDCTL_VW_WATCH_H
#define CLIENT_COORDCTL_VW_WATCH_H

#include "client/coordctl/place.h"

/* The strings are the values of VW's options, by which the node is recognised. */
struct vw_node {
    const char *port, *unique_id, *number;
    struct place place;
    uint64_t job;    /* the open job that the node belongs to, or 0 */
    bool may_be_fed; /* that job has input, and our standard input, which the node will inherit, is a pipe */
};

/* Closes the invocation's session, and forks. */
coord_status vw_watch_start(struct invocation *invocation, const struct vw_node *node);

#endif
