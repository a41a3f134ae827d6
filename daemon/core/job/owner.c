#include "daemon/core/job/owner.h"

#include "daemon/core/job/output.h"
#include "proto/codes.h"

#include <inttypes.h>
#include <stdio.h>

bool may_use_job(const struct core_client *client, const struct job *job)
{
    return client->caller.is_admin || !strcmp(client->caller.user, job->record->owner);
}

/* Vowpal Wabbit's nodes cannot say whose they are, and status is the only way to tell their user of a refusal. */
bool may_see_job(const struct core_client *client, const struct job *job)
{
    return may_use_job(client, job) || job->record->protocol == CORE_VW;
}

bool refuse_if_not_owner(struct core_client *client, const Wire__Request *request, const struct job *job)
{
    if (may_use_job(client, job))
        return false;
    const char *owner = job->record->owner;
    core_refuse(client, request, CODE_ACCESS, "job %" PRIu64 " belongs to %s%s, and you are user %s", job->id,
                *owner ? "user " : "the cluster's administrators", owner, client->caller.user);
    return true;
}

struct account *account_of_user(struct core *core, const char *user)
{
    struct account *account;
    HASH_FIND_STR(core->budget.accounts, user, account);
    if (account)
        return account;
    account = must(calloc(1, sizeof *account));
    account->budget = &core->budget;
    snprintf(account->user, sizeof account->user, "%s", user);
    HASH_ADD_STR(core->budget.accounts, user, account);
    return account;
}

bool user_is_revoked(const struct core *core, const char *user)
{
    char word[LIMIT_USER + sizeof "  "];
    snprintf(word, sizeof word, " %s ", user);
    return *user && core->settings.revoked_users && strstr(core->settings.revoked_users, word);
}
