/* What a job's workers keep in the daemon: set-once values, latches, tables of ids and series of rounds. */
#ifndef DAEMON_CORE_SHARED_SHARED_H
#define DAEMON_CORE_SHARED_SHARED_H

#include "daemon/core/job/output.h"

request_handler handle_shared;

/* Takes a stored RECORD_SHARED, RECORD_ROUND or RECORD_IDS of this job. False if it is damaged. */
bool shared_load(struct job *job, const struct core_record *record);

/* Acts on deadlines and on workers that have left. It may note a failure. */
void shared_sweep(struct core *core, struct job *job);

/* Sets awaits_shared in the seats of a job that has formed. */
void shared_mark_waiters(struct job *job);

/* The job's newest series of rounds, for the caller to free; NULL if it has none. */
Wire__RoundsStatus *shared_status(const struct job *job);

/* Forgets all of it, and leaves its records. */
void shared_free(struct job *job);

#endif
