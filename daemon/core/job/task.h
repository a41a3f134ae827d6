/* Work that takes too long for the event loop, such as planning a million files.
 *
 * The shell takes each task from the core, runs it on any thread, and gives it back. What a task makes follows from the
 * task alone, so its return is an event like any other, and the same events still give the same run. */
#ifndef DAEMON_CORE_JOB_TASK_H
#define DAEMON_CORE_JOB_TASK_H

struct core;
struct core_task;

/* The next task that may start, or NULL. Ask after each core_tick. */
struct core_task *core_task_take(struct core *core);

/* The only call that may be made while the core is in use on another thread. */
void core_task_run(struct core_task *task);

/* Makes core_task_run return soon. Only for a core that is about to be freed. */
void core_task_abandon(struct core_task *task);

/* Once it has run; core_tick then acts on it. Every task that was taken must be given back before core_free. */
void core_task_give_back(struct core_task *task);

#endif
