/* A team's insides, and the collectives as stages: up to each node's leader, among the leaders, and down again. */
#ifndef CLIENT_COLLECTIVE_STAGES_H
#define CLIENT_COLLECTIVE_STAGES_H

#include "client/collective/net.h"
#include "client/collective/node.h"

struct team {
    struct team_shape shape;
    struct operation operation;
    struct node node;
    struct net net;
    coord_status failure; /* the first; it is final */
    _Atomic uint64_t operations, bytes;
    _Atomic(const char *) call;

    int32_t *node_of; /* by rank */
    int *members;     /* all ranks, by node and then by rank */
    int *node_starts; /* where each node starts in `members`, and where the last one ends */

    /* For calls with blocks: where each rank's block starts in the caller's buffer; where each place of the
     * schedule, and each local rank's block, starts in the stage. */
    size_t *blocks, *place_cuts, *local_cuts;
    struct scratch stage;
};

/* Runs the operation that has begun. An allreduce needs no map of ranks to nodes.
 * It starts the stopwatch, which the caller stops. */
coord_status stages_run(struct team *team, const struct collective *call);

#endif
