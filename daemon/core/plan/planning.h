/* The life of an input and of its plans. Large plans are made by tasks, which core.h describes. */
#ifndef DAEMON_CORE_PLAN_PLANNING_H
#define DAEMON_CORE_PLAN_PLANNING_H

#include "daemon/core/job/job.h"

struct input *input_new(struct account *account);

/* Requests that waited for a plan of it are served again. Accepts NULL. */
void input_free(struct input *input);

/* Called as a generation forms, before anyone hears of it: has a plan made and stored for its workers, unless the one
 * in force fits them. If none can be made, that is noted as fatal: at once for a small plan, later for a large one. */
void input_formed(struct job *job);

/* Does one short step of storing each plan that a task has made. True if more steps remain. */
bool planning_advance(struct core *core);

#endif
