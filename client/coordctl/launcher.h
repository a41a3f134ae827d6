/* Starts a job's workers on this host and sees them to the end. */
#ifndef CLIENT_COORDCTL_LAUNCHER_H
#define CLIENT_COORDCTL_LAUNCHER_H

#include "client/coordctl/coordctl.h"

enum {
    EXIT_SIGNALLED = 128 /* plus the signal's number, as shells have it */
};

/* Runs the operands for `count` ranks of the job of invocation->spec, in the child of process_guard. Returns
 * once no process is left and all output is written; the error is the job's first cause. */
coord_status launcher_run(struct invocation *invocation, uint32_t count);

#endif
