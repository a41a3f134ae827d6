/* A job's input: the file list that a client sent, and the plan of splits. */
#ifndef DAEMON_CORE_PLAN_INPUT_H
#define DAEMON_CORE_PLAN_INPUT_H

#include "daemon/core/job/job.h"

/* Takes a stored RECORD_FILES or RECORD_PLAN of this job. False if it is damaged. */
bool input_load(struct job *job, const struct core_record *record);

/* Whether the whole file list has arrived. */
bool input_is_listed(const struct input *input);

/* Whether some of it can be read only on certain hosts, of which this is one. */
bool input_is_bound_to(const struct input *input, const char *host);

/* Serves a request whose body is `input`, about `job` or, if that is NULL, a dry run. A list's first page replaces an
 * unfinished list. */
void input_request(struct core *core, struct core_client *client, const Wire__Request *request, struct job *job);

/* The summary for status; its strings are borrowed from the input. */
void input_status(const struct input *input, const Wire__InputSpec *spec, Wire__InputStatus *status);

/* Of the files listed so far; 0 for NULL. */
uint64_t input_bytes(const struct input *input);

#endif
