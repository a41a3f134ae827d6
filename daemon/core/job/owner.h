/* Who may do what to a job. A job's owner is a user's name, or "" for the cluster's own jobs. */
#ifndef DAEMON_CORE_JOB_OWNER_H
#define DAEMON_CORE_JOB_OWNER_H

#include "daemon/core/job/job.h"

bool may_use_job(const struct core_client *client, const struct job *job);

/* Whether status shows it the whole job, and not only its outline. */
bool may_see_job(const struct core_client *client, const struct job *job);

/* If the client may not use the job, refuses the request and returns true. */
bool refuse_if_not_owner(struct core_client *client, const Wire__Request *request, const struct job *job);

/* Made on first use, and kept for the core's life. */
struct account *account_of_user(struct core *core, const char *user);

bool user_is_revoked(const struct core *core, const char *user);

#endif
