/* The job, rank and size that a launcher other than `coordctl run` gives a worker. docs/launchers.md has the rules. */
#ifndef CLIENT_WORKER_LAUNCHERS_H
#define CLIENT_WORKER_LAUNCHERS_H

#include "client/worker/options.h"

/* Fills in what our own settings leave open of the job, rank and size, and sets the attempt. */
coord_status launchers_complete(struct settings *settings);

#endif
