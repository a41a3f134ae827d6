/* Requests to go: from operators that drain a host, and from workers themselves. */
#ifndef DAEMON_CORE_DRAIN_H
#define DAEMON_CORE_DRAIN_H

#include "daemon/core/job/output.h"

request_handler handle_drain, handle_drain_job;

void seat_note_retire(struct seat *seat, bool asks);

/* Marks the seats on drained hosts, as after loading a job. */
void job_note_drains(struct job *job);

#endif
