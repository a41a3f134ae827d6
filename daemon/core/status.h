/* What operators see: summaries of jobs, pages of workers, and totals. */
#ifndef DAEMON_CORE_STATUS_H
#define DAEMON_CORE_STATUS_H

#include "daemon/core/job/output.h"

request_handler handle_status;

/* A job without its workers and generations, for the caller to free. An ended job's was made as it ended. */
Wire__JobStatus *job_summarise(const struct job *job);

/* Writes who has been lost, and who has retired, into the present generation's entry. */
void status_note_departures(const struct job *job, Wire__GenerationStatus *generation);

/* Writes whose rank changes into the entry of the generation that has ended. `ranks` are the next one's, and still
 * have their old numbers. */
void status_note_new_ranks(struct seat *const *ranks, uint32_t size, Wire__GenerationStatus *generation);

#endif
