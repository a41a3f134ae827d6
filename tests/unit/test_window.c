/* Which of a job's times are judged, shown by the rank that the finding names. */
#include "daemon/core/timing/finding.h"
#include "daemon/core/timing/window.h"
#include "tests/support/check_main.h"

#include <string.h>

enum {
    SIZE = 3,
    NOBODY = -1
};

static struct time_marks marks[SIZE];
static struct rank_window ranks[SIZE];

static void begin(void)
{
    memset(marks, 0, sizeof marks);
    for (int rank = 0; rank < SIZE; rank++)
        ranks[rank] = (struct rank_window){WIRE__TIMES__INIT, &marks[rank]};
}

/* The slow rank computes all the time, and the others wait for it for two thirds. */
static void run(int seconds, int collectives_a_second, int slow)
{
    for (int second = 0; second < seconds; second++) {
        for (int rank = 0; rank < SIZE; rank++) {
            double waiting = slow == NOBODY || slow == rank ? 0 : 2.0 / 3;
            ranks[rank].times.computing += 1 - waiting;
            ranks[rank].times.waiting += waiting;
            ranks[rank].times.operations += collectives_a_second;
        }
        window_advance(ranks, SIZE);
    }
}

static int named(enum window_kind kind)
{
    struct rank_window cut[SIZE];
    struct rank_times judged[SIZE];
    memcpy(cut, ranks, sizeof cut);
    window_cut(cut, SIZE, kind);
    for (int rank = 0; rank < SIZE; rank++)
        judged[rank] = (struct rank_times){cut[rank].times, "host"};
    struct finding finding;
    return finding_make(&(struct finding_facts){.ranks = judged, .size = SIZE}, &finding) ? finding.rank : NOBODY;
}

static void expect(int while_running, int once_ended)
{
    ck_assert_int_eq(named(WINDOW_RECENT), while_running);
    ck_assert_int_eq(named(WINDOW_ALL_WORK), once_ended);
}

START_TEST(a_long_set_up_does_not_hide_a_slow_rank)
{
    run(1, _i ? 4 : 0, NOBODY);
    run(60, 0, NOBODY);
    run(3, 30, 2);
    expect(2, 2);
}

START_TEST(a_rank_that_was_slow_to_set_up_is_not_named)
{
    run(1, 1, 0);
    run(60, 0, 0);
    run(3, 30, NOBODY);
    expect(NOBODY, NOBODY);
}

START_TEST(a_rank_that_turns_slow_is_named_while_the_job_runs)
{
    run(100 + _i, 30, NOBODY);
    run(6, 10, 1);
    expect(1, NOBODY);
}

START_TEST(a_rank_that_has_recovered_is_named_only_at_the_end)
{
    run(100 + _i, 10, 1);
    run(6, 30, NOBODY);
    expect(NOBODY, 1);
}

START_TEST(the_window_stretches_over_long_steps)
{
    for (int step = 0; step < 60; step++) {
        run(29, 0, step % SIZE); /* each has another straggler */
        run(1, 1, step % SIZE);
        if (step >= 10)
            ck_assert_int_eq(named(WINDOW_RECENT), NOBODY);
    }
}

START_TEST(a_job_with_one_collective_is_judged_whole)
{
    run(60, 0, 1);
    run(1, 1, 1);
    expect(1, 1);
}

START_TEST(a_stall_is_not_slowness)
{
    run(_i ? 25 : 1, 30, NOBODY);
    for (int rank = 0; rank < SIZE; rank++) /* as reported once rank 2 runs again */
        *(rank == 2 ? &ranks[rank].times.computing : &ranks[rank].times.waiting) += 60;
    window_skip_stall(ranks, SIZE);
    expect(NOBODY, NOBODY);
    run(60, 10, 1);
    expect(1, 1);
}

Suite *suite(void)
{
    TCase *cases = tcase_create("window");
    tcase_add_checked_fixture(cases, begin, NULL);
    tcase_add_loop_test(cases, a_long_set_up_does_not_hide_a_slow_rank, 0, 2);
    tcase_add_test(cases, a_rank_that_was_slow_to_set_up_is_not_named);
    tcase_add_loop_test(cases, a_rank_that_turns_slow_is_named_while_the_job_runs, 0, 10);
    tcase_add_loop_test(cases, a_rank_that_has_recovered_is_named_only_at_the_end, 0, 10);
    tcase_add_test(cases, the_window_stretches_over_long_steps);
    tcase_add_test(cases, a_job_with_one_collective_is_judged_whole);
    tcase_add_loop_test(cases, a_stall_is_not_slowness, 0, 2);
    Suite *all = suite_create("window");
    suite_add_tcase(all, cases);
    return all;
}
