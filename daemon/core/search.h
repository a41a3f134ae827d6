/* Which jobs a list shows, and in what order. */
#ifndef DAEMON_CORE_SEARCH_H
#define DAEMON_CORE_SEARCH_H

#include "daemon/core/job/output.h"

/* Fills `page` with at most `room` of the jobs that the request asks for, and returns their number. Counts all that
 * match in `found`, and sets *next_page. */
size_t search_jobs(const struct core *core, const Wire__StatusRequest *asked, const struct job **page, size_t room,
                   Wire__JobsFound *found, uint64_t *next_page);

/* Refuses the request if it asks for a state that no job can have. */
bool refuse_if_bad_search(struct core_client *client, const Wire__Request *request);

#endif
