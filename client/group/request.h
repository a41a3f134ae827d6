/* A started call's result, on its way from whichever thread does the work to the one that waits.
 *
 * A request points to no group, so it outlives a recovery and a leave. Its maker gives it to the program, and sees to
 * it that request_finish is called once, at the latest in coord_recover or coord_leave. coord_wait frees it. */
#ifndef CLIENT_GROUP_REQUEST_H
#define CLIENT_GROUP_REQUEST_H

#include "client/base/timeline.h"
#include "client/message/attention.h"

#include <coordclient.h>
#include <stdatomic.h>

/* NULL if memory ran out. The time for which the program waits for it counts as `activity`. */
coord_request *request_new(struct timeline *timeline, enum activity activity);

/* For a request that the program has not been given. */
void request_free(coord_request *request);

/* Any thread may call it, and must then touch neither the request nor the call's buffers. A failure's message is this
 * thread's last error, as in request_finish(request, fail(...), rank). `rank` is what coord_wait gives. */
void request_finish(coord_request *request, coord_status status, int rank);

/* Becomes true when a thread blocks in coord_wait, and so has no use for its core. */
const atomic_bool *request_awaited(const coord_request *request);

const struct attention *request_attention(const coord_request *request);

#endif
