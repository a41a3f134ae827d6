#include "daemon/core/launcher.h"

#include "daemon/core/create.h"
#include "daemon/core/job/exits.h"
#include "daemon/core/job/facts.h"
#include "daemon/core/job/owner.h"
#include "daemon/core/job/part.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "daemon/core/restore.h"
#include "daemon/core/settle.h"
#include "daemon/core/standing.h"
#include "daemon/core/watch.h"
#include "proto/codes.h"
#include "proto/url.h"

#include <inttypes.h>
#include <syslog.h>

void handle_create(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Create *create = request->create;
    if (!create->spec || create->token.len != TOKEN_SIZE) {
        core_refuse(client, request, CODE_PROTOCOL, "the request to create a job is malformed");
        return;
    }
    struct job *job;
    HASH_FIND(by_token, core->tokens, create->token.data, TOKEN_SIZE, job);
    if (job && refuse_if_not_owner(client, request, job))
        return;
    if (!job) {
        if (!(job = job_create(core, client, request, client->caller.user, create->spec, create->token)))
            return;
        if (create->launched)
            job_mark_launched(job);
    }
    if (job_is_launched(job) && job_is_open(job))
        watch_start(client, WATCH_LAUNCHER, job, 0);
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.spec = job->spec;
    standing.send_files = job->spec->input && !input_is_listed_by_worker(job->spec->input);
    standing_tell_owner(client, request->id, job, &standing);
}

void handle_supervise(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = job_find_by_reference(core, client, request, request->supervise);
    if (!job)
        return;
    job_end_if_behind(job, client, 0);
    if (job_is_open(job))
        watch_start(client, WATCH_LAUNCHER, job, 0);
    standing_tell_launcher(client, request->id, job);
}

void handle_wait(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = job_find_by_reference(core, client, request, request->wait);
    if (job && !job_is_open(job))
        watch_send_outcome(client, request->id, job);
    else if (job && client->watches[WATCH_WAIT].job && client->watches[WATCH_WAIT].job != job)
        core_refuse(client, request, CODE_LIMIT, "a connection can wait for only one job at a time");
    else if (job)
        watch_start(client, WATCH_WAIT, job, request->id);
}

void handle_cancel(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Cancel *cancel = request->cancel;
    struct job *job = job_find_by_reference(core, client, request, cancel->job);
    if (!job)
        return;
    job_settle(job); /* what came earlier may have ended it */
    if (job_is_open(job)) {
        job_note_fatal(job, cause_new(CODE_CANCELLED, -1, "job %" PRIu64 " was cancelled%s%s", job->id,
                                      *cancel->reason ? ": " : "", cancel->reason));
        job_settle(job);
    }
    if (job->phase == JOB_CANCELLED)
        core_reply(client, request, NULL);
    else
        core_refuse(client, request, CODE_REFUSED, "job %" PRIu64 " has already ended (%s)", job->id,
                    job_state_name(job));
}

/* A launcher that was given up may come back, when its ranks are another's. */
static bool may_report(const struct core_client *client, const struct job *job, uint32_t rank)
{
    const struct part *part = client->watches[WATCH_LAUNCHER].part;
    return !job->parts || (part && part->record == part_of_rank(job, rank));
}

void handle_exited(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Exited *exited = request->exited;
    struct job *job = job_find(core, client, request, exited->job, "");
    if (!job)
        return;
    if (exited->rank >= job->record->exits.len) {
        core_refuse(client, request, CODE_REFUSED, "job %" PRIu64 " has no launched rank %u", job->id, exited->rank);
        return;
    }
    Wire__Standing answer = WIRE__STANDING__INIT;
    if (!process_has_ended(job, exited->rank))
        job_settle(job); /* a seat's loss may still be undecided */
    if (job_is_open(job) && !may_report(client, job, exited->rank)) {
        standing_tell_given_up(client, request->id, job);
        return;
    }
    if (!process_has_ended(job, exited->rank)) {
        if (job_is_open(job))
            note_exit(job, exited, &answer);
        else
            note_exit_of_worker(job, exited); /* for status to show how it ended */
        job_settle(job);
    }
    answer.restart = answer.restart && job_is_open(job);
    if (answer.restart)
        core_log(core, LOG_INFO, job, (int)exited->rank, "starting rank %u again", exited->rank);
    standing_tell_owner(client, request->id, job, &answer);
}
