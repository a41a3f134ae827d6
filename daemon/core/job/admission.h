/* Whether a job has a seat for a worker that it does not know yet. */
#ifndef DAEMON_CORE_JOB_ADMISSION_H
#define DAEMON_CORE_JOB_ADMISSION_H

#include "daemon/core/job/job.h"

/* The rank that the worker is after, or -1. Where ranks are renumbered, the one that it brings means nothing. */
int admission_wanted_rank(const struct job *job, const Wire__Join *join);

/* Why the worker cannot join, for the caller to free; NULL if it can. Its input is not checked here. A waiting worker
 * that claims the same rank but has stopped responding is no obstacle. */
Wire__Cause *admission_check(const struct job *job, const Wire__Join *join);

/* The refusal for a worker whose rank `holder` has. */
Wire__Cause *admission_rank_is_taken(const struct seat *holder);
Wire__Cause *admission_job_is_finishing(const struct job *job);

/* Whether the worker is of a later attempt of its launcher than this job, which has failed or is bound to. */
bool admission_is_restart(const struct job *job, const Wire__Join *join);

/* Whether a worker that names this open job means the next one of that name. */
bool admission_means_next_job(const struct job *job, const Wire__Join *join);

/* Its workers made it, and all went before it formed. After a restart they first get time to come back. */
bool job_is_abandoned(const struct job *job);

#endif
