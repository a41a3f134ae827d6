/* The processes of `coordctl run`: one for each rank, started, signalled and reaped here. */
#ifndef CLIENT_COORDCTL_RANKS_H
#define CLIENT_COORDCTL_RANKS_H

#include "client/coordctl/relay.h"
#include "client/coordctl/variables.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    FAILURE_TEXT = 256
};

struct rank {
    uint32_t number;
    pid_t pid;       /* 0 unless it runs */
    uint32_t starts; /* how many processes it has had */
    bool evicted;    /* its present process was killed because the job has gone on without it */

    /* How its last process ended, unless ranks_stop ended it. */
    pid_t ended_pid;
    char failure[FAILURE_TEXT]; /* as in "exited with status 3"; empty after status 0 */
    bool signalled;

    struct rank *prev, *next; /* in `exits` */
};

/* The caller fills in the first part, and zeroes the rest. */
struct ranks {
    struct surroundings surroundings;
    struct relay *relay;

    struct rank *all;
    uint32_t count;
    struct rank *exits; /* a list of the ranks whose exits have yet to be dealt with, oldest first */
    uint32_t running;
    bool stopping; /* ranks_stop has been called, so exits are no longer listed */
};

/* Allocates `all`, which the caller frees, and starts every rank but those in `ended`, which ascend. */
coord_status ranks_start_all(struct ranks *ranks, const uint32_t *ended, size_t ended_count);

/* NULL unless that rank has been started here. */
struct rank *ranks_find(const struct ranks *ranks, uint32_t number);

/* Starts a rank's next process. One that cannot be started is listed in `exits` with the reason. */
void ranks_start(struct ranks *ranks, struct rank *rank);

/* Lists the processes that have ended in `exits`. Does not wait. */
void ranks_reap(struct ranks *ranks);

/* Sends a signal to every process. After SIGKILL none counts as running: process_sweep reaps them. */
void ranks_stop(struct ranks *ranks, int signal_number);

/* Signals a rank's process group, if it runs, and wakes it if it was stopped. */
void rank_signal(const struct rank *rank, int signal_number);

#endif
