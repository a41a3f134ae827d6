/* A team's life: opening, numbering its operations, and leaving. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/collective/cost.h"
#include "client/collective/local.h"
#include "client/collective/narrow.h"
#include "client/collective/stages.h"
#include "proto/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static struct team *allocate(const struct team_shape *shape, size_t links, struct alarm *alarm)
{
    struct team *team = calloc(1, sizeof *team);
    if (!team)
        return NULL;
    team->shape = *shape;
    team->call = "";
    team->operation = (struct operation){.job_rank = shape->job_rank, .alarm = alarm, .timeout_ms = shape->timeout_ms};
    team->node = (struct node){.operation = &team->operation, .rank = shape->local_rank, .size = shape->local_size};
    team->node.is_whole_team = shape->nodes == 1;
    team->operation.stopwatch.timeline = shape->timeline;
    team->net.operation = &team->operation;
    team->node.links = calloc(shape->local_size, sizeof(struct link *));
    team->net.links = calloc(links + 1, sizeof *team->net.links);
    team->node_of = calloc(shape->size, sizeof *team->node_of);
    team->members = calloc(shape->size, sizeof *team->members);
    team->node_starts = calloc(shape->nodes + 1, sizeof *team->node_starts);
    team->blocks = calloc(shape->size + 1, sizeof *team->blocks);
    team->place_cuts = calloc(2 * shape->nodes + 1, sizeof *team->place_cuts);
    team->local_cuts = calloc(shape->local_size + 1, sizeof *team->local_cuts);
    if (team->node.links && team->net.links && team->node_of && team->members && team->node_starts && team->blocks &&
        team->place_cuts && team->local_cuts)
        return team;
    team_close(team, false);
    return NULL;
}

static void adopt_link(struct team *team, const struct team_link *link)
{
    if (link->peer->local)
        team->node.links[link->index] = link->peer->link;
    else
        team->net.links[team->net.count++] = (struct net_link){link->index, link->peer->link};
}

/* A counting sort of the ranks by node. */
static coord_status list_members(struct team *team)
{
    const struct team_shape *shape = &team->shape;
    int *starts = team->node_starts;
    for (int rank = 0; rank < shape->size; rank++) {
        if (team->node_of[rank] < 0 || team->node_of[rank] >= shape->nodes)
            return fail(COORD_ERR_PROTOCOL, "the ranks disagree on how many hosts they are on");
        starts[team->node_of[rank]]++;
    }
    for (int node = 0; node < shape->nodes; node++)
        starts[node + 1] += starts[node];
    for (int rank = shape->size - 1; rank >= 0; rank--)
        team->members[--starts[team->node_of[rank]]] = rank;
    if (starts[shape->node + 1] - starts[shape->node] != shape->local_size)
        return fail(COORD_ERR_PROTOCOL, "the ranks disagree on who shares a host with rank %d", shape->job_rank);
    return COORD_OK;
}

/* Operation 0 shares the memory and tells everyone each rank's node. */
static coord_status run_first_operation(struct team *team, const struct team_link *links, size_t count,
                                        int64_t deadline)
{
    team->node_of[team->shape.rank] = team->shape.node;
    struct collective call = {.kind = COLLECTIVE_ALLREDUCE,
                              .purpose = "join",
                              .in = team->node_of,
                              .out = team->node_of,
                              .count = team->shape.size,
                              .type = COORD_INT32,
                              .op = COORD_SUM};
    coord_status status = operation_begin(&team->operation, &call, &team->shape, 0);
    team->operation.deadline = deadline;
    if (status == COORD_OK)
        status = node_open(&team->node, links, count);
    if (status == COORD_OK)
        status = stages_run(team, &call);
    stopwatch_stop(&team->operation.stopwatch);
    team->bytes = 0;
    return status == COORD_OK ? list_members(team) : status;
}

coord_status team_open(const struct team_shape *shape, const struct team_link *links, size_t count, struct alarm *alarm,
                       int64_t deadline, struct team **team)
{
    *team = allocate(shape, count, alarm);
    for (size_t i = 0; i < count; i++) {
        if (*team)
            adopt_link(*team, &links[i]);
        else
            link_close(links[i].peer->link);
    }
    coord_status status = *team ? run_first_operation(*team, links, count, deadline) : fail_memory();
    if (status != COORD_OK) {
        team_close(*team, false);
        *team = NULL;
    }
    return status;
}

coord_status team_run(struct team *team, const struct collective *call)
{
    struct operation *operation = &team->operation;
    if (alarm_is_raised(operation->alarm))
        return alarm_interrupted();
    if (team->failure != COORD_OK)
        return fail(team->failure, "an earlier collective of this group failed");
    coord_status status = operation_begin(operation, call, &team->shape, operation->signature.number + 1);
    if (status != COORD_OK)
        return status;
    const char *name = call->purpose ? call->purpose : signature_name(&operation->signature);
    atomic_store_explicit(&team->call, name, memory_order_relaxed);
    atomic_store_explicit(&team->operations, operation->signature.number, memory_order_release);
    status = stages_run(team, call);
    stopwatch_stop(&operation->stopwatch);
    team->failure = status == COORD_OK ? operation_check_folds(operation) : status;
    atomic_store_explicit(&operation->waiting_since, 0, memory_order_relaxed);
    return team->failure;
}

void team_progress(const struct team *team, struct team_progress *progress)
{
    progress->operations = atomic_load(&team->operations);
    progress->bytes = atomic_load(&team->bytes);
    progress->call = atomic_load(&team->call);
    int64_t since = atomic_load(&team->operation.waiting_since), now = clock_ms();
    progress->waiting_ms = since ? MAX(now - since, 1) : 0;
}

const struct link *team_silent_link(const struct team *team)
{
    for (int i = 0; i < team->net.count; i++)
        if (link_is_silent(team->net.links[i].link))
            return team->net.links[i].link;
    return NULL;
}

struct link *team_local_link(const struct team *team, int local_rank)
{
    return local_rank >= 0 && local_rank < team->shape.local_size ? team->node.links[local_rank] : NULL;
}

char *team_route(const struct team *team, size_t bytes, char *out, size_t size)
{
    static const char *const LOCAL_NAMES[] = {
        [LOCAL_WHOLE] = "whole", [LOCAL_SLICED] = "sliced", [LOCAL_RELAY] = "relay"};
    const struct team_shape *shape = &team->shape;
    snprintf(out, size, "%s", shape->size == 1 ? "none" : "");
    if (shape->local_size > 1)
        text_append(out, size, "shared memory (%s)", LOCAL_NAMES[local_choose(&team->node, bytes, false)]);
    if (shape->nodes == 1)
        return out;
    struct collective sum = {.kind = COLLECTIVE_ALLREDUCE, .type = COORD_FLOAT32, .op = COORD_SUM};
    bool narrows = shape->narrows && narrow_applies(shape, &sum, bytes);
    bool is_ring = cost_choose(COLLECTIVE_ALLREDUCE, shape->nodes, bytes) == ALGORITHM_RING;
    text_append(out, size, "%stcp (%s%s)", shape->local_size > 1 ? " + " : "", is_ring ? "ring" : "butterfly",
                narrows ? ", bfloat16" : "");
    return out;
}

void team_close(struct team *team, bool goodbye)
{
    if (!team)
        return;
    if (goodbye && team->failure == COORD_OK) {
        struct signature *signature = &team->operation.signature;
        *signature = (struct signature){.number = signature->number + 1, .kind = SIGNATURE_LEAVE};
        if (team->node.memory)
            node_post(&team->node);
        net_say_goodbye(&team->net);
    }
    node_close(&team->node);
    for (int i = 0; team->node.links && i < team->shape.local_size; i++)
        link_close(team->node.links[i]);
    for (int i = 0; i < team->net.count; i++)
        link_close(team->net.links[i].link);
    free(team->node.links);
    free(team->net.links);
    free(team->net.arrivals.data);
    free(team->net.narrowed.data);
    free(team->node_of);
    free(team->members);
    free(team->node_starts);
    free(team->blocks);
    free(team->place_cuts);
    free(team->local_cuts);
    free(team->stage.data);
    free(team);
}
