/* Shared state. The daemon decides everything; these calls check their arguments and carry the requests. */
#include "client/shared/shared.h"

#include "client/base/clock.h"
#include "client/base/error.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH_BYTES = 1 << 20 /* of keys: a request then holds up the daemon's other jobs for only milliseconds */
};

coord_status shared_begin(const char *function, coord_group *group, const char *name, Wire__SharedRequest *request)
{
    wire__shared_request__init(request);
    if (!group || !name)
        return fail(COORD_ERR_ARGUMENT, "%s needs a group and a name", function);
    const char *fault = text_name_fault(name);
    if (fault)
        return fail(strlen(name) > LIMIT_NAME ? COORD_ERR_LIMIT : COORD_ERR_ARGUMENT, "%s: the name \"%.40s\" %s",
                    function, name, fault);
    request->generation = group->generation;
    request->group = group->links.id;
    request->name = (char *)name;
    return group_check(group);
}

coord_status shared_call(coord_group *group, Wire__SharedRequest *request, int64_t ms, Wire__Reply **reply)
{
    Wire__Request whole = WIRE__REQUEST__INIT;
    whole.body_case = WIRE__REQUEST__BODY_SHARED;
    whole.shared = request;
    timeline_enter(group_timeline(group), ACTIVITY_WAITING);
    coord_status status = worker_call(group->worker, &whole, WHILE_GENERATION_LASTS, clock_ms() + ms, reply);
    timeline_leave(group_timeline(group), ACTIVITY_WAITING);
    return status;
}

bool shared_seconds(double seconds, int64_t *ms)
{
    const double longest = 1e12; /* far beyond any real wait, and far from overflowing a deadline */
    *ms = seconds > 0 ? (int64_t)((seconds < longest ? seconds : longest) * 1000 + 0.999) : 0;
    return seconds >= 0;
}

coord_status shared_malformed(void)
{
    return fail(COORD_ERR_PROTOCOL, "the daemon's reply about shared state is malformed");
}

const Wire__SharedReply *shared_body(const Wire__Reply *reply)
{
    static const Wire__SharedReply empty = WIRE__SHARED_REPLY__INIT;
    return reply->body_case == WIRE__REPLY__BODY_SHARED ? reply->shared : &empty;
}

static coord_status await(coord_group *group, Wire__SharedRequest *request, int64_t ms, Wire__Reply **reply)
{
    coord_status status = shared_call(group, request, ms, reply);
    request->impatient = true;
    return status == COORD_ERR_TIMEOUT ? shared_call(group, request, DAEMON_VERDICT_MS, reply) : status;
}

static coord_status take_value(const char *name, const Wire__Value *first, void *value, size_t *size, int *winner)
{
    if (!first)
        return shared_malformed();
    if (winner)
        *winner = first->winner;
    size_t room = size ? *size : SIZE_MAX;
    if (size)
        *size = first->data.len;
    if (first->winner < 0)
        return fail(COORD_END, "no rank offered a value for \"%s\", or stood for it", name);
    if (first->data.len > room)
        return fail(COORD_ERR_ARGUMENT, "the value \"%s\" has %zu bytes, but there is room for only %zu", name,
                    first->data.len, room);
    if (size && first->data.len)
        memcpy(value, first->data.data, first->data.len);
    return COORD_OK;
}

coord_status coord_set_once(coord_group *group, const char *name, const coord_bytes *offer, void *value, size_t *size,
                            int *winner)
{
    Wire__SharedRequest request;
    coord_status status = shared_begin(__func__, group, name, &request);
    if (status)
        return status;
    if ((offer && offer->size && !offer->data) || (value ? !size : size && *size))
        return fail(COORD_ERR_ARGUMENT, "coord_set_once needs a buffer with each size, and a size with each buffer");
    if (offer && offer->size > LIMIT_VALUE)
        return fail(COORD_ERR_LIMIT, "the value \"%s\" has %zu bytes, past the limit of 64 KiB", name, offer->size);
    Wire__Value ours = WIRE__VALUE__INIT;
    if (offer) {
        ours.data = (ProtobufCBinaryData){offer->size, (uint8_t *)offer->data};
        ours.winner = group->rank;
        request.body_case = WIRE__SHARED_REQUEST__BODY_OFFER;
        request.offer = &ours;
    } else {
        request.body_case = WIRE__SHARED_REQUEST__BODY_AWAIT_VALUE;
        request.await_value = group->size;
    }
    Wire__Reply *reply;
    if ((status = await(group, &request, worker_timeout_ms(group->worker), &reply)))
        return status;
    status = take_value(name, shared_body(reply)->value, value, size, winner);
    frame_free(reply);
    return status;
}

coord_status coord_elect(coord_group *group, const char *name, int stand, int *winner)
{
    return coord_set_once(group, name, stand ? &(coord_bytes){NULL, 0} : NULL, NULL, NULL, winner);
}

coord_status coord_latch_add(coord_group *group, const char *name, int change)
{
    Wire__SharedRequest request;
    coord_status status = shared_begin(__func__, group, name, &request);
    if (status)
        return status;
    request.body_case = WIRE__SHARED_REQUEST__BODY_ADD;
    request.add = change;
    status = shared_call(group, &request, worker_timeout_ms(group->worker), NULL);
    /* With no reply it may or may not have counted, and a second call would count again. */
    return status == COORD_ERR_TIMEOUT || status == COORD_ERR_DAEMON ? group_fail(group, status) : status;
}

coord_status coord_latch_wait(coord_group *group, const char *name, uint64_t least, double timeout)
{
    Wire__SharedRequest request;
    int64_t ms;
    coord_status status = shared_begin(__func__, group, name, &request);
    if (status)
        return status;
    if (!shared_seconds(timeout, &ms))
        return fail(COORD_ERR_ARGUMENT, "coord_latch_wait needs a timeout of 0 or more seconds, not %g", timeout);
    request.body_case = WIRE__SHARED_REQUEST__BODY_AWAIT_LATCH;
    request.await_latch = least;
    return await(group, &request, ms ? ms : worker_timeout_ms(group->worker), NULL);
}

/* Fills a batch from the start of `keys`. Integers are copied into `integers`, in the wire's byte order. */
static void fill_batch(Wire__Strings *batch, const uint8_t *keys, const size_t *lengths, size_t count,
                       uint64_t *integers)
{
    batch->data = (ProtobufCBinaryData){0, lengths ? (uint8_t *)keys : (uint8_t *)integers};
    size_t i = 0;
    for (; i < count && i < LIMIT_KEYS_AT_ONCE && batch->data.len < BATCH_BYTES; i++) {
        if (!lengths) {
            memcpy(&integers[i], keys + batch->data.len, sizeof *integers);
            integers[i] = htole64(integers[i]);
        }
        batch->lengths[i] = lengths ? lengths[i] : sizeof *integers;
        batch->data.len += batch->lengths[i];
    }
    batch->n_lengths = i;
}

static coord_status send_batch(coord_group *group, Wire__SharedRequest *request, int64_t *ids, int64_t *total)
{
    Wire__Reply *reply;
    coord_status status = shared_call(group, request, worker_timeout_ms(group->worker), &reply);
    if (status)
        return status;
    const Wire__SharedReply *found = shared_body(reply);
    if (found->n_ids != request->keys->strings->n_lengths)
        status = shared_malformed();
    for (size_t i = 0; !status && i < found->n_ids; i++)
        ids[i] = found->ids[i];
    if (total)
        *total = found->total;
    frame_free(reply);
    return status;
}

static coord_status check_keys(const void *keys, const size_t *lengths, size_t count, const int64_t *ids)
{
    bool empty = lengths || !count;
    for (size_t i = 0; lengths && i < count; i++) {
        if (lengths[i] > LIMIT_KEY)
            return fail(COORD_ERR_LIMIT, "key %zu has %zu bytes, past the limit of 4 KiB", i, lengths[i]);
        empty = empty && !lengths[i];
    }
    return (count && !ids) || (!keys && !empty)
               ? fail(COORD_ERR_ARGUMENT, "coord_dense_ids needs the keys, and a place for their ids")
               : COORD_OK;
}

coord_status coord_dense_ids(coord_group *group, const char *name, const void *keys, const size_t *lengths,
                             size_t count, int64_t *ids, int64_t *total)
{
    Wire__SharedRequest request;
    coord_status status;
    if ((status = shared_begin(__func__, group, name, &request)) || (status = check_keys(keys, lengths, count, ids)))
        return status;
    size_t most = count < LIMIT_KEYS_AT_ONCE ? count + 1 : LIMIT_KEYS_AT_ONCE;
    Wire__Strings batch = WIRE__STRINGS__INIT;
    batch.lengths = calloc(most, sizeof *batch.lengths);
    uint64_t *integers = calloc(most, sizeof *integers);
    Wire__Keys wire = WIRE__KEYS__INIT;
    wire.strings = &batch;
    wire.integers = !lengths;
    request.body_case = WIRE__SHARED_REQUEST__BODY_KEYS;
    request.keys = &wire;
    const uint8_t *next = keys ? keys : "";
    status = batch.lengths && integers ? COORD_OK : fail_memory();
    for (size_t done = 0; !status; next += batch.data.len) {
        fill_batch(&batch, next, lengths ? lengths + done : NULL, count - done, integers);
        status = send_batch(group, &request, count ? ids + done : &(int64_t){0}, total);
        if ((done += batch.n_lengths) == count)
            break;
    }
    free(batch.lengths);
    free(integers);
    return status;
}
