/* A group's started collectives, and the thread that runs them in order. The group's team is that thread's while any
 * is pending, and otherwise the caller's. Only the thread that may use the group calls these. */
#ifndef CLIENT_GROUP_QUEUE_H
#define CLIENT_GROUP_QUEUE_H

#include "client/collective/team.h"

/* Checks the call, and adds a copy of it. Makes the group's queue and thread if it has none. */
coord_status queue_start(coord_group *group, const struct collective *call, coord_request **request);
coord_status queue_start_all_to_all(coord_group *group, const coord_call *call, coord_request **request);

/* Waits until nothing is pending. The group must have a queue. */
void queue_drain(coord_group *group);

/* Drains, ends the thread and frees the queue, if the group has one. */
void queue_close(coord_group *group);

#endif
