/* Puts each collective together from the algorithms within a node and between nodes. */
#include "client/collective/stages.h"

#include "client/collective/cost.h"
#include "client/collective/direct.h"
#include "client/collective/local.h"
#include "client/collective/narrow.h"
#include "client/collective/parcels.h"
#include "client/collective/tuning.h"

#include <sys/param.h>

enum {
    EVERY_RANK = -1 /* in place of a root */
};

static struct schedule plan(const struct team *team, enum collective_kind kind, size_t bytes)
{
    return (struct schedule){.kind = kind,
                             .algorithm = cost_choose(kind, team->shape.nodes, bytes),
                             .hubs = schedule_has_hubs(team->shape.nodes, bytes),
                             .node = team->shape.node,
                             .nodes = team->shape.nodes,
                             .unit = team->operation.reduction.unit};
}

static bool shares_memory(const struct team *team)
{
    return team->shape.local_size > 1;
}

/* The local rank of `rank` if it is in this node, and otherwise NOBODY. */
static int local_rank_of(const struct team *team, int rank)
{
    const int *members = team->members + team->node_starts[team->shape.node];
    for (int local = 0; local < team->shape.local_size; local++)
        if (members[local] == rank)
            return local;
    return NOBODY;
}

/* Runs the stage among the leaders and the stage down to the members, if `status` of the stage up is COORD_OK. Members
 * get the part `down` of the leader's buffer. */
static coord_status across_and_down(struct team *team, coord_status status, struct schedule *schedule,
                                    const char *input, char *buffer, struct extent down)
{
    if (status == COORD_OK && team->shape.local_rank == 0)
        status = net_run(&team->net, schedule, input, buffer);
    if (status == COORD_OK && shares_memory(team))
        status = local_release(&team->node, buffer + down.start, down.end - down.start);
    return status;
}

/* Segments keep the data in the cache from one stage to the next, and let the stages of different nodes overlap.
 * A reduce in bfloat16 runs as an allreduce, since its sums are rounded on their way to the other nodes. */
static coord_status reduce_to(struct team *team, const char *in, char *out, size_t bytes, int root)
{
    bool gets_result = root == EVERY_RANK || root == team->shape.rank;
    if (team->shape.nodes == 1)
        return local_reduce(&team->node, in, out, bytes, gets_result ? FOR_ALL : FOR_OTHERS);
    bool goes_down = root == EVERY_RANK || local_rank_of(team, root) > 0;
    struct schedule schedule = plan(team, COLLECTIVE_ALLREDUCE, bytes);
    if (root != EVERY_RANK && !team->operation.narrows) {
        schedule.kind = COLLECTIVE_REDUCE;
        schedule.root = team->node_of[root];
    }
    size_t segment = schedule_segment(schedule.algorithm, schedule.nodes, schedule.unit), at = 0;
    coord_status status = gets_result ? COORD_OK : scratch_reserve(&team->stage, MIN(segment, bytes));
    if (status != COORD_OK)
        return status;
    do {
        schedule.bytes = MIN(segment, bytes - at);
        char *result = gets_result ? out + at : team->stage.data;
        const char *node_sum = result;
        if (shares_memory(team))
            status = local_reduce(&team->node, in + at, result, schedule.bytes, FOR_LEADER);
        else
            node_sum = reduction_apply_factor(&team->operation.reduction, in + at, result, schedule.bytes);
        status = across_and_down(team, status, &schedule, node_sum, result,
                                 (struct extent){0, goes_down ? schedule.bytes : 0});
        at += segment;
    } while (at < bytes && status == COORD_OK);
    return status;
}

static coord_status broadcast(struct team *team, char *buffer, size_t bytes, int root)
{
    if (team->shape.nodes == 1)
        return local_broadcast(&team->node, buffer, bytes, root);
    struct schedule schedule = plan(team, COLLECTIVE_BROADCAST, bytes);
    schedule.root = team->node_of[root];
    int source = local_rank_of(team, root);
    size_t segment = schedule_segment(schedule.algorithm, schedule.nodes, 1), at = 0;
    coord_status status = COORD_OK;
    do {
        schedule.bytes = MIN(segment, bytes - at);
        /* The root's node has the data after the way up, so the root's buffer is never written. */
        size_t up = schedule.root == schedule.node ? schedule.bytes : 0;
        if (shares_memory(team) && up > 0)
            status = local_broadcast(&team->node, buffer + at, up, source);
        if (shares_memory(team) && status == COORD_OK)
            status = node_arrive(&team->node);
        status =
            across_and_down(team, status, &schedule, buffer + at, buffer + at, (struct extent){0, schedule.bytes - up});
        at += segment;
    } while (at < bytes && status == COORD_OK);
    return status;
}

/* Returns the bytes of all blocks together. */
static size_t cut_blocks(struct team *team, const struct collective *call)
{
    size_t element = team_type_size(call->type), *blocks = team->blocks;
    for (int rank = 0; rank < team->shape.size; rank++)
        blocks[rank + 1] = blocks[rank] + (call->counts ? call->counts[rank] : call->count) * element;
    return blocks[team->shape.size];
}

/* The same part of every rank's block. The stage holds these parts in the order that the schedule wants. */
struct stripe {
    size_t at, width;
};

static size_t part_of(const struct team *team, int rank, struct stripe stripe)
{
    return stripe_part(team->blocks[rank + 1] - team->blocks[rank], stripe.at, stripe.width);
}

/* Sets the cuts for a stripe. Returns whether each part then lies where it does in the caller's buffer. */
static bool lay_out(struct team *team, struct schedule *schedule, struct stripe stripe)
{
    size_t offset = 0;
    bool unmoved = true;
    int places = schedule_places(schedule);
    for (int place = 0; place < places; place++) {
        team->place_cuts[place] = offset;
        int node = schedule_node_at(schedule, place);
        if (node >= schedule->nodes)
            continue;
        size_t *local_cut = node == schedule->node ? team->local_cuts : NULL;
        if (local_cut)
            *local_cut = offset;
        for (int i = team->node_starts[node]; i < team->node_starts[node + 1]; i++) {
            unmoved &= offset == team->blocks[team->members[i]];
            offset += part_of(team, team->members[i], stripe);
            if (local_cut)
                *++local_cut = offset;
        }
    }
    schedule->bytes = team->place_cuts[places] = offset;
    schedule->cuts = team->place_cuts;
    return unmoved;
}

/* Copies all parts from `in` to the stage or, if that is NULL, from the stage to `out`. */
static void move_parts(struct team *team, const struct schedule *schedule, struct stripe stripe, const char *in,
                       char *out)
{
    char *stage = team->stage.data;
    for (int place = 0; place < schedule_places(schedule); place++) {
        int node = schedule_node_at(schedule, place);
        if (node >= schedule->nodes)
            continue;
        for (int i = team->node_starts[node]; i < team->node_starts[node + 1]; i++) {
            size_t part = part_of(team, team->members[i], stripe), at = team->blocks[team->members[i]] + stripe.at;
            if (part > 0)
                memcpy(in ? stage : out + at, in ? in + at : stage, part);
            stage += part;
        }
    }
}

/* `root` is a rank, or EVERY_RANK. */
static coord_status gather_laid_out(struct team *team, struct schedule *schedule, char *buffer, int root)
{
    const size_t *cuts = team->local_cuts;
    coord_status status = COORD_OK;
    if (shares_memory(team))
        status = local_gather(&team->node, buffer + cuts[team->shape.local_rank], buffer, cuts, FOR_LEADER, true);
    bool goes_down = root == EVERY_RANK || local_rank_of(team, root) > 0;
    return across_and_down(team, status, schedule, buffer, buffer, (struct extent){0, goes_down ? schedule->bytes : 0});
}

/* A call with blocks, as one rank sees it. In a gather, `in` is the rank's own block. */
struct block_call {
    const char *in;
    char *out;
    int root; /* or EVERY_RANK */
};

static bool has_all_blocks(const struct team *team, const struct block_call *call)
{
    return call->root == EVERY_RANK || call->root == team->shape.rank;
}

static coord_status gather_stripe(struct team *team, struct schedule *schedule, struct stripe stripe,
                                  const struct block_call *call)
{
    size_t part = part_of(team, team->shape.rank, stripe);
    if (part > 0)
        memcpy(team->stage.data + team->local_cuts[team->shape.local_rank], call->in + stripe.at, part);
    coord_status status = gather_laid_out(team, schedule, team->stage.data, call->root);
    if (status == COORD_OK && has_all_blocks(team, call))
        move_parts(team, schedule, stripe, NULL, call->out);
    return status;
}

/* Brings the stage to the node's leader: the reduction of all local ranks', or else the root's. */
static coord_status scatter_up(struct team *team, size_t bytes, int root)
{
    char *stage = team->stage.data;
    if (root == EVERY_RANK)
        return local_reduce(&team->node, stage, stage, bytes, FOR_LEADER);
    int source = local_rank_of(team, root);
    coord_status status = source > 0 ? local_broadcast(&team->node, stage, bytes, source) : COORD_OK;
    return status == COORD_OK ? node_arrive(&team->node) : status;
}

/* A root's own block is left for the caller to move. */
static coord_status scatter_stripe(struct team *team, struct schedule *schedule, struct stripe stripe,
                                   const struct block_call *call)
{
    char *stage = team->stage.data;
    const size_t *cuts = team->local_cuts;
    if (has_all_blocks(team, call))
        move_parts(team, schedule, stripe, call->in, NULL);
    coord_status status = shares_memory(team) ? scatter_up(team, schedule->bytes, call->root) : COORD_OK;
    status =
        across_and_down(team, status, schedule, stage, stage, (struct extent){cuts[0], cuts[team->shape.local_size]});
    size_t part = part_of(team, team->shape.rank, stripe);
    if (part > 0 && status == COORD_OK && call->root != team->shape.rank)
        memcpy(call->out + stripe.at, stage + cuts[team->shape.local_rank], part);
    return status;
}

static coord_status through_stage(struct team *team, enum collective_kind kind, const struct block_call *call)
{
    size_t largest = largest_block(team->blocks, team->shape.size), unit = team->operation.reduction.unit;
    struct stripe stripe = {.width = MAX(TUNING.stage_size / team->shape.size / unit, 1) * unit};
    struct schedule schedule =
        plan(team, kind, largest > stripe.width ? TUNING.stage_size : team->blocks[team->shape.size]);
    if (call->root != EVERY_RANK)
        schedule.root = team->node_of[call->root];
    coord_status status;
    do {
        lay_out(team, &schedule, stripe);
        status = scratch_reserve(&team->stage, schedule.bytes);
        if (status == COORD_OK)
            status = (collective_gathers(kind) ? gather_stripe : scatter_stripe)(team, &schedule, stripe, call);
        stripe.at += stripe.width;
    } while (stripe.at < largest && status == COORD_OK);
    return status;
}

/* A gather or a scatter between nodes. */
static coord_status move_rooted(struct team *team, enum collective_kind kind, const struct block_call *call)
{
    const struct team_shape *shape = &team->shape;
    if (shape->nodes < shape->size || team->blocks[shape->size] / shape->size < TUNING.direct_from)
        return through_stage(team, kind, call);
    struct schedule opening = plan(team, COLLECTIVE_BARRIER, 0);
    coord_status status = net_run(&team->net, &opening, call->in, call->out);
    return status == COORD_OK ? direct_move(team, collective_gathers(kind), call->in, call->out, call->root) : status;
}

static const struct stripe WHOLE_BLOCKS = {0, SIZE_MAX};

static coord_status gather_to(struct team *team, struct block_call call)
{
    bool gets_result = has_all_blocks(team, &call);
    if (gets_result) {
        char *own = call.out + team->blocks[team->shape.rank];
        if (own != call.in)
            memmove(own, call.in, part_of(team, team->shape.rank, WHOLE_BLOCKS));
        call.in = own;
    }
    if (team->shape.nodes == 1)
        return local_gather(&team->node, call.in, call.out, team->blocks, gets_result ? FOR_ALL : FOR_OTHERS,
                            call.root != EVERY_RANK);
    if (call.root != EVERY_RANK)
        return move_rooted(team, COLLECTIVE_GATHER, &call);
    struct schedule schedule = plan(team, COLLECTIVE_ALLGATHER, team->blocks[team->shape.size]);
    if (lay_out(team, &schedule, WHOLE_BLOCKS))
        return gather_laid_out(team, &schedule, call.out, EVERY_RANK);
    return through_stage(team, COLLECTIVE_ALLGATHER, &call);
}

static coord_status reduce_scatter(struct team *team, const char *in, char *out)
{
    if (team->shape.nodes == 1)
        return local_reduce_scatter(&team->node, in, out, team->blocks);
    return through_stage(team, COLLECTIVE_REDUCE_SCATTER, &(struct block_call){in, out, EVERY_RANK});
}

/* The root moves its own block last, so that its output may lie anywhere in its input. */
static coord_status scatter(struct team *team, const char *in, char *out, int root)
{
    coord_status status = team->shape.nodes == 1
                              ? local_scatter(&team->node, in, out, team->blocks, root)
                              : move_rooted(team, COLLECTIVE_SCATTER, &(struct block_call){in, out, root});
    if (status == COORD_OK && root == team->shape.rank)
        memmove(out, in + team->blocks[root], part_of(team, root, WHOLE_BLOCKS));
    return status;
}

size_t team_largest_traded(const struct team *team)
{
    if (team->shape.nodes == 1)
        return SIZE_MAX;
    return team->shape.nodes == team->shape.size ? parcels_largest(team->shape.nodes) : 0;
}

static size_t traded_bytes(const struct team *team, const size_t *cuts)
{
    size_t largest = team_largest_traded(team), bytes = 0;
    for (int rank = 0; rank < team->shape.size; rank++)
        if (cuts[rank + 1] - cuts[rank] <= largest)
            bytes += cuts[rank + 1] - cuts[rank];
    return bytes;
}

static coord_status all_to_all(struct team *team, struct trade *trade)
{
    int me = team->shape.rank;
    size_t own = trade->in_cuts[me + 1] - trade->in_cuts[me];
    coord_status status = COORD_OK;
    if (shares_memory(team))
        status = local_all_to_all(&team->node, trade);
    else if (team->shape.nodes > 1)
        status = parcels_trade(team, trade);
    if (status == COORD_OK && trade->balance == 0 && own > 0 && own <= team_largest_traded(team))
        memcpy(trade->out + trade->out_cuts[me], trade->in + trade->in_cuts[me], own);
    return status;
}

static size_t bytes_of(struct team *team, const struct collective *call)
{
    if (call->kind == COLLECTIVE_ALL_TO_ALL)
        return traded_bytes(team, call->trade->in_cuts);
    if (collective_gathers(call->kind) || collective_scatters(call->kind))
        return cut_blocks(team, call);
    return call->kind == COLLECTIVE_BARRIER ? 0 : call->count * team_type_size(call->type);
}

/* With one rank the result is the input, except that a logical operation gives 0 or 1. */
static void run_alone(struct team *team, const struct collective *call, const char *in, char *out, size_t bytes)
{
    bool is_logical = call->op == COORD_LOGICAL_AND || call->op == COORD_LOGICAL_OR || call->op == COORD_LOGICAL_XOR;
    if (collective_reduces(call->kind) && is_logical)
        reduce(&team->operation.reduction, out, NULL, &in, 1, bytes);
    else if (call->kind != COLLECTIVE_BROADCAST && in != out)
        memmove(out, in, bytes);
}

coord_status stages_run(struct team *team, const struct collective *call)
{
    char nothing; /* stands in for the NULL that an empty or unused buffer may be */
    const char *in = call->in ? call->in : &nothing;
    char *out = call->out ? call->out : &nothing;
    size_t bytes = bytes_of(team, call);
    uint64_t bytes_before = atomic_load_explicit(&team->bytes, memory_order_relaxed);
    atomic_store_explicit(&team->bytes, bytes_before + bytes, memory_order_relaxed);
    if (!call->awaited)
        stopwatch_start(&team->operation.stopwatch, team->operation.signature.number, bytes);
    if (call->kind == COLLECTIVE_ALL_TO_ALL)
        return all_to_all(team, call->trade);
    if (team->shape.size == 1) {
        run_alone(team, call, in, out, bytes);
        return COORD_OK;
    }
    team->operation.narrows = team->shape.narrows && narrow_applies(&team->shape, call, bytes);
    switch (call->kind) {
    case COLLECTIVE_BROADCAST:
        return broadcast(team, out, bytes, call->root);
    case COLLECTIVE_ALLGATHER:
        return gather_to(team, (struct block_call){in, out, EVERY_RANK});
    case COLLECTIVE_GATHER:
        return gather_to(team, (struct block_call){in, out, call->root});
    case COLLECTIVE_REDUCE_SCATTER:
        return reduce_scatter(team, in, out);
    case COLLECTIVE_SCATTER:
        return scatter(team, in, out, call->root);
    case COLLECTIVE_REDUCE:
        return reduce_to(team, in, out, bytes, call->root);
    default: /* a barrier is an allreduce of nothing */
        return reduce_to(team, in, out, bytes, EVERY_RANK);
    }
}
