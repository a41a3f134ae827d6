/* The line of progress that `coordctl run` keeps below the workers' output on a terminal. */
#ifndef CLIENT_COORDCTL_RUN_PROGRESS_H
#define CLIENT_COORDCTL_RUN_PROGRESS_H

#include "client/coordctl/relay.h"
#include "client/session/session.h"

struct run_progress {
    struct session *session;
    struct relay *relay;
    uint64_t job;
    int64_t due; /* of the next update; NO_DEADLINE if nothing is shown */
};

void run_progress_start(struct run_progress *progress, struct session *session, struct relay *relay, uint64_t job);

/* Asks the daemon, if that is due. It waits only briefly, and a failure only leaves the line out. */
void run_progress_update(struct run_progress *progress);

/* Takes the line away for good. */
void run_progress_stop(struct run_progress *progress);

/* Stops, and writes the ended job's finding, if it has one, to `notes_fd`. */
void run_progress_finish(struct run_progress *progress, int notes_fd);

#endif
