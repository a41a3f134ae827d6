/* A state that comes from a back-up, and may be older than what clients know. job/revision.h has the idea. */
#ifndef DAEMON_CORE_RESTORE_H
#define DAEMON_CORE_RESTORE_H

#include "daemon/core/job/job.h"

/* For a worker or launcher that comes back to its job: ends the job as unknown if it has gone on since our copy of it
 * was made. Its processes then compute on without the daemon. `generation` is the client's, or 0. */
void job_end_if_behind(struct job *job, const struct core_client *client, uint32_t generation);

#endif
