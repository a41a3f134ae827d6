/* Ends every wait that depends on it, at once and for good: those in poll, and those asleep on shared memory. */
#ifndef CLIENT_LINK_ALARM_H
#define CLIENT_LINK_ALARM_H

#include <coordclient.h>
#include <stdbool.h>

struct alarm;

coord_status alarm_new(struct alarm **alarm);
void alarm_free(struct alarm *alarm);

/* Any thread may call these, though not a signal handler. Several threads may be waiting. */
void alarm_raise(struct alarm *alarm);
bool alarm_is_raised(const struct alarm *alarm);

/* Readable from the moment that the alarm is raised. */
int alarm_fd(const struct alarm *alarm);

#endif
