/* Each formula follows the longest path through a schedule. A test holds it to a walk of every node's real steps. */
#include "client/collective/cost.h"

#include "client/collective/tuning.h"

#include <sys/param.h>

#define MOST_BYTES (UINT64_C(1) << 46) /* larger buffers count as this, so that no cost overflows */

/* The butterfly's shape: its core trades in `levels` rounds, and `outer` more nodes fold onto the core. */
struct butterfly {
    uint64_t nodes, levels, outer;
};

static struct butterfly butterfly_of(int nodes)
{
    int levels = schedule_levels(nodes);
    return (struct butterfly){.nodes = nodes, .levels = levels, .outer = nodes - (1 << levels)};
}

/* The latency of one pass through the butterfly, with which every schedule starts. Folding in and folding out both
 * add to it only if two nodes with an outer node are as far apart as can be. */
static uint64_t opening(struct butterfly shape)
{
    uint64_t core = shape.nodes - shape.outer, folds = shape.outer > core / 2 ? 2 : shape.outer > 0;
    return (shape.levels + folds) * TUNING.latency;
}

/* Outer nodes cost the buffer in and the buffer out, and about as much again as either: nodes that have none start
 * early, and their messages take a share of the links that others are waiting for. */
static uint64_t butterfly_allreduce(struct butterfly shape, uint64_t bytes)
{
    uint64_t cost = opening(shape) + (shape.outer ? 3 * bytes : 0), held = bytes;
    for (uint64_t level = 1; level <= shape.levels; level++) {
        cost += held; /* all of it at once, or one half now and the other on the way back */
        if (held >= TUNING.halve_from && level < shape.levels) {
            cost += TUNING.latency;
            held /= 2;
        }
    }
    return cost;
}

/* An outer node trades one block and the whole buffer with the core, and early starts cost about half a buffer. In the
 * core, the fullest message of a level has the blocks of `span` nodes, and of those that fold onto them: the first
 * nodes in a gather, evenly spread otherwise. */
static uint64_t butterfly_blocks(struct butterfly shape, uint64_t bytes, bool gathers)
{
    uint64_t blocks = shape.outer ? 1 + shape.nodes + shape.nodes / 2 : 0, core = shape.nodes - shape.outer;
    for (uint64_t span = 1; span < core; span *= 2)
        blocks += span + (gathers ? MIN(span, shape.outer) : (shape.outer * span + core - 1) >> shape.levels);
    return opening(shape) + bytes * blocks / shape.nodes;
}

static uint64_t ring_lap(uint64_t nodes, uint64_t bytes)
{
    return (nodes - 1) * TUNING.latency + bytes - bytes / nodes;
}

static uint64_t one_segment(enum collective_kind kind, enum algorithm algorithm, struct butterfly shape, uint64_t bytes)
{
    if (algorithm == ALGORITHM_RING)
        return (kind == COLLECTIVE_ALLREDUCE ? 2 : 1) * ring_lap(shape.nodes, bytes);
    if (kind == COLLECTIVE_ALLREDUCE)
        return butterfly_allreduce(shape, bytes);
    return butterfly_blocks(shape, bytes, kind == COLLECTIVE_ALLGATHER);
}

/* Nobody answers a broadcast's root, so segments follow each other without a pause, and it sends the buffer to each of
 * its partners. Where the links are the limit, partners share one and the last segment takes longer to go down the
 * tree. That is left out, because where processors are the limit it would choose the chain too early. */
static uint64_t tree_broadcast(struct butterfly shape, uint64_t bytes)
{
    return opening(shape) + (shape.levels + (shape.outer ? 1 : 0)) * bytes;
}

/* The root sends the buffer once, and the last piece then has all the way to go. */
static uint64_t chain_broadcast(struct butterfly shape, uint64_t bytes)
{
    uint64_t piece = MIN(bytes, TUNING.ring_piece);
    return bytes + (shape.nodes - 2) * piece + (shape.levels + shape.nodes - 1) * TUNING.latency;
}

/* Blocks pass through the stage, except in an allgather whose schedule has them in the order of the ranks. */
static bool is_staged(enum collective_kind kind, enum algorithm algorithm, int nodes)
{
    bool is_in_order = algorithm == ALGORITHM_RING || butterfly_of(nodes).outer == 0;
    return kind == COLLECTIVE_REDUCE_SCATTER || (kind == COLLECTIVE_ALLGATHER && !is_in_order);
}

uint64_t cost_segment(enum collective_kind kind, enum algorithm algorithm, int nodes)
{
    if (is_staged(kind, algorithm, nodes))
        return TUNING.stage_size;
    return kind == COLLECTIVE_ALLGATHER ? MOST_BYTES : schedule_segment(algorithm, nodes, 1);
}

uint64_t cost_of(enum collective_kind kind, enum algorithm algorithm, int nodes, uint64_t bytes)
{
    struct butterfly shape = butterfly_of(nodes);
    bytes = MIN(bytes, MOST_BYTES);
    if (kind == COLLECTIVE_BROADCAST)
        return algorithm == ALGORITHM_RING ? chain_broadcast(shape, bytes) : tree_broadcast(shape, bytes);
    uint64_t cost = algorithm == ALGORITHM_RING ? opening(shape) : 0;
    uint64_t segment = cost_segment(kind, algorithm, nodes), full = bytes > segment ? (bytes - 1) / segment : 0;
    if (full > 0)
        cost += full * one_segment(kind, algorithm, shape, segment);
    return cost + one_segment(kind, algorithm, shape, bytes - full * segment);
}

/* The stage costs a read and a write of the buffer, and memory is not much faster than a fast link. */
static uint64_t cost_with_copies(enum collective_kind kind, enum algorithm algorithm, int nodes, uint64_t bytes)
{
    return cost_of(kind, algorithm, nodes, bytes) +
           (is_staged(kind, algorithm, nodes) ? 2 * MIN(bytes, MOST_BYTES) : 0);
}

enum algorithm cost_choose(enum collective_kind kind, int nodes, size_t bytes)
{
    bool has_ring = kind == COLLECTIVE_ALLREDUCE || kind == COLLECTIVE_BROADCAST || kind == COLLECTIVE_ALLGATHER ||
                    kind == COLLECTIVE_REDUCE_SCATTER;
    if (!has_ring || nodes <= 2)
        return ALGORITHM_BUTTERFLY;
    /* Among a power of two, the ring's allreduce saves no bytes, and only the few messages that larger segments would.
     * The butterfly waits on fewer nodes in a row, and rounds less often. */
    if (kind == COLLECTIVE_ALLREDUCE && butterfly_of(nodes).outer == 0)
        return ALGORITHM_BUTTERFLY;
    uint64_t ring = cost_with_copies(kind, ALGORITHM_RING, nodes, bytes);
    return ring < cost_with_copies(kind, ALGORITHM_BUTTERFLY, nodes, bytes) ? ALGORITHM_RING : ALGORITHM_BUTTERFLY;
}
