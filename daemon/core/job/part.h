/* A job whose workers are started by several launchers, each of which runs a part: a range of ranks. The parts get
 * their ranks once they add up to the job's size. A job with a single launcher has no parts. */
#ifndef DAEMON_CORE_JOB_PART_H
#define DAEMON_CORE_JOB_PART_H

#include "daemon/core/job/decision.h"
#include "daemon/core/job/job.h"

struct part *part_find(const struct job *job, ProtobufCBinaryData token);

/* NULL unless the job has parts, and they have their ranks. */
Wire__Part *part_of_rank(const struct job *job, uint32_t rank);

uint32_t parts_count_workers(const struct job *job);

/* Whether any of its processes has yet to exit for good. */
bool part_has_processes(const struct job *job, const Wire__Part *part);

/* These change the job's record and save it. */
struct part *part_add(struct job *job, const Wire__Part *offer);
void part_take_over(struct job *job, struct part *part, const Wire__Part *offer);
void part_remove(struct job *job, struct part *part);
void parts_assign_ranks(struct job *job);

/* Why its launcher, which has not been heard from, is given up. The caller frees it. */
Wire__Cause *part_explain_loss(const struct job *job, const struct part *part);

/* Starts the parts, gives one up, or ends a job that has waited for one in vain. */
void parts_check(const struct job *job, int64_t dead_ms, core_time now, struct decision *decision);

#endif
