/* How a daemon that was restored from a back-up learns whether a job has gone on since.
 *
 * A job's revision rises with each change that it could not make again: a new generation, a process's exit, a change
 * of its launchers, a write to its shared state. Every reply tells it, and a client that reconnects brings the last one
 * that it was told. A single worker may be all that knows of a write, so shared state is used again only when every
 * worker has confirmed the back-up. */
#ifndef DAEMON_CORE_JOB_REVISION_H
#define DAEMON_CORE_JOB_REVISION_H

#include "daemon/core/job/job.h"

/* For an open job of a back-up that is being restored. */
void job_mark_restored(struct job *job);

/* Whether the client was told of a change that the job, as we have it, lacks. */
bool job_is_behind(const struct job *job, const struct core_client *client);

/* Call it when a worker has joined a job that is not behind it. */
void seat_confirm(struct seat *seat);

/* True if it has answered a request for shared state, because that may be out of date. */
bool job_withhold_shared(const struct seat *asker, const Wire__Request *request);

#endif
