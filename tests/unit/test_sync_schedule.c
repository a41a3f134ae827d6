/* When a schedule syncs, on a group of one whose collectives change nothing. Real groups are in test_schedules.py. */
#include "client/reader/share.h"
#include "tests/support/check_main.h"

#include <math.h>

static coord_group alone = {.job = &alone, .size = 1};

coord_status worker_run(struct worker *worker, struct group_links *links, uint32_t generation,
                        const struct collective *call, enum worker_activity activity)
{
    (void)worker, (void)links, (void)generation, (void)activity;
    if (call->out != call->in)
        memcpy(call->out, call->in, call->count * team_type_size(call->type));
    return COORD_OK;
}

coord_status worker_fail(struct worker *worker, enum worker_activity activity, coord_status status,
                         struct group_links *waited_in)
{
    (void)worker, (void)activity, (void)waited_in;
    return status;
}

void queue_drain(coord_group *group)
{
    (void)group;
    ck_abort_msg("no collective was started");
}

coord_status share_of(coord_group *group, struct share **share)
{
    (void)group;
    *share = NULL;
    return COORD_OK;
}

void share_begin_counting(struct share *share)
{
    (void)share;
}

void share_note_rows(struct share *share, uint64_t count, bool ends_batch)
{
    (void)share, (void)count, (void)ends_batch;
}

void coord_abort_job(coord_group *group, const char *message)
{
    (void)group, (void)message;
}

const char *share_unordering_option(const struct share *share)
{
    (void)share;
    return NULL;
}

struct pass {
    uint64_t rows, syncs;
    uint64_t used, weighed, seen, misplaced;
};

static coord_status check_place(coord_group *group, const coord_sync *sync, void *context)
{
    (void)group;
    struct pass *pass = context;
    uint64_t k = ++pass->seen;
    pass->weighed += sync->rows;
    pass->misplaced += sync->number != k || pass->used != (k * pass->rows + pass->syncs - 1) / pass->syncs ||
                       !sync->last != (k < pass->syncs);
    return COORD_OK;
}

static struct pass run_pass(uint64_t declared, uint64_t rows, uint64_t syncs)
{
    struct pass pass = {.rows = rows, .syncs = syncs};
    coord_schedule *schedule;
    int failed =
        coord_schedule_begin(&alone, COORD_SYNC_EVENLY, (double)syncs, declared, check_place, &pass, &schedule);
    while (pass.used < rows) {
        pass.used++;
        failed |= coord_schedule_row(schedule);
    }
    failed |= coord_schedule_end(schedule);
    if (failed || pass.seen != syncs || pass.weighed != rows)
        ck_abort_msg("%lu rows, declared as %lu, had %lu syncs of %lu", rows, declared, pass.seen, syncs);
    return pass;
}

START_TEST(sync_k_comes_after_row_ceil_k_rows_over_s)
{
    for (uint64_t rows = 0; rows <= 3000; rows++)
        for (uint64_t syncs = 1; syncs <= 50; syncs++)
            if (run_pass(rows, rows, syncs).misplaced)
                ck_abort_msg("%lu rows in %lu syncs are unevenly spaced", rows, syncs);
}
END_TEST

START_TEST(a_wrong_number_of_rows_leaves_the_count_right)
{
    const uint64_t declared[] = {0, 1, 7, 99, 101, UINT64_MAX};
    for (size_t i = 0; i < sizeof declared / sizeof *declared; i++)
        ck_assert_uint_eq(run_pass(declared[i], 100, 9).seen, 9);
}
END_TEST

START_TEST(bad_amounts_and_weights_are_refused)
{
    const double bad[] = {-1, NAN, INFINITY, 0, 2.5, 2e9};
    coord_schedule *schedule;
    float value = 1;
    ck_assert_int_eq(coord_schedule_begin(&alone, COORD_SYNC_ROWS, bad[_i], 0, check_place, NULL, &schedule),
                     COORD_ERR_ARGUMENT);
    ck_assert_ptr_null(schedule);
    ck_assert_int_eq(coord_average(&alone, &value, 1, COORD_FLOAT32, bad[_i]), _i < 3 ? COORD_ERR_ARGUMENT : COORD_OK);
    ck_assert_float_eq(value, 1);
}
END_TEST

static coord_status note_mid_row(coord_group *group, const coord_sync *sync, void *context)
{
    (void)group;
    ck_assert((alone.sync_place == SYNC_BEFORE_ROW) == !sync->last);
    ++*(int *)context;
    return COORD_OK;
}

START_TEST(commits_are_barred_between_windows)
{
    int syncs = 0;
    coord_schedule *schedule;
    ck_assert_int_eq(coord_schedule_begin(&alone, COORD_SYNC_WINDOWS, 0, 0, note_mid_row, &syncs, &schedule), COORD_OK);
    ck_assert_int_eq(coord_schedule_row(schedule), COORD_ERR_ARGUMENT);
    for (int window = 0; window < 3; window++)
        ck_assert_int_eq(coord_schedule_window(schedule, window), COORD_OK);
    ck_assert_int_eq(coord_schedule_end(schedule), COORD_OK);
    ck_assert_int_eq(syncs, 3);
    ck_assert(alone.sync_place == SYNC_NONE);
}
END_TEST

Suite *suite(void)
{
    Suite *all = suite_create("sync schedules");
    TCase *cases = tcase_create("alone");
    tcase_add_test(cases, sync_k_comes_after_row_ceil_k_rows_over_s);
    tcase_add_test(cases, a_wrong_number_of_rows_leaves_the_count_right);
    tcase_add_loop_test(cases, bad_amounts_and_weights_are_refused, 0, 6);
    tcase_add_test(cases, commits_are_barred_between_windows);
    suite_add_tcase(all, cases);
    return all;
}
