/* What /proc says of this user's other processes. */
#ifndef CLIENT_COORDCTL_PROCFS_H
#define CLIENT_COORDCTL_PROCFS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* An id is used again once its process has gone. With the time of its start, it names one process for ever. */
struct process_id {
    pid_t pid;
    uint64_t started;
};

struct process_id procfs_identify(pid_t pid);

/* Whether its id has not been freed. */
bool procfs_exists(struct process_id process);

/* Also if its parent has yet to collect it. */
bool procfs_has_ended(pid_t pid);

/* Sends SIGKILL, unless the process has gone. */
void procfs_kill(struct process_id process);

/* Their ids, ending in 0, for the caller to free. NULL if they cannot be listed. */
pid_t *procfs_list(void);

/* 0 if the process has gone. */
pid_t procfs_parent(pid_t pid);

/* Whether it has a controlling terminal, of which it is not in the foreground. */
bool procfs_is_in_background(pid_t pid);

/* 0 for the ancestor itself, 1 for its child, and so on; -1 if the process does not descend from it. */
int procfs_generations(pid_t pid, pid_t ancestor);

/* A number that grows while the process computes or reads. */
uint64_t procfs_work(pid_t pid);

/* Its command line, ending in NULL, as one block for the caller to free. NULL if it has gone, and without words
 * for a moment in each exec. */
char **procfs_words(pid_t pid);

/* Follows an entry such as "cwd" or "fd/1". */
bool procfs_stat(pid_t pid, const char *entry, struct stat *file);

/* The number of the unnamed pipe that is this descriptor; 0 if it is anything else. */
ino_t procfs_pipe(pid_t pid, int fd);

/* Whether this descriptor is the reading end of the pipe. */
bool procfs_reads(pid_t pid, int fd, ino_t pipe);

/* Whether any of its descriptors is. */
bool procfs_holds_reading_end(pid_t pid, ino_t pipe);

static inline bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#endif
