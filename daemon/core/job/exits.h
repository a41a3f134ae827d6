/* What the end of a launcher's process means for its seats and its job. */
#ifndef DAEMON_CORE_JOB_EXITS_H
#define DAEMON_CORE_JOB_EXITS_H

#include "daemon/core/job/job.h"

/* Notes the exit in the seats that the process had. Returns how the one in the present generation had gone: SEAT_LEFT,
 * SEAT_RETIRED or, in any other case, SEAT_LOST. */
enum seat_state note_exit_of_worker(struct job *job, const Wire__Exited *exited);

/* That, and what follows for an open job. Fills in `restart` and `retired` of the answer. */
void note_exit(struct job *job, const Wire__Exited *exited, Wire__Standing *answer);

/* A part's launcher has gone, which counts as a killing of each of its processes. */
void note_loss_of_part(struct job *job, struct part *part, const Wire__Cause *cause);

#endif
