/* The commands that read our standard output. A pipeline ends with the status of its last command, and that takes the
 * end of its input for the end of the data, however the writer has ended. */
#ifndef CLIENT_COORDCTL_PIPELINE_H
#define CLIENT_COORDCTL_PIPELINE_H

#include "client/coordctl/procfs.h"

#include <coordclient.h>
#include <stdbool.h>
#include <sys/types.h>

/* Whether all readers have closed our output, or do so within `wait_ms`. */
bool pipeline_is_closed(int wait_ms);

struct pipeline {
    struct process_id shell; /* made it: our parent or, past wrappers that share our output, a further ancestor */
    pid_t wrapper;           /* the outermost of those, or 0 */
};

/* Call it early, while our parents live. */
struct pipeline pipeline_find(void);

/* Kills the later commands of the pipeline. They are the shell's descendants in our session that were given our output
 * to read, or that of another such command. The shell and the readers of its own output are spared, as is a pager. */
void pipeline_kill(const struct pipeline *pipeline);

/* A second process that holds our output open, so that no reader sees its end before our death has been dealt with. */
struct guard {
    pid_t pid;
    int fd;
};

/* Forks, so call it before any thread starts. Should this process die before guard_dismiss while its output still has
 * a reader, the guard calls `on_death` and exits. */
coord_status guard_start(struct guard *guard, void (*on_death)(void *context), void *context);

/* Accepts a zeroed guard. */
void guard_dismiss(struct guard *guard);

#endif
