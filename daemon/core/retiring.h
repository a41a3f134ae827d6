/* Notes which workers are to retire: those that ask to, and those on drained hosts. */
#ifndef DAEMON_CORE_RETIRING_H
#define DAEMON_CORE_RETIRING_H

#include "daemon/core/job/job.h"

void seat_note_retire(struct seat *seat, bool asks);

/* Marks the seats on drained hosts, as after loading a job. */
void job_note_drains(struct job *job);

#endif
