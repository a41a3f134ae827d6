/* Runs a function on every rank of a real team, with no daemon. */
#ifndef TESTS_CHECK_TEAM_H
#define TESTS_CHECK_TEAM_H

#include "client/collective/team.h"
#include "proto/limits.h"
#include "tests/support/check_main.h"

#include <pthread.h>

enum {
    TRIAL_RANKS = 256,
    TRIAL_JOB_RANK = 100 /* added to a rank in the team, so that a test can tell which of the two an error names */
};

struct member {
    struct team *team; /* a body that closes it sets this to NULL */
    int rank, size;
    struct trial *trial;
    /* The first failure of trial_call. */
    coord_status status;
    char error[LIMIT_MESSAGE];
};

struct trial {
    int size;
    int node_of[TRIAL_RANKS]; /* nodes are numbered in the order of their first ranks */
    int64_t timeout_ms;       /* 0 for a long time */
    bool narrows;             /* the wire format is bfloat16 */
    bool processes;           /* rather than threads; then `alarm` and `members` are not shared */
    void (*body)(struct member *member);
    void *context;

    struct alarm *alarm;
    pthread_barrier_t together; /* threads pass it before the body, which may use it too */
    struct member members[TRIAL_RANKS];
};

/* `layout` has a letter for each rank's node, as in "abab". The caller frees the result. */
struct trial *trial_new(const char *layout, void (*body)(struct member *member));

/* Returns when all ranks have run the body and left. */
void trial_run(struct trial *trial);

/* team_run, which on failure records the error and raises the alarm, as a group does. */
bool trial_call(struct member *member, const struct collective *call);

/* Unlike ck_assert, it costs nothing when it holds. */
#define require(condition, ...) \
    do { \
        if (!(condition)) \
            ck_abort_msg(__VA_ARGS__); \
    } while (0)
#define require_ok(status) require((status) == COORD_OK, "%s: %s", #status, coord_last_error())
#define require_text(text, part) require(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

int open_descriptors(void);

/* SplitMix64's mixing step: a well-spread number for each `seed`. */
uint64_t scramble(uint64_t seed);

#endif
