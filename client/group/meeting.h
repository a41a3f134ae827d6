/* How the members of a coord_subgroup find each other, without the rest of the group. */
#ifndef CLIENT_GROUP_MEETING_H
#define CLIENT_GROUP_MEETING_H

#include <coordclient.h>

/* Checks the list (COORD_ERR_ARGUMENT), and waits until all its ranks have come with the same one. *origin becomes a
 * number that they share, and that no other meeting gives. Other failures are those of group_run. */
coord_status meeting_hold(coord_group *group, const int *ranks, int count, uint64_t *origin);

#endif
