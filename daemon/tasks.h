/* Runs the core's tasks, each on a thread of its own, and gives them back on the event loop's. */
#ifndef DAEMON_TASKS_H
#define DAEMON_TASKS_H

#include "daemon/core/core.h"

#include <event2/event.h>

/* All zero before tasks_open. */
struct tasks {
    struct event *news; /* on an eventfd, which a thread writes when its task has run */
    struct runner *runners;
};

/* False with errno set. */
bool tasks_open(struct tasks *tasks, struct event_base *base);
void tasks_close(struct tasks *tasks);

/* Starts all that the core has ready. */
void tasks_start(struct tasks *tasks, struct core *core);

/* Cuts all short and gives them back. Call it before core_free. */
void tasks_abandon(struct tasks *tasks);

#endif
