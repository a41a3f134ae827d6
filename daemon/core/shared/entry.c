#include "daemon/core/shared/entry.h"

#include "daemon/core/job/table.h"
#include "proto/codes.h"

#include <stdlib.h>
#include <utlist.h>

enum record_kind entry_record_kind(const struct entry *entry)
{
    return entry->group ? RECORD_SHARED : entry->kind->record;
}

bool entry_charge(struct entry *entry, const struct call *call, size_t bytes)
{
    struct charge *charge = &entry->job->shared->charge;
    struct cost cost = charge_plus(charge, bytes, bytes);
    if (call && cost.memory > LIMIT_SHARED) {
        core_refuse(call->client, call->request, CODE_LIMIT,
                    "\"%s\" would take the job past its limit of 256 MiB of shared state", entry->name);
        return false;
    }
    if (call && refuse_if_past_budget(call->client, call->request, charge, cost))
        return false;
    charge_set(charge, cost);
    entry->charged += bytes;
    return true;
}

void entry_refund(struct entry *entry, size_t bytes)
{
    struct charge *charge = &entry->job->shared->charge;
    charge_set(charge, (struct cost){.memory = charge->cost.memory - bytes, .disk = charge->cost.disk - bytes});
    entry->charged -= bytes;
}

void entry_refund_all(struct entry *entry)
{
    entry_refund(entry, entry->charged);
    struct charge *charge = &entry->job->shared->charge;
    charge_set(charge, (struct cost){.memory = charge->cost.memory, .disk = charge->cost.disk - entry->records_disk});
    entry->records_disk = 0;
}

void entry_charge_record(struct entry *entry, size_t size)
{
    struct charge *charge = &entry->job->shared->charge;
    size_t overhead = record_disk(size) - size + strlen(entry->name);
    charge_set(charge, charge_plus(charge, 0, overhead));
    entry->records_disk += overhead;
}

void entry_store(struct core *core, struct entry *entry, Wire__StoredShared *stored, uint64_t *record)
{
    job_advance_revision(entry->job);
    stored->revision = entry->job->record->revision;
    stored->generation = entry->job->generation;
    stored->group = entry->group;
    stored->name = entry->name;
    if (!*record) {
        *record = ++entry->job->shared->last_record;
        entry_charge_record(entry, protobuf_c_message_get_packed_size(&stored->base));
    }
    core_store(core, entry->job->id, entry_record_kind(entry), *record, stored);
}

void entry_watch(struct entry *entry)
{
    if (!entry->prev)
        DL_APPEND(entry->job->shared->swept, entry);
}

void entry_unwatch(struct entry *entry)
{
    if (entry->prev)
        DL_DELETE(entry->job->shared->swept, entry);
    entry->prev = NULL;
}

struct waiter *entry_wait(struct entry *entry, const struct call *call, uint64_t detail)
{
    if (!entry_charge(entry, call, WAITER_COST))
        return NULL;
    struct waiter *waiter = must(calloc(1, sizeof *waiter));
    *waiter = (struct waiter){.rank = call->rank, .request = call->request->id, .detail = detail};
    HASH_ADD(hh, entry->waiters, rank, sizeof waiter->rank, waiter);
    entry_watch(entry);
    return waiter;
}

static void send_reply(struct core_client *client, uint64_t id, Wire__SharedReply *shared, Wire__Cause *error)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = error;
    reply.body_case = shared ? WIRE__REPLY__BODY_SHARED : WIRE__REPLY__BODY__NOT_SET;
    reply.shared = shared;
    core_reply(client, &(Wire__Request){.id = id}, &reply);
}

void entry_release(struct entry *entry, struct waiter *waiter, Wire__SharedReply *shared, Wire__Cause *error)
{
    struct core_client *client = shared || error ? entry->job->ranks[waiter->rank]->client : NULL;
    if (client)
        send_reply(client, waiter->request, shared, error);
    HASH_DELETE(hh, entry->waiters, waiter);
    entry_refund(entry, WAITER_COST);
    free(waiter);
}

void call_reply(const struct call *call, Wire__SharedReply *shared)
{
    send_reply(call->client, call->request->id, shared, NULL);
}

void call_malformed(const struct call *call)
{
    core_refuse(call->client, call->request, CODE_PROTOCOL, "the request for shared state is malformed");
}

void entry_forget_waiters(struct entry *entry)
{
    struct waiter *waiter = entry->waiters, *next;
    HASH_CLEAR(hh, entry->waiters);
    for (; waiter; waiter = next) {
        next = waiter->hh.next;
        entry_refund(entry, WAITER_COST);
        free(waiter);
    }
    entry_unwatch(entry);
}
