/* The formulas that choose an algorithm, against a walk of the real schedules. */
#include "client/collective/tuning.h"
#include "tests/support/check_team.h"
#include "tests/support/walk.h"

#include <math.h>
#include <sys/param.h>

static const int NODES[] = {2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 31, 64, 100};
static const size_t SIZES[] = {5000, 40000, 300000, 1 << 20, 1700000, 12000000};

static bool is_power_of_two(int nodes)
{
    return __builtin_popcount(nodes) == 1;
}

/* What the formula for a broadcast's tree leaves out: at each level, the last segment goes to one partner fewer. */
static double way_down(enum collective_kind kind, int nodes, size_t bytes)
{
    double levels = floor(log2(nodes)), segment = (double)MIN(bytes, cost_segment(kind, ALGORITHM_BUTTERFLY, nodes));
    return kind == COLLECTIVE_BROADCAST ? levels * (levels + 1) / 2 * segment : 0;
}

/* Where nodes move in step, the formulas are exact but for the opening, part of which can overlap what follows. Where
 * some run ahead of others and share links with them, the formulas are estimates. */
static double allowance(enum collective_kind kind, enum algorithm algorithm, int nodes, size_t bytes, double walked)
{
    double exact = 0.02 * walked + (is_power_of_two(nodes) ? 0 : 2.0 * (double)TUNING.latency);
    if (algorithm == ALGORITHM_RING)
        return exact;
    if (kind == COLLECTIVE_BROADCAST || is_power_of_two(nodes))
        return exact + way_down(kind, nodes, bytes);
    return 0.4 * walked;
}

static double check_formula(enum collective_kind kind, enum algorithm algorithm, int nodes, size_t bytes)
{
    double walked = walk_cost(kind, algorithm, nodes, bytes, (double)TUNING.latency);
    double formula = (double)cost_of(kind, algorithm, nodes, bytes);
    double allowed = allowance(kind, algorithm, nodes, bytes, walked);
    require(fabs(formula - walked) <= allowed,
            "kind %d, algorithm %d, %d nodes, %zu bytes: %.0f, but the walk takes %.0f", kind, algorithm, nodes, bytes,
            formula, walked);
    return walked;
}

START_TEST(the_formulas_follow_the_walk_and_choose_well)
{
    int nodes = NODES[_i];
    check_formula(COLLECTIVE_ALLREDUCE, ALGORITHM_BUTTERFLY, nodes, 8); /* with hubs, where it can have them */
    for (int kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_REDUCE_SCATTER; kind++)
        for (int size = 0; size < COUNT(SIZES); size++) {
            size_t bytes = SIZES[size];
            double butterfly = check_formula(kind, ALGORITHM_BUTTERFLY, nodes, bytes);
            double ring = check_formula(kind, ALGORITHM_RING, nodes, bytes);
            double chosen = cost_choose(kind, nodes, bytes) == ALGORITHM_RING ? ring : butterfly;
            bool copies_decide = kind == COLLECTIVE_ALLGATHER && !is_power_of_two(nodes); /* a walk has none */
            require(copies_decide || chosen <= 1.25 * MIN(butterfly, ring) + way_down(kind, nodes, bytes),
                    "kind %d, %d nodes, %zu bytes: the choice takes %.2f times the best", kind, nodes, bytes,
                    chosen / MIN(butterfly, ring));
        }
}
END_TEST

START_TEST(the_walk_gives_times_that_are_known)
{
    ck_assert_double_eq(walk_cost(COLLECTIVE_ALLREDUCE, ALGORITHM_BUTTERFLY, 2, 5000, 700), 5700);
    /* The butterfly's two levels, and then two laps of three steps. */
    ck_assert_double_eq(walk_cost(COLLECTIVE_ALLREDUCE, ALGORITHM_RING, 4, 4000, 700), 2 * 700 + 6 * 1700);
    /* The root's two messages share its link, and one of its partners then passes the buffer on. */
    ck_assert_double_eq(walk_cost(COLLECTIVE_BROADCAST, ALGORITHM_BUTTERFLY, 4, 5000, 0), 15000);
    check_formula(COLLECTIVE_ALLREDUCE, ALGORITHM_BUTTERFLY, 4096, 20000000);
}
END_TEST

/* The bfloat16 format gains most in the butterfly, so a power of two must stay with that. */
START_TEST(choices_hold_up_to_the_limits)
{
    for (size_t bytes = 1; bytes < PTRDIFF_MAX; bytes += bytes / 3 + 1)
        for (int core = 2; core <= LIMIT_WORKERS; core *= 2) {
            require(cost_choose(COLLECTIVE_ALLREDUCE, core, bytes) == ALGORITHM_BUTTERFLY, "%d nodes, %zu bytes", core,
                    bytes);
            if (bytes > (size_t)1 << 40)
                ck_assert_int_eq(cost_choose(COLLECTIVE_ALLREDUCE, core + 1, bytes), ALGORITHM_RING);
        }
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("costs");
    TCase *costs = tcase_create("costs");
    tcase_set_timeout(costs, 60);
    tcase_add_loop_test(costs, the_formulas_follow_the_walk_and_choose_well, 0, COUNT(NODES));
    tcase_add_test(costs, the_walk_gives_times_that_are_known);
    tcase_add_test(costs, choices_hold_up_to_the_limits);
    suite_add_tcase(suite, costs);
    return suite;
}
