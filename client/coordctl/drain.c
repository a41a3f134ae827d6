/* coordctl drain: asks a host's workers to retire, and can wait until they have gone. */
#include "client/base/clock.h"
#include "client/coordctl/coordctl.h"
#include "client/coordctl/table.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

enum {
    OPTION_WAIT,
    OPTION_TIMEOUT,
    OPTION_UNDO,
    OPTION_JOB
};

enum {
    POLL_MS = 250 /* between looks at a host that is not yet empty */
};

static coord_status send_drain(struct invocation *invocation, bool undo, Wire__Reply **reply)
{
    Wire__Drain drain = WIRE__DRAIN__INIT;
    drain.host = invocation->operands[0];
    drain.undo = undo;
    Wire__Request request = CTL_REQUEST(DRAIN, drain, &drain);
    Wire__JobRef job;
    if (invocation->values[OPTION_JOB]) {
        if (ctl_parse_job(invocation->values[OPTION_JOB], &job))
            return COORD_ERR_ARGUMENT;
        drain.job = &job;
        request = (Wire__Request)CTL_REQUEST(DRAIN_JOB, drain_job, &drain);
    }
    coord_status status = ctl_call(invocation, &request, WIRE__REPLY__BODY_DRAIN, reply);
    if (status == COORD_ERR_PROTOCOL)
        error_set("%s; draining needs a daemon of release %s or later", coord_last_error(),
                  drain.job ? "0.3.0" : "0.2.0");
    return status;
}

static coord_status print_jobs(const char *host, const char *only_job, const Wire__DrainReply *reply)
{
    if (only_job)
        print_line(stdout, "Job %s is drained from host %s: it takes no new workers there.", only_job, host);
    else
        print_line(stdout, "Host %s is drained: it takes no new workers.", host);
    if (!reply->n_jobs && reply->was_drained)
        print_line(stdout, only_job ? "It has no workers there." : "It has no workers.");
    else if (!reply->n_jobs)
        print_line(stderr, "coordctl: warning: no worker has the host name \"%s\"; `coordctl status JOB` shows theirs",
                   host);
    else
        putchar('\n');
    struct table table = {0};
    table_head(&table, (const char *[]){"JOB", "NAME", "WORKERS", "RETIRING", NULL});
    for (size_t i = 0; i < reply->n_jobs; i++) {
        const Wire__DrainedJob *job = reply->jobs[i];
        table_cell(&table, "%" PRIu64, job->id);
        table_cell(&table, "%s", job->name);
        table_cell(&table, "%" PRIu32, job->workers);
        if (*job->obstacle)
            table_cell(&table, "cannot: %s", job->obstacle);
        else
            table_cell(&table, "at the next commit%s",
                       job->needs_replacements ? "; the job then needs replacements within its join timeout" : "");
    }
    return table_print(&table, stdout);
}

static coord_status check_all_comply(const char *host, const Wire__DrainReply *reply)
{
    size_t staying = 0;
    for (size_t i = 0; i < reply->n_jobs; i++)
        staying += *reply->jobs[i]->obstacle != '\0';
    if (staying)
        return fail(COORD_ERR_REFUSED, "%zu job%s cannot leave host %s, which stays drained", staying,
                    staying == 1 ? "" : "s", host);
    return COORD_OK;
}

static coord_status is_job_drained(struct invocation *invocation, bool *drained)
{
    Wire__JobRef ref;
    Wire__Status *now;
    coord_status status = ctl_parse_job(invocation->values[OPTION_JOB], &ref);
    if (status || (status = ctl_status(invocation, &ref, &now)))
        return status;
    *drained = text_is_among(invocation->operands[0], now->jobs[0]->drained_hosts, now->jobs[0]->n_drained_hosts);
    frame_free(now);
    return COORD_OK;
}

static coord_status is_drained(struct invocation *invocation, bool *drained)
{
    if (invocation->values[OPTION_JOB])
        return is_job_drained(invocation, drained);
    Wire__StatusRequest query = WIRE__STATUS_REQUEST__INIT;
    query.page = UINT64_MAX; /* past all jobs */
    Wire__Reply *reply;
    coord_status status =
        ctl_call(invocation, &(Wire__Request)CTL_REQUEST(STATUS, status, &query), WIRE__REPLY__BODY_STATUS, &reply);
    if (status)
        return status;
    *drained = text_is_among(invocation->operands[0], reply->status->drained_hosts, reply->status->n_drained_hosts);
    frame_free(reply);
    return COORD_OK;
}

/* The request that lists what remains also drains the host, which must not override another operator's --undo. */
static coord_status ask_what_remains(struct invocation *invocation, Wire__Reply **reply)
{
    bool drained;
    coord_status status = is_drained(invocation, &drained);
    if (!status && drained && !(status = send_drain(invocation, false, reply)) && !(*reply)->drain->was_drained) {
        drained = false; /* the undo came between our two requests */
        status = send_drain(invocation, true, NULL);
    }
    if (!status && !drained)
        return fail(COORD_ERR_CANCELLED, "host %s is no longer drained", invocation->operands[0]);
    return status;
}

/* Replaces *reply with newer ones until it lists no job. */
static coord_status wait_until_empty(struct invocation *invocation, int64_t deadline, Wire__Reply **reply)
{
    const char *host = invocation->operands[0];
    fflush(stdout);
    while ((*reply)->drain->n_jobs) {
        if (!clock_left(deadline))
            return fail(COORD_ERR_TIMEOUT, "host %s still has workers of job %" PRIu64 "%s after %s s", host,
                        (*reply)->drain->jobs[0]->id, (*reply)->drain->n_jobs > 1 ? " and others" : "",
                        invocation->values[OPTION_TIMEOUT]);
        poll(NULL, 0, MIN(POLL_MS, clock_left(deadline)));
        invocation->daemon_wait_ms = MAX(POLL_MS, MIN(CTL_DAEMON_AWAY_MS, clock_left(deadline)));
        frame_free(*reply);
        *reply = NULL;
        coord_status status = ask_what_remains(invocation, reply);
        if (status)
            return status;
    }
    putchar('\n');
    print_line(stdout, "Host %s has no workers%s left.", host, invocation->values[OPTION_JOB] ? " of that job" : "");
    return COORD_OK;
}

static coord_status drain_host(struct invocation *invocation)
{
    const char *host = invocation->operands[0];
    bool waits = invocation->values[OPTION_WAIT] || invocation->values[OPTION_TIMEOUT];
    bool undo = invocation->values[OPTION_UNDO];
    if (!*host || strlen(host) > LIMIT_HOST)
        return fail(COORD_ERR_ARGUMENT, "a host's name has from 1 to %d bytes", LIMIT_HOST);
    if (waits && undo)
        return fail(COORD_ERR_ARGUMENT, "--undo has nothing to wait for; leave out --wait and --timeout");
    int64_t deadline;
    Wire__Reply *reply;
    coord_status status = ctl_parse_timeout(invocation->values[OPTION_TIMEOUT], &deadline);
    if (status || (status = send_drain(invocation, undo, &reply)))
        return status;
    if (undo && reply->drain->was_drained)
        print_line(stdout, "Host %s takes new workers again.", host);
    else if (undo)
        print_line(stderr, "coordctl: warning: host %s was not drained; `coordctl status` lists those that are", host);
    else if (!(status = print_jobs(host, invocation->values[OPTION_JOB], reply->drain)) && reply->drain->n_jobs)
        status = waits ? wait_until_empty(invocation, deadline, &reply) : check_all_comply(host, reply->drain);
    frame_free(reply);
    return ctl_note_timeout(invocation, deadline, status);
}

const struct command drain_command = {
    .name = "drain",
    .usage = "HOST [--job JOB] [--wait] [--timeout SECONDS] [--undo]",
    .summary = "ask a host's workers to retire, and keep new ones off it",
    .description = "Asks the workers on HOST to retire at their job's next commit, with no work lost\n"
                   "and no restart counted, and refuses new workers there until --undo. HOST is the\n"
                   "name that `coordctl status JOB` shows. Lists the jobs that have workers there,\n"
                   "and says why any of them cannot comply; run it again to see what remains.\n\n"
                   "Exits with 0 if all can comply, and with 1 if not; the host is drained either\n"
                   "way. With --wait it exits with 0 once the host has no workers, which for a job\n"
                   "that cannot comply is when that job ends. A misspelt HOST has no workers either:\n"
                   "it gets a warning and status 0. A job under --on-failure replace fails unless\n"
                   "replacements join from other hosts within its join timeout.\n\n"
                   "Draining all jobs takes an administrator. A job's owner can use --job.\n\n"
                   "  coordctl drain node7 --timeout 600 && ssh node7 reboot\n",
    .options = {[OPTION_WAIT] = {"wait", NULL, "wait until the host has no workers", 0},
                [OPTION_TIMEOUT] = {"timeout", "SECONDS", "wait, but give up after this long, with status 124", 0},
                [OPTION_UNDO] = {"undo", NULL, "let the host keep its workers and take new ones", 0},
                [OPTION_JOB] = {"job", "JOB", "drain only this job from the host", 0}},
    .min_operands = 1,
    .max_operands = 1,
    .run = drain_host,
};
