#include "daemon/core/standing.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "proto/topology.h"

#include <stdlib.h>
#include <utlist.h>

static void send_standing(struct core_client *client, uint64_t id, const struct job *job, Wire__Standing *standing)
{
    if (!client)
        return;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.body_case = WIRE__REPLY__BODY_STANDING;
    reply.standing = standing;
    standing->job = job->id;
    standing->created_ms = job->record->created_ms;
    standing->generation = job->generation;
    core_send(client, &reply);
}

static Wire__Standing standing_of(const struct seat *seat)
{
    const struct job *job = seat->job;
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.over = !job_is_open(job);
    standing.cause = standing.over || seat->record->rank >= 0 ? job->record->cause : NULL;
    standing.finished = job->record->finished;
    standing.commit = job->record->commit;
    standing.regroup = job->announced.regroup;
    standing.probe = job->announced.probe;
    standing.send_files = job->lister == seat;
    return standing;
}

void standing_tell_worker(const struct seat *seat, uint64_t id)
{
    Wire__Standing standing = standing_of(seat);
    standing.spec = id ? seat->job->spec : NULL;
    send_standing(seat->client, id, seat->job, &standing);
}

void standing_tell_placement(const struct seat *seat)
{
    const struct job *job = seat->job;
    Wire__Standing standing = standing_of(seat);
    standing.placement = must(topology_place(job->topology, seat->record->rank));
    standing.placement->secret = job->record->secret;
    standing.placement->layout = job->layout;
    send_standing(seat->client, 0, job, &standing);
    free(standing.placement);
}

void standing_tell_workers(const struct job *job)
{
    for (const struct seat *seat = job->seats; seat; seat = seat->hh.next)
        standing_tell_worker(seat, 0);
}

void standing_tell_end(struct core_client *client, uint64_t id, const struct job *job, const Wire__Cause *cause)
{
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.over = true;
    standing.cause = (Wire__Cause *)cause;
    send_standing(client, id, job, &standing);
}

void standing_tell_owner(struct core_client *client, uint64_t id, const struct job *job, Wire__Standing *standing)
{
    standing->over = !job_is_open(job);
    standing->cause = standing->over ? job->record->cause : NULL;
    standing->notice = (char *)job_notice(job);
    send_standing(client, id, job, standing);
}

/* Only until its exit is reported, as after that the rank may be its replacement's. One that gave up ends by itself. */
static bool must_be_killed(const struct seat *seat)
{
    return seat->state == SEAT_LOST && seat->loss != LOSS_GAVE_UP && seat_is_launched(seat) && !seat->record->exited;
}

/* The caller frees `ended`. */
static void describe_assignment(const struct job *job, Wire__Part *part, Wire__Assignment *assignment)
{
    Wire__Part *const *parts = job->record->parts;
    assignment->part = part;
    while (parts[assignment->index] != part)
        assignment->index++;
    assignment->parts = (uint32_t)job->record->n_parts;
    assignment->master_address = parts[0]->address;
    assignment->master_port = parts[0]->port;
    assignment->ended = must(calloc(part->count, sizeof *assignment->ended));
    for (uint32_t rank = part->first_rank; rank < part->first_rank + part->count; rank++)
        if (process_has_ended(job, rank))
            assignment->ended[assignment->n_ended++] = rank;
}

void standing_tell_launcher(struct core_client *client, uint64_t id, const struct job *job)
{
    const ProtobufCBinaryData *exits = &job->record->exits;
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.evicted = must(calloc(job->size + exits->len, sizeof *standing.evicted));
    for (uint32_t rank = 0; job_is_open(job) && job->ranks && rank < job->size; rank++)
        if (must_be_killed(job->ranks[rank]))
            standing.evicted[standing.n_evicted++] = seat_process(job->ranks[rank]);
    for (uint32_t rank = 0; job_is_open(job) && rank < exits->len; rank++)
        if (exits->data[rank] == PROCESS_EVICTED)
            standing.evicted[standing.n_evicted++] = rank;
    const struct watch *watch = &client->watches[WATCH_LAUNCHER];
    Wire__Assignment assignment = WIRE__ASSIGNMENT__INIT;
    if (watch->job == job && watch->part) {
        standing.probe = !job->record->parts_started;
        if (job->record->parts_started) {
            describe_assignment(job, watch->part->record, &assignment);
            standing.assignment = &assignment;
        }
    }
    standing_tell_owner(client, id, job, &standing);
    free(assignment.ended);
    free(standing.evicted);
}

void standing_tell_launchers(const struct job *job)
{
    const struct watch *watch;
    DL_FOREACH (job->watches[WATCH_LAUNCHER], watch)
        standing_tell_launcher(watch->client, 0, job);
}

void standing_probe_launchers(const struct job *job)
{
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.probe = true;
    for (const struct part *part = job->parts; part; part = part->next)
        standing_tell_owner(part->client, 0, job, &standing);
}

void standing_tell_given_up(struct core_client *client, uint64_t id, const struct job *job)
{
    Wire__Standing standing = WIRE__STANDING__INIT;
    standing.over = standing.given_up = true;
    send_standing(client, id, job, &standing);
}
