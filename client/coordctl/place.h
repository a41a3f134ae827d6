/* The job and rank of a command that acts for a worker which never joins, found as the library finds them. */
#ifndef CLIENT_COORDCTL_PLACE_H
#define CLIENT_COORDCTL_PLACE_H

#include "client/coordctl/coordctl.h"
#include "proto/limits.h"

struct place {
    char job[LIMIT_NAME + 1]; /* an id or a name; empty outside any job */
    int rank;                 /* -1 if unknown */
    int size;                 /* as the launcher or COORD_SIZE has it; 0 if unknown, or if COORD_RANK gave the rank */
    bool is_named_after_run;  /* nobody named the job, so it has the name of the launcher's run */
};

/* `job` stands in for COORD_JOB where that is unset, and may be NULL. */
coord_status place_read(const char *job, struct place *place);

/* Refuses a launch with another number of processes than the job has ranks: some of the work would never be done. */
coord_status place_check_size(const struct place *place, uint32_t job_size);

/* Cancels the job, with "rank N " and then `what` as the reason. Leaves this thread's last error as it is. */
void place_cancel_job(struct invocation *invocation, const struct place *place, const char *what);

#endif
