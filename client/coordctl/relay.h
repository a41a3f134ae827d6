/* Copies many pipes to standard output and standard error, a whole line at a time, each with its pipe's label. */
#ifndef CLIENT_COORDCTL_RELAY_H
#define CLIENT_COORDCTL_RELAY_H

#include <coordclient.h>
#include <stdbool.h>

struct relay;

/* Starts a thread, so that a slow reader holds up the writers and nothing else. The caller has blocked SIGPIPE, which
 * the process gets if the output cannot be written. */
coord_status relay_start(struct relay **relay);

/* Makes a pipe whose lines go to `target`, STDOUT_FILENO or STDERR_FILENO. The caller closes *fd, its writing end. */
coord_status relay_add(struct relay *relay, const char *label, int target, int *fd);

enum {
    RELAY_STATUS = 256 /* bytes */
};

/* Whether standard error is a terminal that can erase a line, and on which our output cannot appear by another way. */
bool relay_can_show_status(const struct relay *relay);

/* Keeps a line below the output, or with "" takes it away. It is left out while a line of the output is unfinished, and
 * while we are in the background. Only if relay_can_show_status; never blocks. */
void relay_set_status(struct relay *relay, const char *line);

/* Copies what is still in the pipes, and frees the relay. Returns the errno of a failed write, or 0. Accepts NULL. */
int relay_finish(struct relay *relay);

#endif
