/* What the algorithms within a node have in common.
 *
 * Data passes through the boxes in chunks, one step for each, so memory is bounded and stays in the cache. */
#ifndef CLIENT_COLLECTIVE_BOXES_H
#define CLIENT_COLLECTIVE_BOXES_H

#include "client/collective/local.h"

/* Unlike memcpy, it lets an empty part start past its buffer's end. */
static inline void copy(char *to, size_t to_offset, const char *from, size_t from_offset, size_t bytes)
{
    if (bytes > 0)
        memcpy(to + to_offset, from + from_offset, bytes);
}

static inline coord_status end_step(struct node *node, bool last, enum audience audience)
{
    return last && audience == FOR_LEADER ? node_arrive(node) : node_sync(node);
}

static inline bool gets_result(const struct node *node, enum audience audience)
{
    return audience == FOR_ALL || (audience == FOR_LEADER && node->rank == 0);
}

/* A box with a stripe of blocks has a slot for each rank but its writer. */
static inline size_t slot_of(int reader, int writer)
{
    return reader - (reader > writer);
}

/* Fills the slots, of `width` bytes each, with the stripe at `at` of the other ranks' blocks. */
static inline void pack_stripe(const struct node *node, char *box, const char *in, const size_t *cuts, size_t at,
                               size_t width)
{
    for (int rank = 0; rank < node->size; rank++)
        if (rank != node->rank)
            copy(box, slot_of(rank, node->rank) * width, in, cuts[rank] + at,
                 stripe_part(cuts[rank + 1] - cuts[rank], at, width));
}

#endif
