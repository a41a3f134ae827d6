/* Ends every wait that depends on it, at once and for good: those in poll, and those asleep on shared memory. */
#ifndef CLIENT_LINK_ALARM_H
#define CLIENT_LINK_ALARM_H

#include <coordclient.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct alarm;

coord_status alarm_new(struct alarm **alarm);
void alarm_free(struct alarm *alarm);

/* Any thread may call these, though not a signal handler. Several threads may be waiting. */
void alarm_raise(struct alarm *alarm);
bool alarm_is_raised(const struct alarm *alarm);

/* Readable from the moment that the alarm is raised. */
int alarm_fd(const struct alarm *alarm);

/* A bell is a counter, possibly in shared memory. alarm_sleep returns when it is no longer `seen`, when the alarm is
 * raised, at the deadline, or for no reason. alarm_ring advances it and wakes those who sleep on it. */
void alarm_sleep(struct alarm *alarm, atomic_uint *bell, unsigned seen, int64_t deadline);
void alarm_ring(atomic_uint *bell);

/* Waits for poll's `events` on `fd`. The result is COORD_OK, COORD_ERR_INTERRUPTED or, with no message,
 * COORD_ERR_TIMEOUT. */
coord_status alarm_poll(struct alarm *alarm, int fd, short events, int64_t deadline);

/* Sets the message that goes with COORD_ERR_INTERRUPTED, and returns that. */
coord_status alarm_interrupted(void);

#endif
