/* A worker's share of the input, in the child of a fork. */
#include "client/base/descriptor.h"
#include "client/reader/share_state.h"
#include "tests/support/check_main.h"

#include <sys/wait.h>
#include <unistd.h>

/* As when the child closes or rewinds a reader, and the fork came while a heartbeat was being made. */
START_TEST(a_child_ends_a_pass_though_its_parent_was_reporting)
{
    Wire__Stage stage = WIRE__STAGE__INIT, *stages[] = {&stage};
    Wire__Schedule schedule = WIRE__SCHEDULE__INIT;
    schedule.stages = stages;
    schedule.n_stages = 1;
    struct share_split split = {.bytes_read = 10};
    struct share share = {.forks = fork_count(),
                          .counts_lock = PTHREAD_MUTEX_INITIALIZER,
                          .tasks = 1,
                          .splits = &split,
                          .schedule = &schedule};
    pthread_mutex_lock(&share.counts_lock);
    pid_t child = fork();
    if (child == 0) {
        share_place(&share, 0, (struct cursor){.pass = 1});
        _exit(split.pass != 1 || split.bytes_read != 0);
    }
    pthread_mutex_unlock(&share.counts_lock);
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

Suite *suite(void)
{
    TCase *cases = tcase_create("share");
    tcase_add_test(cases, a_child_ends_a_pass_though_its_parent_was_reporting);
    Suite *all = suite_create("share");
    suite_add_tcase(all, cases);
    return all;
}
