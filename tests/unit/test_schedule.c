/* Schedules for more nodes than a test can start: every message has its match, on a link that exists. */
#include "client/collective/schedule.h"
#include "tests/support/check_team.h"

#include <stdlib.h>

enum {
    BLOCK = 4096,
    OPENING = 18 /* the most steps that an opening can have */
};

struct tally {
    const struct schedule *schedule;
    uint64_t sent, received; /* sums of a hash of each message */
    uint64_t order;          /* a hash of the peers in this node's opening */
    int steps, opening;
    size_t bytes;
};

static uint64_t message(const struct schedule *schedule, int from, int to, struct extent span)
{
    int distance = abs(from - to);
    require(from < schedule->nodes && to < schedule->nodes, "no such node");
    require(__builtin_popcount(distance) == 1 || __builtin_popcount(schedule->nodes - distance) == 1, "no such link");
    require(span.start <= span.end && span.end <= schedule->bytes && span.start % schedule->unit == 0, "a bad span");
    return scramble(scramble(scramble((uint64_t)from << 20 | to) + span.start) + span.end);
}

static coord_status count_step(void *context, const struct step *step)
{
    struct tally *tally = context;
    int node = tally->schedule->node;
    if (step->to != NOBODY) {
        tally->sent += message(tally->schedule, node, step->to, step->send);
        tally->bytes += step->send.end - step->send.start;
    }
    if (step->from != NOBODY)
        tally->received += message(tally->schedule, step->from, node, step->receive);
    if (tally->steps++ < tally->opening)
        tally->order = scramble(tally->order + step->to * 70000LL + step->from);
    return COORD_OK;
}

/* Returns a hash of whom each node meets in its first steps. */
static uint64_t check(enum collective_kind kind, enum algorithm algorithm, int nodes, bool hubs)
{
    struct tally tally = {0};
    struct schedule schedule = {.kind = kind, .algorithm = algorithm, .nodes = nodes, .root = nodes - 1, .unit = 8};
    schedule.hubs = hubs;
    schedule.take = count_step;
    schedule.context = &tally;
    tally.schedule = &schedule;
    int places = schedule_places(&schedule), levels = 31 - __builtin_clz(nodes);
    size_t *cuts = calloc(places + 1, sizeof *cuts);
    for (int place = 0; place < places; place++)
        cuts[place + 1] = cuts[place] + (schedule_node_at(&schedule, place) < nodes ? BLOCK : 0);
    require(cuts[places] == (size_t)nodes * BLOCK, "the places do not hold each node once");
    schedule.cuts = cuts;
    schedule.bytes = kind == COLLECTIVE_BARRIER ? 0 : cuts[places];
    for (; schedule.node < nodes; schedule.node++) {
        tally.steps = 0;
        tally.bytes = 0;
        tally.opening = schedule.node >> levels ? 2 : levels + (schedule.node + (1 << levels) < nodes);
        require_ok(schedule_run(&schedule));
        require(algorithm == ALGORITHM_RING ? tally.bytes <= 2 * schedule.bytes : tally.steps <= 2 * OPENING,
                "node %d of %d does too much", schedule.node, nodes);
    }
    require(tally.sent == tally.received, "kind %d, algorithm %d, %d nodes: unmatched messages", kind, algorithm,
            nodes);
    free(cuts);
    return tally.order;
}

START_TEST(messages_match_and_all_open_alike)
{
    int nodes = _i > 1 ? _i : _i ? 65536 : 10000;
    uint64_t opening = check(COLLECTIVE_BARRIER, ALGORITHM_BUTTERFLY, nodes, false);
    for (int kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_REDUCE; kind++) {
        ck_assert_uint_eq(check(kind, ALGORITHM_BUTTERFLY, nodes, false), opening);
        if (_i > 1)
            ck_assert_uint_eq(check(kind, ALGORITHM_RING, nodes, false), opening);
    }
    for (int kind = COLLECTIVE_BARRIER; kind <= COLLECTIVE_SCATTER && schedule_has_hubs(nodes, 0); kind++)
        check(kind, ALGORITHM_BUTTERFLY, nodes, true);
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("schedules");
    TCase *schedules = tcase_create("schedules");
    tcase_add_loop_test(schedules, messages_match_and_all_open_alike, 0, 35);
    suite_add_tcase(suite, schedules);
    return suite;
}
