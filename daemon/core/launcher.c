/* Clients that are not workers: they create a job, start its processes, wait for its end or cancel it. */
#include "daemon/core/lifecycle.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <stdlib.h>
#include <syslog.h>
#include <utlist.h>

uint32_t job_count_exits(const struct job *job, enum exit_state state)
{
    uint32_t count = 0;
    for (size_t rank = 0; rank < job->record->exits.len; rank++)
        count += job->record->exits.data[rank] == state;
    return count;
}

static void send_standing(struct core_client *client, uint64_t id, const struct job *job, Wire__Standing *standing)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.body_case = WIRE__REPLY__BODY_STANDING;
    reply.standing = standing;
    standing->job = job->id;
    standing->generation = job->generation;
    standing->over = !job_is_open(job);
    standing->cause = standing->over ? job->record->cause : NULL;
    client->send(client->connection, &reply);
}

/* A lost worker is to be killed only until its exit is reported: after that the rank may be its replacement's. */
static void tell_one(struct core_client *client, uint64_t id, const struct job *job)
{
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.evicted = must(calloc(job->size, sizeof *standing.evicted));
    for (uint32_t rank = 0; job_is_open(job) && job->ranks && rank < job->size; rank++)
        if (job->ranks[rank]->record->state == MEMBER_LOST && job->ranks[rank]->record->asked >= 0)
            standing.evicted[standing.n_evicted++] = job->ranks[rank]->record->asked;
    send_standing(client, id, job, &standing);
    free(standing.evicted);
}

void launcher_tell(struct job *job)
{
    struct watch *watch;
    DL_FOREACH (job->watches[WATCH_LAUNCHER], watch)
        tell_one(watch->client, 0, job);
}

void watch_stop(struct core *core, struct core_client *client, enum watch_kind kind)
{
    struct watch *watch = &client->watches[kind];
    if (!watch->job)
        return;
    if (kind == WATCH_LAUNCHER)
        watch->job->heard = core->now;
    DL_DELETE(watch->job->watches[kind], watch);
    watch->job = NULL;
}

static void watch_start(struct core *core, struct core_client *client, enum watch_kind kind, struct job *job,
                        uint64_t request)
{
    watch_stop(core, client, kind);
    struct watch *watch = &client->watches[kind];
    *watch = (struct watch){.job = job, .client = client, .request = request};
    DL_APPEND(job->watches[kind], watch);
    job->launcher_seen |= kind == WATCH_LAUNCHER;
}

static void send_outcome(struct core *core, struct core_client *client, uint64_t id, const struct job *job)
{
    Wire__JobStatus *summary = job_summarise(job);
    Wire__Status status = WIRE__STATUS__INIT;
    status.daemon = (Wire__DaemonStatus *)core->settings.daemon;
    status.jobs = &summary;
    status.n_jobs = 1;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.body_case = WIRE__REPLY__BODY_STATUS;
    reply.status = &status;
    client->send(client->connection, &reply);
    frame_free(summary);
}

void watchers_release(struct core *core, struct job *job)
{
    launcher_tell(job);
    for (int kind = 0; kind < WATCH_KINDS; kind++) {
        struct watch *watch, *next;
        DL_FOREACH_SAFE (job->watches[kind], watch, next) {
            if (kind == WATCH_WAIT)
                send_outcome(core, watch->client, watch->request, job);
            watch_stop(core, watch->client, kind);
        }
    }
}

void handle_create(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Create *create = request->create;
    if (!create->spec || create->token.len != TOKEN_SIZE) {
        core_refuse(client, request, CODE_PROTOCOL, "the request to create a job is malformed");
        return;
    }
    struct job *job;
    HASH_FIND(by_token, core->tokens, create->token.data, TOKEN_SIZE, job);
    if (!job) {
        if (!(job = job_create(core, client, request, create->spec, create->token)))
            return;
        if (create->launched) {
            job->record->exits = (ProtobufCBinaryData){job->size, must(calloc(job->size, 1))};
            job_save(core, job);
        }
    }
    if (job->record->exits.len && job_is_open(job))
        watch_start(core, client, WATCH_LAUNCHER, job, 0);
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.spec = job->spec;
    standing.send_files = job->spec->input != NULL;
    send_standing(client, request->id, job, &standing);
}

void handle_supervise(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = job_find(core, client, request, request->supervise->id, request->supervise->name);
    if (!job)
        return;
    if (job_is_open(job))
        watch_start(core, client, WATCH_LAUNCHER, job, 0);
    tell_one(client, request->id, job);
}

void handle_wait(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = job_find(core, client, request, request->wait->id, request->wait->name);
    if (job && !job_is_open(job))
        send_outcome(core, client, request->id, job);
    else if (job && client->watches[WATCH_WAIT].job)
        core_refuse(client, request, CODE_LIMIT, "a connection can wait for only one job at a time");
    else if (job)
        watch_start(core, client, WATCH_WAIT, job, request->id);
}

void handle_cancel(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Cancel *cancel = request->cancel;
    struct job *job =
        job_find(core, client, request, cancel->job ? cancel->job->id : 0, cancel->job ? cancel->job->name : "");
    if (!job)
        return;
    job_end(core, job, JOB_CANCELLED,
            cause_new(CODE_CANCELLED, -1, "job %" PRIu64 " was cancelled%s%s", job->id, *cancel->reason ? ": " : "",
                      cancel->reason));
    if (job->state == JOB_CANCELLED)
        core_reply(client, request, NULL);
    else
        core_refuse(client, request, CODE_REFUSED, "job %" PRIu64 " has already ended (%s)", job->id,
                    job_state_name(job->state));
}

/* Settles the account of the worker that a process was, if it had joined. Returns whether that left cleanly. */
static bool bury(struct core *core, struct job *job, const Wire__Exited *exited)
{
    bool left = false;
    struct member *member, *next;
    HASH_ITER (hh, job->members, member, next) {
        if (member->record->asked != (int)exited->rank)
            continue;
        char label[LABEL_SIZE];
        Wire__Cause *cause = cause_new(CODE_LOST, member->record->rank, "%s %s", member_label(member, label),
                                       *exited->failure ? exited->failure : "exited without calling coord_leave");
        if (member->record->state == MEMBER_NEW) {
            member_dismiss(core, member, cause);
            continue;
        }
        if (member_is_live(member) && !member->seen && !*exited->failure)
            member_set_state(member, MEMBER_LEFT); /* while the daemon was down */
        left = member->record->state == MEMBER_LEFT;
        member->record->asked = -1;
        member->record->may_live = false;
        if (*exited->failure)
            set_text(&member->record->detail, cause->message);
        member_save(core, member);
        member_lose(core, member, cause);
    }
    return left;
}

/* Returns whether to start the process again. */
static bool judge(struct core *core, struct job *job, const Wire__Exited *exited, bool left)
{
    Wire__Policy policy = job->spec->on_failure;
    bool failed = *exited->failure;
    /* A worker that has left and then reports a failure has not died: its program says that the result is bad. */
    bool fatal = policy == WIRE__POLICY__POLICY_FAIL || (left && !(exited->signalled && job->record->finished));
    bool vacant = !left && (failed || job->generation) && !job->record->finished;
    Wire__Cause *cause = cause_new(CODE_LOST, (int)exited->rank, "rank %u %s", exited->rank, exited->failure);
    if (failed && (fatal || (!job->generation && !job->record->cause))) {
        if (fatal) {
            job_end(core, job, JOB_FAILED, cause);
            return false;
        }
        job->record->cause = cause; /* the first cause, should the job never form */
        cause = NULL;
    }
    frame_free(cause);
    if (policy == WIRE__POLICY__POLICY_REPLACE && vacant) {
        if (exited->restarts < job->spec->max_restarts) {
            core_log(core, LOG_INFO, job, (int)exited->rank, "starting rank %u again", exited->rank);
            return true;
        }
        job_give_up(core, job, "the job has used its %u restarts (--max-restarts)", job->spec->max_restarts);
        return false;
    }
    job->record->exits.data[exited->rank] = failed ? EXIT_FAILED : EXIT_SUCCEEDED;
    job_save(core, job);
    return false;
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
    Wire__Standing standing = WIRE__STANDING__INIT;
    if (job->record->exits.data[exited->rank] == EXIT_RUNNING) {
        bool left = bury(core, job, exited);
        standing.restart = job_is_open(job) && judge(core, job, exited, left);
        job_settle(core, job);
    }
    standing.restart = standing.restart && job_is_open(job);
    send_standing(client, request->id, job, &standing);
}
