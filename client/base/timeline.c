#include "client/base/timeline.h"

#include "client/base/clock.h"
#include "client/base/descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

struct timeline {
    atomic_int holders;
    unsigned forks;
    pthread_t program; /* the thread that joined */
    clockid_t program_clock;
    int schedstat_fd; /* that thread's; -1 if the kernel has none */

    pthread_mutex_t lock;
    int entered[ACTIVITIES]; /* by all threads */
    int entered_by_program, entered_by_others;
    int lacking_peer, readers;
    int64_t counted_until;  /* 0 before the start */
    int64_t program_ran_ns; /* its processor time at counted_until, while only others have entered */
    int64_t quick_calls_ns; /* yet to be taken out of computing */
    int64_t ns[ACTIVITIES];
    int64_t without_core_at_start_ns, without_core_ns;
};

struct timeline *timeline_new(void)
{
    struct timeline *timeline = malloc(sizeof *timeline);
    if (!timeline)
        return NULL;
    *timeline = (struct timeline){
        .holders = 1, .forks = fork_count(), .program = pthread_self(), .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_getcpuclockid(timeline->program, &timeline->program_clock);
    timeline->schedstat_fd = descriptor_open(open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC));
    return timeline;
}

static bool is_usable(const struct timeline *timeline)
{
    return timeline && timeline->forks == fork_count();
}

struct timeline *timeline_hold(struct timeline *timeline)
{
    if (is_usable(timeline))
        timeline->holders++;
    return timeline;
}

void timeline_release(struct timeline *timeline)
{
    if (!is_usable(timeline) || --timeline->holders)
        return;
    descriptor_close(timeline->schedstat_fd);
    pthread_mutex_destroy(&timeline->lock);
    free(timeline);
}

/* These two give 0 once the program's thread has ended. */

static int64_t program_ran_ns(const struct timeline *timeline)
{
    struct timespec ran = {0};
    clock_gettime(timeline->program_clock, &ran);
    return (int64_t)ran.tv_sec * 1000000000 + ran.tv_nsec;
}

static int64_t program_lacked_core_ns(const struct timeline *timeline)
{
    char numbers[80] = "";
    if (pread(timeline->schedstat_fd, numbers, sizeof numbers - 1, 0) <= 0)
        return 0;
    const char *second = strchr(numbers, ' ');
    return second ? strtoll(second, NULL, 10) : 0;
}

void timeline_start(struct timeline *timeline)
{
    if (!is_usable(timeline))
        return;
    pthread_mutex_lock(&timeline->lock);
    timeline->without_core_at_start_ns = program_lacked_core_ns(timeline);
    timeline->counted_until = clock_ns();
    pthread_mutex_unlock(&timeline->lock);
}

static bool only_others_have_entered(const struct timeline *timeline)
{
    return timeline->entered_by_others && !timeline->entered_by_program;
}

static enum activity present_activity(const struct timeline *timeline)
{
    enum activity activity = ACTIVITIES - 1;
    while (activity > ACTIVITY_COMPUTING && !timeline->entered[activity])
        activity--;
    bool is_in_collective = activity == ACTIVITY_MOVING || activity == ACTIVITY_COMMITTING;
    return is_in_collective && timeline->lacking_peer ? ACTIVITY_WAITING : activity;
}

/* With the lock held, before any change. */
static void count_until(struct timeline *timeline, int64_t now)
{
    if (!timeline->counted_until || now <= timeline->counted_until)
        return;
    int64_t passed = now - timeline->counted_until, spent = passed;
    timeline->counted_until = now;
    enum activity activity = present_activity(timeline);
    if (only_others_have_entered(timeline)) {
        int64_t ran_before = timeline->program_ran_ns;
        timeline->program_ran_ns = program_ran_ns(timeline);
        spent -= MIN(MAX(timeline->program_ran_ns - ran_before, 0), passed);
    }
    if (activity == ACTIVITY_READING && timeline->entered_by_others && timeline->readers > timeline->entered[activity])
        spent = spent / timeline->readers * timeline->entered[activity];
    if (activity == ACTIVITY_COMPUTING) {
        activity = ACTIVITY_MOVING;
        spent = MIN(timeline->quick_calls_ns, passed);
        timeline->quick_calls_ns -= spent;
    }
    timeline->ns[activity] += spent;
    timeline->ns[ACTIVITY_COMPUTING] += passed - spent;
}

static void change_entered(struct timeline *timeline, enum activity activity, int change, int64_t at)
{
    pthread_mutex_lock(&timeline->lock);
    count_until(timeline, at);
    bool was_only_others = only_others_have_entered(timeline);
    bool is_program = pthread_equal(pthread_self(), timeline->program);
    int *of_thread = is_program ? &timeline->entered_by_program : &timeline->entered_by_others;
    if (timeline->entered[activity] + change >= 0) { /* a program may end what it has not begun */
        timeline->entered[activity] += change;
        *of_thread += change;
    }
    if (!was_only_others && only_others_have_entered(timeline))
        timeline->program_ran_ns = program_ran_ns(timeline);
    pthread_mutex_unlock(&timeline->lock);
}

void timeline_enter_since(struct timeline *timeline, enum activity activity, int64_t since_ns)
{
    if (is_usable(timeline))
        change_entered(timeline, activity, 1, since_ns);
}

void timeline_enter(struct timeline *timeline, enum activity activity)
{
    if (is_usable(timeline))
        change_entered(timeline, activity, 1, clock_ns());
}

void timeline_leave(struct timeline *timeline, enum activity activity)
{
    if (is_usable(timeline))
        change_entered(timeline, activity, -1, clock_ns());
}

static void change_lacking_peer(struct timeline *timeline, int change, int64_t at)
{
    pthread_mutex_lock(&timeline->lock);
    count_until(timeline, at);
    timeline->lacking_peer += change;
    pthread_mutex_unlock(&timeline->lock);
}

void timeline_begin_lacking_peer(struct timeline *timeline, int64_t since_ns)
{
    if (is_usable(timeline))
        change_lacking_peer(timeline, 1, since_ns);
}

void timeline_end_lacking_peer(struct timeline *timeline)
{
    if (is_usable(timeline))
        change_lacking_peer(timeline, -1, clock_ns());
}

void timeline_add_quick_calls(struct timeline *timeline, int64_t ns)
{
    if (!is_usable(timeline))
        return;
    pthread_mutex_lock(&timeline->lock);
    if (present_activity(timeline) <= ACTIVITY_READING) { /* or else they were part of a commit or a recovery */
        timeline->quick_calls_ns += ns;
        count_until(timeline, clock_ns());
    }
    pthread_mutex_unlock(&timeline->lock);
}

void timeline_count_readers(struct timeline *timeline, int change)
{
    if (!is_usable(timeline))
        return;
    pthread_mutex_lock(&timeline->lock);
    timeline->readers += change;
    pthread_mutex_unlock(&timeline->lock);
}

bool timeline_read(struct timeline *timeline, struct timeline_totals *totals)
{
    if (!is_usable(timeline))
        return false;
    int64_t lacked_core_ns = program_lacked_core_ns(timeline);
    pthread_mutex_lock(&timeline->lock);
    bool has_started = timeline->counted_until;
    count_until(timeline, clock_ns());
    for (int activity = 0; activity < ACTIVITIES; activity++)
        totals->seconds[activity] = (double)timeline->ns[activity] / 1e9;
    if (has_started)
        timeline->without_core_ns = MAX(timeline->without_core_ns, lacked_core_ns - timeline->without_core_at_start_ns);
    totals->seconds_without_core = (double)timeline->without_core_ns / 1e9;
    pthread_mutex_unlock(&timeline->lock);
    return has_started;
}
