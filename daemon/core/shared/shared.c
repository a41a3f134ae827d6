/* A job's table of named entries: finding and loading them, and clearing them for a new generation. */
#include "daemon/core/shared/shared.h"

#include "daemon/core/job/revision.h"
#include "daemon/core/shared/entry.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

static const struct entry_kind *const kinds[] = {&value_kind, &latch_kind, &ids_kind, &rounds_kind};
enum kind_index {
    VALUE,
    LATCH,
    IDS,
    ROUNDS,
    UNKNOWN
};

static void entry_free(struct entry *entry)
{
    entry_forget_waiters(entry);
    entry_refund_all(entry);
    HASH_DELETE(hh, entry->job->shared->entries, entry);
    entry->kind->free(entry->state);
    free(entry->state);
    free(entry);
}

/* Makes the entry if need be. NULL if the call was refused instead. */
static struct entry *entry_find(struct job *job, const struct call *call, enum kind_index kind, uint64_t group,
                                const char *name)
{
    struct entry sought = {.job = job, .kind = kinds[kind], .group = group, .name = (char *)name}, *entry;
    size_t length = snprintf(sought.key, sizeof sought.key, "%d %" PRIx64 " %s", kind, group, name);
    HASH_FIND(hh, job->shared->entries, sought.key, length, entry);
    if (entry || !entry_charge(&sought, call, ENTRY_COST))
        return entry;
    entry = must(malloc(sizeof *entry));
    *entry = sought;
    entry->name = entry->key + length - strlen(name);
    entry->state = must(calloc(1, entry->kind->state_size));
    HASH_ADD(hh, job->shared->entries, key, length, entry);
    if (kind == ROUNDS)
        job->shared->newest_rounds = entry;
    return entry;
}

static void shared_open(struct job *job)
{
    if (job->shared)
        return;
    job->shared = must(calloc(1, sizeof *job->shared));
    job->shared->generation = job->generation;
    job->shared->charge.account = job->charge.account;
}

/* Lets go of what belonged to an earlier generation. */
static void catch_up(struct core *core, struct job *job)
{
    if (job->shared->generation == job->generation)
        return;
    job->shared->generation = job->generation;
    core_erase(core, job->id, RECORD_SHARED, CORE_ALL);
    struct entry *entry, *next;
    HASH_ITER (hh, job->shared->entries, entry, next) {
        if (entry_record_kind(entry) == RECORD_SHARED)
            entry_free(entry);
        else
            entry_forget_waiters(entry);
    }
}

static enum kind_index kind_asked(const Wire__SharedRequest *asked)
{
    switch (asked->body_case) {
    case WIRE__SHARED_REQUEST__BODY_OFFER:
    case WIRE__SHARED_REQUEST__BODY_AWAIT_VALUE:
        return VALUE;
    case WIRE__SHARED_REQUEST__BODY_ADD:
    case WIRE__SHARED_REQUEST__BODY_AWAIT_LATCH:
        return LATCH;
    case WIRE__SHARED_REQUEST__BODY_KEYS:
        return IDS;
    case WIRE__SHARED_REQUEST__BODY_REPORT:
    case WIRE__SHARED_REQUEST__BODY_PUBLISH:
        return asked->group ? UNKNOWN : ROUNDS;
    default:
        return UNKNOWN;
    }
}

void handle_shared(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__SharedRequest *asked = request->shared;
    const struct seat *seat = client->seat;
    struct call call = {core, client, request, asked, seat ? (uint32_t)seat->record->rank : 0};
    if (kind_asked(asked) == UNKNOWN || text_name_fault(asked->name)) {
        call_malformed(&call);
        return;
    }
    /* A real worker has been told the cause by now, and returns that. */
    if (!seat || seat->record->rank < 0 || !job_is_at_work(seat->job) || asked->generation != seat->job->generation) {
        core_refuse(client, request, CODE_REFUSED, "shared state is only for the workers of a running generation");
        return;
    }
    if (job_withhold_shared(seat, request))
        return;
    shared_open(seat->job);
    catch_up(core, seat->job);
    struct entry *entry = entry_find(seat->job, &call, kind_asked(asked), asked->group, asked->name);
    if (!entry)
        return;
    struct waiter *earlier;
    HASH_FIND(hh, entry->waiters, &call.rank, sizeof call.rank, earlier);
    if (earlier)
        entry_release(entry, earlier, NULL, NULL);
    entry->kind->serve(entry, &call);
}

static enum kind_index kind_stored(const Wire__StoredShared *stored)
{
    switch (stored->body_case) {
    case WIRE__STORED_SHARED__BODY_VALUE:
        return VALUE;
    case WIRE__STORED_SHARED__BODY_ACCOUNT:
        return LATCH;
    case WIRE__STORED_SHARED__BODY_KEYS:
        return IDS;
    case WIRE__STORED_SHARED__BODY_SERIES:
        return stored->group ? UNKNOWN : ROUNDS;
    default:
        return UNKNOWN;
    }
}

bool shared_load(struct job *job, const struct core_record *record)
{
    Wire__StoredShared *stored = wire__stored_shared__unpack(NULL, record->size, record->data);
    bool sound = stored && kind_stored(stored) != UNKNOWN && !text_name_fault(stored->name);
    if (sound) {
        shared_open(job);
        if (stored->revision > job->record->revision)
            job->record->revision = stored->revision;
        if (record->key > job->shared->last_record)
            job->shared->last_record = record->key;
        if (record->kind == RECORD_SHARED && stored->generation != job->generation) {
            job->shared->generation = stored->generation; /* for catch_up, which a restart has forestalled */
        } else {
            struct entry *entry = entry_find(job, NULL, kind_stored(stored), stored->group, stored->name);
            sound = entry->kind->load(entry, stored, record->key);
            entry_charge_record(entry, record->size);
        }
    }
    frame_free(stored);
    return sound;
}

void shared_sweep(struct core *core, struct job *job)
{
    if (!job->shared || !job_is_at_work(job))
        return;
    catch_up(core, job);
    shared_mark_waiters(job);
    struct entry *entry, *next;
    DL_FOREACH_SAFE (job->shared->swept, entry, next)
        if (!entry->kind->sweep(core, entry))
            entry_unwatch(entry);
}

void shared_mark_waiters(struct job *job)
{
    for (uint32_t rank = 0; rank < job->size; rank++)
        job->ranks[rank]->awaits_shared = false;
    if (!job->shared || job->shared->generation != job->generation)
        return;
    const struct entry *entry;
    DL_FOREACH (job->shared->swept, entry)
        for (const struct waiter *waiter = entry->waiters; waiter; waiter = waiter->hh.next)
            job->ranks[waiter->rank]->awaits_shared = true;
}

Wire__RoundsStatus *shared_status(const struct job *job)
{
    return job->shared && job->shared->newest_rounds ? rounds_status(job->shared->newest_rounds) : NULL;
}

void shared_free(struct job *job)
{
    if (!job->shared)
        return;
    struct entry *entry, *next;
    HASH_ITER (hh, job->shared->entries, entry, next)
        entry_free(entry);
    free(job->shared);
    job->shared = NULL;
}
