/* Latches. Each worker has an account, so that a wait can name who owes. A death ends the generation, and the wait with
 * it, so only a worker that leaves in debt has to be looked for here. */
#include "daemon/core/shared/entry.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ACCOUNT_COST = 192
};

struct latch_account {
    Wire__Account wire;
    uint64_t record;
    UT_hash_handle hh;
};

struct latch {
    struct latch_account *accounts; /* by rank */
    uint64_t owed, paid;
};

/* NULL if the call was refused. */
static struct latch_account *account_of(struct entry *entry, const struct call *call, uint32_t rank)
{
    struct latch *latch = entry->state;
    struct latch_account *account;
    HASH_FIND(hh, latch->accounts, &rank, sizeof rank, account);
    if (account || !entry_charge(entry, call, ACCOUNT_COST))
        return account;
    account = must(calloc(1, sizeof *account));
    wire__account__init(&account->wire);
    account->wire.rank = rank;
    HASH_ADD(hh, latch->accounts, wire.rank, sizeof rank, account);
    return account;
}

static void account_set(struct latch *latch, struct latch_account *account, uint64_t owed, uint64_t paid,
                        uint64_t request)
{
    latch->owed += owed - account->wire.owed;
    latch->paid += paid - account->wire.paid;
    account->wire.owed = owed;
    account->wire.paid = paid;
    account->wire.request = request;
}

static void add(struct entry *entry, const struct call *call)
{
    struct latch *latch = entry->state;
    struct latch_account *account = account_of(entry, call, call->rank);
    if (!account)
        return;
    int64_t change = call->asked->add;
    uint64_t down = change < 0 ? -change : 0;
    if (call->request->id > account->wire.request) {
        if (down > account->wire.owed) {
            core_refuse(call->client, call->request, CODE_ARGUMENT,
                        "rank %u owes %" PRIu64 " to the latch \"%s\", so it cannot count down by %" PRIu64, call->rank,
                        account->wire.owed, entry->name, down);
            return;
        }
        account_set(latch, account, account->wire.owed + change, account->wire.paid + down, call->request->id);
        Wire__StoredShared stored = WIRE__STORED_SHARED__INIT;
        stored.body_case = WIRE__STORED_SHARED__BODY_ACCOUNT;
        stored.account = &account->wire;
        entry_store(call->core, entry, &stored, &account->record);
    }
    call_reply(call, NULL);
    if (latch->owed)
        return;
    Wire__SharedReply open = WIRE__SHARED_REPLY__INIT;
    struct waiter *waiter, *next;
    HASH_ITER (hh, entry->waiters, waiter, next)
        if (latch->paid >= waiter->detail)
            entry_release(entry, waiter, &open, NULL);
}

static void refuse_impatient(const struct entry *entry, const struct call *call)
{
    const struct latch *latch = entry->state;
    char ranks[RANKS_SIZE];
    bool *owes = must(calloc(entry->job->size, sizeof *owes));
    for (const struct latch_account *account = latch->accounts; account; account = account->hh.next)
        owes[account->wire.rank] = account->wire.owed > 0;
    if (latch->owed)
        core_refuse(call->client, call->request, CODE_TIMEOUT,
                    "timed out: the latch \"%s\" is still owed %" PRIu64 " by %s", entry->name, latch->owed,
                    text_ranks(ranks, sizeof ranks, "rank", owes, entry->job->size));
    else
        core_refuse(call->client, call->request, CODE_TIMEOUT,
                    "timed out: the latch \"%s\" has been counted down %" PRIu64 " of %" PRIu64
                    " times, and no rank has counted up for the rest",
                    entry->name, latch->paid, call->asked->await_latch);
    free(owes);
}

static bool sweep(struct core *core, struct entry *entry)
{
    const struct latch *latch = entry->state;
    (void)core;
    if (!entry->job->count[SEAT_LEFT])
        return entry->waiters != NULL;
    for (const struct latch_account *account = latch->accounts; account && entry->waiters; account = account->hh.next) {
        const struct seat *seat = entry->job->ranks[account->wire.rank];
        if (!account->wire.owed || seat->state != SEAT_LEFT)
            continue;
        char label[TEXT_LABEL];
        Wire__Cause *cause =
            cause_new(CODE_LEFT, seat->record->rank, "%s left while it owed %" PRIu64 " to the latch \"%s\"",
                      seat_label(seat, label), account->wire.owed, entry->name);
        struct waiter *waiter, *next;
        HASH_ITER (hh, entry->waiters, waiter, next)
            entry_release(entry, waiter, NULL, cause);
        frame_free(cause);
    }
    return entry->waiters != NULL;
}

static void serve(struct entry *entry, const struct call *call)
{
    const struct latch *latch = entry->state;
    if (call->asked->body_case == WIRE__SHARED_REQUEST__BODY_ADD)
        add(entry, call);
    else if (!latch->owed && latch->paid >= call->asked->await_latch)
        call_reply(call, NULL);
    else if (call->asked->impatient)
        refuse_impatient(entry, call);
    else
        entry_wait(entry, call, call->asked->await_latch);
}

static bool load(struct entry *entry, const Wire__StoredShared *stored, uint64_t record)
{
    const Wire__Account *kept = stored->account;
    if (kept->rank >= entry->job->size)
        return false;
    struct latch_account *account = account_of(entry, NULL, kept->rank);
    account->record = record;
    account_set(entry->state, account, kept->owed, kept->paid, kept->request);
    return true;
}

static void free_latch(void *state)
{
    struct latch *latch = state;
    struct latch_account *account = latch->accounts, *next;
    HASH_CLEAR(hh, latch->accounts);
    for (; account; account = next) {
        next = account->hh.next;
        free(account);
    }
}

const struct entry_kind latch_kind = {sizeof(struct latch), RECORD_SHARED, serve, load, sweep, free_latch};
