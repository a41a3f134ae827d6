/* What /proc says of this user's other processes. */
#ifndef CLIENT_COORDCTL_PROCFS_H
#define CLIENT_COORDCTL_PROCFS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* Their ids, ending in 0, for the caller to free. NULL if they cannot be listed. */
pid_t *procfs_list(void);

/* 0 if the process has gone. */
pid_t procfs_parent(pid_t pid);

/* A number that grows while the process computes or reads. */
uint64_t procfs_work(pid_t pid);

/* Its command line, ending in NULL, as one block for the caller to free. NULL if it has gone. */
char **procfs_words(pid_t pid);

/* Follows an entry such as "cwd" or "fd/1". */
bool procfs_stat(pid_t pid, const char *entry, struct stat *file);

/* Whether it has this pipe open for reading. */
bool procfs_reads(pid_t pid, const struct stat *pipe);

static inline bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#endif
