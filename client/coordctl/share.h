/* The records of a job's input, for commands that read them without joining. */
#ifndef CLIENT_COORDCTL_SHARE_H
#define CLIENT_COORDCTL_SHARE_H

#include "client/coordctl/input.h"

enum {
    ALL_RANKS = -1
};

/* A zeroed share is closed. */
struct share {
    struct catalog catalog;
    struct spans spans;
};

/* Of one rank, or of ALL_RANKS. The share needs share_close even if this fails. */
coord_status share_open(struct invocation *invocation, const char *job, int rank, struct share *share);
void share_close(struct share *share);

/* Returns COORD_OK for more, COORD_END to stop, or a failure. */
typedef coord_status record_visitor(void *context, const char *data, size_t length);

/* Visits the records of some of the share's spans, split by split, in the order of a first pass. */
coord_status share_visit(const struct share *share, struct spans spans, record_visitor *visit, void *context);

#endif
