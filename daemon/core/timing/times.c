#include "daemon/core/timing/times.h"

#include <stddef.h>
#include <sys/param.h>

#define MOST_SECONDS 1e10 /* three centuries */

static const size_t SECONDS[] = {offsetof(Wire__Times, computing),   offsetof(Wire__Times, reading),
                                 offsetof(Wire__Times, waiting),     offsetof(Wire__Times, moving),
                                 offsetof(Wire__Times, committing),  offsetof(Wire__Times, recovering),
                                 offsetof(Wire__Times, without_core)};
static const size_t COUNTS[] = {offsetof(Wire__Times, bytes_read), offsetof(Wire__Times, records_read),
                                offsetof(Wire__Times, bytes_moved), offsetof(Wire__Times, operations)};

enum {
    SECONDS_FIELDS = sizeof SECONDS / sizeof *SECONDS,
    COUNTS_FIELDS = sizeof COUNTS / sizeof *COUNTS
};

static double *seconds(const Wire__Times *times, int field)
{
    return (double *)((char *)times + SECONDS[field]);
}

static uint64_t *count(const Wire__Times *times, int field)
{
    return (uint64_t *)((char *)times + COUNTS[field]);
}

bool times_are_sound(const Wire__Times *times)
{
    bool are_sound = true;
    for (int i = 0; i < SECONDS_FIELDS; i++)
        are_sound = are_sound && *seconds(times, i) >= 0 && *seconds(times, i) <= MOST_SECONDS;
    return are_sound;
}

double times_seconds(const Wire__Times *times)
{
    if (!times)
        return 0;
    return times->computing + times->reading + times->waiting + times->moving + times->committing + times->recovering;
}

double times_busy_share(const Wire__Times *times)
{
    double all = times_seconds(times);
    return all > 0 ? (times->computing + times->reading) / all : 0;
}

void times_add(Wire__Times *sum, const Wire__Times *more)
{
    if (!more)
        return;
    for (int i = 0; i < SECONDS_FIELDS; i++)
        *seconds(sum, i) += *seconds(more, i);
    for (int i = 0; i < COUNTS_FIELDS; i++)
        *count(sum, i) += MIN(*count(more, i), UINT64_MAX - *count(sum, i));
}

Wire__Times times_since(const Wire__Times *now, const Wire__Times *before)
{
    Wire__Times since = WIRE__TIMES__INIT;
    times_add(&since, now);
    if (!before)
        return since;
    for (int i = 0; i < SECONDS_FIELDS; i++)
        *seconds(&since, i) -= MIN(*seconds(before, i), *seconds(&since, i));
    for (int i = 0; i < COUNTS_FIELDS; i++)
        *count(&since, i) -= MIN(*count(before, i), *count(&since, i));
    return since;
}

Wire__Times times_mean(const Wire__Times *sum, uint32_t workers)
{
    Wire__Times mean = WIRE__TIMES__INIT;
    for (int i = 0; i < SECONDS_FIELDS; i++)
        *seconds(&mean, i) = *seconds(sum, i) / workers;
    for (int i = 0; i < COUNTS_FIELDS; i++)
        *count(&mean, i) = *count(sum, i) / workers;
    return mean;
}
