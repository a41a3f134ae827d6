#include "daemon/core/job/table.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/owner.h"
#include "proto/base/key.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    OPEN_JOB_MEMORY = 4 * LIMIT_MESSAGE,  /* for the causes and notes that are not in its record */
    RANK_MEMORY = 2 * sizeof(void *) + 1, /* its places in `ranks`, `claims` and the record's exits */
};

/* In the order of StoredJob.state. A finishing job is stored as running or recovering, with `finished` set. */
static const struct {
    enum job_phase phase;
    const char *name;
} stored_states[] = {
    {JOB_FORMING, "forming"},     {JOB_RUNNING, "running"},   {JOB_RECOVERING, "recovering"},
    {JOB_SUCCEEDED, "succeeded"}, {JOB_FAILED, "failed"},     {JOB_CANCELLED, "cancelled"},
    {JOB_UNKNOWN, "unknown"},     {JOB_RELEASED, "released"},
};

static uint32_t stored_state(const struct job *job)
{
    enum job_phase phase = job->phase;
    if (phase == JOB_FINISHING)
        phase = job_is_at_work(job) ? JOB_RUNNING : JOB_RECOVERING;
    uint32_t number = 0;
    while (stored_states[number].phase != phase)
        number++;
    return number;
}

const char *job_state_name(const struct job *job)
{
    return stored_states[stored_state(job)].name;
}

bool is_job_state_name(const char *name)
{
    for (size_t i = 0; i < sizeof stored_states / sizeof *stored_states; i++)
        if (!strcmp(name, stored_states[i].name))
            return true;
    return false;
}

bool part_record_is_sound(const Wire__Part *record)
{
    return record->token.len == TOKEN_SIZE && is_printable_name(record->host) && is_printable_name(record->address) &&
           record->count && record->count <= LIMIT_WORKERS && record->port <= UINT16_MAX &&
           record->timeout_ms <= LONGEST_WAIT_MS;
}

static bool parts_are_sound(const Wire__StoredJob *record)
{
    uint64_t workers = 0;
    for (size_t i = 0; i < record->n_parts; i++) {
        const Wire__Part *part = record->parts[i];
        if (!part_record_is_sound(part) || part->first_rank != (record->parts_started ? workers : 0))
            return false;
        workers += part->count;
    }
    if (workers && record->token.len != TOKEN_SIZE)
        return false;
    return record->parts_started ? workers && workers == record->exits.len : workers <= record->exits.len;
}

bool job_record_is_sound(const Wire__StoredJob *record)
{
    const Wire__JobSpec *spec = record->spec;
    if (!spec || record->state >= sizeof stored_states / sizeof *stored_states || record->protocol > CORE_VW)
        return false;
    if (*record->owner && user_name_fault(record->owner))
        return false;
    if (!record->size || record->size > LIMIT_WORKERS || spec->size > LIMIT_WORKERS)
        return false;
    if ((unsigned)spec->on_failure > WIRE__POLICY__POLICY_SHRINK ||
        (record->exits.len && record->exits.len != spec->size) || !parts_are_sound(record))
        return false;
    switch (stored_states[record->state].phase) {
    case JOB_FORMING:
        return !record->generation;
    case JOB_RUNNING:
        return record->generation && !record->cause;
    case JOB_RECOVERING:
        return record->generation && record->cause && record->n_history;
    default:
        return record->summary != NULL;
    }
}

struct job *job_with_id(struct core *core, uint64_t id)
{
    struct job *job;
    HASH_FIND(hh, core->jobs, &id, sizeof id, job);
    return job;
}

/* The caller frees it. No user's name has a slash. */
static char *join_names(const char *owner, const char *name)
{
    char *full_name;
    return must(asprintf(&full_name, "%s/%s", owner, name) < 0 ? NULL : full_name);
}

struct job *job_named(struct core *core, enum core_protocol protocol, const char *owner, const char *name)
{
    struct job *job;
    char *full_name = join_names(owner, name);
    HASH_FIND(by_name, core->names[protocol], full_name, strlen(full_name), job);
    free(full_name);
    return job;
}

static void forget_name(struct job *job)
{
    enum core_protocol protocol = job->record->protocol;
    if (job_named(job->core, protocol, job->record->owner, job->spec->name) == job)
        HASH_DELETE(by_name, job->core->names[protocol], job);
}

struct part *job_track_part(struct job *job, Wire__Part *record)
{
    struct part *part = must(malloc(sizeof *part));
    *part = (struct part){.record = record, .heard = job->core->now, .since = job->core->now};
    DL_APPEND(job->parts, part);
    return part;
}

void job_mark_launched(struct job *job)
{
    job->record->exits = (ProtobufCBinaryData){job->size, must(calloc(job->size, 1))};
    job_save(job);
}

struct cost job_cost(const Wire__StoredJob *record)
{
    struct cost cost = {.memory = sizeof(struct job) + frame_memory(record),
                        .disk = record_disk(protobuf_c_message_get_packed_size(&record->base)),
                        .jobs = 1};
    if (!record->summary)
        cost.memory += OPEN_JOB_MEMORY + (uint64_t)record->size * RANK_MEMORY;
    return cost;
}

void job_charge(struct job *job)
{
    struct cost cost = job_cost(job->record);
    cost.disk += job->seats_disk;
    charge_clear(&job->charge);
    job->charge.is_of_ended_job = !job_is_open(job);
    charge_set(&job->charge, cost);
}

struct job *job_add(struct core *core, uint64_t id, Wire__StoredJob *record)
{
    struct job *job = must(calloc(1, sizeof *job));
    *job = (struct job){.core = core,
                        .id = id,
                        .record = record,
                        .spec = record->spec,
                        .phase = stored_states[record->state].phase,
                        .generation = record->generation,
                        .size = record->size,
                        .charge = {.account = account_of_user(core, record->owner)},
                        .heard = core->now,
                        .deadline = core->now + (core_time)record->join_timeout_ms,
                        .contact_was_broken = true};
    if (job_is_open(job) && record->finished)
        job->phase = JOB_FINISHING;
    for (size_t i = 0; i < record->n_parts; i++)
        job_track_part(job, record->parts[i]);
    HASH_ADD(hh, core->jobs, id, sizeof id, job);
    if (record->token.len)
        HASH_ADD_KEYPTR(by_token, core->tokens, record->token.data, record->token.len, job);
    const char *name = job->spec->name;
    if (*name) {
        struct job *older = job_named(core, record->protocol, record->owner, name);
        if (older)
            forget_name(older);
        job->full_name = join_names(record->owner, name);
        HASH_ADD_KEYPTR(by_name, core->names[record->protocol], job->full_name, strlen(job->full_name), job);
    }
    if (job_is_open(job)) {
        DL_APPEND(core->open, job);
    } else {
        DL_APPEND(core->ended, job);
        DL_APPEND2(core->untidy, job, prev_untidy, next_untidy);
    }
    job_charge(job);
    return job;
}

void job_move_to_ended(struct job *job)
{
    struct core *core = job->core;
    DL_DELETE(core->open, job);
    DL_APPEND(core->ended, job);
    DL_APPEND2(core->untidy, job, prev_untidy, next_untidy);
    for (struct seat *seat = job->seats; seat; seat = seat->hh.next) {
        job->seats_disk += record_disk(protobuf_c_message_get_packed_size(&seat->record->base));
        charge_clear(&seat->charge);
    }
    job_charge(job);
    LL_PREPEND2(core->loaded, job, next_loaded);
}

void job_remove(struct job *job)
{
    struct core *core = job->core;
    if (job_is_open(job))
        DL_DELETE(core->open, job);
    else
        DL_DELETE(core->ended, job);
    if (job->prev_untidy)
        DL_DELETE2(core->untidy, job, prev_untidy, next_untidy);
    charge_clear(&job->charge);
    forget_name(job);
    if (job->record->token.len)
        HASH_DELETE(by_token, core->tokens, job);
    HASH_DELETE(hh, core->jobs, job);
    struct part *part, *next;
    DL_FOREACH_SAFE (job->parts, part, next)
        free(part);
    frame_free(job->record);
    frame_free(job->failure);
    frame_free(job->unsurvivable);
    frame_free(job->fatal);
    frame_free(job->timeout);
    free(job->full_name);
    free(job->late);
    free(job->refusal);
    free(job);
}

void job_advance_revision(struct job *job)
{
    job->record->revision = MAX(job->record->revision, job->core->counters->fresh_above) + 1;
}

void job_save(struct job *job)
{
    job->record->state = stored_state(job);
    job->record->generation = job->generation;
    job->record->size = job->size;
    core_store(job->core, job->id, RECORD_JOB, 0, job->record);
    job_charge(job);
}

const char *job_notice(const struct job *job)
{
    const Wire__InputSpec *input = job->spec->input;
    if (job->phase != JOB_SUCCEEDED || !input || !input->balance || job->record->could_balance)
        return "";
    return "--balance had no effect: input moves only at a commit, and the job made none while it had input left to "
           "read";
}

uint32_t job_count_processes(const struct job *job, enum process_state state)
{
    uint32_t count = 0;
    for (size_t rank = 0; rank < job->record->exits.len; rank++)
        count += job->record->exits.data[rank] == state;
    return count;
}

uint32_t job_count_running_processes(const struct job *job)
{
    return job_count_processes(job, PROCESS_RUNNING) + job_count_processes(job, PROCESS_RETIRED);
}

bool host_is_drained(const struct core *core, const char *host)
{
    return text_is_among(host, core->counters->drained_hosts, core->counters->n_drained_hosts);
}

bool job_is_drained_from(const struct job *job, const char *host)
{
    return host_is_drained(job->core, host) ||
           text_is_among(host, job->record->drained_hosts, job->record->n_drained_hosts);
}
