/* The daemon's one clock. */
#ifndef DAEMON_CLOCK_H
#define DAEMON_CLOCK_H

#include "daemon/core/core.h"

#include <event2/event.h>

core_time daemon_now(void);

/* Sets a timer, or sets it anew, to go off in `ms`. */
void daemon_timer(struct event *timer, int64_t ms);

#endif
