/* What workers that send each other messages need to know of ranks outside their placements. */
#ifndef DAEMON_CORE_MEMBERS_H
#define DAEMON_CORE_MEMBERS_H

#include "daemon/core/job/job.h"

void handle_members(struct core *core, struct core_client *client, const Wire__Request *request);

/* Takes a heartbeat of the present generation from a client with a seat in it. */
void members_tell_leavers(struct core_client *client, const Wire__Heartbeat *heartbeat);

#endif
