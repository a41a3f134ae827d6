#include "daemon/core/join.h"

#include "daemon/core/create.h"
#include "daemon/core/job/admission.h"
#include "daemon/core/job/facts.h"
#include "daemon/core/job/owner.h"
#include "daemon/core/job/part.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/retirement.h"
#include "daemon/core/job/revision.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "daemon/core/plan/planning.h"
#include "daemon/core/plan/spec.h"
#include "daemon/core/restore.h"
#include "daemon/core/retiring.h"
#include "daemon/core/settle.h"
#include "daemon/core/standing.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/url.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

static bool is_well_formed(const struct core_client *client, const Wire__Join *join)
{
    const Wire__Identity *identity = join->identity;
    const Wire__Endpoint *endpoint = join->endpoint;
    if (!join->job || join->rank < -1 || join->timeout_ms > LONGEST_WAIT_MS || join->n_unreachable > LIMIT_WORKERS)
        return false;
    if (!identity || identity->token.len != TOKEN_SIZE || !is_printable_name(identity->host) ||
        !is_printable_name(identity->domain) || !is_printable_name(identity->release))
        return false;
    if (client->seat && seat_find(client->seat->job, identity->token) != client->seat)
        return false;
    if (!endpoint)
        return join->generation > 0;
    return is_printable_name(endpoint->address) && is_printable_name(endpoint->socket) && endpoint->port <= UINT16_MAX;
}

/* ---- Finding the job ---- */

/* A worker takes a refusal with CODE_DAEMON for a passing fault of the store, so such an end goes as a Standing. If the
 * job ended only because its workers went unseen, they may compute on. Those of release 0.1.0, which name no release,
 * would stop at a Standing. */
static void tell_of_end(struct core_client *client, const Wire__Request *request, const struct job *job)
{
    const Wire__Cause *cause = job->record->cause;
    Wire__Cause *told = job->phase == JOB_UNKNOWN && request->join->generation
                            ? cause_new(CODE_NO_JOB, -1, "the daemon has closed job %" PRIu64 " as unknown: %s",
                                        job->id, cause->message)
                            : cause_copy(cause);
    standing_tell_end(client, request->id, job, told);
    frame_free(told);
}

static bool is_same_spec(const Wire__JobSpec *ours, const Wire__JobSpec *theirs)
{
    size_t our_size, their_size;
    uint8_t *our_bytes = must(frame_pack(ours, &our_size)), *their_bytes = must(frame_pack(theirs, &their_size));
    bool same = our_size == their_size && !memcmp(our_bytes, their_bytes, our_size);
    free(our_bytes);
    free(their_bytes);
    return same;
}

static void forget_files(struct job *job)
{
    input_free(job->input);
    job->input = input_new(job->charge.account);
    job->needs_files = true;
    core_erase(job->core, job->id, RECORD_FILES, CORE_ALL);
    core_erase(job->core, job->id, RECORD_PLAN, CORE_ALL);
}

/* The owner's open job of the name in `spec`, or else a new one of that spec. */
static struct job *find_or_create(struct core *core, struct core_client *client, const Wire__Request *request,
                                  const char *owner, Wire__JobSpec spec)
{
    const Wire__Join *join = request->join;
    struct job *job = job_named(core, client->protocol, owner, spec.name);
    if (job && job->changed && job->generation)
        job_settle(job); /* if it has just ended, its name is free */
    /* A retry inherits nothing from an attempt that was abandoned: neither its options nor its list of files. */
    bool is_retry = job && join->size && job_is_abandoned(job);
    if (is_retry && is_same_spec(job->spec, &spec)) {
        if (job->input)
            forget_files(job);
        return job;
    }
    if (!is_retry && job && job_is_open(job) && !admission_means_next_job(job, join))
        return job;

    /* A job is made only by a worker that can join it. */
    if (!*spec.name)
        core_refuse(client, request, CODE_ARGUMENT, "name the job to join: set COORD_JOB");
    else if (join->size && join->rank >= (int64_t)join->size)
        core_refuse(client, request, CODE_REFUSED, "there is no %s %d in a job of size %u",
                    client->protocol == CORE_VW ? "node" : "rank", join->rank, join->size);
    else if (host_is_drained(core, join->identity->host))
        core_refuse(client, request, CODE_REFUSED, "host %s is drained", join->identity->host);
    else
        return job_create(core, client, request, owner, &spec, (ProtobufCBinaryData){0, NULL});
    return NULL;
}

/* Restarted workers still ask for the job that was made for their first attempt. They get a new one with its options.
 */
static struct job *job_after_restart(struct core *core, struct core_client *client, const Wire__Request *request,
                                     const struct job *first)
{
    char name[LIMIT_NAME + 1];
    snprintf(name, sizeof name, "restart-of-%" PRIu64, first->id);
    Wire__JobSpec spec = *first->spec;
    spec.name = name;
    if (request->join->size)
        spec.size = request->join->size;
    return find_or_create(core, client, request, first->record->owner, spec);
}

static struct job *job_by_name(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Join *join = request->join;
    const struct job *named = job_named(core, client->protocol, client->caller.user, join->job->name);
    bool was_made_beforehand = named && named->record->token.len;
    if (was_made_beforehand && !join->spec && admission_is_restart(named, join))
        return job_after_restart(core, client, request, named);
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    if (join->spec)
        spec = *join->spec;
    spec.name = join->job->name;
    spec.size = join->size;
    return find_or_create(core, client, request, client->caller.user, spec);
}

static struct job *job_by_id(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__JobRef *reference = request->join->job;
    if (job_refuse_foreign(core, client, request, reference))
        return NULL;
    struct job *job = job_with_id(core, reference->id);
    if (job && refuse_if_not_owner(client, request, job))
        return NULL;
    if (job)
        job_end_if_behind(job, client, request->join->generation);
    if (!job || job->record->protocol != client->protocol)
        core_refuse(client, request, CODE_NO_JOB, "there is no job %" PRIu64 " to join%s", reference->id,
                    job_explain_absence(core, reference->id));
    else if (admission_is_restart(job, request->join))
        return job_after_restart(core, client, request, job);
    else if (job_is_open(job))
        return job;
    else if (job->record->cause && (job->record->cause->code == CODE_DAEMON || job->phase == JOB_UNKNOWN) &&
             *request->join->identity->release)
        tell_of_end(client, request, job);
    else if (job->record->cause)
        core_refuse(client, request, job->record->cause->code, "%s", job->record->cause->message);
    else
        core_refuse(client, request, CODE_REFUSED, "job %" PRIu64 " has already succeeded", job->id);
    return NULL;
}

/* The open job that a worker names, made if need be. Otherwise it answers the request. */
static struct job *job_to_join(struct core *core, struct core_client *client, const Wire__Request *request)
{
    if (client->seat)
        return client->seat->job;
    return request->join->job->id ? job_by_id(core, client, request) : job_by_name(core, client, request);
}

/* ---- Finding the seat ---- */

/* A worker that has a seat needs no room to come back, unless it brings far more than a worker usually does. */
static Wire__Cause *check_budget(const struct job *job, const struct seat *seat, const Wire__Join *join)
{
    Wire__StoredWorker record = WIRE__STORED_WORKER__INIT;
    record.identity = join->identity;
    record.endpoint = join->endpoint;
    size_t unreachable_memory = join->n_unreachable * sizeof *join->unreachable;
    if (seat && frame_memory(join->endpoint) + unreachable_memory <= CORE_FREE_BUFFER)
        return NULL;
    struct cost cost = seat_cost(&record);
    cost.memory += unreachable_memory;
    char why[LIMIT_MESSAGE];
    if (charge_fits(&(struct charge){.account = job->charge.account}, cost, why))
        return NULL;
    job->core->totals.budget_refusals++;
    return cause_new(CODE_LIMIT, -1, "%s", why);
}

/* Why the worker cannot join, for the caller to free; NULL if it can. `seat` is NULL if the job does not know it. */
static Wire__Cause *check_worker(const struct job *job, const struct seat *seat, const Wire__Join *join)
{
    if (seat && (seat->state == SEAT_WAITING || seat_is_live(seat)))
        return NULL;
    if (seat && seat->state == SEAT_RETIRED)
        return cause_new(CODE_RETIRED, -1, "%s", seat->record->detail);
    if (!seat && retirement_is_remembered(job, join->identity->token))
        return cause_new(CODE_RETIRED, -1, "it has retired");
    if (seat && *seat->record->detail)
        return cause_new(CODE_LOST, -1, "the job has gone on without this worker: %s", seat->record->detail);
    if (seat || join->generation > 0)
        return cause_new(CODE_LOST, -1, "the job has gone on without this worker");
    char why[LIMIT_MESSAGE];
    if (job_is_drained_from(job, join->identity->host))
        return cause_new(CODE_REFUSED, -1, "host %s is drained", join->identity->host);
    if (join->spec && join->spec->input && !input_same_spec(job->spec->input, join->spec->input, why, sizeof why))
        return cause_new(CODE_REFUSED, -1, "%s", why);
    return admission_check(job, join);
}

static void refuse(struct core_client *client, const Wire__Request *request, struct job *job, const Wire__Cause *cause)
{
    const Wire__Join *join = request->join;
    char who[TEXT_LABEL] = "";
    if (join->rank >= 0)
        text_append(who, sizeof who, "%s %d from ", client->protocol == CORE_VW ? "node" : "rank", join->rank);
    text_append(who, sizeof who, "host %s", join->identity->host);
    if (join->identity->pid)
        text_append(who, sizeof who, ", pid %u", join->identity->pid);
    Wire__Cause *told = cause_new(cause->code, -1, "job %" PRIu64 " refused %s: %s", job->id, who, cause->message);
    set_text(&job->refusal, told->message);
    job->core->totals.joins_refused++;
    core_log(job->core, LOG_WARNING, job, join->rank, "refused %s: %s", who, cause->message);
    core_refuse(client, request, told->code, "%s", told->message);
    frame_free(told);
}

/* Whether it is a process of a launcher that has taken a lost one's place in a job that shrinks. */
static bool has_come_back(const struct job *job, const Wire__Join *join)
{
    if (!policy_shrinks(job) || join->rank < 0 || !join->identity->tells_launcher)
        return false;
    const Wire__Part *part = part_of_rank(job, (uint32_t)join->rank);
    return part && part->takeovers;
}

static struct seat *admit(struct job *job, const Wire__Join *join)
{
    Wire__StoredWorker record = WIRE__STORED_WORKER__INIT;
    record.identity = join->identity;
    record.asked = admission_wanted_rank(job, join);
    record.rank = -1;
    if (has_come_back(job, join))
        record.started_as = (uint32_t)join->rank + 1;
    struct seat *rival = record.asked >= 0 && job->claims ? job->claims[record.asked] : NULL;
    if (rival)
        seat_note_fault(
            rival, LOSS_SILENT,
            cause_new(CODE_LOST, record.asked, "rank %d fell silent and a retry took its place", record.asked));
    struct seat *seat = seat_add(job, must(frame_copy(&record)), job->last_key + 1);
    bool may_restart = join->identity->attempt > 0; /* a job made for a restart has no creator to list */
    seat->can_list = (join->spec && join->spec->input) ||
                     (join->identity->lists_when_asked && (may_restart || input_is_listed_by_worker(job->spec->input)));
    if (join->timeout_ms > job->record->join_timeout_ms) {
        bool is_first = !job->record->join_timeout_ms;
        job->record->join_timeout_ms = join->timeout_ms;
        if (is_first)
            job_save(job);
    }
    char label[TEXT_LABEL];
    core_log(job->core, job->generation ? LOG_INFO : LOG_DEBUG, job, record.asked, "%s joined",
             seat_label(seat, label));
    return seat;
}

/* ---- What the request says ---- */

static void note_connection(struct seat *seat, struct core_client *client)
{
    struct job *job = seat->job;
    int rank = seat->record->rank;
    job->contact_was_broken |= rank >= 0 && seat->client != client;
    seat_attach(seat, client);
    if (rank >= 0 && job->claims && job->claims[rank])
        seat_note_fault(job->claims[rank], LOSS_EVICTED, admission_rank_is_taken(seat));
}

static void note_unreachable(struct seat *seat, const Wire__Join *join)
{
    const struct job *job = seat->job;
    free(seat->unreachable);
    seat->unreachable = must(calloc(join->n_unreachable + 1, sizeof *seat->unreachable));
    seat->unreachable_count = 0;
    for (size_t i = 0; join->generation == job->generation && i < join->n_unreachable; i++)
        if (join->unreachable[i] < job->size && (int)join->unreachable[i] != seat->record->rank)
            seat->unreachable[seat->unreachable_count++] = join->unreachable[i];
}

static void note_ready(struct seat *seat, const Wire__Join *join)
{
    struct job *job = seat->job;
    char label[TEXT_LABEL];
    if (!job->failure && join->cause) /* it has stopped waiting for the diagnosis of its timeout */
        job_note_failure(job, cause_new(CODE_TIMEOUT, -1, "%s", join->cause->message));
    else if (!job->failure)
        job_note_failure(job,
                         cause_new(CODE_LINK, seat->record->rank, "%s gave up its links", seat_label(seat, label)));
    seat_set_state(seat, SEAT_READY);
    set_cause(&seat->accusation, NULL);
    note_unreachable(seat, join);
}

static void await_generation(struct seat *seat, const Wire__Join *join)
{
    struct job *job = seat->job;
    bool missed_its_placement = seat_is_live(seat) && job_is_at_work(job) && join->generation < job->generation;
    if (missed_its_placement) {
        standing_tell_placement(seat);
        return;
    }
    frame_free(seat->next_endpoint);
    seat->next_endpoint = must(frame_copy(join->endpoint));
    seat->deadline = job->core->now + (core_time)join->timeout_ms;
    if (seat_is_live(seat))
        note_ready(seat, join);
    else if (!job->generation)
        job->deadline = seat->deadline; /* for the job's end, should all its workers go */
}

void handle_join(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Join *join = request->join;
    if (!is_well_formed(client, join)) {
        core_refuse(client, request, CODE_PROTOCOL, "the request to join is malformed");
        return;
    }
    struct job *job = job_to_join(core, client, request);
    if (!job)
        return;
    struct seat *seat = seat_find(job, join->identity->token);
    Wire__Cause *refusal = check_worker(job, seat, join);
    refusal = refusal ? refusal : check_budget(job, seat, join);
    if (refusal) {
        refuse(client, request, job, refusal);
        frame_free(refusal);
        return;
    }
    seat = seat ? seat : admit(job, join);
    note_connection(seat, client);
    seat_confirm(seat);
    job_note_commit(job, join->commit);
    seat_note_report(seat, join->generation, join->cause);
    seat_note_retire(seat, join->retire);
    job_mark_changed(job);
    standing_tell_worker(seat, request->id);
    if (join->endpoint)
        await_generation(seat, join);
    seat_charge(seat);
}
