/* Puts a team's collectives on the worker's timeline, without a reading of the clock in a quick one.
 *
 * A call enters the timeline if it is large, or once one of its waits has lasted. The time that calls spend off the
 * timeline is estimated from a sample of them. */
#ifndef CLIENT_COLLECTIVE_STOPWATCH_H
#define CLIENT_COLLECTIVE_STOPWATCH_H

#include "client/base/timeline.h"

#include <stddef.h>

enum {
    STOPWATCH_LARGE_CALL = 256 << 10, /* bytes; it takes a hundred times as long as entering and leaving */
    STOPWATCH_LASTING_NS = 20000,     /* likewise */
    STOPWATCH_SAMPLE_EVERY = 1021,    /* calls; a prime, so that it does not keep step with a program's loop */
};

/* Starts as zero, but for the timeline, which may be NULL. */
struct stopwatch {
    struct timeline *timeline;
    bool is_running;    /* one of the next three holds */
    int64_t sampled_at; /* the start of a call that is in the sample, or 0 */
    bool has_entered, lacks_peer;
};

/* The slow halves of the functions below. */
void stopwatch_start_running(struct stopwatch *stopwatch, size_t bytes);
void stopwatch_stop_running(struct stopwatch *stopwatch);

/* For a blocking call, with its number in the team. The time of a started one counts only while the program waits for
 * it. */
static inline void stopwatch_start(struct stopwatch *stopwatch, uint64_t number, size_t bytes)
{
    if (__builtin_expect((uint32_t)(number + 1) % STOPWATCH_SAMPLE_EVERY == 0 || bytes >= STOPWATCH_LARGE_CALL, false))
        stopwatch_start_running(stopwatch, bytes);
}

/* After every call. */
static inline void stopwatch_stop(struct stopwatch *stopwatch)
{
    if (__builtin_expect(stopwatch->is_running, false))
        stopwatch_stop_running(stopwatch);
}

/* A wait that began at `since_ns` has lasted: for a peer that has not come to the call yet, or else for data. */
void stopwatch_note_wait(struct stopwatch *stopwatch, int64_t since_ns, bool is_blocking, bool lacks_peer);

/* The peer has come. */
static inline void stopwatch_note_arrival(struct stopwatch *stopwatch)
{
    if (__builtin_expect(stopwatch->lacks_peer, false)) {
        timeline_end_lacking_peer(stopwatch->timeline);
        stopwatch->lacks_peer = false;
    }
}

#endif
