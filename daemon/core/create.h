/* Making jobs, and ids for Vowpal Wabbit. */
#ifndef DAEMON_CORE_CREATE_H
#define DAEMON_CORE_CREATE_H

#include "daemon/core/job/output.h"

/* A job with a token was asked for outright; one without is made by the first worker that names it. If it cannot be
 * made, this refuses the request and returns NULL. */
struct job *job_create(struct core *core, struct core_client *client, const Wire__Request *request, const char *owner,
                       const Wire__JobSpec *spec, ProtobufCBinaryData token);

request_handler handle_vw_id;

/* Passes over the ids for Vowpal Wabbit that may have been handed out since a back-up. */
void vw_ids_skip(struct core *core);

#endif
