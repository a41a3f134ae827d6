/* The algorithms within a node of two ranks or more.
 *
 * `cuts` says where each local rank's block starts in a buffer, and where the last one ends. */
#ifndef CLIENT_COLLECTIVE_LOCAL_H
#define CLIENT_COLLECTIVE_LOCAL_H

#include "client/collective/node.h"

/* Who gets a result. With FOR_LEADER the last step is left between node_arrive and node_release: the leader goes on
 * among the nodes, and then all call local_release. */
enum audience {
    FOR_ALL,
    FOR_OTHERS, /* as FOR_ALL, which the other ranks may give, but this rank's output is not written */
    FOR_LEADER
};

enum local_algorithm {
    LOCAL_WHOLE,  /* each rank that wants the result folds all the inputs: one step */
    LOCAL_SLICED, /* each rank folds one slice of them, and copies the others' results: two steps */
    LOCAL_RELAY   /* slices pass from rank to rank: the least copying, but a step for each rank */
};

/* The choice settles the order of folding, so it depends on the sizes and the type alone. */
enum local_algorithm local_choose(const struct node *node, size_t bytes, bool widens);

coord_status local_reduce(struct node *node, const char *in, char *out, size_t bytes, enum audience audience);

/* `own` is this rank's block. If the rank gets the result, that must already be in its place in `buffer`.
 * `has_one_reader` says that only one rank gets it. */
coord_status local_gather(struct node *node, const char *own, char *buffer, const size_t *cuts, enum audience audience,
                          bool has_one_reader);

coord_status local_broadcast(struct node *node, char *buffer, size_t bytes, int root);

/* Gives each rank but the root its block of the root's `in`. */
coord_status local_scatter(struct node *node, const char *in, char *out, const size_t *cuts, int root);

/* Moves all blocks but each rank's own, unless the balance turns out not to be 0. */
coord_status local_all_to_all(struct node *node, struct trade *trade);

/* Broadcasts from the leader, finishing the step that FOR_LEADER left. */
coord_status local_release(struct node *node, char *buffer, size_t bytes);

coord_status local_reduce_scatter(struct node *node, const char *in, char *out, const size_t *cuts);

/* How much of a block of `size` bytes lies in the stripe of `width` bytes at `offset`. */
static inline size_t stripe_part(size_t size, size_t offset, size_t width)
{
    return size <= offset ? 0 : size - offset < width ? size - offset : width;
}

size_t largest_block(const size_t *cuts, int count);

#endif
