/* Data passes through the boxes in chunks, one step for each, so memory is bounded and stays in the cache. */
#include "client/collective/local.h"
#include "client/collective/tuning.h"

#include <sys/param.h>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

enum {
    CACHE_LINE = 64
};

size_t largest_block(const size_t *cuts, int count)
{
    size_t largest = 0;
    for (int i = 0; i < count; i++)
        largest = MAX(largest, cuts[i + 1] - cuts[i]);
    return largest;
}

/* Unlike memcpy, it lets an empty part start past its buffer's end. */
static void copy(char *to, size_t to_offset, const char *from, size_t from_offset, size_t bytes)
{
    if (bytes > 0)
        memcpy(to + to_offset, from + from_offset, bytes);
}

/* Copies into an output of `total` bytes. A large one is written past the caches, which saves reading it first. */
static void deliver(const struct node *node, size_t total, char *out, size_t offset, const char *box, size_t bytes)
{
    size_t done = 0;
#if defined(__SSE2__)
    if (bytes >= CACHE_LINE && total * node->size > TUNING.stream_from) {
        done = -(uintptr_t)(out + offset) % CACHE_LINE;
        memcpy(out + offset, box, done);
        for (; bytes - done >= sizeof(__m128i); done += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(out + offset + done), _mm_loadu_si128((const __m128i *)(box + done)));
        _mm_sfence();
    }
#else
    (void)node, (void)total;
#endif
    copy(out, offset + done, box, done, bytes - done);
}

static coord_status end_step(struct node *node, bool last, enum audience audience)
{
    return last && audience == FOR_LEADER ? node_arrive(node) : node_sync(node);
}

static bool gets_result(const struct node *node, enum audience audience)
{
    return audience == FOR_ALL || (audience == FOR_LEADER && node->rank == 0);
}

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

/* Reduces the same stripe of every block. Each travels in a box from rank to rank, which add their parts to it, and
 * ends with its owner. This rank's result goes to `out` and, to be `shared` by a further node_pass, to its box too.
 * Then `out` may be NULL. */
static coord_status relay(struct node *node, const char *in, const size_t *cuts, size_t at, size_t width, char *out,
                          bool shared)
{
    int me = node->rank, next = (me + 1) % node->size, block = next;
    copy(node_box(node, me, node->step + 1, node->box_size), 0, in, cuts[block] + at,
         stripe_part(cuts[block + 1] - cuts[block], at, width));
    while (block != me) {
        coord_status status = block == next ? node_sync(node) : node_pass(node);
        if (status != COORD_OK)
            return status;
        char *box = node_box(node, next, node->step, node->box_size);
        block = (block + 1) % node->size;
        size_t part = stripe_part(cuts[block + 1] - cuts[block], at, width);
        if (part > 0)
            reduce(&node->operation->reduction, block == me && !shared ? out : box, block == me && shared ? out : NULL,
                   (const char *[]){box, in + cuts[block] + at}, 2, part);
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
    switch (choose(node, bytes)) {
    case LOCAL_WHOLE:
        return reduce_whole(node, in, out, bytes, audience);
    case LOCAL_SLICED:
        return reduce_sliced(node, in, out, bytes, audience);
    default:
        return reduce_relayed(node, in, out, bytes, audience);
    }
}

coord_status local_gather(struct node *node, const char *own, char *buffer, const size_t *cuts, enum audience audience)
{
    size_t largest = largest_block(cuts, node->size), width = node->box_size, at = 0;
    coord_status status;
    do {
        uint64_t step = node->step + 1;
        int me = node->rank;
        size_t part = stripe_part(cuts[me + 1] - cuts[me], at, width);
        if (audience != FOR_LEADER || me != 0)
            copy(node_box(node, me, step, part), 0, own, at, part);
        status = end_step(node, at + width >= largest, audience);
        for (int rank = 0; rank < node->size && status == COORD_OK && gets_result(node, audience); rank++) {
            part = rank == me ? 0 : stripe_part(cuts[rank + 1] - cuts[rank], at, width);
            deliver(node, cuts[node->size] - cuts[0], buffer, cuts[rank] + at, node_box(node, rank, step, part), part);
        }
        at += width;
    } while (at < largest && status == COORD_OK);
    return status;
}

coord_status local_broadcast(struct node *node, char *buffer, size_t bytes, int root)
{
    size_t width = node->box_size, at = 0;
    coord_status status;
    do {
        size_t part = stripe_part(bytes, at, width);
        char *box = node_box(node, root, node->step + 1, part);
        if (node->rank == root)
            copy(box, 0, buffer, at, part);
        status = node_sync(node);
        if (node->rank != root && status == COORD_OK)
            deliver(node, bytes, buffer, at, box, part);
        at += width;
    } while (at < bytes && status == COORD_OK);
    return status;
}

/* The root's input passes through its box, and each rank takes what belongs to its block. */
coord_status local_scatter(struct node *node, const char *in, char *out, const size_t *cuts, int root)
{
    size_t bytes = cuts[node->size], start = cuts[node->rank], end = cuts[node->rank + 1], at = 0;
    coord_status status;
    do {
        size_t part = stripe_part(bytes, at, node->box_size);
        char *box = node_box(node, root, node->step + 1, part);
        if (node->rank == root)
            copy(box, 0, in, at, part);
        status = node_sync(node);
        size_t from = MAX(at, start), to = MIN(at + part, end);
        if (node->rank != root && from < to && status == COORD_OK)
            copy(out, from - start, box, from - at, to - from);
        at += node->box_size;
    } while (at < bytes && status == COORD_OK);
    return status;
}

coord_status local_release(struct node *node, char *buffer, size_t bytes)
{
    size_t first = MIN(bytes, node->box_size);
    char *box = node_box(node, 0, node->step + 1, first);
    if (node->rank == 0)
        copy(box, 0, buffer, 0, first);
    coord_status status = node_release(node);
    if (node->rank != 0 && status == COORD_OK)
        copy(buffer, 0, box, 0, first);
    if (first < bytes && status == COORD_OK)
        status = local_broadcast(node, buffer + first, bytes - first, 0);
    return status;
}

/* In one step, with a place in each rank's box for each other rank's block. */
static coord_status scatter_stripe(struct node *node, const char *in, const size_t *cuts, size_t at, size_t width,
                                   char *out)
{
    int me = node->rank;
    size_t filled = width * (node->size - 1), part = stripe_part(cuts[me + 1] - cuts[me], at, width);
    char *box = node_box(node, me, node->step + 1, filled);
    for (int rank = 0; rank < node->size; rank++)
        if (rank != me)
            copy(box, (rank - (rank > me)) * width, in, cuts[rank] + at,
                 stripe_part(cuts[rank + 1] - cuts[rank], at, width));
    coord_status status = node_sync(node);
    if (status != COORD_OK || part == 0)
        return status;
    for (int rank = 0; rank < node->size; rank++)
        node->inputs[rank] =
            rank == me ? in + cuts[me] + at : node_box(node, rank, node->step, filled) + (me - (me > rank)) * width;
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
