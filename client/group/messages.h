/* A group's sends and receives. */
#ifndef CLIENT_GROUP_MESSAGES_H
#define CLIENT_GROUP_MESSAGES_H

#include "client/group/group.h"

/* Asks the daemon where the ranks are, if this worker has not yet, so that later messages do not need it. */
coord_status messages_prepare(coord_group *group);

/* Runs the library's own messages, which it makes the group's, to their end. Fails as group_run does. */
coord_status messages_run(coord_group *group, struct message *messages, size_t count, const atomic_bool *awaited);

/* Starts a copy of one such message. */
coord_status messages_start(coord_group *group, const struct message *original, coord_request **request);

/* coord_run and coord_start for a send or a receive. */
coord_status message_run(coord_group *group, const coord_call *call);
coord_status message_start(coord_group *group, const coord_call *call, coord_request **request);

/* Call before leaving a group, after its started collectives have ended. */
void messages_end(coord_group *group);

#endif
