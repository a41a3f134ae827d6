/* Jobs in memory: what is loaded at the start or on demand, and what is dropped and forgotten. */
#ifndef DAEMON_CORE_LOAD_H
#define DAEMON_CORE_LOAD_H

#include "daemon/core/job/job.h"

/* False if what is stored is damaged. */
bool jobs_load(struct core *core);
void jobs_free(struct core *core);

/* Keeps the details of one ended job only, since requests for a job's pages come in a row. */
void jobs_unload_ended(struct core *core);

/* While ended jobs are past their limits, forgets the oldest of the user who holds the most. Call it straight after
 * jobs_unload_ended, with no job marked as changed. */
void jobs_forget_oldest(struct core *core);

/* Erases a little of the input and shared state of ended jobs. All at once would hold up other jobs, and need as much
 * free disk as it frees. True if there may be more. */
bool jobs_tidy_ended(struct core *core);

/* The job with its seats in memory, valid until the next event; an ended job's are loaded on demand. If there
 * is none, or the client may not use it, these refuse the request and return NULL. The second accepts a NULL reference.
 */
struct job *job_find(struct core *core, struct core_client *client, const Wire__Request *request, uint64_t id,
                     const char *name);
struct job *job_find_by_reference(struct core *core, struct core_client *client, const Wire__Request *request,
                                  const Wire__JobRef *reference);

/* Also finds a job of which the client may see only the outline; that one need not be in memory. */
const struct job *job_find_for_status(struct core *core, struct core_client *client, const Wire__Request *request);

/* Whether a reference with an id means a job of a state that was lost. If so it refuses the request, and job_find
 * refuses that id on this connection from then on. */
bool job_refuse_foreign(struct core *core, struct core_client *client, const Wire__Request *request,
                        const Wire__JobRef *reference);

/* What to add to a message that there is no job with this id; may be empty. */
const char *job_explain_absence(const struct core *core, uint64_t id);

#endif
