/* Starting processes, and making sure that none outlives us. */
#ifndef CLIENT_COORDCTL_PROCESS_H
#define CLIENT_COORDCTL_PROCESS_H

#include <coordclient.h>
#include <signal.h>
#include <sys/types.h>

/* Starts argv[0], found on PATH, in a process group of its own; it is killed if the calling thread ends. `variables`
 * ("NAME=value", ending in NULL) replace or add to ours. `fds` become its standard streams; -1 is /dev/null. */
coord_status process_start(char *const *argv, char *const *variables, const int fds[3], pid_t *pid);

/* How a process ended, as in "exited with status 3"; empty after status 0. Returns `out`. */
char *process_failure(int wait_status, char *out, size_t size);

/* Kills and reaps every descendant of a process that process_guard has made. */
void process_sweep(void);

/* What a guarded process gets when its guard has died. */
#define SIGNAL_ORPHANED SIGRTMIN

/* The signals by which a user stops us. */
void process_stop_signals(sigset_t *signals);

/* Forks, before any thread exists, into two processes that each adopt orphans and can sweep up after the other. The
 * child returns at once, in a session of its own, with *wait_status -1. The parent passes the stop signals on to it,
 * and returns how it ended once no descendant is left. */
coord_status process_guard(int *wait_status);

#endif
