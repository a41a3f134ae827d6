/* The room on the state's file system, and a reserve of it that other programs cannot take.
 *
 * The reserve is blocks allocated past the ends of the state file and of its log. SQLite does not see them, but its
 * writes go there first. No new record is admitted into it, so it is left for jobs to go on and to end. */
#ifndef DAEMON_STORE_SPACE_H
#define DAEMON_STORE_SPACE_H

#include <stdbool.h>
#include <stdint.h>

struct space {
    int file, log;     /* -1 for a state in memory */
    uint64_t capacity; /* the most that the state could have had of its file system, when that was measured */
    uint64_t total;    /* the size of that file system; 0 if it tells none */
};

/* What SQLite says of the state, in bytes. */
struct extent {
    uint64_t size;   /* of the file, once the log has been moved into it */
    uint64_t unused; /* of that, in free pages */
};

/* False with errno set. Close it only after SQLite has closed the file, or SQLite's locks would go too. */
bool space_open(struct space *space, const char *path);
void space_close(struct space *space);

/* Raises the capacity, if room has been made on the file system since it was opened. */
void space_measure(struct space *space);

/* The log's reserve; the file's is half as large. */
uint64_t space_reserve_size(const struct space *space, uint64_t state_size);

/* Allocates as much of the reserve as is missing and can be had. */
void space_keep_reserve(const struct space *space, struct extent extent);

/* How many bytes of new records fit without the reserve. */
uint64_t space_room(const struct space *space, struct extent extent);

#endif
