/* Time that the program itself says it spends on something other than computing. */
#include "client/group/group.h"

static enum activity on_timeline(coord_activity activity)
{
    return activity == COORD_WAITING ? ACTIVITY_WAITING : ACTIVITY_READING;
}

void coord_activity_begin(coord_group *group, coord_activity activity)
{
    if (group)
        timeline_enter(group_timeline(group), on_timeline(activity));
}

void coord_activity_end(coord_group *group, coord_activity activity)
{
    if (group)
        timeline_leave(group_timeline(group), on_timeline(activity));
}
