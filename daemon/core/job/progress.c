/* Progress is the input less what is unread. What the present ranks have read would leave out the work of earlier
 * generations, since a recovery shares out only the rest of a pass. */
#include "daemon/core/job/progress.h"

#include "daemon/core/job/output.h"
#include "proto/frame.h"

#include <sys/param.h>

static bool has_share(const Wire__Heartbeat *heartbeat)
{
    /* Workers from before release 0.3.0 do not say so. */
    return heartbeat && (heartbeat->has_share || heartbeat->bytes_total || heartbeat->pass);
}

static uint64_t minus(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* Readers begin the next pass as they end one, and may never read from it. So a pass counts once something of it has
 * been read, and until then the one before stands, less what was `skipped` of it. Heartbeats count passes from 0. */
static Wire__InputProgress describe(uint64_t pass, uint64_t read, uint64_t skipped, uint64_t total)
{
    Wire__InputProgress progress = WIRE__INPUT_PROGRESS__INIT;
    progress.bytes_total = total;
    if (read || !pass) {
        progress.pass = pass + 1;
        progress.bytes_read = MIN(read, total);
    } else if (skipped < total || pass == 1) {
        progress.pass = pass;
        progress.bytes_read = minus(total, skipped);
    } else { /* closing a reader after a recovery ends a pass that it has not begun */
        progress.pass = pass - 1;
        progress.bytes_read = total;
    }
    return progress;
}

bool progress_of_worker(const Wire__Heartbeat *heartbeat, Wire__InputProgress *progress)
{
    if (!heartbeat || !heartbeat->bytes_total)
        return false;
    *progress = describe(heartbeat->pass, heartbeat->bytes_read, heartbeat->bytes_skipped, heartbeat->bytes_total);
    return true;
}

/* Sums over the ranks that have reported, for the earliest pass that any of them is in. */
struct sums {
    uint64_t pass;
    uint32_t ranks;
    uint64_t shares, unread;
    uint64_t skipped_before; /* of the pass before */
    int64_t in_transit;      /* --balance has moved it, and only one of the two sides has reported that */
};

static struct sums add_up(const struct job *job)
{
    struct sums sums = {.pass = UINT64_MAX};
    for (uint32_t rank = 0; rank < job->size; rank++) {
        const Wire__Heartbeat *heartbeat = job->ranks[rank]->record->progress;
        if (has_share(heartbeat))
            sums.pass = MIN(sums.pass, heartbeat->pass);
    }
    for (uint32_t rank = 0; rank < job->size; rank++) {
        const Wire__Heartbeat *heartbeat = job->ranks[rank]->record->progress;
        if (!has_share(heartbeat))
            continue;
        sums.ranks++;
        sums.shares += heartbeat->bytes_total;
        sums.in_transit = (int64_t)((uint64_t)sums.in_transit + (uint64_t)heartbeat->net_bytes_given);
        if (heartbeat->pass == sums.pass) {
            sums.unread += minus(heartbeat->bytes_total, heartbeat->bytes_read);
            sums.skipped_before += heartbeat->bytes_skipped;
        } else if (heartbeat->pass == sums.pass + 1) {
            sums.unread += heartbeat->bytes_skipped;
        }
    }
    return sums;
}

/* False while the reports do not tell. */
static bool measure(const struct job *job, uint64_t input_bytes, Wire__InputProgress *progress)
{
    struct sums sums = add_up(job);
    if (sums.ranks == job->size || sums.shares >= input_bytes) {
        uint64_t unread = (uint64_t)MAX((int64_t)(sums.unread + (uint64_t)sums.in_transit), 0);
        *progress = describe(sums.pass, minus(input_bytes, unread), sums.skipped_before, input_bytes);
        return true;
    }
    /* Some rank has opened no reader yet. Unless the job has recovered, that rank has read nothing. */
    if (job->generation > 1 || sums.pass > 1)
        return false;
    *progress = describe(0, minus(sums.shares, sums.pass ? sums.skipped_before : sums.unread), 0, input_bytes);
    return true;
}

static bool is_further(const Wire__InputProgress *now, const Wire__InputProgress *before)
{
    if (!before)
        return now->bytes_read > 0;
    return now->pass != before->pass ? now->pass > before->pass : now->bytes_read > before->bytes_read;
}

Wire__InputProgress *progress_update(const struct job *job, uint64_t input_bytes)
{
    Wire__StoredJob *record = job->record;
    Wire__InputProgress now;
    if (job->ranks && input_bytes && measure(job, input_bytes, &now) && is_further(&now, record->progress)) {
        frame_free(record->progress);
        record->progress = must(frame_copy(&now));
    }
    return record->progress;
}
