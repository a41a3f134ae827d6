#include "client/group/messages.h"

#include "client/base/error.h"
#include "client/group/request.h"

#include <stdlib.h>

static struct message_group group_for_messages(const coord_group *group)
{
    return (struct message_group){group->links.id, group->size, group->job_ranks};
}

/* An exchange that has stopped is about to end the generation, if that has not ended already. */
static coord_status explain_stop(coord_group *group, coord_status status)
{
    return status == COORD_ERR_INTERRUPTED ? worker_await_end(group->worker) : status;
}

static void count_if_sent(coord_group *group, const struct message *message)
{
    if (message->sends)
        worker_count_sent(group->worker, message->count * team_type_size(message->type));
}

coord_status messages_prepare(coord_group *group)
{
    struct exchange *exchange;
    return worker_exchange(group->worker, group->generation, &exchange);
}

coord_status messages_run(coord_group *group, struct message *messages, size_t count, const atomic_bool *awaited)
{
    struct exchange *exchange;
    coord_status status = worker_exchange(group->worker, group->generation, &exchange);
    if (status)
        return status;
    for (size_t i = 0; i < count; i++) {
        messages[i].group = group_for_messages(group);
        count_if_sent(group, &messages[i]);
    }
    return explain_stop(group, exchange_run(exchange, messages, count, awaited));
}

static coord_status read_call(const coord_group *group, const coord_call *call, struct message *message)
{
    bool sends = call->kind == COORD_CALL_SEND;
    const char *name = sends ? "send" : "receive";
    *message = (struct message){.sends = sends,
                                .rank = call->rank,
                                .tag = call->tag,
                                .type = call->type,
                                .count = call->count,
                                .buffer = sends ? (void *)call->in : call->out};
    size_t element = team_type_size(call->type);
    if (!element)
        return fail(COORD_ERR_ARGUMENT, "%s: the type is not a coord_type", name);
    if (call->rank >= group->size || call->rank < (sends ? 0 : COORD_ANY_RANK))
        return fail(COORD_ERR_ARGUMENT, "%s: %d is not a rank of this group of %d", name, call->rank, group->size);
    if (call->tag < 0)
        return fail(COORD_ERR_ARGUMENT, "%s: the tag must be 0 or more", name);
    if (call->count > PTRDIFF_MAX / element)
        return fail(COORD_ERR_ARGUMENT, "%s: the count is larger than any buffer can be", name);
    if (call->count && !message->buffer)
        return fail(COORD_ERR_ARGUMENT, "%s: the %s is NULL", name, sends ? "input" : "output");
    return COORD_OK;
}

coord_status message_run(coord_group *group, const coord_call *call)
{
    struct message message;
    coord_status status = read_call(group, call, &message);
    if (status)
        return status;
    timeline_enter(group_timeline(group), ACTIVITY_WAITING);
    status = messages_run(group, &message, 1, NULL);
    timeline_leave(group_timeline(group), ACTIVITY_WAITING);
    return status;
}

static void finish_request(struct message *message, coord_status status)
{
    request_finish(message->context, status, message->sends ? COORD_ANY_RANK : message->rank);
    free(message);
}

coord_status messages_start(coord_group *group, const struct message *original, coord_request **request)
{
    struct message *message = malloc(sizeof *message);
    coord_request *made = message ? request_new(group_timeline(group), ACTIVITY_WAITING) : NULL;
    if (!made) {
        free(message);
        return fail_memory();
    }
    *message = *original;
    message->group = group_for_messages(group);
    message->ended = finish_request;
    message->context = made;
    message->attention = request_attention(made);
    struct exchange *exchange;
    coord_status status;
    if ((status = worker_exchange(group->worker, group->generation, &exchange)) ||
        (status = explain_stop(group, exchange_start(exchange, message)))) {
        free(message);
        request_free(made);
        return status;
    }
    count_if_sent(group, original);
    *request = made;
    return COORD_OK;
}

coord_status message_start(coord_group *group, const coord_call *call, coord_request **request)
{
    struct message message;
    coord_status status = read_call(group, call, &message);
    return status ? status : messages_start(group, &message, request);
}

void messages_end(coord_group *group)
{
    struct message_group description = group_for_messages(group);
    worker_end_messages(group->worker, group->generation, &description);
}
