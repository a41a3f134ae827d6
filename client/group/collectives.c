/* The public collectives. The team checks their arguments and does the work. */
#include "client/base/error.h"
#include "client/group/all_to_all.h"
#include "client/group/group.h"
#include "client/group/messages.h"

#include <stdlib.h>

static coord_status add_reducer(const coord_group *group, struct collective *call)
{
    if (call->op != COORD_CUSTOM)
        return COORD_OK;
    if (!group->reducer)
        return fail(COORD_ERR_ARGUMENT, "COORD_CUSTOM needs coord_set_reducer first");
    call->reducer = group->reducer;
    call->unit = group->unit;
    call->context = group->context;
    return COORD_OK;
}

static coord_status run(coord_group *group, struct collective *call)
{
    if (!group)
        return fail(COORD_ERR_ARGUMENT, "a collective needs a group, and coord_join gave none");
    coord_status status = add_reducer(group, call);
    return status ? status : group_run(group, call);
}

coord_status coord_set_reducer(coord_group *group, coord_reducer *reducer, size_t unit, void *context)
{
    if (!group || !reducer || !unit)
        return fail(COORD_ERR_ARGUMENT, "coord_set_reducer needs a group, a function and a unit of at least 1");
    group->reducer = reducer;
    group->unit = unit;
    group->context = context;
    return COORD_OK;
}

coord_status coord_barrier(coord_group *group)
{
    return run(group, &(struct collective){.kind = COLLECTIVE_BARRIER});
}

coord_status coord_allreduce(coord_group *group, const void *in, void *out, size_t count, coord_type type, coord_op op)
{
    struct collective call = {
        .kind = COLLECTIVE_ALLREDUCE, .in = in, .out = out, .count = count, .type = type, .op = op};
    return run(group, &call);
}

coord_status coord_broadcast(coord_group *group, void *buffer, size_t count, coord_type type, int root)
{
    struct collective call = {.kind = COLLECTIVE_BROADCAST, .out = buffer, .count = count, .type = type, .root = root};
    return run(group, &call);
}

coord_status coord_allgather(coord_group *group, const void *in, void *out, size_t count, coord_type type)
{
    struct collective call = {.kind = COLLECTIVE_ALLGATHER, .in = in, .out = out, .count = count, .type = type};
    return run(group, &call);
}

coord_status coord_allgatherv(coord_group *group, const void *in, void *out, const size_t *counts, coord_type type)
{
    struct collective call = {.kind = COLLECTIVE_ALLGATHER, .in = in, .out = out, .counts = counts, .type = type};
    return counts ? run(group, &call) : fail(COORD_ERR_ARGUMENT, "coord_allgatherv needs a count for each rank");
}

coord_status coord_reduce_scatter(coord_group *group, const void *in, void *out, size_t count, coord_type type,
                                  coord_op op)
{
    struct collective call = {
        .kind = COLLECTIVE_REDUCE_SCATTER, .in = in, .out = out, .count = count, .type = type, .op = op};
    return run(group, &call);
}

coord_status coord_reduce_scatterv(coord_group *group, const void *in, void *out, const size_t *counts, coord_type type,
                                   coord_op op)
{
    struct collective call = {
        .kind = COLLECTIVE_REDUCE_SCATTER, .in = in, .out = out, .counts = counts, .type = type, .op = op};
    return counts ? run(group, &call) : fail(COORD_ERR_ARGUMENT, "coord_reduce_scatterv needs a count for each rank");
}

/* Checks what all kinds have in common. `function` is the caller's name. */
static coord_status check_call(const char *function, const coord_group *group, const coord_call *call)
{
    if (!group)
        return fail(COORD_ERR_ARGUMENT, "%s needs a group, and coord_join gave none", function);
    /* A field added after `out_counts` may be read only if struct_size covers it. */
    if (!call || call->struct_size < offsetof(coord_call, out_counts) + sizeof call->out_counts)
        return fail(COORD_ERR_ARGUMENT, "%s needs a call that starts from COORD_CALL_INIT", function);
    if ((unsigned)call->kind > COORD_CALL_RECEIVE)
        return fail(COORD_ERR_ARGUMENT, "%s: %d is not a kind of call that it knows", function, (int)call->kind);
    return COORD_OK;
}

static struct collective as_collective(const coord_call *call)
{
    enum collective_kind kind = (enum collective_kind)call->kind;
    return (struct collective){.kind = kind,
                               .in = call->in,
                               .out = call->out,
                               .count = call->count,
                               .counts = collective_gathers(kind)    ? call->out_counts
                                         : collective_scatters(kind) ? call->in_counts
                                                                     : NULL,
                               .type = call->type,
                               .op = collective_reduces(kind) ? call->op : COORD_SUM,
                               .root = call->rank};
}

static bool is_message(const coord_call *call)
{
    return call->kind == COORD_CALL_SEND || call->kind == COORD_CALL_RECEIVE;
}

static coord_status run_all_to_all(coord_group *group, const coord_call *call)
{
    struct all_to_all *plan;
    coord_status status = all_to_all_plan(group, call, &plan);
    if (status)
        return status;
    if (group->queue)
        queue_drain(group);
    status = all_to_all_run(group, plan, NULL);
    free(plan);
    return status;
}

coord_status coord_run(coord_group *group, const coord_call *call)
{
    coord_status status = check_call("coord_run", group, call);
    if (status)
        return status;
    if (is_message(call))
        return message_run(group, call);
    if (call->kind == COORD_CALL_ALL_TO_ALL)
        return run_all_to_all(group, call);
    struct collective collective = as_collective(call);
    return run(group, &collective);
}

coord_status coord_start(coord_group *group, const coord_call *call, coord_request **request)
{
    if (!request)
        return fail(COORD_ERR_ARGUMENT, "coord_start needs a place for the request");
    *request = NULL;
    coord_status status = check_call("coord_start", group, call);
    if (status)
        return status;
    if (is_message(call))
        return message_start(group, call, request);
    if (call->kind == COORD_CALL_ALL_TO_ALL)
        return queue_start_all_to_all(group, call, request);
    struct collective collective = as_collective(call);
    status = add_reducer(group, &collective);
    return status ? status : queue_start(group, &collective, request);
}
