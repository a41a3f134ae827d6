/* The algorithms between nodes. */
#include "client/collective/schedule.h"

#include "client/collective/tuning.h"

#include <sys/param.h>

/* The core is the nodes that trade in the butterfly: the largest power of two of them. */
static int core_size(int nodes)
{
    return 1 << schedule_levels(nodes);
}

/* More than two nodes, and at most four, for each hub. */
static int count_hubs(int nodes)
{
    return core_size(nodes - 1) / 2;
}

/* With H hubs, the nodes that fold onto one lie H, 2H and 3H ahead of it. Nodes are linked only at distances of a power
 * of two, so the third has a link with the hub only on a ring of 4H nodes, where it also lies H behind. */
bool schedule_has_hubs(int nodes, size_t bytes)
{
    if (nodes <= 2 || bytes > TUNING.hubs_up_to)
        return false;
    return nodes <= 3 * count_hubs(nodes) || nodes == 4 * count_hubs(nodes);
}

static int core_of(const struct schedule *schedule)
{
    return schedule->hubs ? count_hubs(schedule->nodes) : core_size(schedule->nodes);
}

/* The most nodes that one of the core stands for, itself included. */
static int fold_width(const struct schedule *schedule)
{
    return schedule->hubs ? 4 : 2;
}

/* A butterfly has two messages a level for each segment. So that latency does not rule a large one, its segments
 * grow with its levels from 16 nodes on. */
size_t schedule_segment(enum algorithm algorithm, int nodes, size_t unit)
{
    if (algorithm == ALGORITHM_RING)
        return TUNING.ring_piece / unit * unit * nodes;
    size_t levels = schedule_levels(nodes);
    return TUNING.butterfly_segment * MAX(levels / 2, 1) / unit * unit;
}

/* A gather doubles what a node has, from near partners to far ones, so it wants the core's nodes in order.
 * A scatter halves it in the same sequence, so it wants their bits reversed. Reversing twice changes nothing. */
static int core_order(const struct schedule *schedule, int index)
{
    if (collective_gathers(schedule->kind))
        return index;
    int reversed = 0;
    for (int bit = 1; bit < core_of(schedule); bit *= 2)
        reversed = reversed * 2 + !!(index & bit);
    return reversed;
}

/* In the butterfly each node of the core is followed by those that fold onto it. */
int schedule_places(const struct schedule *schedule)
{
    return schedule->algorithm == ALGORITHM_RING ? schedule->nodes : fold_width(schedule) * core_of(schedule);
}

int schedule_node_at(const struct schedule *schedule, int place)
{
    if (schedule->algorithm == ALGORITHM_RING)
        return place;
    int width = fold_width(schedule);
    return core_order(schedule, place / width) + place % width * core_of(schedule);
}

static struct extent places(const struct schedule *schedule, int first, int count)
{
    return (struct extent){schedule->cuts[first], schedule->cuts[first + count]};
}

/* The places of the `count` nodes of the core, a power of two, among which `node` lies. */
static struct extent neighbourhood(const struct schedule *schedule, int node, int count)
{
    int width = fold_width(schedule);
    return places(schedule, width * (core_order(schedule, node) & -count), width * count);
}

/* What an outer node, one beyond the core, hands to the core or gets back from it. */
static struct extent fold_extent(const struct schedule *schedule, int outer, bool inward)
{
    int core = core_of(schedule);
    if (inward ? collective_gathers(schedule->kind) : collective_scatters(schedule->kind))
        return places(schedule, fold_width(schedule) * core_order(schedule, outer % core) + outer / core, 1);
    bool is_roots_result = schedule->kind == COLLECTIVE_REDUCE && !inward;
    if (schedule->kind == COLLECTIVE_GATHER || schedule->kind == COLLECTIVE_SCATTER || is_roots_result)
        return (struct extent){0, outer == schedule->root ? schedule->bytes : 0};
    bool needless = schedule->kind == COLLECTIVE_BROADCAST && (outer == schedule->root) != inward;
    return (struct extent){0, needless ? 0 : schedule->bytes};
}

static coord_status fold_one(const struct schedule *schedule, int outer, bool inward)
{
    int core = core_of(schedule), other = schedule->node == outer ? outer % core : outer;
    struct extent extent = fold_extent(schedule, outer, inward);
    struct step step = {.to = NOBODY, .from = NOBODY};
    step.reduce = step.send_input = inward && collective_reduces(schedule->kind);
    step.reduce_input = step.reduce && outer < 2 * core;
    if ((schedule->node == outer) == inward) {
        step.to = other;
        step.send = extent;
    } else {
        step.from = other;
        step.receive = extent;
    }
    return schedule->take(schedule->context, &step);
}

static coord_status fold(const struct schedule *schedule, bool inward)
{
    int core = core_of(schedule);
    if (schedule->node >= core)
        return fold_one(schedule, schedule->node, inward);
    coord_status status = COORD_OK;
    for (int outer = schedule->node + core; outer < schedule->nodes && status == COORD_OK; outer += core)
        status = fold_one(schedule, outer, inward);
    return status;
}

/* A reduce folds just as an allreduce does, so that its bits are the same, but sends nothing that the root does not
 * need. */
static bool reduces_whole(const struct schedule *schedule)
{
    return schedule->kind == COLLECTIVE_ALLREDUCE || schedule->kind == COLLECTIVE_REDUCE;
}

/* In a reduce, empties the halves of a trade that do not lead toward the root. `passed_levels` has a bit for each level
 * at which data has already gone only that way: a node that differs from the root in one has nothing left to trade. */
static void keep_way_to_root(const struct schedule *schedule, int passed_levels, struct step *step)
{
    int from_root = schedule->node ^ schedule->root % core_of(schedule), distance = schedule->node ^ step->to;
    if (schedule->kind != COLLECTIVE_REDUCE)
        return;
    if (from_root & passed_levels || !(from_root & distance))
        step->send = (struct extent){0, 0};
    if (from_root & (passed_levels | distance))
        step->receive = (struct extent){0, 0};
}

/* The way back from a step that halved. Its partners have agreed by then, so an empty message is left out. */
static struct step way_back(const struct schedule *schedule, const struct step *halving)
{
    struct step step = {.to = halving->to, .from = halving->from, .send = halving->receive, .receive = halving->send};
    int distance = schedule->node ^ step.to, farther_levels = ~(2 * distance - 1);
    keep_way_to_root(schedule, farther_levels, &step);
    if (step.send.start == step.send.end)
        step.to = NOBODY;
    if (step.receive.start == step.receive.end)
        step.from = NOBODY;
    return step;
}

/* An allreduce halves its extent while that is large, and trades all of it after that. The last level never halves, as
 * that would move the same bytes in two messages. Returns whether it halved. */
static bool trade_allreduce(const struct schedule *schedule, int distance, struct extent *held, struct step *step)
{
    step->send = step->receive = *held;
    size_t bytes = held->end - held->start;
    if (bytes < TUNING.halve_from || 2 * distance == core_of(schedule))
        return false;
    size_t middle = held->start + bytes / schedule->unit / 2 * schedule->unit;
    if (schedule->node & distance)
        step->send.end = step->receive.start = middle;
    else
        step->send.start = step->receive.end = middle;
    *held = step->receive;
    return true;
}

/* Whether anything goes from `node` to its partner at `distance`. A call with a root uses only a tree of the trades. */
static bool passes_on(const struct schedule *schedule, int node, int distance)
{
    int from_root = node ^ schedule->root % core_of(schedule);
    if (schedule->kind == COLLECTIVE_GATHER)
        return from_root % (2 * distance) == distance;
    if (schedule->kind == COLLECTIVE_BROADCAST || schedule->kind == COLLECTIVE_SCATTER)
        return from_root < distance;
    return true;
}

static void trade_others(const struct schedule *schedule, int distance, struct step *step)
{
    int core = core_of(schedule), node = schedule->node, partner = step->to;
    if (collective_gathers(schedule->kind)) {
        step->send = neighbourhood(schedule, node, distance);
        step->receive = neighbourhood(schedule, partner, distance);
    } else if (collective_scatters(schedule->kind)) {
        step->send = neighbourhood(schedule, partner, core / 2 / distance);
        step->receive = neighbourhood(schedule, node, core / 2 / distance);
    } else if (schedule->kind == COLLECTIVE_BROADCAST) {
        step->send.end = step->receive.end = schedule->bytes;
    }
    if (!passes_on(schedule, node, distance))
        step->send = (struct extent){0, 0};
    if (!passes_on(schedule, partner, distance))
        step->receive = (struct extent){0, 0};
}

static coord_status butterfly(const struct schedule *schedule)
{
    int core = core_of(schedule), node = schedule->node, halvings = 0;
    struct step returns[SCHEDULE_MOST_LEVELS];
    struct extent held = {0, schedule->bytes};
    coord_status status = fold(schedule, true);
    for (int distance = 1; node < core && distance < core && status == COORD_OK; distance *= 2) {
        struct step step = {
            .to = node ^ distance, .from = node ^ distance, .reduce = collective_reduces(schedule->kind)};
        step.send_input = step.reduce_input = step.reduce && distance == 1 && node + core >= schedule->nodes;
        int unhalved_levels = distance - (1 << halvings); /* a bit for each, of those before this one */
        if (!reduces_whole(schedule))
            trade_others(schedule, distance, &step);
        else if (trade_allreduce(schedule, distance, &held, &step))
            returns[halvings++] = way_back(schedule, &step);
        else
            keep_way_to_root(schedule, unhalved_levels, &step);
        status = schedule->take(schedule->context, &step);
    }
    while (halvings > 0 && status == COORD_OK)
        status = schedule->take(schedule->context, &returns[--halvings]);
    return status == COORD_OK ? fold(schedule, false) : status;
}

/* The block of the node that lies `behind` this one on the ring. */
static struct extent ring_block(const struct schedule *schedule, int behind)
{
    size_t nodes = schedule->nodes, owner = (schedule->node + nodes - behind) % nodes;
    if (!reduces_whole(schedule))
        return places(schedule, (int)owner, 1);
    size_t units = schedule->bytes / schedule->unit;
    return (struct extent){units * owner / nodes * schedule->unit, units * (owner + 1) / nodes * schedule->unit};
}

static struct step ring_step(const struct schedule *schedule)
{
    int nodes = schedule->nodes;
    return (struct step){.to = (schedule->node + 1) % nodes, .from = (schedule->node + nodes - 1) % nodes};
}

/* Whether `node` sends in that turn of a lap. The finished blocks of a reduce stop at the root. */
static bool sends_in_turn(const struct schedule *schedule, int node, int turn, bool reduce)
{
    int past_root = (node - schedule->root + schedule->nodes) % schedule->nodes;
    return reduce || schedule->kind != COLLECTIVE_REDUCE || past_root > turn;
}

/* Each block goes once round: towards its owner if it is being reduced, else away from it. */
static coord_status lap(const struct schedule *schedule, bool reduce)
{
    coord_status status = COORD_OK;
    for (int i = 0; i < schedule->nodes - 1 && status == COORD_OK; i++) {
        struct step step = ring_step(schedule);
        step.reduce = step.reduce_input = reduce;
        if (!sends_in_turn(schedule, schedule->node, i, reduce))
            step.to = NOBODY;
        if (!sends_in_turn(schedule, step.from, i, reduce))
            step.from = NOBODY;
        step.send = ring_block(schedule, i + reduce);
        step.receive = ring_block(schedule, i + reduce + 1);
        step.send_input = reduce && i == 0;
        status = schedule->take(schedule->context, &step);
    }
    return status;
}

/* A broadcast flows from the root in pieces: a node passes one on while it takes the next. */
static coord_status chain(const struct schedule *schedule)
{
    coord_status status = COORD_OK;
    struct extent piece = {0, 0};
    while (piece.start < schedule->bytes && status == COORD_OK) {
        struct step step = ring_step(schedule);
        step.send = piece;
        step.receive = piece = (struct extent){piece.end, MIN(piece.end + TUNING.ring_piece, schedule->bytes)};
        if (step.to == schedule->root || step.send.start == step.send.end)
            step.to = NOBODY;
        if (schedule->node == schedule->root || piece.start == piece.end)
            step.from = NOBODY;
        status = schedule->take(schedule->context, &step);
    }
    return status;
}

coord_status schedule_run(const struct schedule *schedule)
{
    if (schedule->algorithm == ALGORITHM_BUTTERFLY)
        return butterfly(schedule);
    struct schedule opening = *schedule;
    opening.kind = COLLECTIVE_BARRIER;
    opening.bytes = 0;
    coord_status status = schedule->opened ? COORD_OK : butterfly(&opening);
    if (status == COORD_OK && schedule->kind == COLLECTIVE_BROADCAST)
        return chain(schedule);
    if (status == COORD_OK && collective_reduces(schedule->kind))
        status = lap(schedule, true);
    if (status == COORD_OK && schedule->kind != COLLECTIVE_REDUCE_SCATTER)
        status = lap(schedule, false);
    return status;
}
