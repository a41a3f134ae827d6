/* How far a job and its workers are through the input. */
#ifndef DAEMON_CORE_JOB_PROGRESS_H
#define DAEMON_CORE_JOB_PROGRESS_H

#include "daemon/core/job/job.h"

/* From a worker's last heartbeat, which may be NULL. False if it has no share of the input. */
bool progress_of_worker(const Wire__Heartbeat *heartbeat, Wire__InputProgress *progress);

/* Raises the progress in the job's record to what its ranks have reported, and returns it: NULL until something has
 * been read. It never falls, so it stands still while work that a recovery took back is done again. It looks at every
 * rank, and so is called when somebody asks and before a generation is forgotten, not for each heartbeat. */
Wire__InputProgress *progress_update(const struct job *job, uint64_t input_bytes);

#endif
