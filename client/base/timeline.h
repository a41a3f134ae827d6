/* Where a worker's time goes. Each moment counts for one activity, so the times add up to the worker's age.
 *
 * Threads say when they enter and leave an activity, and the highest that any of them is in gets the time. If only
 * other threads than the one that joined are in any, the time in which that one runs still counts as computing: a wait
 * that the program has hidden behind its own work costs it nothing.
 *
 * Any thread may call these. All accept NULL, and do nothing in the child of a fork. Entering and leaving each take a
 * lock and read the clock, so they are not for paths that take less than microseconds. */
#ifndef CLIENT_BASE_TIMELINE_H
#define CLIENT_BASE_TIMELINE_H

#include <stdbool.h>
#include <stdint.h>

/* From the lowest to the highest. */
enum activity {
    ACTIVITY_COMPUTING, /* never entered: it is what remains */
    ACTIVITY_READING,
    ACTIVITY_MOVING,
    ACTIVITY_COMMITTING,
    ACTIVITY_WAITING,
    ACTIVITY_RECOVERING,
    ACTIVITIES
};

struct timeline;

/* The calling thread is the program's. The time runs from timeline_start. NULL if memory ran out. */
struct timeline *timeline_new(void);
void timeline_start(struct timeline *timeline);

/* For objects that may outlive the worker. The last release, the maker's included, frees it. */
struct timeline *timeline_hold(struct timeline *timeline);
void timeline_release(struct timeline *timeline);

/* A thread leaves what it has entered itself. timeline_enter_since counts from an earlier reading of clock_ns. */
void timeline_enter(struct timeline *timeline, enum activity activity);
void timeline_enter_since(struct timeline *timeline, enum activity activity, int64_t since_ns);
void timeline_leave(struct timeline *timeline, enum activity activity);

/* While a collective lacks a peer, time that would count as moving or committing counts as waiting. By itself it
 * counts for nothing, as the program may be computing beside a collective that it has started. */
void timeline_begin_lacking_peer(struct timeline *timeline, int64_t since_ns);
void timeline_end_lacking_peer(struct timeline *timeline);

/* An estimate of time that was spent in collectives too quick to enter the timeline, and so counted as computing. */
void timeline_add_quick_calls(struct timeline *timeline, int64_t ns);

/* Threads that each have a reader share the time: one of four that reads makes a quarter of it reading. */
void timeline_count_readers(struct timeline *timeline, int change);

struct timeline_totals {
    double seconds[ACTIVITIES];
    double seconds_without_core; /* of those: the program's thread could have run, and was not given a core */
};

/* False before the start. */
bool timeline_read(struct timeline *timeline, struct timeline_totals *totals);

#endif
