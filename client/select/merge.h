/* Shows every worker the sorted records of all workers as one sorted sequence, in memory that does not depend on their
 * number. It uses only collectives that a daemon of any release allows, which all-to-all is not. */
#ifndef CLIENT_SELECT_MERGE_H
#define CLIENT_SELECT_MERGE_H

#include <coordclient.h>

/* One worker's records, in the order of `compare`. */
struct sorted {
    const void *records;
    size_t count;
    size_t stride, size; /* of each record, only the first `size` bytes are shown; both are multiples of 8 */
    int (*compare)(const void *, const void *);
};

struct merge;

/* Collective, as a whole: every worker reads to the end. Equal records come in the order of their ranks. */
struct merge *merge_open(coord_group *group, struct sorted own);

/* The next record, which lasts until the next call; NULL after the last, or after a failure. */
const void *merge_next(struct merge *merge);

/* Returns the failure, if there was one. */
coord_status merge_close(struct merge *merge);

#endif
