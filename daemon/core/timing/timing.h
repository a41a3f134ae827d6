/* A job's times: what its workers report, its history, and what status shows of them.
 *
 * Workers count from their joining and send the whole count each time, so nothing here need be stored before it is
 * answered. A seat's times go to disk whenever its record does, and the history twice a minute. */
#ifndef DAEMON_CORE_TIMING_TIMING_H
#define DAEMON_CORE_TIMING_TIMING_H

#include "daemon/core/job/job.h"
#include "daemon/core/timing/finding.h"

/* From a heartbeat or a leave. `times` is NULL from a worker of an older release. */
void timing_note_report(struct seat *seat, const Wire__Times *times);

/* Before the seat's record is erased. */
void timing_note_gone(const struct seat *seat);

/* While the job still has the ranks of the generation before. */
void timing_open_generation(struct job *job);

/* Adds to an open job's history and moves the window of its finding on, if that is due. */
void timing_sweep(struct job *job);

/* Ends the history, and makes the rates and the finding of `summary`, which may be NULL, those of the whole job. */
void timing_end(struct job *job, Wire__Timing *summary);

/* The job's timing without bands and history, for frame_free. NULL if no worker has reported times. */
Wire__Timing *timing_summarise(const struct job *job);

/* Adds the bands and the history. Accepts NULL. */
void timing_add_detail(const struct job *job, Wire__Timing *timing);

/* What holds an open job back now. False if nothing stands out, or if its workers have left. */
bool timing_find(const struct job *job, struct finding *finding);

#endif
