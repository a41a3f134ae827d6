#include "client/group/all_to_all.h"

#include "client/base/error.h"
#include "client/group/messages.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>

struct all_to_all {
    size_t count;
    struct message messages[]; /* a receive from each rank, and then a send to each */
};

/* Fills in one message for each rank. *bytes becomes the size of the buffer. */
static coord_status cut_blocks(const coord_group *group, const coord_call *call, bool sends, struct message *messages,
                               size_t *bytes)
{
    char *buffer = sends ? (char *)call->in : call->out;
    const size_t *counts = sends ? call->in_counts : call->out_counts;
    size_t element = team_type_size(call->type);
    *bytes = 0;
    for (int rank = 0; rank < group->size; rank++) {
        size_t count = counts ? counts[rank] : call->count;
        if (count > (PTRDIFF_MAX - *bytes) / element)
            return fail(COORD_ERR_ARGUMENT, "all_to_all: the count is larger than any buffer can be");
        if (count && !buffer)
            return fail(COORD_ERR_ARGUMENT, "all_to_all: the %s is NULL", sends ? "input" : "output");
        messages[rank] = (struct message){.sends = sends,
                                          .rank = rank,
                                          .tag = TAG_ALL_TO_ALL,
                                          .type = call->type,
                                          .count = count,
                                          .buffer = count ? buffer + *bytes : NULL};
        *bytes += count * element;
    }
    return COORD_OK;
}

static coord_status fill_plan(const coord_group *group, const coord_call *call, struct all_to_all *plan)
{
    size_t in_bytes, out_bytes;
    coord_status status;
    if ((status = cut_blocks(group, call, false, plan->messages, &out_bytes)) ||
        (status = cut_blocks(group, call, true, plan->messages + group->size, &in_bytes)))
        return status;
    uintptr_t in = (uintptr_t)call->in, out = (uintptr_t)call->out;
    if (in_bytes && out_bytes && in < out + out_bytes && out < in + in_bytes)
        return fail(COORD_ERR_ARGUMENT, "all_to_all: the input and the output overlap");
    return COORD_OK;
}

coord_status all_to_all_plan(const coord_group *group, const coord_call *call, struct all_to_all **plan)
{
    if (!team_type_size(call->type))
        return fail(COORD_ERR_ARGUMENT, "all_to_all: the type is not a coord_type");
    size_t count = 2 * (size_t)group->size;
    struct all_to_all *made = malloc(sizeof *made + count * sizeof *made->messages);
    if (!made)
        return fail_memory();
    made->count = count;
    coord_status status = fill_plan(group, call, made);
    if (status)
        free(made);
    else
        *plan = made;
    return status;
}

/* Sends add their digests and receives take theirs away, so the sum over all ranks is 0 if every pair agrees. The shift
 * and the second round keep the differences of several pairs from cancelling. */
static uint64_t balance_of(const struct all_to_all *plan, int own_rank)
{
    uint64_t balance = 0;
    for (const struct message *each = plan->messages; each < plan->messages + plan->count; each++) {
        const uint64_t block[] = {each->count, each->type, each->sends ? own_rank : each->rank,
                                  each->sends ? each->rank : own_rank};
        uint64_t digest = text_hash(TEXT_HASH_START, block, sizeof block);
        digest = text_hash(digest ^ digest >> 32, block, sizeof block);
        balance += each->sends ? digest : -digest;
    }
    return balance;
}

static void drop_empty_blocks(struct all_to_all *plan)
{
    size_t kept = 0;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->messages[i].count)
            plan->messages[kept++] = plan->messages[i];
    plan->count = kept;
}

coord_status all_to_all_run(coord_group *group, struct all_to_all *plan, const atomic_bool *awaited)
{
    uint64_t balance = balance_of(plan, group->rank);
    const struct collective meeting = {.kind = COLLECTIVE_ALLREDUCE,
                                       .purpose = "all_to_all",
                                       .in = &balance,
                                       .out = &balance,
                                       .count = 1,
                                       .type = COORD_UINT64,
                                       .op = COORD_SUM,
                                       .awaited = awaited};
    coord_status status = worker_run(group->worker, &group->links, group->generation, &meeting, WHILE_WORKING);
    if (status)
        return status;
    if (balance == 0) {
        drop_empty_blocks(plan);
        struct timeline *timeline = awaited ? NULL : group_timeline(group); /* or else coord_wait counts the time */
        timeline_enter(timeline, ACTIVITY_MOVING);
        status = messages_run(group, plan->messages, plan->count);
        timeline_leave(timeline, ACTIVITY_MOVING);
        return status;
    }
    /* Some pair's messages now name the mismatch. That pair never comes to the second meeting, so all ranks fail. */
    status = messages_run(group, plan->messages, plan->count);
    return status ? status : worker_run(group->worker, &group->links, group->generation, &meeting, WHILE_WORKING);
}
