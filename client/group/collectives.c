/* The public collectives. The team checks their arguments and does the work. */
#include "client/base/error.h"
#include "client/group/group.h"

static coord_status run(coord_group *group, struct collective *call)
{
    if (!group)
        return fail(COORD_ERR_ARGUMENT, "a collective needs a group, and coord_join gave none");
    if (call->op == COORD_CUSTOM) {
        if (!group->reducer)
            return fail(COORD_ERR_ARGUMENT, "COORD_CUSTOM needs coord_set_reducer first");
        call->reducer = group->reducer;
        call->unit = group->unit;
        call->context = group->context;
    }
    return group_run(group, call);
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

coord_status coord_run(coord_group *group, const coord_call *call)
{
    if (!call || call->struct_size < sizeof *call || (unsigned)call->kind > COORD_CALL_REDUCE_SCATTER)
        return fail(COORD_ERR_ARGUMENT, "coord_run needs a call of a known kind, made from COORD_CALL_INIT");
    return run(group,
               &(struct collective){.kind = (enum collective_kind)call->kind,
                                    .in = call->in,
                                    .out = call->out,
                                    .count = call->count,
                                    .counts = call->kind == COORD_CALL_ALLGATHER ? call->out_counts : call->in_counts,
                                    .type = call->type,
                                    .op = call->op,
                                    .root = call->rank});
}
