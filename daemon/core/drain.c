#include "daemon/core/drain.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/retirement.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "daemon/core/plan/input.h"
#include "daemon/core/retiring.h"
#include "proto/codes.h"

#include <stdlib.h>
#include <syslog.h>
#include <utlist.h>

/* The hosts that all jobs, or one, are drained from: fields of a stored record. */
struct host_list {
    char ***hosts;
    size_t *count;
    size_t limit;
};

enum drain_outcome {
    DRAIN_REFUSED,
    DRAIN_UNCHANGED,
    DRAIN_CHANGED
};

static enum drain_outcome change_list(struct core_client *client, const Wire__Request *request,
                                      const Wire__Drain *drain, struct host_list list)
{
    if (!*drain->host || !is_printable_name(drain->host)) {
        core_refuse(client, request, CODE_ARGUMENT, "a host's name must be 1 to %d bytes of printable text",
                    LIMIT_HOST);
        return DRAIN_REFUSED;
    }
    size_t at = 0;
    while (at < *list.count && strcmp((*list.hosts)[at], drain->host) != 0)
        at++;
    bool is_listed = at < *list.count;
    if (is_listed != drain->undo)
        return DRAIN_UNCHANGED;
    if (drain->undo) {
        free((*list.hosts)[at]);
        --*list.count;
        memmove(*list.hosts + at, *list.hosts + at + 1, (*list.count - at) * sizeof **list.hosts);
    } else if (*list.count < list.limit) {
        *list.hosts = must(reallocarray(*list.hosts, *list.count + 1, sizeof **list.hosts));
        (*list.hosts)[(*list.count)++] = must(strdup(drain->host));
    } else {
        core_refuse(client, request, CODE_LIMIT, "the daemon is at its limit of %zu drained hosts", list.limit);
        return DRAIN_REFUSED;
    }
    return DRAIN_CHANGED;
}

/* The strings are borrowed. */
static Wire__DrainedJob describe_job(const struct job *job, const char *host)
{
    Wire__DrainedJob drained = WIRE__DRAINED_JOB__INIT;
    drained.id = job->id;
    drained.name = job->spec->name;
    drained.needs_replacements = policy_replaces(job) && job->phase != JOB_FINISHING;
    struct retirement *retirements = retirements_find(job);
    for (uint32_t rank = 0; job->ranks && rank < job->size; rank++) {
        const struct seat *seat = job->ranks[rank];
        if (!seat_is_live(seat) || strcmp(seat->record->identity->host, host) != 0)
            continue;
        drained.workers++;
        if (retirements && retirements[rank].obstacle && job->phase != JOB_FINISHING)
            drained.obstacle = (char *)retirements[rank].obstacle;
    }
    free(retirements);
    return drained;
}

/* Lists the open jobs that have workers on the host: all of them, or `only`. */
static void answer(struct core *core, struct core_client *client, const Wire__Request *request, const struct job *only,
                   enum drain_outcome outcome)
{
    const Wire__Drain *drain = only ? request->drain_job : request->drain;
    Wire__DrainedJob *jobs = must(calloc(core->budget.total.open.jobs + 1, sizeof *jobs));
    Wire__DrainReply body = WIRE__DRAIN_REPLY__INIT;
    body.was_drained = outcome == DRAIN_CHANGED ? drain->undo : !drain->undo;
    body.jobs = must(calloc(core->budget.total.open.jobs + 1, sizeof *body.jobs));
    const struct job *job;
    DL_FOREACH (core->open, job) {
        if (only && job != only)
            continue;
        Wire__DrainedJob *drained = body.jobs[body.n_jobs] = &jobs[body.n_jobs];
        *drained = describe_job(job, drain->host);
        body.n_jobs += drained->workers > 0;
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_DRAIN;
    reply.drain = &body;
    core_reply(client, request, &reply);
    free(body.jobs);
    free(jobs);
}

void handle_drain(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Drain *drain = request->drain;
    if (!client->caller.is_admin) {
        core_refuse(client, request, CODE_ACCESS,
                    "only an administrator can drain a host of all jobs, and you are user %s; name a job of yours "
                    "with --job",
                    client->caller.user);
        return;
    }
    struct host_list list = {&core->counters->drained_hosts, &core->counters->n_drained_hosts, LIMIT_DRAINED_HOSTS};
    enum drain_outcome outcome = change_list(client, request, drain, list);
    if (outcome == DRAIN_CHANGED) {
        core_store(core, 0, RECORD_COUNTER, 0, core->counters);
        core_log(core, LOG_NOTICE, NULL, -1, "host %s is %sdrained", drain->host, drain->undo ? "no longer " : "");
        struct job *job;
        DL_FOREACH (core->open, job)
            job_note_drains(job);
    }
    if (outcome != DRAIN_REFUSED)
        answer(core, client, request, NULL, outcome);
}

void handle_drain_job(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Drain *drain = request->drain_job;
    struct job *job = job_find_by_reference(core, client, request, drain->job);
    if (!job)
        return;
    bool adds_host = job_is_open(job) && !drain->undo;
    if (adds_host && refuse_if_past_budget(client, request, &job->charge, charge_plus(&job->charge, LIMIT_HOST, 0)))
        return;
    struct host_list list = {&job->record->drained_hosts, &job->record->n_drained_hosts, LIMIT_JOB_DRAINS};
    enum drain_outcome outcome = job_is_open(job) ? change_list(client, request, drain, list) : DRAIN_UNCHANGED;
    if (outcome == DRAIN_CHANGED) {
        job_save(job);
        core_log(core, LOG_NOTICE, job, -1, "it is %sdrained from host %s", drain->undo ? "no longer " : "",
                 drain->host);
        job_note_drains(job);
    }
    if (outcome != DRAIN_REFUSED)
        answer(core, client, request, job, outcome);
}
