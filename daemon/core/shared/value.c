/* Values that are set once. That all waited and none offered is a value too, so that everyone learns the same. */
#include "daemon/core/shared/entry.h"
#include "proto/codes.h"
#include "proto/frame.h"

struct once {
    Wire__Value *value; /* NULL until it is set */
    uint32_t ranks;     /* in the group, as its waiters say */
};

static Wire__SharedReply reply_with(const struct once *once)
{
    Wire__SharedReply reply = WIRE__SHARED_REPLY__INIT;
    reply.value = once->value;
    return reply;
}

static void set(struct core *core, struct entry *entry, const Wire__Value *value)
{
    struct once *once = entry->state;
    Wire__StoredShared stored = WIRE__STORED_SHARED__INIT;
    stored.body_case = WIRE__STORED_SHARED__BODY_VALUE;
    Wire__Value known_fields = *value;
    known_fields.base.n_unknown_fields = 0;
    stored.value = once->value = must(frame_copy(&known_fields));
    entry_store(core, entry, &stored, &(uint64_t){0});
    Wire__SharedReply reply = reply_with(once);
    struct waiter *waiter, *next;
    HASH_ITER (hh, entry->waiters, waiter, next)
        entry_release(entry, waiter, &reply, NULL);
}

/* The daemon does not know a subgroup's members, so there it cannot count those that have left. */
static bool sweep(struct core *core, struct entry *entry)
{
    const struct once *once = entry->state;
    uint32_t left = entry->group ? 0 : entry->job->count[SEAT_LEFT];
    if (entry->waiters && HASH_COUNT(entry->waiters) + left >= once->ranks) {
        Wire__Value none = WIRE__VALUE__INIT;
        none.winner = -1;
        set(core, entry, &none);
    }
    return entry->waiters != NULL;
}

static void serve(struct entry *entry, const struct call *call)
{
    struct once *once = entry->state;
    const Wire__Value *offer = call->asked->body_case == WIRE__SHARED_REQUEST__BODY_OFFER ? call->asked->offer : NULL;
    if (offer && (offer->data.len > LIMIT_VALUE || offer->winner < 0)) {
        call_malformed(call);
    } else if (once->value || offer) {
        if (!once->value && !entry_charge(entry, call, offer->data.len))
            return;
        if (!once->value)
            set(call->core, entry, offer);
        Wire__SharedReply reply = reply_with(once);
        call_reply(call, &reply);
    } else if (call->asked->impatient) {
        core_refuse(call->client, call->request, CODE_TIMEOUT,
                    "timed out: no rank has offered a value for \"%s\", or stood for it", entry->name);
    } else if (entry_wait(entry, call, 0)) {
        once->ranks = call->asked->await_value;
        sweep(call->core, entry);
    }
}

static bool load(struct entry *entry, const Wire__StoredShared *stored, uint64_t record)
{
    struct once *once = entry->state;
    (void)record;
    if (once->value)
        return false;
    once->value = must(frame_copy(stored->value));
    return entry_charge(entry, NULL, once->value->data.len);
}

static void free_once(void *state)
{
    frame_free(((struct once *)state)->value);
}

const struct entry_kind value_kind = {sizeof(struct once), RECORD_SHARED, serve, load, sweep, free_once};
