#include "daemon/core/job/output.h"

#include "daemon/core/job/spare.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <stdio.h>
#include <stdlib.h>

void *must(void *allocated)
{
    if (!allocated) {
        fputs("coordinatord: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void set_text(char **field, const char *text)
{
    char *old = *field;
    *field = text ? must(strdup(text)) : NULL;
    if (old != protobuf_c_empty_string)
        free(old);
}

bool is_printable_name(const char *name)
{
    char printable[LIMIT_HOST + 8];
    size_t length = strlen(name);
    return length <= LIMIT_HOST && !strcmp(text_printable(printable, sizeof printable, name, length), name);
}

static char *format_printable(char out[LIMIT_MESSAGE], const char *format, va_list arguments)
{
    char raw[LIMIT_MESSAGE + 1]; /* one more than fits, so that text_printable marks a cut */
    vsnprintf(raw, sizeof raw, format, arguments);
    return text_printable(out, LIMIT_MESSAGE, raw, strlen(raw));
}

Wire__Cause *cause_copy(const Wire__Cause *cause)
{
    return must(frame_copy(cause));
}

Wire__Cause *cause_from_list(uint32_t code, int rank, const char *format, va_list arguments)
{
    char text[LIMIT_MESSAGE];
    Wire__Cause cause = WIRE__CAUSE__INIT;
    cause.code = code;
    cause.rank = rank;
    cause.message = format_printable(text, format, arguments);
    return cause_copy(&cause);
}

Wire__Cause *cause_new(uint32_t code, int rank, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    Wire__Cause *cause = cause_from_list(code, rank, format, arguments);
    va_end(arguments);
    return cause;
}

void set_cause(Wire__Cause **field, Wire__Cause *cause)
{
    frame_free(*field);
    *field = cause;
}

void core_log(struct core *core, int priority, const struct job *job, int rank, const char *format, ...)
{
    char text[LIMIT_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    format_printable(text, format, arguments);
    va_end(arguments);
    core->io.log(core->io.context, priority, job ? job->id : 0, job ? job->spec->name : "", rank, text);
}

/* A reply without an id has no request to refuse in its place. An operator needs status most in a full daemon. */
static bool must_be_sent(const struct core_client *client, const Wire__Reply *reply)
{
    return !reply->id || (reply->body_case == WIRE__REPLY__BODY_STATUS && !*client->caller.user);
}

void core_send(struct core_client *client, Wire__Reply *reply)
{
    const struct job *own = client->seat ? client->seat->job : client->watches[WATCH_LAUNCHER].job;
    reply->revision = own ? own->record->revision : 0;
    size_t size = protobuf_c_message_get_packed_size(&reply->base);
    struct cost cost = charge_plus(&client->buffers_charge, size, 0);
    char why[LIMIT_MESSAGE];
    if (size <= CORE_FREE_BUFFER) {
        client->send(client->connection, reply);
    } else if (must_be_sent(client, reply) || charge_fits(&client->buffers_charge, cost, why) ||
               (size <= SPARE_REPLY && spare_take(client))) {
        charge_set(&client->buffers_charge, cost);
        client->send(client->connection, reply);
    } else {
        Wire__Reply refusal = WIRE__REPLY__INIT;
        refusal.id = reply->id;
        refusal.revision = reply->revision;
        refusal.error = cause_new(CODE_LIMIT, -1, "the reply cannot be sent: %s", why);
        client->core->totals.budget_refusals++;
        client->send(client->connection, &refusal);
        frame_free(refusal.error);
    }
}

void core_reply(struct core_client *client, const Wire__Request *request, Wire__Reply *reply)
{
    Wire__Reply bare = WIRE__REPLY__INIT;
    if (!request->id)
        return;
    reply = reply ? reply : &bare;
    reply->id = request->id;
    core_send(client, reply);
}

void core_refuse(struct core_client *client, const Wire__Request *request, uint32_t code, const char *format, ...)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    va_list arguments;
    va_start(arguments, format);
    reply.error = cause_from_list(code, -1, format, arguments);
    va_end(arguments);
    core_reply(client, request, &reply);
    frame_free(reply.error);
}

bool refuse_if_past_budget(struct core_client *client, const Wire__Request *request, const struct charge *charge,
                           struct cost cost)
{
    char why[LIMIT_MESSAGE];
    if (charge_fits(charge, cost, why))
        return false;
    client->core->totals.budget_refusals++;
    core_refuse(client, request, CODE_LIMIT, "%s", why);
    return true;
}

void core_store(struct core *core, uint64_t job, enum record_kind kind, uint64_t key, const void *message)
{
    size_t size;
    uint8_t *frame = must(frame_pack(message, &size));
    core->io.put(core->io.context, &(struct core_record){job, kind, key, frame + FRAME_HEADER, size - FRAME_HEADER});
    free(frame);
}

void core_erase(struct core *core, uint64_t job, uint32_t kind, uint64_t key)
{
    core->io.erase(core->io.context, job, kind, key);
}
