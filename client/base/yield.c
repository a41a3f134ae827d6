#include "client/base/yield.h"

#include "client/base/clock.h"

#include <sched.h>
#include <stdbool.h>
#include <sys/param.h>

enum {
    YIELD_NS = 300000,       /* several times the cost of a sleep and a wake-up */
    SLOW_YIELD_NS = 2000000, /* a scheduler's time slice: the core went to something that does not yield it back */
    LEAST_PAUSE_NS = 500000, /* one slow yield may be an accident */
    MOST_PAUSE_NS = 64000000 /* long enough to make such losses a small share of the time */
};

/* Yielding is the quickest way to hand a core to another rank. But it gives a whole time slice to a busy program, which
 * a woken sleeper would preempt; so after a slow yield we do not yield for a while, which grows each time. Beside a
 * program that computes, every yield would be slow. */
int64_t yield_try(struct yield_pause *pause, const atomic_bool *awaited, int64_t now, int64_t waited)
{
    bool program_computes = awaited && !atomic_load_explicit(awaited, memory_order_relaxed);
    if (program_computes || waited > YIELD_NS || now < pause->until)
        return 0;
    sched_yield();
    int64_t after = clock_ns();
    if (after - now > SLOW_YIELD_NS) {
        bool again = now - pause->until < SLOW_YIELD_NS;
        pause->length = again ? MIN(4 * pause->length, MOST_PAUSE_NS) : LEAST_PAUSE_NS;
        pause->until = after + pause->length;
    }
    return after;
}
