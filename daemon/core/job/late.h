/* Finds the ranks that hold others up, from their heartbeats. */
#ifndef DAEMON_CORE_JOB_LATE_H
#define DAEMON_CORE_JOB_LATE_H

#include "daemon/core/job/job.h"

/* A rank has yet to enter a collective in which another waits, or to answer another's send or receive. */
struct lateness {
    const Wire__Progress *awaited; /* the waiting rank's report of that group; NULL if it is late for no collective */
    const Wire__Progress *own;
    const Wire__Awaited *message; /* the report of a send or receive that waits for this rank, or NULL */
    int waiter;                   /* the rank that made that report */
    bool waits_itself;
};

static inline bool is_late(const struct lateness *lateness)
{
    return lateness->awaited || lateness->message;
}

/* Both give one for each rank, for the caller to free, or NULL if no rank is late.
 *
 * The first starts at every wait of at least `threshold_ms`, and the second at the waits that timed out. They follow
 * these through ranks that are late because they wait elsewhere, and give the ranks at the end of those chains. If
 * there are none, as when ranks wait for each other, they give the ranks on the way. */
struct lateness *late_find(const struct job *job, uint64_t threshold_ms);
struct lateness *late_trace_timeouts(const struct job *job);

/* Whether it was in a collective, send or receive at its last heartbeat, or waits for shared state. It is then not to
 * blame if late. */
bool seat_waits_for_others(const struct seat *seat);

/* As in "waiting for rank 2: rank 2 (host b, pid 12) is 3.0 s late for ...". Returns `out`. */
char *late_describe(const struct job *job, const struct lateness *ranks, char out[LIMIT_MESSAGE]);

#endif
