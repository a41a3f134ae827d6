#include "client/collective/stopwatch.h"

#include "client/base/clock.h"

#include <sys/param.h>

enum {
    LONGEST_SAMPLE_NS = 150000 /* a call that took longer off the timeline lost its core, and is not typical */
};

static void end_sample(struct stopwatch *stopwatch, int64_t now)
{
    int64_t took = MIN(MAX(now - stopwatch->sampled_at, 0), LONGEST_SAMPLE_NS);
    stopwatch->sampled_at = 0;
    timeline_add_quick_calls(stopwatch->timeline, took * STOPWATCH_SAMPLE_EVERY);
}

static void enter(struct stopwatch *stopwatch, int64_t since_ns)
{
    if (stopwatch->has_entered)
        return;
    timeline_enter_since(stopwatch->timeline, ACTIVITY_MOVING, since_ns);
    stopwatch->has_entered = true;
}

void stopwatch_start_running(struct stopwatch *stopwatch, size_t bytes)
{
    stopwatch->is_running = true;
    if (bytes >= STOPWATCH_LARGE_CALL)
        enter(stopwatch, clock_ns());
    else
        stopwatch->sampled_at = clock_ns();
}

void stopwatch_note_wait(struct stopwatch *stopwatch, int64_t since_ns, bool is_blocking, bool lacks_peer)
{
    stopwatch->is_running = true;
    if (stopwatch->sampled_at)
        end_sample(stopwatch, since_ns);
    if (is_blocking)
        enter(stopwatch, since_ns);
    if (lacks_peer && !stopwatch->lacks_peer) {
        timeline_begin_lacking_peer(stopwatch->timeline, since_ns);
        stopwatch->lacks_peer = true;
    }
}

void stopwatch_stop_running(struct stopwatch *stopwatch)
{
    if (stopwatch->sampled_at)
        end_sample(stopwatch, clock_ns());
    stopwatch_note_arrival(stopwatch);
    if (stopwatch->has_entered)
        timeline_leave(stopwatch->timeline, ACTIVITY_MOVING);
    stopwatch->is_running = stopwatch->has_entered = false;
}
