/* The core's entry points: connections, the dispatch of requests, and the clock. */
#include "daemon/core/core.h"

#include "daemon/core/create.h"
#include "daemon/core/drain.h"
#include "daemon/core/job/facts.h"
#include "daemon/core/job/owner.h"
#include "daemon/core/job/postponed.h"
#include "daemon/core/job/spare.h"
#include "daemon/core/join.h"
#include "daemon/core/launch.h"
#include "daemon/core/launcher.h"
#include "daemon/core/load.h"
#include "daemon/core/members.h"
#include "daemon/core/plan/input.h"
#include "daemon/core/plan/planning.h"
#include "daemon/core/settle.h"
#include "daemon/core/shared/shared.h"
#include "daemon/core/status.h"
#include "daemon/core/timing/timing.h"
#include "daemon/core/vw_node.h"
#include "daemon/core/watch.h"
#include "daemon/core/worker.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

/* Heartbeats and rounds are looked at this often, which costs well under a millisecond for 10,000 workers. */
enum {
    SWEEP_MS = 100
};

enum {
    FREE_CONNECTIONS = 16, /* that a user may have in a full daemon, besides those of workers and launchers */
    SERVED_AT_ONCE = 16,   /* of the requests that waited for a plan; each may take a millisecond */
};

static void cancel_jobs_of_revoked_users(struct core *core)
{
    struct job *job;
    DL_FOREACH (core->open, job)
        if (user_is_revoked(core, job->record->owner))
            job_note_fatal(job, cause_new(CODE_CANCELLED, -1, "job %" PRIu64 " was cancelled: user %s is revoked",
                                          job->id, job->record->owner));
}

struct core *core_new(const struct core_settings *settings, const struct core_io *io, core_time now)
{
    struct core *core = must(calloc(1, sizeof *core));
    core->settings = *settings;
    core->io = *io;
    core->budget = (struct budget){.settings = &core->settings, .io = &core->io};
    core->now = core->next_sweep = now;
    core->counters = must(frame_copy(&(Wire__StoredCounters)WIRE__STORED_COUNTERS__INIT));
    if (!jobs_load(core)) {
        core_free(core);
        return NULL;
    }
    cancel_jobs_of_revoked_users(core);
    return core;
}

static void client_free(struct core *core, struct core_client *client)
{
    DL_DELETE(core->clients, client);
    core->totals.clients--;
    input_free(client->draft);
    struct postponed *postponed, *next;
    DL_FOREACH_SAFE2 (client->postponed, postponed, next, next_of_client)
        postponed_free(postponed);
    spare_release(client);
    charge_clear(&client->connection_charge);
    charge_clear(&client->buffers_charge);
    free(client);
}

void core_free(struct core *core)
{
    if (!core)
        return;
    jobs_free(core);
    struct core_client *client, *next;
    DL_FOREACH_SAFE (core->clients, client, next)
        client_free(core, client);
    struct account *account = core->budget.accounts;
    HASH_CLEAR(hh, core->budget.accounts);
    for (struct account *later; account; account = later) {
        later = account->hh.next;
        free(account);
    }
    frame_free(core->counters);
    free(core);
}

void core_configure(struct core *core, const struct core_settings *settings)
{
    core->settings = *settings;
    struct core_client *client;
    DL_FOREACH (core->clients, client)
        client->is_revoked = user_is_revoked(core, client->caller.user);
    cancel_jobs_of_revoked_users(core);
}

/* Time in which the daemon itself did not run is not held against those it could not hear. */
static void excuse_silence(struct core *core, core_time stalled)
{
    struct job *job;
    DL_FOREACH (core->open, job) {
        job->heard += stalled;
        job->contact_was_broken |= stalled >= core->settings.unresponsive_ms;
        for (struct seat *seat = job->seats; seat; seat = seat->hh.next)
            seat->heard += stalled;
        for (struct part *part = job->parts; part; part = part->next)
            part->heard += stalled;
    }
}

static void begin_event(struct core *core, core_time now)
{
    if (now - core->now > 2 * SWEEP_MS)
        excuse_silence(core, now - core->now - SWEEP_MS);
    core->now = now;
    jobs_unload_ended(core);
}

struct core_client *core_connect(struct core *core, enum core_protocol protocol, const struct core_caller *caller,
                                 core_sender *send, void *connection)
{
    struct core_client *client = must(calloc(1, sizeof *client));
    *client = (struct core_client){.core = core,
                                   .protocol = protocol,
                                   .caller = *caller,
                                   .is_revoked = user_is_revoked(core, caller->user),
                                   .send = send,
                                   .connection = connection,
                                   .greeted = protocol == CORE_VW};
    client->connection_charge.account = client->buffers_charge.account = account_of_user(core, caller->user);
    DL_APPEND(core->clients, client);
    core->totals.clients++;
    return client;
}

bool core_buffer(struct core_client *client, size_t bytes, char why[LIMIT_MESSAGE])
{
    struct cost cost = {.memory = bytes > CORE_FREE_BUFFER ? bytes - CORE_FREE_BUFFER : 0};
    bool fits = charge_fits(&client->buffers_charge, cost, why);
    if (fits)
        charge_set(&client->buffers_charge, cost);
    client->core->totals.budget_refusals += !fits;
    return fits;
}

uint64_t core_memory_room(const struct core_client *client)
{
    return account_room(client->buffers_charge.account);
}

void core_disconnect(struct core *core, struct core_client *client, core_time now)
{
    begin_event(core, now);
    for (int kind = 0; kind < WATCH_KINDS; kind++)
        watch_stop(client, kind);
    if (client->seat)
        worker_disconnected(client->seat);
    client_free(core, client);
}

/* The cluster's own clients are never turned away. A user may have two connections for each worker, one of them for its
 * launcher, even when memory is short: otherwise workers could not come back after a restart. False if it has refused
 * the request. */
static bool charge_connection(struct core_client *client, const Wire__Request *request)
{
    struct charge *charge = &client->connection_charge;
    struct cost used = charge->account->used.open, count_only = {.connections = 1};
    struct cost cost = {.memory = sizeof *client + client->caller.connection_memory, .connections = 1};
    bool is_needed = used.connections < 2 * used.workers + FREE_CONNECTIONS;
    struct cost checked = is_needed ? count_only : cost;
    bool fits = !*client->caller.user || charge_fits(charge, checked, (char[LIMIT_MESSAGE]){0});
    if (!fits && !spare_take(client) && refuse_if_past_budget(client, request, charge, checked))
        return false;
    charge_set(charge, cost);
    return true;
}

static bool greet(struct core *core, struct core_client *client, const Wire__Request *request)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    Wire__Welcome welcome = WIRE__WELCOME__INIT;
    reply.id = request->id;
    client->greeted = request->body_case == WIRE__REQUEST__BODY_HELLO && request->hello->version >= 1;
    if (client->greeted) {
        client->keeps_revision = request->hello->keeps_revision;
        client->revision = request->hello->revision;
        welcome.version = request->hello->version < PROTOCOL_VERSION ? request->hello->version : PROTOCOL_VERSION;
        welcome.heartbeat_ms = core->settings.heartbeat_ms;
        welcome.dead_ms = core->settings.dead_ms;
        welcome.network = (char *)core->settings.network;
        welcome.has_key = core->settings.has_key;
        welcome.user = client->caller.user;
        reply.body_case = WIRE__REPLY__BODY_WELCOME;
        reply.welcome = &welcome;
    } else {
        reply.error = cause_new(CODE_PROTOCOL, -1,
                                "a connection must start with a hello of version 1 or later; this daemon speaks "
                                "protocol version %d",
                                PROTOCOL_VERSION);
    }
    client->send(client->connection, &reply);
    frame_free(reply.error);
    return client->greeted;
}

static void refuse_revoked(struct core_client *client)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = cause_new(CODE_ACCESS, -1, "user %s is revoked; ask the daemon's operator", client->caller.user);
    client->send(client->connection, &reply);
    frame_free(reply.error);
}

static void handle_input(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__InputRequest *ask = request->input;
    bool is_dry_run = !ask->job && !*ask->name;
    struct job *job = is_dry_run ? NULL : job_find(core, client, request, ask->job, ask->name);
    if (job && job->needs_files)
        job->heard = core->now;
    if (job || is_dry_run)
        input_request(core, client, request, job);
}

static request_handler *const handlers[] = {
    [WIRE__REQUEST__BODY_CREATE] = handle_create,       [WIRE__REQUEST__BODY_JOIN] = handle_join,
    [WIRE__REQUEST__BODY_HEARTBEAT] = handle_heartbeat, [WIRE__REQUEST__BODY_LEAVE] = handle_leave,
    [WIRE__REQUEST__BODY_STATUS] = handle_status,       [WIRE__REQUEST__BODY_WAIT] = handle_wait,
    [WIRE__REQUEST__BODY_CANCEL] = handle_cancel,       [WIRE__REQUEST__BODY_SUPERVISE] = handle_supervise,
    [WIRE__REQUEST__BODY_EXITED] = handle_exited,       [WIRE__REQUEST__BODY_INPUT] = handle_input,
    [WIRE__REQUEST__BODY_VW_ID] = handle_vw_id,         [WIRE__REQUEST__BODY_SHARED] = handle_shared,
    [WIRE__REQUEST__BODY_DRAIN] = handle_drain,         [WIRE__REQUEST__BODY_MEMBERS] = handle_members,
    [WIRE__REQUEST__BODY_LAUNCH] = handle_launch,       [WIRE__REQUEST__BODY_FEED] = handle_feed,
    [WIRE__REQUEST__BODY_VW_NODE] = handle_vw_node,     [WIRE__REQUEST__BODY_DRAIN_JOB] = handle_drain_job,
};

static bool suits_spare_connection(const Wire__Request *request)
{
    return request->body_case == WIRE__REQUEST__BODY_STATUS || request->body_case == WIRE__REQUEST__BODY_CANCEL;
}

bool core_request(struct core *core, struct core_client *client, const Wire__Request *request, core_time now)
{
    begin_event(core, now);
    core->totals.requests++;
    if (client->is_revoked) {
        refuse_revoked(client);
        return false;
    }
    if (request->body_case == WIRE__REQUEST__BODY_HELLO && !client->greeted) {
        client->lists_or_cancels = request->hello->lists_or_cancels;
    } else if (!suits_spare_connection(request)) {
        client->lists_or_cancels = false;
        spare_release(client);
    }
    if (!client->connection_charge.cost.connections && !charge_connection(client, request))
        return false;
    if (!client->greeted)
        return greet(core, client, request);
    if (client->seat)
        client->seat->heard = now;
    if (client->watches[WATCH_LAUNCHER].part)
        client->watches[WATCH_LAUNCHER].part->heard = now;
    size_t kind = request->body_case;
    if (kind < sizeof handlers / sizeof *handlers && handlers[kind])
        handlers[kind](core, client, request);
    else
        core_refuse(client, request, CODE_PROTOCOL, "this daemon (version %s) does not know that request",
                    COORD_VERSION);
    return true;
}

static void serve_released(struct core *core)
{
    for (int served = 0; core->released && served < SERVED_AT_ONCE; served++) {
        struct postponed *postponed = core->released;
        charge_clear(&postponed->charge); /* it may have to wait once more */
        handlers[postponed->request->body_case](core, postponed->client, postponed->request);
        postponed_free(postponed);
    }
}

core_time core_tick(struct core *core, core_time now)
{
    begin_event(core, now);
    bool is_storing_plans = planning_advance(core);
    serve_released(core);
    if (now >= core->next_sweep) {
        core->next_sweep = now + SWEEP_MS;
        struct job *job;
        DL_FOREACH (core->open, job) {
            shared_sweep(core, job);
            timing_sweep(job);
            job_mark_changed(job);
        }
    }
    while (core->changed) {
        struct job *job = core->changed;
        core->changed = job->next_changed;
        core_time until = job_settle(job);
        job->changed = false; /* only now, as job_settle sees the facts that it makes itself */
        /* Not at once, or the deadlines of many workers would each cost a sweep. */
        core->next_sweep = MIN(core->next_sweep, MAX(until, now + SWEEP_MS / 2));
    }
    jobs_unload_ended(core);
    jobs_forget_oldest(core);
    if (jobs_tidy_ended(core) || is_storing_plans || core->released)
        return now;
    return core->open ? core->next_sweep : CORE_NEVER;
}
