/* A job's options about its input. */
#ifndef DAEMON_CORE_PLAN_SPEC_H
#define DAEMON_CORE_PLAN_SPEC_H

#include "proto/input.pb-c.h"

#include <stdbool.h>

/* The splits of each rank. */
uint32_t tasks_of(const Wire__InputSpec *spec);

/* Why a job of `size` workers cannot have this input: a code and a sentence in `why`. 0 if it can. */
uint32_t input_check_spec(const Wire__InputSpec *spec, uint32_t size, char *why, size_t why_size);

/* Whether a joining worker's input is the job's. If not, `why` names the difference. `job` may be NULL. */
bool input_same_spec(const Wire__InputSpec *job, const Wire__InputSpec *worker, char *why, size_t size);

#endif
