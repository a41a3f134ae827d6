/* Who links with whom. The daemon applies these rules to a job, and workers apply them to their subgroups. */
#ifndef PROTO_TOPOLOGY_H
#define PROTO_TOPOLOGY_H

#include "proto/coord.pb-c.h"

#include <stdbool.h>

/* The caller fills in the first two fields of each rank's member; topology_build fills in the rest. */
struct topology_member {
    const Wire__Identity *identity;
    const Wire__Endpoint *endpoint;
    int node, local_rank, local_size;
    int next_local; /* the node's next rank, or -1 */
    int parent;     /* in the spanning tree, or -1 */
    int children[2];
};

struct topology {
    int size, nodes;
    struct topology_member *members; /* by rank */
    int *leaders;                    /* by node */
};

/* Allocates the members for the caller to fill in. NULL if memory ran out. */
struct topology *topology_new(int size);
void topology_free(struct topology *topology);

/* Groups the ranks into nodes, and builds a binary tree of logarithmic depth, rooted at rank 0, in which each host has
 * one link upward. The result depends on ranks and identities alone. False if memory ran out. */
bool topology_build(struct topology *topology);

/* One rank's placement, without secret and layout. A node's leader links with the leaders at every distance that is a
 * power of two, in both directions round the ring of nodes: enough for butterflies, rings and binomial trees.
 * The result borrows the members' strings and is released with free(). NULL if memory ran out. */
Wire__Placement *topology_place(const struct topology *topology, int rank);

/* Whether two workers are of one node, and so link by Unix socket. */
bool topology_share_memory(const Wire__Identity *a, const Wire__Identity *b);

/* Whether `rank` dials `other_rank`; if not, the other dials it. */
bool topology_dials(int rank, const Wire__Endpoint *own, int other_rank, const Wire__Endpoint *other, bool local);

#endif
