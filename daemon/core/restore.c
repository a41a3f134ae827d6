#include "daemon/core/restore.h"

#include "daemon/core/core.h"
#include "daemon/core/create.h"
#include "daemon/core/job/facts.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/revision.h"
#include "daemon/core/settle.h"
#include "proto/codes.h"

#include <inttypes.h>
#include <sys/param.h>
#include <utlist.h>

/* Nobody knows how many ids were given out after the back-up, or after another restore of it. But none takes less than
 * a microsecond to give, so the time in microseconds is above them all. It stays exact in JSON until the year 2255. */
void core_mark_restored(struct core *core)
{
    Wire__StoredCounters *counters = core->counters;
    counters->last_job_in_backup = counters->last_job;
    counters->last_job = counters->fresh_above = MAX(counters->last_job, (uint64_t)core->now * 1000);
    vw_ids_skip(core);
    core_store(core, 0, RECORD_COUNTER, 0, counters);
    struct job *job;
    DL_FOREACH (core->open, job)
        job_mark_restored(job);
}

void job_end_if_behind(struct job *job, const struct core_client *client, uint32_t generation)
{
    if (!job_is_open(job) || (!job_is_behind(job, client) && generation <= job->generation))
        return;
    job_note_fatal(job, cause_new(CODE_NO_JOB, -1,
                                  "the daemon was restored from a back-up, and job %" PRIu64
                                  " had gone on since that was made",
                                  job->id));
    job_settle(job);
}
