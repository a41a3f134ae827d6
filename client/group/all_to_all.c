#include "client/group/all_to_all.h"

#include "client/base/error.h"
#include "client/group/messages.h"
#include "proto/base/random.h"

#include <stdlib.h>

struct all_to_all {
    coord_type type;
    size_t element; /* its bytes */
    struct trade trade;
    size_t cuts[]; /* the input's, and then the output's */
};

static coord_status cut_blocks(const coord_group *group, const coord_call *call, bool sends, size_t *cuts)
{
    const size_t *counts = sends ? call->in_counts : call->out_counts;
    size_t element = team_type_size(call->type);
    cuts[0] = 0;
    for (int rank = 0; rank < group->size; rank++) {
        size_t bytes;
        if (__builtin_mul_overflow(counts ? counts[rank] : call->count, element, &bytes) ||
            bytes > PTRDIFF_MAX - cuts[rank])
            return fail(COORD_ERR_ARGUMENT, "all_to_all: the count is larger than any buffer can be");
        cuts[rank + 1] = cuts[rank] + bytes;
    }
    if (cuts[group->size] && !(sends ? call->in : call->out))
        return fail(COORD_ERR_ARGUMENT, "all_to_all: the %s is NULL", sends ? "input" : "output");
    return COORD_OK;
}

static uint64_t digest_block(coord_type type, uint64_t sender, uint64_t receiver, size_t bytes)
{
    return random_mix(sender << 36 | receiver << 8 | type, bytes);
}

/* Sends add their digests and receives take theirs away, so the sum over all ranks is 0 if every pair agrees. */
static uint64_t balance_of(const coord_group *group, const struct all_to_all *plan)
{
    const size_t *in = plan->trade.in_cuts, *out = plan->trade.out_cuts;
    uint64_t balance = 0;
    for (int rank = 0; rank < group->size; rank++)
        balance += digest_block(plan->type, group->rank, rank, in[rank + 1] - in[rank]) -
                   digest_block(plan->type, rank, group->rank, out[rank + 1] - out[rank]);
    return balance;
}

static coord_status fill_plan(const coord_group *group, const coord_call *call, struct all_to_all *plan)
{
    static char nothing; /* stands in for the NULL that an empty buffer may be */
    struct trade *trade = &plan->trade;
    plan->type = call->type;
    plan->element = team_type_size(call->type);
    *trade = (struct trade){.in = call->in ? call->in : &nothing,
                            .out = call->out ? call->out : &nothing,
                            .in_cuts = plan->cuts,
                            .out_cuts = plan->cuts + group->size + 1};
    coord_status status;
    if ((status = cut_blocks(group, call, false, trade->out_cuts)) ||
        (status = cut_blocks(group, call, true, trade->in_cuts)))
        return status;
    size_t in_bytes = trade->in_cuts[group->size], out_bytes = trade->out_cuts[group->size];
    uintptr_t in = (uintptr_t)call->in, out = (uintptr_t)call->out;
    if (in_bytes && out_bytes && in < out + out_bytes && out < in + in_bytes)
        return fail(COORD_ERR_ARGUMENT, "all_to_all: the input and the output overlap");
    trade->balance = balance_of(group, plan);
    return COORD_OK;
}

coord_status all_to_all_plan(const coord_group *group, const coord_call *call, struct all_to_all **plan)
{
    if (!team_type_size(call->type))
        return fail(COORD_ERR_ARGUMENT, "all_to_all: the type is not a coord_type");
    struct all_to_all *made = malloc(sizeof *made + 2 * (group->size + (size_t)1) * sizeof *made->cuts);
    if (!made)
        return fail_memory();
    coord_status status = fill_plan(group, call, made);
    if (status)
        free(made);
    else
        *plan = made;
    return status;
}

static size_t largest_traded(const coord_group *group)
{
    return group->links.team ? team_largest_traded(group->links.team) : 0;
}

static bool has_blocks_left(const coord_group *group, const struct trade *trade)
{
    size_t largest = largest_traded(group);
    for (int rank = 0; rank < group->size; rank++)
        if (trade->in_cuts[rank + 1] - trade->in_cuts[rank] > largest ||
            trade->out_cuts[rank + 1] - trade->out_cuts[rank] > largest)
            return true;
    return false;
}

/* Adds a message at `next` for each block that the meeting has not moved, and returns their end. To find a mismatch,
 * every block gets one. */
static struct message *list_messages(const coord_group *group, const struct all_to_all *plan, bool sends,
                                     struct message *next)
{
    char *buffer = sends ? (char *)plan->trade.in : plan->trade.out;
    const size_t *cuts = sends ? plan->trade.in_cuts : plan->trade.out_cuts;
    for (int rank = 0; rank < group->size; rank++)
        if (cuts[rank + 1] - cuts[rank] > largest_traded(group) || plan->trade.balance != 0)
            *next++ = (struct message){.sends = sends,
                                       .rank = rank,
                                       .tag = TAG_ALL_TO_ALL,
                                       .type = plan->type,
                                       .count = (cuts[rank + 1] - cuts[rank]) / plan->element,
                                       .buffer = buffer + cuts[rank]};
    return next;
}

static coord_status trade_messages(coord_group *group, const struct all_to_all *plan, const atomic_bool *awaited)
{
    struct message *messages = malloc(2 * (size_t)group->size * sizeof *messages);
    if (!messages)
        return group_fail(group, fail_memory());
    struct message *end = list_messages(group, plan, true, list_messages(group, plan, false, messages));
    struct timeline *timeline = awaited ? NULL : group_timeline(group); /* or else coord_wait counts the time */
    timeline_enter(timeline, ACTIVITY_MOVING);
    coord_status status = messages_run(group, messages, end - messages, awaited);
    timeline_leave(timeline, ACTIVITY_MOVING);
    free(messages);
    return status;
}

/* Sums the balances. The team moves what blocks it can in the same call. */
static coord_status meet(coord_group *group, struct trade *trade, const atomic_bool *awaited)
{
    struct collective call = {.kind = COLLECTIVE_ALL_TO_ALL, .trade = trade, .awaited = awaited};
    if (largest_traded(group) == 0)
        call = (struct collective){.kind = COLLECTIVE_ALLREDUCE,
                                   .purpose = "all_to_all",
                                   .in = &trade->balance,
                                   .out = &trade->balance,
                                   .count = 1,
                                   .type = COORD_UINT64,
                                   .op = COORD_SUM,
                                   .awaited = awaited};
    return worker_run(group->worker, &group->links, group->generation, &call, WHILE_WORKING);
}

coord_status all_to_all_run(coord_group *group, struct all_to_all *plan, const atomic_bool *awaited)
{
    coord_status status = meet(group, &plan->trade, awaited);
    if (status)
        return status;
    /* Only a generation's first all-to-all may need the daemon, even if a later one is the first with messages. */
    if (plan->trade.balance == 0)
        return has_blocks_left(group, &plan->trade) ? trade_messages(group, plan, awaited) : messages_prepare(group);
    /* Some pair's messages now name the mismatch. That pair never comes to the barrier, so all ranks fail. */
    const struct collective barrier = {.kind = COLLECTIVE_BARRIER, .purpose = "all_to_all", .awaited = awaited};
    status = trade_messages(group, plan, awaited);
    return status ? status : worker_run(group->worker, &group->links, group->generation, &barrier, WHILE_WORKING);
}
