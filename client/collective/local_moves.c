/* The collectives within a node that move data and reduce nothing. */
#include "client/collective/boxes.h"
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

/* How much of `bytes` goes in one step, given `room` for it, when some ranks only write and the others only read. With
 * a core for each, a reader empties one piece while the writer fills the next. */
static size_t piece_of(const struct node *node, size_t bytes, size_t room)
{
    size_t overlapping = roundup(MAX(bytes / TUNING.overlapping_pieces, TUNING.smallest_piece), TUNING.alignment);
    return MIN(node->has_core_each ? MIN(overlapping, room) : room, bytes);
}

/* The room in a box for each other rank. */
static size_t slot_room(const struct node *node)
{
    size_t room = node->box_size / MAX(node->size - 1, 1);
    return room < CACHE_LINE ? room : room - room % CACHE_LINE;
}

coord_status local_gather(struct node *node, const char *own, char *buffer, const size_t *cuts, enum audience audience,
                          bool has_one_reader)
{
    size_t largest = largest_block(cuts, node->size), at = 0;
    size_t width = has_one_reader ? piece_of(node, largest, node->box_size) : node->box_size;
    coord_status status;
    do {
        uint64_t step = node->step + 1;
        int me = node->rank;
        size_t part = stripe_part(cuts[me + 1] - cuts[me], at, width);
        if (!has_one_reader || !gets_result(node, audience))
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
    size_t width = piece_of(node, bytes, node->box_size), at = 0;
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

coord_status local_release(struct node *node, char *buffer, size_t bytes)
{
    size_t first = piece_of(node, bytes, node->box_size);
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

coord_status local_scatter(struct node *node, const char *in, char *out, const size_t *cuts, int root)
{
    int me = node->rank;
    size_t largest = largest_block(cuts, node->size), own = cuts[me + 1] - cuts[me], at = 0;
    size_t width = piece_of(node, largest, slot_room(node));
    coord_status status;
    do {
        char *box = node_box(node, root, node->step + 1, width * (node->size - 1));
        if (me == root)
            pack_stripe(node, box, in, cuts, at, width);
        status = node_sync(node);
        if (me != root && status == COORD_OK)
            deliver(node, own, out, at, box + slot_of(me, root) * width, stripe_part(own, at, width));
        at += width;
    } while (at < largest && status == COORD_OK);
    return status;
}

/* ---- All to all ---- */

/* What each rank posts first, since no rank knows the others' blocks. */
struct trade_terms {
    uint64_t balance;
    uint64_t largest; /* of its blocks for the others; if they fit in its box they are there, in slots this wide */
};
_Static_assert(sizeof(struct trade_terms) <= TUNING_POST_PAYLOAD, "the terms leave the box free");

static struct trade_terms *terms_of(const struct node *node, int rank, uint64_t step)
{
    return (struct trade_terms *)node_box(node, rank, step, sizeof(struct trade_terms));
}

/* Takes our stripe at `at` from the box of `rank`, whose slots are `width` wide. */
static void unpack_slot(const struct node *node, const struct trade *trade, int rank, size_t at, size_t width)
{
    const size_t *cuts = trade->out_cuts;
    const char *slot = node_box(node, rank, node->step, node->box_size) + slot_of(node->rank, rank) * width;
    deliver(node, cuts[node->size], trade->out, cuts[rank] + at, slot,
            stripe_part(cuts[rank + 1] - cuts[rank], at, width));
}

static coord_status trade_large_blocks(struct node *node, const struct trade *trade, size_t largest)
{
    coord_status status = COORD_OK;
    size_t width = slot_room(node);
    for (size_t at = 0; at < largest && status == COORD_OK; at += width) {
        char *box = node_box(node, node->rank, node->step + 1, node->box_size);
        pack_stripe(node, box, trade->in, trade->in_cuts, at, width);
        status = node_sync(node);
        for (int rank = 0; rank < node->size && status == COORD_OK; rank++)
            if (rank != node->rank)
                unpack_slot(node, trade, rank, at, width);
    }
    return status;
}

coord_status local_all_to_all(struct node *node, struct trade *trade)
{
    int me = node->rank;
    size_t largest = 0;
    for (int rank = 0; rank < node->size; rank++)
        if (rank != me)
            largest = MAX(largest, trade->in_cuts[rank + 1] - trade->in_cuts[rank]);
    if (largest <= slot_room(node))
        pack_stripe(node, node_box(node, me, node->step + 1, node->box_size), trade->in, trade->in_cuts, 0, largest);
    *terms_of(node, me, node->step + 1) = (struct trade_terms){trade->balance, largest};
    coord_status status = node_sync(node);
    for (int rank = 0; rank < node->size && status == COORD_OK; rank++)
        if (rank != me) {
            trade->balance += terms_of(node, rank, node->step)->balance;
            largest = MAX(largest, terms_of(node, rank, node->step)->largest);
        }
    if (status != COORD_OK || trade->balance != 0)
        return status;
    if (largest > slot_room(node))
        return trade_large_blocks(node, trade, largest);
    for (int rank = 0; rank < node->size; rank++)
        if (rank != me)
            unpack_slot(node, trade, rank, 0, terms_of(node, rank, node->step)->largest);
    return COORD_OK;
}
