/* Ranks that disagree, leave, stall or break their links: nobody hangs, and nobody is told that all went well. */
#include "client/base/clock.h"
#include "tests/support/check_team.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum {
    LARGE = 1 << 20 /* elements: past every change of algorithm */
};

static const char *const LAYOUTS[] = {"aa", "aaaaa", "ab", "abc", "abcde", "abab", "aabcc"};
static const struct collective BARRIER = {.kind = COLLECTIVE_BARRIER};

static void keep_first(void *accumulator, const void *in, size_t count, void *context)
{
    (void)accumulator, (void)in, (void)count, (void)context;
}

static bool call_with_buffer(struct member *member, struct collective call)
{
    call.in = call.out = calloc((call.count + 8) * member->size, 8);
    call.reducer = keep_first;
    bool worked = trial_call(member, &call);
    free(call.out);
    return worked;
}

/* Every rank must have failed, by `status` or by the alarm. Returns the message of one that saw it for itself. */
static const char *first_cause(const struct trial *trial, coord_status status, int spared)
{
    const char *cause = NULL;
    for (const struct member *member = trial->members; member < trial->members + trial->size; member++) {
        if (member->status == status)
            cause = member->error;
        else if (member->rank != spared)
            require(member->status == COORD_ERR_INTERRUPTED, "rank %d got %d: %s", member->rank, member->status,
                    member->error);
    }
    require(cause, "no rank got %d", status);
    return cause;
}

static const size_t RISING[] = {1, 2, 3, 4, 5}, FALLING[] = {2, 1, 3, 4, 5};
#define CALL(name, n, ...) \
    { \
        .kind = COLLECTIVE_##name, .count = (n), __VA_ARGS__ \
    }
static const struct dispute {
    struct collective usual, odd;
    const char *usual_text, *odd_text;
} DISPUTES[] = {
    {CALL(ALLREDUCE, 100, .type = COORD_FLOAT32), CALL(ALLREDUCE, 100), "allreduce(100 x float32, sum)", "x int32"},
    {CALL(ALLREDUCE, 100), CALL(ALLREDUCE, 100, .op = COORD_MAX), "sum)", "max)"},
    {CALL(ALLREDUCE, 0), CALL(ALLREDUCE, 1), "(0 x", "(1 x"},
    {CALL(ALLREDUCE, 0), CALL(BARRIER, 0), "allreduce(0 x", "barrier"},
    {CALL(ALLREDUCE, LARGE), CALL(ALLREDUCE, 1), "(1048576 x", "(1 x"},
    {CALL(ALLREDUCE, 1), CALL(ALLREDUCE, LARGE), "(1 x", "(1048576 x"},
    {CALL(ALLREDUCE, 20000), CALL(BROADCAST, LARGE), "allreduce(", "broadcast("},
    {CALL(BROADCAST, 4), CALL(BROADCAST, 4, .root = 1), "root 0)", "root 1)"},
    {CALL(BROADCAST, LARGE, .root = 1), CALL(BROADCAST, LARGE), "root 1)", "root 0)"},
    {CALL(ALLGATHER, 9000), CALL(REDUCE_SCATTER, 9000), "allgather(", "reduce_scatter("},
    {CALL(ALLGATHER, 0, .counts = RISING), CALL(ALLGATHER, 0, .counts = FALLING), "allgatherv(", "digest"},
    {CALL(ALLREDUCE, 6, .op = COORD_CUSTOM, .unit = 2), CALL(ALLREDUCE, 6, .op = COORD_CUSTOM, .unit = 3), "units of 2",
     "units of 3"},
    {CALL(REDUCE, 100), CALL(ALLREDUCE, 100), " reduce(100 x int32, sum, root 0)", "allreduce("},
    {CALL(REDUCE, LARGE, .op = COORD_BIT_OR), CALL(REDUCE, LARGE, .op = COORD_LOGICAL_OR), "bit or", "logical or"},
    {CALL(GATHER, 9000), CALL(GATHER, 9000, .root = 1), " gather(9000 x int32, root 0)", "root 1)"},
    {CALL(SCATTER, 9000, .root = 1), CALL(SCATTER, 9000), " scatter(9000 x int32, root 1)", "root 0)"},
    {CALL(GATHER, 0, .counts = RISING), CALL(SCATTER, 0, .counts = RISING), " gatherv(", " scatterv("},
    {CALL(BARRIER, 0, .purpose = "commit"), CALL(BARRIER, 0), "commit", "barrier"},
};

struct scene {
    int odd_rank;
    const struct dispute *dispute;
    size_t count;
};

/* Plays `body` with each rank in turn as the odd one out, and gives each trial to `check`. */
static void with_each_rank(const char *layout, void (*body)(struct member *), struct scene scene,
                           void (*check)(const struct trial *, const struct scene *))
{
    struct trial *trial = trial_new(layout, body);
    trial->context = &scene;
    for (scene.odd_rank = 0; scene.odd_rank < trial->size; scene.odd_rank++) {
        trial_run(trial);
        check(trial, &scene);
    }
    free(trial);
}

static void disagree(struct member *member)
{
    const struct scene *scene = member->trial->context;
    require_ok(team_run(member->team, &BARRIER));
    pthread_barrier_wait(&member->trial->together);
    call_with_buffer(member, member->rank == scene->odd_rank ? scene->dispute->odd : scene->dispute->usual);
    require(team_run(member->team, &BARRIER) != COORD_OK, "a failure was not final");
}

static void check_dispute(const struct trial *trial, const struct scene *scene)
{
    const char *cause = first_cause(trial, COORD_ERR_MISMATCH, -1);
    require_text(cause, "ranks disagree in operation 2: rank 10");
    require_text(cause, scene->dispute->usual_text);
    require_text(cause, scene->dispute->odd_text);
}

START_TEST(ranks_that_disagree_all_fail)
{
    for (int i = 0; i < COUNT(DISPUTES); i++) {
        struct trial *trial = trial_new(LAYOUTS[_i], disagree);
        struct scene scene = {.odd_rank = i % trial->size, .dispute = &DISPUTES[i]};
        trial->context = &scene;
        trial_run(trial);
        check_dispute(trial, &scene);
        free(trial);
    }
}
END_TEST

START_TEST(a_mismatch_shows_each_side_with_its_rank)
{
    struct trial *trial = trial_new(_i ? "ab" : "aa", disagree);
    trial->context = &(struct scene){.odd_rank = 1, .dispute = &DISPUTES[0]};
    trial_run(trial);
    ck_assert_str_eq(first_cause(trial, COORD_ERR_MISMATCH, -1),
                     "ranks disagree in operation 2: rank 100 called allreduce(100 x float32, sum) but rank 101 called "
                     "allreduce(100 x int32, sum)");
    free(trial);
}
END_TEST

/* The leaver goes while the others may still be reading what it sent. */
static void leave_early(struct member *member)
{
    const struct scene *scene = member->trial->context;
    require(call_with_buffer(member, (struct collective)CALL(BROADCAST, LARGE, .root = scene->odd_rank)), "%s",
            member->error);
    if (member->rank == scene->odd_rank) {
        team_close(member->team, true);
        member->team = NULL;
    }
    pthread_barrier_wait(&member->trial->together);
    if (member->team)
        call_with_buffer(member, (struct collective)CALL(ALLREDUCE, scene->count));
}

static void check_leaving(const struct trial *trial, const struct scene *scene)
{
    char expected[64];
    snprintf(expected, sizeof expected, "rank %d left after operation 1", TRIAL_JOB_RANK + scene->odd_rank);
    ck_assert_str_eq(first_cause(trial, COORD_ERR_LEFT, scene->odd_rank), expected);
}

START_TEST(a_leaver_is_named)
{
    with_each_rank(LAYOUTS[_i], leave_early, (struct scene){.count = 1}, check_leaving);
    with_each_rank(LAYOUTS[_i], leave_early, (struct scene){.count = LARGE}, check_leaving);
}
END_TEST

static int64_t thread_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000000000LL + used.tv_nsec;
}

static void await_sleepers(const struct member *member, int64_t ms)
{
    for (int rank = 0; rank < member->size; rank++) {
        struct team_progress progress = {0};
        while (rank != member->rank && progress.waiting_ms < ms) {
            usleep(1000);
            team_progress(member->trial->members[rank].team, &progress);
        }
        require(rank == member->rank || (progress.operations == 1 && strcmp(progress.call, "barrier") == 0),
                "wrong progress");
    }
}

static void sleep_until_the_alarm(struct member *member)
{
    const struct scene *scene = member->trial->context;
    if (member->rank == scene->odd_rank) {
        await_sleepers(member, 1);
        alarm_raise(member->trial->alarm);
    }
    trial_call(member, &BARRIER);
}

static void check_alarm(const struct trial *trial, const struct scene *scene)
{
    (void)scene;
    first_cause(trial, COORD_ERR_INTERRUPTED, -1);
}

START_TEST(the_alarm_wakes_sleepers)
{
    with_each_rank(LAYOUTS[_i], sleep_until_the_alarm, (struct scene){0}, check_alarm);
}
END_TEST

static void wait_for_a_slow_rank(struct member *member)
{
    if (member->rank == 1)
        await_sleepers(member, 500);
    int64_t before = thread_cpu_ns();
    require_ok(team_run(member->team, &BARRIER));
    require(thread_cpu_ns() - before < 5000000, "rank %d used over 1%% of a core", member->rank);
    struct team_progress progress;
    team_progress(member->team, &progress);
    require(progress.waiting_ms == 0, "still shown as waiting");
    pthread_barrier_wait(&member->trial->together); /* the slow rank is done looking at our team */
}

START_TEST(waiting_ranks_sleep)
{
    struct trial *trial = trial_new("aaabc", wait_for_a_slow_rank);
    trial_run(trial);
    free(trial);
}
END_TEST

/* Only rank 0 calls. */
static void stay_away(struct member *member)
{
    if (member->rank == 0)
        trial_call(member, &BARRIER);
    pthread_barrier_wait(&member->trial->together);
}

START_TEST(a_timeout_names_the_awaited)
{
    struct trial *trial = trial_new(_i ? "ab" : "aaba", stay_away);
    trial->timeout_ms = 20;
    trial_run(trial);
    ck_assert_int_eq(trial->members[0].status, COORD_ERR_TIMEOUT);
    require_text(trial->members[0].error, "rank 100 timed out after 0.02 s waiting for ");
    require_text(trial->members[0].error, _i ? "rank 101 in operation 1, barrier" : "ranks 101, 103 in operation 1");
    free(trial);
}
END_TEST

static void vanish(struct member *member)
{
    if (member->rank == 0) {
        call_with_buffer(member, (struct collective)CALL(ALLREDUCE, LARGE));
        return;
    }
    team_close(member->team, false);
    member->team = NULL;
}

START_TEST(a_broken_link_names_both_ends)
{
    struct trial *trial = trial_new("ab", vanish);
    trial_run(trial);
    /* It "broke" or "was reset", as the other end had or had not read all that was sent. */
    const char *cause = first_cause(trial, COORD_ERR_LINK, 1);
    require_text(cause, "the link between rank 100 and rank 101 ");
    require_text(cause, " in operation 1");
    free(trial);
}
END_TEST

static void give_bad_arguments(struct member *member)
{
    int buffer[8];
    const size_t huge[] = {SIZE_MAX, 2};
    const struct collective bad[] = {
        CALL(ALLREDUCE, 1, .in = buffer, .out = buffer, .type = (coord_type)10),
        CALL(ALLREDUCE, 1, .in = buffer, .out = buffer, .op = (coord_op)-1),
        CALL(ALLREDUCE, 1, .in = buffer),
        CALL(ALLREDUCE, 1, .out = buffer),
        CALL(ALLREDUCE, SIZE_MAX / 2, .in = buffer, .out = buffer),
        CALL(ALLREDUCE, 1, .in = buffer, .out = buffer, .op = COORD_CUSTOM, .unit = 1),
        CALL(ALLREDUCE, 3, .in = buffer, .out = buffer, .op = COORD_CUSTOM, .unit = 2, .reducer = keep_first),
        CALL(ALLREDUCE, 0, .op = COORD_CUSTOM, .unit = 1025, .reducer = keep_first),
        CALL(ALLREDUCE, 1, .in = buffer, .out = buffer, .type = COORD_FLOAT32, .op = COORD_BIT_AND),
        CALL(ALLREDUCE, 1, .in = buffer, .out = buffer, .type = COORD_BFLOAT16, .op = COORD_LOGICAL_OR),
        CALL(REDUCE, 1, .in = buffer),
        CALL(GATHER, 1, .in = buffer),
        CALL(GATHER, 1, .in = buffer, .out = buffer, .root = 2),
        CALL(SCATTER, 1, .out = buffer),
        CALL(SCATTER, 1, .in = buffer, .root = 1),
        CALL(BROADCAST, 1, .out = buffer, .root = 2),
        CALL(BROADCAST, 1, .out = buffer, .root = -1),
        CALL(ALLGATHER, 0, .in = buffer, .out = buffer, .counts = huge),
    };
    for (int i = 0; i < COUNT(bad) && member->rank == 0; i++)
        require(team_run(member->team, &bad[i]) == COORD_ERR_ARGUMENT, "call %d was accepted", i);
    for (int kind = COLLECTIVE_BARRIER; kind <= COLLECTIVE_SCATTER; kind++)
        require_ok(team_run(member->team, &(struct collective){.kind = kind}));
}

START_TEST(bad_arguments_leave_the_team_usable)
{
    struct trial *trial = trial_new(_i ? "ab" : "aa", give_bad_arguments);
    trial_run(trial);
    free(trial);
}
END_TEST

static void ignore(int signal)
{
    (void)signal;
}

static void work_under_signals(struct member *member)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (int turn = 0; turn < member->size; turn++) {
        for (int64_t until = clock_ms() + 5; turn == member->rank && clock_left(until) > 0;)
            pause();
        require(call_with_buffer(member, (struct collective)CALL(ALLREDUCE, LARGE)), "%s", member->error);
    }
}

START_TEST(signals_do_no_harm)
{
    struct trial *trial = trial_new("aabc", work_under_signals);
    trial->processes = true;
    trial_run(trial);
    free(trial);
}
END_TEST

struct sum_with_quitter {
    int quitter;
    struct collective call;
};

/* On the quitter it does what coord_abort does, and leaves its part unfolded. */
static void add_or_abort(void *accumulator, const void *in, size_t count, void *context)
{
    const struct member *member = context;
    const struct sum_with_quitter *sum = member->trial->context;
    if (member->rank == sum->quitter)
        alarm_raise(member->trial->alarm);
    for (size_t i = 0; i < count && member->rank != sum->quitter; i++)
        ((int32_t *)accumulator)[i] += ((const int32_t *)in)[i];
}

static void sum_ones(struct member *member)
{
    struct collective call = ((struct sum_with_quitter *)member->trial->context)->call;
    int32_t *ones = calloc(call.count * member->size, sizeof *ones);
    for (size_t i = 0; i < call.count * member->size; i++)
        ones[i] = 1;
    call.in = call.out = ones;
    call.context = member;
    bool worked = trial_call(member, &call);
    for (size_t i = 0; worked && i < call.count; i++)
        require(ones[i] == member->size, "rank %d succeeded with %d at %zu of %zu", member->rank, ones[i], i,
                call.count);
    free(ones);
}

START_TEST(a_reducer_that_aborts_hands_on_no_unfinished_result)
{
    static const size_t counts[] = {1, 5000, 100000};
    for (int quitter = 0; LAYOUTS[_i][quitter]; quitter++)
        for (int i = 0; i < 2 * COUNT(counts); i++) {
            struct sum_with_quitter sum = {
                quitter, CALL(ALLREDUCE, counts[i / 2], .op = COORD_CUSTOM, .unit = 1, .reducer = add_or_abort)};
            if (i % 2)
                sum.call.kind = COLLECTIVE_REDUCE_SCATTER;
            struct trial *trial = trial_new(LAYOUTS[_i], sum_ones);
            trial->context = &sum;
            trial_run(trial);
            free(trial);
        }
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("team faults");
    TCase *faults = tcase_create("faults");
    tcase_add_loop_test(faults, ranks_that_disagree_all_fail, 0, COUNT(LAYOUTS));
    tcase_add_loop_test(faults, a_mismatch_shows_each_side_with_its_rank, 0, 2);
    tcase_add_loop_test(faults, a_leaver_is_named, 0, COUNT(LAYOUTS));
    tcase_add_loop_test(faults, the_alarm_wakes_sleepers, 0, COUNT(LAYOUTS));
    tcase_add_test(faults, waiting_ranks_sleep);
    tcase_add_loop_test(faults, a_timeout_names_the_awaited, 0, 2);
    tcase_add_test(faults, a_broken_link_names_both_ends);
    tcase_add_loop_test(faults, bad_arguments_leave_the_team_usable, 0, 2);
    tcase_add_test(faults, signals_do_no_harm);
    tcase_add_loop_test(faults, a_reducer_that_aborts_hands_on_no_unfinished_result, 0, COUNT(LAYOUTS));
    suite_add_tcase(suite, faults);
    return suite;
}
