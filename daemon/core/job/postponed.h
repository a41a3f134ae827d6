/* Requests that cannot be answered yet. Once released, they are served again as if they had just come. */
#ifndef DAEMON_CORE_JOB_POSTPONED_H
#define DAEMON_CORE_JOB_POSTPONED_H

#include "daemon/core/job/job.h"

struct postponed {
    struct core_client *client;
    Wire__Request *request;
    struct charge charge;
    struct postponed **list; /* that it is on */
    struct postponed *prev, *next, *prev_of_client, *next_of_client;
};

/* Puts a copy of the request on a list, or refuses it if its user has no room for that. */
void postpone(struct postponed **list, struct core_client *client, const Wire__Request *request);

/* Moves all of a list to the core's `released`. */
void postponed_release(struct postponed **list);

/* Takes it off its list too. */
void postponed_free(struct postponed *postponed);

#endif
