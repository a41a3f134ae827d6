#include "daemon/core/timing/bands.h"

#include "daemon/core/job/output.h"
#include "daemon/core/timing/times.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    MOST_BANDS = 64 /* they fit a screen */
};

static Wire__RankBand *describe(const struct job *job, uint32_t first, uint32_t end)
{
    Wire__RankBand band = WIRE__RANK_BAND__INIT;
    band.first_rank = first;
    band.last_rank = end - 1;
    Wire__Times sum = WIRE__TIMES__INIT, mean;
    uint32_t reports = 0;
    for (uint32_t rank = first; rank < end; rank++) {
        const Wire__StoredWorker *record = job->ranks[rank]->record;
        if (!record->times)
            continue;
        times_add(&sum, record->times);
        if (!reports++ || times_busy_share(record->times) > times_busy_share(band.slowest)) {
            band.slowest_rank = rank;
            band.slowest_host = record->identity->host;
            band.slowest = record->times;
        }
    }
    if (reports) {
        mean = times_mean(&sum, reports);
        band.mean = &mean;
    }
    return must(frame_copy(&band));
}

void bands_add(const struct job *job, Wire__Timing *timing)
{
    uint32_t width = howmany(job->size, MOST_BANDS);
    timing->bands = must(calloc(MOST_BANDS, sizeof *timing->bands));
    for (uint32_t first = 0; first < job->size; first += width)
        timing->bands[timing->n_bands++] = describe(job, first, MIN(first + width, job->size));
}
