/* Arithmetic on the times that workers report. NULL stands for all zero wherever times are only read. */
#ifndef DAEMON_CORE_TIMING_TIMES_H
#define DAEMON_CORE_TIMING_TIMES_H

#include "proto/status.pb-c.h"

#include <stdbool.h>

/* Whether the seconds could be true: not negative, and finite also when added up. */
bool times_are_sound(const Wire__Times *times);

/* The sum of the six activities. */
double times_seconds(const Wire__Times *times);

/* The part of that in which the worker did its own work, and so could hold up its peers: from 0 to 1. */
double times_busy_share(const Wire__Times *times);

void times_add(Wire__Times *sum, const Wire__Times *more);

/* No number of the result is negative. */
Wire__Times times_since(const Wire__Times *now, const Wire__Times *before);

Wire__Times times_mean(const Wire__Times *sum, uint32_t workers);

#endif
