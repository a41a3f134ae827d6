/* Reductions within a node. */
#include "client/collective/boxes.h"
#include "client/collective/tuning.h"

#include <sys/param.h>

/* Folds the part at `offset` of the other ranks' boxes with our own bytes, which need not pass through a box. */
static void fold(struct node *node, uint64_t step, size_t filled, size_t offset, const char *own, char *out, char *also,
                 size_t bytes)
{
    for (int rank = 0; rank < node->size; rank++)
        node->inputs[rank] = rank == node->rank ? own : node_box(node, rank, step, filled) + offset;
    reduce(&node->operation->reduction, out, also, node->inputs, node->size, bytes);
}

static coord_status reduce_whole(struct node *node, const char *in, char *out, size_t bytes, enum audience audience)
{
    uint64_t step = node->step + 1;
    if (audience != FOR_LEADER || node->rank != 0)
        copy(node_box(node, node->rank, step, bytes), 0, in, 0, bytes);
    coord_status status = end_step(node, true, audience);
    if (status == COORD_OK && gets_result(node, audience))
        fold(node, step, bytes, 0, in, out, NULL, bytes);
    return status;
}

/* What a slice's size is a multiple of. */
static size_t grain_of(const struct node *node)
{
    size_t unit = node->operation->reduction.unit;
    return TUNING.slice_grain % unit ? unit : TUNING.slice_grain;
}

/* Each rank reduces one slice of every chunk. In one step its box holds its input to the others' slices of this chunk
 * and, in the gap that its own slice leaves, its result for the chunk before. */
static coord_status reduce_sliced(struct node *node, const char *in, char *out, size_t bytes, enum audience audience)
{
    size_t grain = grain_of(node), full = node->box_size;
    size_t width = MAX(MIN(howmany(bytes, node->size * grain), full / node->size / grain), 1) * grain;
    int slices = (int)MIN((size_t)node->size, full / width), me = node->rank;
    size_t chunk = slices * width, mine = me * width;
    coord_status status = COORD_OK;
    for (size_t at = 0; at < bytes + chunk && status == COORD_OK; at += chunk) {
        uint64_t step = node->step + 1;
        char *box = node_box(node, me, step, full);
        size_t before = at - chunk, reduced = at > 0 && me < slices ? stripe_part(bytes, before + mine, width) : 0;
        if (reduced > 0)
            fold(node, step - 1, full, mine, in + before + mine, box + mine,
                 gets_result(node, audience) ? out + before + mine : NULL, reduced);
        for (int i = 0; i < slices; i++)
            if (i != me)
                copy(box, i * width, in, at + i * width, stripe_part(bytes, at + i * width, width));
        status = end_step(node, at >= bytes, audience);
        for (int i = 0; i < slices && at > 0 && status == COORD_OK && gets_result(node, audience); i++)
            if (i != me)
                copy(out, before + i * width, node_box(node, i, step, full), i * width,
                     stripe_part(bytes, before + i * width, width));
    }
    return status;
}

/* These two are a relay's only readings of the input, so a call's factor takes no pass of its own. */
static void start_box(const struct reduction *reduction, char *box, const char *own, size_t bytes)
{
    if (reduction->weigh)
        reduce_weighted(reduction, box, NULL, NULL, own, bytes);
    else
        memcpy(box, own, bytes);
}

static void add_to_box(const struct reduction *reduction, const char *box, const char *own, char *out, char *also,
                       size_t bytes)
{
    if (reduction->weigh)
        reduce_weighted(reduction, out, also, box, own, bytes);
    else
        reduce(reduction, out, also, (const char *[]){box, own}, 2, bytes);
}

/* Reduces the same stripe of every block. Each travels in a box from rank to rank, which add their parts to it, and
 * ends with its owner. This rank's result goes to `out` and, to be `shared` by a further node_pass, to its box too.
 * Then `out` may be NULL. */
static coord_status relay(struct node *node, const char *in, const size_t *cuts, size_t at, size_t width, char *out,
                          bool shared)
{
    int me = node->rank, next = (me + 1) % node->size, block = next;
    const struct reduction *reduction = &node->operation->reduction;
    size_t part = stripe_part(cuts[block + 1] - cuts[block], at, width);
    if (part > 0)
        start_box(reduction, node_box(node, me, node->step + 1, node->box_size), in + cuts[block] + at, part);
    while (block != me) {
        coord_status status = block == next ? node_sync(node) : node_pass(node);
        if (status != COORD_OK)
            return status;
        char *box = node_box(node, next, node->step, node->box_size);
        block = (block + 1) % node->size;
        part = stripe_part(cuts[block + 1] - cuts[block], at, width);
        if (part > 0)
            add_to_box(reduction, box, in + cuts[block] + at, block == me && !shared ? out : box,
                       block == me && shared ? out : NULL, part);
    }
    return COORD_OK;
}

static coord_status reduce_relayed(struct node *node, const char *in, char *out, size_t bytes, enum audience audience)
{
    size_t grain = grain_of(node), *cuts = node->cuts;
    coord_status status = COORD_OK;
    for (size_t at = 0; at < bytes && status == COORD_OK; at = cuts[node->size]) {
        size_t width = MIN(howmany(bytes - at, node->size * grain), node->box_size / grain) * grain;
        for (int rank = 0; rank <= node->size; rank++)
            cuts[rank] = MIN(at + rank * width, bytes);
        status = relay(node, in, cuts, 0, width, gets_result(node, audience) ? out + cuts[node->rank] : NULL, true);
        if (status == COORD_OK)
            status = node_pass(node);
        for (int rank = 0; rank < node->size && status == COORD_OK && gets_result(node, audience); rank++)
            if (rank != node->rank)
                copy(out, cuts[rank], node_box(node, rank, node->step, node->box_size), 0, cuts[rank + 1] - cuts[rank]);
    }
    return status == COORD_OK && audience == FOR_LEADER ? node_arrive(node) : status;
}

enum local_algorithm local_choose(const struct node *node, size_t bytes, bool widens)
{
    size_t others = node->size - 1;
    if (others <= 1)
        return bytes <= TUNING.pair_whole_up_to ? LOCAL_WHOLE : LOCAL_RELAY;
    if (bytes <= MIN(TUNING.whole_up_to / others, node->box_size))
        return LOCAL_WHOLE;
    return widens || bytes / node->size < others * TUNING.relay_slice ? LOCAL_SLICED : LOCAL_RELAY;
}

static enum local_algorithm choose(const struct node *node, size_t bytes)
{
    return local_choose(node, bytes, node->operation->reduction.widens);
}

coord_status local_reduce(struct node *node, const char *in, char *out, size_t bytes, enum audience audience)
{
    enum local_algorithm algorithm = choose(node, bytes);
    if (algorithm == LOCAL_RELAY)
        return reduce_relayed(node, in, out, bytes, audience);
    in = reduction_apply_factor(&node->operation->reduction, in, out, bytes);
    return (algorithm == LOCAL_WHOLE ? reduce_whole : reduce_sliced)(node, in, out, bytes, audience);
}

/* In one step. */
static coord_status scatter_stripe(struct node *node, const char *in, const size_t *cuts, size_t at, size_t width,
                                   char *out)
{
    int me = node->rank;
    size_t filled = width * (node->size - 1), part = stripe_part(cuts[me + 1] - cuts[me], at, width);
    pack_stripe(node, node_box(node, me, node->step + 1, filled), in, cuts, at, width);
    coord_status status = node_sync(node);
    if (status != COORD_OK || part == 0)
        return status;
    for (int rank = 0; rank < node->size; rank++)
        node->inputs[rank] =
            rank == me ? in + cuts[me] + at : node_box(node, rank, node->step, filled) + slot_of(me, rank) * width;
    reduce(&node->operation->reduction, out, NULL, node->inputs, node->size, part);
    return COORD_OK;
}

/* It takes the same stripe of every block at a time. In place, a result then lands only on input that is used up. */
coord_status local_reduce_scatter(struct node *node, const char *in, char *out, const size_t *cuts)
{
    size_t unit = node->operation->reduction.unit, largest = largest_block(cuts, node->size), at = 0;
    size_t width = MIN(largest, node->box_size / node->size / unit * unit);
    bool relayed = (width == 0 && largest > 0) || choose(node, cuts[node->size]) == LOCAL_RELAY;
    if (relayed)
        width = node->box_size / unit * unit;
    coord_status status;
    do {
        char *result = out + MIN(at, cuts[node->rank + 1] - cuts[node->rank]);
        status = relayed ? relay(node, in, cuts, at, width, result, false)
                         : scatter_stripe(node, in, cuts, at, width, result);
        at += width;
    } while (at < largest && status == COORD_OK);
    return status;
}
