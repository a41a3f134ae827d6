/* The table of jobs: by id, name and token, open and ended, and each one's own record. */
#ifndef DAEMON_CORE_JOB_TABLE_H
#define DAEMON_CORE_JOB_TABLE_H

#include "daemon/core/job/job.h"

/* These give NULL if there is none, and do not ask who wants to know. */
struct job *job_with_id(struct core *core, uint64_t id);
struct job *job_named(struct core *core, enum core_protocol protocol, const char *owner, const char *name); /* newest */

/* Whether a record that was read from disk can be given to job_add. */
bool job_record_is_sound(const Wire__StoredJob *record);

bool part_record_is_sound(const Wire__Part *record);

/* Of a job with this record, without its seats, input and shared state. */
struct cost job_cost(const Wire__StoredJob *record);

/* Brings the job's charge up to date, as job_save does too. */
void job_charge(struct job *job);

/* Takes over the record. */
struct job *job_add(struct core *core, uint64_t id, Wire__StoredJob *record);

/* Starts to follow the launcher of a part that is in the job's record. */
struct part *job_track_part(struct job *job, Wire__Part *record);

/* From now on, a new job lasts until a launcher has reported each rank's exit. */
void job_mark_launched(struct job *job);

/* Moves a job that has just ended from the open to the ended. It stays loaded until the next event. */
void job_move_to_ended(struct job *job);

/* Frees a job that is not loaded. */
void job_remove(struct job *job);

void job_save(struct job *job);

/* See revision.h. The caller stores the new revision, in the job's record or in one of its shared state. */
void job_advance_revision(struct job *job);

/* Its state in status, which shows a finishing job as running or, if its generation has ended, recovering. */
const char *job_state_name(const struct job *job);
bool is_job_state_name(const char *name);

/* What the user of a job that has succeeded should know besides; "" if nothing. */
const char *job_notice(const struct job *job);

uint32_t job_count_processes(const struct job *job, enum process_state state);

/* The launcher's processes that the job's end waits for. */
uint32_t job_count_running_processes(const struct job *job);

bool host_is_drained(const struct core *core, const char *host);

/* For all jobs, or for this one. */
bool job_is_drained_from(const struct job *job, const char *host);

#endif
