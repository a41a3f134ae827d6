/* Decides whether a thread that waits should yield its core and look again, or sleep. */
#ifndef CLIENT_BASE_YIELD_H
#define CLIENT_BASE_YIELD_H

#include <stdatomic.h>
#include <stdint.h>

/* What a waiter has learnt from its slow yields. It starts as zero; times are nanoseconds. */
struct yield_pause {
    int64_t until, length;
};

/* Yields once and returns clock_ns() after that, or returns 0 if it is time to sleep. The wait began `waited` before
 * `now`. While `awaited` is false the program is computing; NULL means that it blocks on this wait. */
int64_t yield_try(struct yield_pause *pause, const atomic_bool *awaited, int64_t now, int64_t waited);

#endif
