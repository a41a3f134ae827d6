/* Tells workers and launchers how their job stands. An id of 0 makes it news, and any other an answer. */
#ifndef DAEMON_CORE_STANDING_H
#define DAEMON_CORE_STANDING_H

#include "daemon/core/job/job.h"

void standing_tell_worker(const struct seat *seat, uint64_t id);
void standing_tell_placement(const struct seat *seat);
void standing_tell_workers(const struct job *job);

/* Tells a worker that the job has ended, or goes on without it. */
void standing_tell_end(struct core_client *client, uint64_t id, const struct job *job, const Wire__Cause *cause);

/* Adds to `standing` how the job has ended, if it has, and sends it. */
void standing_tell_owner(struct core_client *client, uint64_t id, const struct job *job, Wire__Standing *standing);

/* The same, with the processes that the launcher should kill. */
void standing_tell_launcher(struct core_client *client, uint64_t id, const struct job *job);
void standing_tell_launchers(const struct job *job);

/* Asks the launchers of a job's parts to show that they are there. */
void standing_probe_launchers(const struct job *job);

/* Tells the launcher of a part that the job, which is still open, has gone on without it. */
void standing_tell_given_up(struct core_client *client, uint64_t id, const struct job *job);

#endif
