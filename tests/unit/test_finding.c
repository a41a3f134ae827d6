/* finding_make: what it names, what it advises, and when it says nothing. */
#include "daemon/core/timing/finding.h"
#include "tests/support/check_main.h"

#include <string.h>

enum {
    MOST = 10000
};

static struct rank_times ranks[MOST];
static struct finding_facts facts;
static struct finding finding;

#define TIMES(...) ((Wire__Times){PROTOBUF_C_MESSAGE_INIT(&wire__times__descriptor), __VA_ARGS__})

/* All ranks alike, the first half on host a and the rest on b. */
static void make_job(uint32_t size, Wire__Times times)
{
    facts = (struct finding_facts){.ranks = ranks, .size = size};
    for (uint32_t rank = 0; rank < size; rank++)
        ranks[rank] = (struct rank_times){times, rank < size / 2 ? "a" : "b"};
}

static void put_on_one_host(void)
{
    for (uint32_t rank = 0; rank < facts.size; rank++)
        ranks[rank].host = "a";
}

static const char *sentence(void)
{
    return finding_make(&facts, &finding) ? finding.message : "";
}

static void expect(enum finding_kind kind, int rank, const char *message)
{
    ck_assert_str_eq(sentence(), message);
    ck_assert_int_eq(finding.kind, kind);
    ck_assert_int_eq(finding.rank, rank);
}

static void make_job_with_slow_rank(uint32_t size, int slow)
{
    make_job(size, TIMES(.computing = 30, .waiting = 64, .moving = 6, .bytes_read = 1000));
    ranks[slow].times = TIMES(.computing = 93, .waiting = 1, .moving = 6, .bytes_read = 1000);
}

#define BY_TIME "syncs and commits by time (every_seconds)"
#define SLOW_SENTENCE "computes 3.1 times longer than the median; the others spent 64% of their time waiting for it"

START_TEST(a_slow_rank_is_named_in_a_job_of_any_size)
{
    const uint32_t sizes[] = {3, 4, MOST};
    make_job_with_slow_rank(sizes[_i], 2);
    ranks[2].host = "b";
    expect(FINDING_SLOW_RANK, 2, "rank 2 on b " SLOW_SENTENCE "; try --balance, with " BY_TIME);
}

START_TEST(balance_is_advised_only_where_it_could_help)
{
    make_job_with_slow_rank(2, 1);
    facts.balances = facts.has_moved_input = _i == 0;
    facts.has_uneven_plan = _i == 1;
    if (_i == 2)
        ranks[0].times.bytes_read = ranks[1].times.bytes_read = 0;
    expect(FINDING_SLOW_RANK, 1, "rank 1 on b " SLOW_SENTENCE);
}

START_TEST(balance_that_moves_nothing_needs_syncs_by_time)
{
    make_job_with_slow_rank(2, 1);
    facts.balances = true;
    expect(FINDING_SLOW_RANK, 1, "rank 1 on b " SLOW_SENTENCE "; --balance has moved nothing: it needs " BY_TIME);
}

START_TEST(a_rank_is_not_compared_with_a_median_near_zero)
{
    make_job(4, TIMES(.computing = 0.1, .reading = 3.9, .waiting = 6));
    ranks[1].times = TIMES(.computing = 6.1, .reading = 3.9);
    ck_assert_ptr_nonnull(strstr(sentence(), "rank 1 on a computes slowly, and is busy 2.5 times longer than"));
}

START_TEST(rank_0_may_have_work_of_its_own)
{
    make_job_with_slow_rank(4, 0);
    expect(FINDING_SLOW_RANK, 0,
           "rank 0 on a " SLOW_SENTENCE
           "; if it alone logs, evaluates or saves, do that less often; try --balance, with " BY_TIME);
}

START_TEST(a_slow_half_is_counted)
{
    make_job_with_slow_rank(8, 4);
    ranks[5].times = ranks[6].times = ranks[7].times = ranks[4].times;
    ck_assert_ptr_nonnull(strstr(sentence(),
                                 "rank 4 on b computes 3.1 times longer than the median, and 3 more ranks "
                                 "are nearly as slow; the others spent 64% of their time waiting for them"));
}

START_TEST(more_input_is_not_slowness)
{
    make_job_with_slow_rank(4, 3);
    ranks[3].times.bytes_read = 3000;
    facts.has_uneven_plan = true;
    expect(FINDING_UNEVEN_INPUT, 3,
           "rank 3 on b has read 3.0 times as much as the median; the others spent 64% of their time waiting for it; "
           "the input's warning says how to even the shares out");
    ranks[3].times.bytes_read = 1600; /* which explains only a half of it */
    sentence();
    ck_assert_int_eq(finding.kind, FINDING_SLOW_RANK);
}

START_TEST(the_only_rank_with_input_has_an_uneven_share)
{
    make_job(3, TIMES(.waiting = 10));
    ranks[1].times = TIMES(.computing = 10, .bytes_read = 5);
    expect(FINDING_UNEVEN_INPUT, 1,
           "rank 1 on b has read over 100 times as much as the median; the others spent 100% of their time waiting for "
           "it");
}

START_TEST(slow_input_of_one_rank_or_of_all)
{
    make_job(4, TIMES(.computing = 2, .reading = 1, .waiting = 7));
    ranks[1].times = TIMES(.computing = 2, .reading = 8);
    expect(FINDING_SLOW_INPUT, 1,
           "rank 1 on a reads slowly, and is busy 3.3 times longer than the median; the others spent 70% of their time "
           "waiting for it");
    make_job(_i ? 1 : 4, TIMES(.computing = 2, .reading = 8));
    expect(FINDING_SLOW_INPUT, -1, "the input is slow: the workers spent 80% of their time reading or decoding it");
}

START_TEST(a_slow_network_needs_several_hosts)
{
    make_job(4, TIMES(.computing = 2, .waiting = 8, .bytes_moved = 16 << 20));
    ranks[2].times = TIMES(.computing = 2, .waiting = 1, .moving = 7, .bytes_moved = 16 << 20);
    expect(FINDING_SLOW_NETWORK, -1,
           "the network is the limit: workers spent up to 70% of their time moving data, at 2.0 MiB/s; sync less "
           "often, or send less");
    put_on_one_host();
    ck_assert_str_eq(sentence(), "");
}

START_TEST(the_ends_of_a_slow_link_also_wait_for_each_other)
{
    make_job(2, TIMES(.computing = 6, .waiting = 49, .moving = 45));
    ck_assert_ptr_nonnull(strstr(sentence(), "the network is the limit: workers spent up to 45%"));
    make_job(2, TIMES(.computing = 40, .waiting = 30, .moving = 30));
    ck_assert_str_eq(sentence(), "");
}

START_TEST(waits_too_short_to_time_are_not_blamed_on_the_network)
{
    make_job(4, TIMES(.computing = 1, .moving = 9));
    ranks[3].times = TIMES(.computing = 7, .moving = 3);
    ck_assert_str_eq(sentence(), "");
}

START_TEST(checkpoints_are_not_taken_for_a_slow_rank)
{
    make_job(4, TIMES(.computing = 3, .waiting = 7));
    ranks[0].times = TIMES(.computing = 3, .committing = 7);
    facts.writes_checkpoints = true;
    expect(FINDING_SLOW_COMMITS, 0,
           "rank 0 on a spent 70% of its time committing; commit less often, or raise --checkpoint-interval");
}

START_TEST(a_lack_of_cores_is_named_only_if_one_host_has_it)
{
    make_job(4, TIMES(.computing = 4, .waiting = 6));
    ranks[3].times = TIMES(.computing = 10, .without_core = 6);
    expect(FINDING_SLOW_RANK, 3,
           "rank 3 on b had no core for 60% of its time; the others spent 60% of their time waiting for it; run fewer "
           "workers, threads or other programs on that host");
    put_on_one_host();
    ck_assert_str_eq(sentence(), "");
}

START_TEST(activities_drawn_out_by_a_lack_of_cores_are_not_blamed)
{
    make_job(8, _i ? TIMES(.computing = 2, .reading = 8, .without_core = 7)
                   : TIMES(.computing = 2, .moving = 8, .without_core = 7));
    ck_assert_str_eq(sentence(), "");
}

START_TEST(healthy_jobs_have_no_finding)
{
    make_job(4, TIMES(.computing = 8, .reading = 1, .waiting = 0.5, .moving = 0.5));
    ck_assert_str_eq(sentence(), "");
    ranks[0].times = TIMES(.computing = 8.5, .reading = 1, .moving = 0.5); /* it logs */
    ck_assert_str_eq(sentence(), "");
    make_job(4, TIMES(.computing = 4, .waiting = 6)); /* each step has another straggler */
    ck_assert_str_eq(sentence(), "");
    ranks[0].times.computing += 60; /* it evaluates after the others have left */
    ck_assert_str_eq(sentence(), "");
    make_job(1, TIMES(.computing = 100));
    ck_assert_str_eq(sentence(), "");
}

START_TEST(a_job_of_a_second_is_not_judged)
{
    make_job(4, TIMES(.computing = 0.1, .waiting = 0.9));
    ranks[1].times = TIMES(.computing = 1);
    ck_assert_str_eq(sentence(), "");
}

START_TEST(a_replacement_that_started_late_is_not_blamed)
{
    make_job(4, TIMES(.computing = 2, .waiting = 4, .recovering = 10));
    ranks[2].times = TIMES(.computing = 15.5, .waiting = 0.5);
    ck_assert_str_eq(sentence(), "");
}

START_TEST(a_rank_that_reports_nothing_could_be_the_slow_one)
{
    make_job_with_slow_rank(4, 2);
    ranks[3].times = TIMES(.computing = 0);
    ck_assert_str_eq(sentence(), "");
}

START_TEST(the_median_is_found_in_any_order)
{
    const uint32_t others = 2 + 37 * _i, steps[] = {1, others - 1, 7919};
    for (int order = 0; order < 3; order++) {
        make_job_with_slow_rank(others + 1, (int)others);
        for (uint32_t rank = 0; rank < others; rank++) {
            int above_median = (int)(rank * steps[order] % others) - (int)(others - 1) / 2;
            double computing = 30 + (above_median > 0 ? 5 : above_median < 0 ? -5 : 0) + above_median % 3;
            ranks[rank].times = TIMES(.computing = computing, .waiting = 94 - computing, .moving = 6);
        }
        ranks[others].times.bytes_read = 0;
        ck_assert_ptr_nonnull(strstr(sentence(), "computes 3.1 times longer than the median"));
    }
}

START_TEST(a_rank_lacks_a_core_for_at_most_all_of_its_time)
{
    make_job_with_slow_rank(4, 2);
    ranks[2].times = TIMES(.computing = 1e-300, .without_core = 1e10);
    ck_assert_ptr_nonnull(strstr(sentence(), "had no core for 100% of its time"));
}

Suite *suite(void)
{
    TCase *cases = tcase_create("finding");
    tcase_add_loop_test(cases, a_slow_rank_is_named_in_a_job_of_any_size, 0, 3);
    tcase_add_loop_test(cases, balance_is_advised_only_where_it_could_help, 0, 3);
    tcase_add_test(cases, balance_that_moves_nothing_needs_syncs_by_time);
    tcase_add_test(cases, a_rank_is_not_compared_with_a_median_near_zero);
    tcase_add_test(cases, rank_0_may_have_work_of_its_own);
    tcase_add_test(cases, a_slow_half_is_counted);
    tcase_add_test(cases, more_input_is_not_slowness);
    tcase_add_test(cases, the_only_rank_with_input_has_an_uneven_share);
    tcase_add_loop_test(cases, slow_input_of_one_rank_or_of_all, 0, 2);
    tcase_add_test(cases, a_slow_network_needs_several_hosts);
    tcase_add_test(cases, the_ends_of_a_slow_link_also_wait_for_each_other);
    tcase_add_test(cases, waits_too_short_to_time_are_not_blamed_on_the_network);
    tcase_add_test(cases, checkpoints_are_not_taken_for_a_slow_rank);
    tcase_add_test(cases, a_lack_of_cores_is_named_only_if_one_host_has_it);
    tcase_add_loop_test(cases, activities_drawn_out_by_a_lack_of_cores_are_not_blamed, 0, 2);
    tcase_add_test(cases, healthy_jobs_have_no_finding);
    tcase_add_test(cases, a_job_of_a_second_is_not_judged);
    tcase_add_test(cases, a_replacement_that_started_late_is_not_blamed);
    tcase_add_test(cases, a_rank_that_reports_nothing_could_be_the_slow_one);
    tcase_add_loop_test(cases, the_median_is_found_in_any_order, 0, 20);
    tcase_add_test(cases, a_rank_lacks_a_core_for_at_most_all_of_its_time);
    Suite *all = suite_create("finding");
    suite_add_tcase(all, cases);
    return all;
}
