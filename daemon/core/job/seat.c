#include "daemon/core/job/seat.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/part.h"
#include "daemon/core/job/policy.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/topology.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SEAT_MEMORY = 2048, /* for its part of the topology, its heartbeat, and a cause of the usual length */
    SEAT_DISK = 512,    /* for what its record gains when it is placed and when it goes */
};

/* StoredWorker.state. */
enum stored_state {
    STORED_WAITING,
    STORED_RUNNING,
    STORED_READY,
    STORED_LEFT,
    STORED_LOST,
    STORED_MISSING,
    STORED_RETIRED,
    STORED_STATES
};

static void read_record(struct seat *seat)
{
    /* One that was ready will ask again, with an endpoint. */
    static const enum seat_state states[STORED_STATES] = {
        [STORED_WAITING] = SEAT_WAITING, [STORED_RUNNING] = SEAT_RUNNING, [STORED_READY] = SEAT_RUNNING,
        [STORED_LEFT] = SEAT_LEFT,       [STORED_LOST] = SEAT_LOST,       [STORED_MISSING] = SEAT_RUNNING,
        [STORED_RETIRED] = SEAT_RETIRED};
    const Wire__StoredWorker *record = seat->record;
    seat->state = states[record->state];
    seat->contact = record->state == STORED_MISSING ? CONTACT_MISSING : CONTACT_UNSEEN;
    if (record->may_be_running)
        seat->loss = LOSS_SILENT;
    else if (record->evicted)
        seat->loss = LOSS_EVICTED;
    else
        seat->loss = record->gave_up ? LOSS_GAVE_UP : LOSS_DIED;
}

struct cost seat_cost(const Wire__StoredWorker *record)
{
    return (struct cost){.memory = sizeof(struct seat) + SEAT_MEMORY + frame_memory(record),
                         .disk = SEAT_DISK + record_disk(protobuf_c_message_get_packed_size(&record->base)),
                         .workers = 1};
}

void seat_charge(struct seat *seat)
{
    if (!job_is_open(seat->job))
        return;
    struct cost cost = seat_cost(seat->record);
    cost.memory += frame_memory(seat->next_endpoint) + seat->unreachable_count * sizeof *seat->unreachable;
    charge_set(&seat->charge, cost);
}

void seat_save(struct seat *seat)
{
    static const enum stored_state states[SEAT_STATES] = {
        [SEAT_WAITING] = STORED_WAITING, [SEAT_RUNNING] = STORED_RUNNING, [SEAT_READY] = STORED_READY,
        [SEAT_LEFT] = STORED_LEFT,       [SEAT_RETIRED] = STORED_RETIRED, [SEAT_LOST] = STORED_LOST};
    Wire__StoredWorker *record = seat->record;
    bool lost = seat->state == SEAT_LOST;
    record->state = seat_is_live(seat) && seat->contact == CONTACT_MISSING ? STORED_MISSING : states[seat->state];
    record->may_be_running = lost && seat->loss == LOSS_SILENT;
    record->evicted = lost && seat->loss == LOSS_EVICTED;
    record->gave_up = lost && seat->loss == LOSS_GAVE_UP;
    core_store(seat->job->core, seat->job->id, RECORD_WORKER, seat->key, record);
    seat_charge(seat);
}

bool seat_record_is_sound(const struct job *job, const Wire__StoredWorker *record)
{
    if (!record->identity || record->identity->token.len != TOKEN_SIZE || record->state >= STORED_STATES)
        return false;
    if (record->rank >= (int)job->size || record->asked >= LIMIT_WORKERS)
        return false;
    if (record->rank < 0) /* a waiting seat is stored only when its job ends */
        return !job_is_open(job) && record->state == STORED_WAITING;
    return job->ranks && record->endpoint && !job->ranks[record->rank];
}

static bool has_claim(const struct seat *seat)
{
    return seat->state == SEAT_WAITING && seat->record->asked >= 0 && seat->record->asked < (int)seat->job->size;
}

struct seat *seat_add(struct job *job, Wire__StoredWorker *record, uint64_t key)
{
    struct seat *seat = must(calloc(1, sizeof *seat));
    *seat = (struct seat){.job = job, .key = key, .record = record, .heard = job->core->now, .deadline = CORE_NEVER};
    read_record(seat);
    seat->charge.account = job->charge.account;
    seat_charge(seat);
    HASH_ADD_KEYPTR(hh, job->seats, record->identity->token.data, TOKEN_SIZE, seat);
    job->count[seat->state]++;
    job->last_key = key > job->last_key ? key : job->last_key;
    if (record->rank >= 0)
        job->ranks[record->rank] = seat;
    if (has_claim(seat)) {
        job->claims = job->claims ? job->claims : must(calloc(job->size, sizeof *job->claims));
        job->claims[record->asked] = seat;
    }
    return seat;
}

void seat_forget_generation(struct seat *seat)
{
    set_cause(&seat->fault, NULL);
    set_cause(&seat->accusation, NULL);
    free(seat->unreachable);
    seat->unreachable = NULL;
    seat->unreachable_count = 0;
    seat->timed_out = seat->awaits_shared = false;
    seat->late_ms = 0;
}

void seat_remove(struct seat *seat)
{
    struct job *job = seat->job;
    seat_detach(seat);
    if (has_claim(seat) && job->claims && job->claims[seat->record->asked] == seat)
        job->claims[seat->record->asked] = NULL;
    if (job->lister == seat)
        job->lister = NULL;
    job->count[seat->state]--;
    HASH_DELETE(hh, job->seats, seat);
    charge_clear(&seat->charge);
    seat_forget_generation(seat);
    frame_free(seat->record);
    frame_free(seat->next_endpoint);
    free(seat);
}

struct seat *seat_find(const struct job *job, ProtobufCBinaryData token)
{
    struct seat *seat;
    HASH_FIND(hh, job->seats, token.data, token.len, seat);
    return seat;
}

void seat_set_state(struct seat *seat, enum seat_state state)
{
    seat->job->count[seat->state]--;
    seat->job->count[state]++;
    seat->state = state;
}

void seat_detach(struct seat *seat)
{
    if (!seat->client)
        return;
    seat->client->seat = NULL;
    seat->client = NULL;
    seat->contact = CONTACT_CLOSED;
    seat->heard = seat->job->core->now;
}

void seat_attach(struct seat *seat, struct core_client *client)
{
    seat_detach(seat);
    seat->client = client;
    client->seat = seat;
    seat->contact = CONTACT_CONNECTED;
    seat->heard = seat->job->core->now;
}

int seat_process(const struct seat *seat)
{
    return seat->record->started_as ? (int)(seat->record->started_as - 1) : seat->record->asked;
}

bool seat_is_launched(const struct seat *seat)
{
    return seat_process(seat) >= 0 && (size_t)seat_process(seat) < seat->job->record->exits.len;
}

static const char *noun(const struct job *job)
{
    return job->record->protocol == CORE_VW ? "node" : "rank";
}

char *seat_label(const struct seat *seat, char out[TEXT_LABEL])
{
    const Wire__StoredWorker *record = seat->record;
    int rank = record->rank >= 0 ? record->rank : record->asked;
    return text_label(out, noun(seat->job), rank, record->identity->host, record->identity->pid);
}

char *job_name_ranks(const struct job *job, const bool *chosen, char out[RANKS_SIZE])
{
    return text_ranks(out, RANKS_SIZE, noun(job), chosen, job->size);
}

char *job_ranks_in(const struct job *job, enum seat_state state, char out[RANKS_SIZE])
{
    bool *chosen = must(calloc(job->size, sizeof *chosen));
    for (uint32_t rank = 0; job->ranks && rank < job->size; rank++)
        chosen[rank] = job->ranks[rank]->state == state;
    job_name_ranks(job, chosen, out);
    free(chosen);
    return out;
}

char *job_describe_leavers(const struct job *job, char out[LEAVERS_SIZE])
{
    char label[TEXT_LABEL] = "a worker";
    uint32_t count = 0;
    for (uint32_t rank = 0; job->ranks && rank < job->size; rank++)
        if (job->ranks[rank]->state == SEAT_LEFT && !seat_is_on_trial(job->ranks[rank]) && !count++)
            seat_label(job->ranks[rank], label);
    *out = '\0';
    text_append(out, LEAVERS_SIZE, "%s", label);
    if (count > 1)
        text_append(out, LEAVERS_SIZE, " and %u more", count - 1);
    text_append(out, LEAVERS_SIZE, " left after commit %" PRIu64, job->record->commit);
    return out;
}

const char *job_host(const struct job *job, uint32_t rank)
{
    if (job->ranks)
        return job->ranks[rank]->record->identity->host;
    const Wire__Part *part = part_of_rank(job, rank);
    return part ? part->host : NULL;
}

void job_build_topology(struct job *job)
{
    topology_free(job->topology);
    job->topology = must(topology_new((int)job->size));
    job->layout = TEXT_HASH_START;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        const Wire__StoredWorker *record = job->ranks[rank]->record;
        job->topology->members[rank].identity = record->identity;
        job->topology->members[rank].endpoint = record->endpoint;
        job->layout = text_hash(job->layout, record->identity->host, strlen(record->identity->host) + 1);
    }
    if (!topology_build(job->topology))
        must(NULL);
}
