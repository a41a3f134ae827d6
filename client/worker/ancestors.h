/* What /proc shows of the processes from which this one descends. A container or `hidepid` may hide any of it. */
#ifndef CLIENT_WORKER_ANCESTORS_H
#define CLIENT_WORKER_ANCESTORS_H

#include <stdbool.h>
#include <sys/types.h>

struct ancestor {
    pid_t pid;
    char command[4096]; /* the start of its command line: words that end with a NUL, and then an empty one */
};

/* Moves to the parent, or from a pid of 0 to ours. False if there is none to be seen. */
bool ancestor_next(struct ancestor *ancestor);

/* The word after `word` in a command line; empty after the last. */
const char *ancestor_next_word(const char *word);

/* Whether it was started with the value that the variable has here. True if it is unset here. */
bool ancestor_shares(const struct ancestor *ancestor, const char *variable);

#endif
