/* Spare connections, by which a user who is at their share can still list and cancel jobs. Each user has a few. Such a
 * connection, and a short page of status on it, are charged but not checked. */
#ifndef DAEMON_CORE_JOB_SPARE_H
#define DAEMON_CORE_JOB_SPARE_H

#include "daemon/core/job/job.h"

enum {
    SPARE_REPLY = 256 << 10 /* the largest reply that goes unchecked */
};

/* False if the client came for something else, or its user has no spare connection left. */
bool spare_take(struct core_client *client);

/* If the connection is a spare one, it no longer is, and is left without a charge. */
void spare_release(struct core_client *client);

/* How many items of `size` bytes, up to `most`, a page of status can hold and still be sent to this client. */
size_t spare_page_length(const struct core_client *client, size_t most, size_t size);

#endif
