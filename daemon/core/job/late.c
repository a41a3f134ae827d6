#include "daemon/core/job/late.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/seat.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    NAMED_IN_FULL = 8, /* more would not fit one message */
    CALL_SIZE = 48,
};

/* For one group: the longest wait in the furthest collective that anyone waits in. */
struct group_wait {
    const Wire__Progress *progress;
    UT_hash_handle hh;
};

struct message_wait {
    const Wire__Awaited *report;
    int waiter;
};

struct waits {
    struct group_wait *groups;
    struct message_wait *messages; /* by the rank that is waited for; NULL while there is none */
};

struct reports {
    const Wire__Progress *const *groups;
    size_t count;
};

/* A worker that has not reported yet has made no call. */
static struct reports reports_of(const struct seat *seat)
{
    static const Wire__Progress start = WIRE__PROGRESS__INIT;
    static const Wire__Progress *const only_start[] = {&start};
    const Wire__Heartbeat *heartbeat = seat->record->progress;
    if (!seat_is_live(seat))
        return (struct reports){only_start, 0};
    if (!heartbeat || !heartbeat->n_groups)
        return (struct reports){only_start, 1};
    return (struct reports){(const Wire__Progress *const *)heartbeat->groups, heartbeat->n_groups};
}

static bool is_further(const Wire__Progress *a, const Wire__Progress *b)
{
    return a->operations != b->operations ? a->operations > b->operations : a->waiting_ms > b->waiting_ms;
}

static size_t count_awaited(const struct seat *seat)
{
    return seat_is_live(seat) && seat->record->progress ? seat->record->progress->n_awaited : 0;
}

/* A receive from any rank makes none of them late, as nobody knows which should have sent. */
static bool add_message_waits(struct waits *waits, const struct seat *seat, uint64_t threshold_ms)
{
    bool changed = false;
    for (size_t i = 0; i < count_awaited(seat); i++) {
        const Wire__Awaited *report = seat->record->progress->awaited[i];
        if (report->waiting_ms < threshold_ms || report->rank < 0 || report->rank >= (int)seat->job->size)
            continue;
        if (!waits->messages)
            waits->messages = must(calloc(seat->job->size, sizeof *waits->messages));
        struct message_wait *wait = &waits->messages[report->rank];
        if (!wait->report) {
            *wait = (struct message_wait){report, seat->record->rank};
            changed = true;
        }
    }
    return changed;
}

/* Adds a seat's waits of at least `threshold_ms`. Returns whether that changed anything. */
static bool add_waits(struct waits *waits, const struct seat *seat, uint64_t threshold_ms)
{
    bool changed = add_message_waits(waits, seat, threshold_ms);
    struct reports reports = reports_of(seat);
    for (size_t i = 0; i < reports.count; i++) {
        const Wire__Progress *progress = reports.groups[i];
        if (!progress->waiting_ms || progress->waiting_ms < threshold_ms)
            continue;
        struct group_wait *wait;
        HASH_FIND(hh, waits->groups, &progress->group, sizeof progress->group, wait);
        if (wait && !is_further(progress, wait->progress))
            continue;
        if (!wait) {
            wait = must(calloc(1, sizeof *wait));
            HASH_ADD_KEYPTR(hh, waits->groups, &progress->group, sizeof progress->group, wait);
        }
        wait->progress = progress;
        changed = true;
    }
    return changed;
}

static bool has_waits(const struct waits *waits)
{
    return waits->groups || waits->messages;
}

static void free_waits(struct waits *waits)
{
    free(waits->messages);
    struct group_wait *wait = waits->groups, *next;
    HASH_CLEAR(hh, waits->groups);
    for (; wait; wait = next) {
        next = wait->hh.next;
        free(wait);
    }
}

static uint64_t longest_wait(const struct seat *seat)
{
    uint64_t longest = 0;
    struct reports reports = reports_of(seat);
    for (size_t i = 0; i < reports.count; i++)
        longest = reports.groups[i]->waiting_ms > longest ? reports.groups[i]->waiting_ms : longest;
    for (size_t i = 0; i < count_awaited(seat); i++)
        longest = MAX(longest, seat->record->progress->awaited[i]->waiting_ms);
    return longest;
}

bool seat_waits_for_others(const struct seat *seat)
{
    return longest_wait(seat) || seat->awaits_shared;
}

static struct lateness lateness_of(const struct seat *seat, struct waits *waits)
{
    struct reports reports = reports_of(seat);
    for (size_t i = 0; i < reports.count; i++) {
        const Wire__Progress *own = reports.groups[i];
        struct group_wait *wait;
        HASH_FIND(hh, waits->groups, &own->group, sizeof own->group, wait);
        if (wait && own->operations < wait->progress->operations)
            return (struct lateness){
                .awaited = wait->progress, .own = own, .waits_itself = seat_waits_for_others(seat)};
    }
    const struct message_wait *wait = waits->messages ? &waits->messages[seat->record->rank] : NULL;
    if (wait && wait->report && seat_is_live(seat))
        return (struct lateness){
            .message = wait->report, .waiter = wait->waiter, .waits_itself = seat_waits_for_others(seat)};
    return (struct lateness){0};
}

/* Frees the waits. */
static struct lateness *late_for(const struct job *job, struct waits *waits)
{
    struct lateness *ranks = NULL;
    for (uint32_t rank = 0; has_waits(waits) && rank < job->size; rank++) {
        struct lateness lateness = lateness_of(job->ranks[rank], waits);
        if (!is_late(&lateness))
            continue;
        ranks = ranks ? ranks : must(calloc(job->size, sizeof *ranks));
        ranks[rank] = lateness;
    }
    free_waits(waits);
    return ranks;
}

/* Follows the waits through ranks that are late because they wait elsewhere. Frees the waits. */
static struct lateness *trace(const struct job *job, struct waits *waits)
{
    bool grew = has_waits(waits);
    while (grew) {
        grew = false;
        for (uint32_t rank = 0; rank < job->size; rank++) {
            struct lateness lateness = lateness_of(job->ranks[rank], waits);
            if (is_late(&lateness))
                grew |= add_waits(waits, job->ranks[rank], 0);
        }
    }
    struct lateness *ranks = late_for(job, waits);
    bool chain_ends = false;
    for (uint32_t rank = 0; ranks && rank < job->size; rank++)
        chain_ends |= is_late(&ranks[rank]) && !ranks[rank].waits_itself;
    for (uint32_t rank = 0; chain_ends && rank < job->size; rank++)
        if (ranks[rank].waits_itself)
            ranks[rank] = (struct lateness){0};
    return ranks;
}

struct lateness *late_find(const struct job *job, uint64_t threshold_ms)
{
    struct waits waits = {0};
    for (uint32_t rank = 0; rank < job->size; rank++)
        add_waits(&waits, job->ranks[rank], threshold_ms);
    return trace(job, &waits);
}

struct lateness *late_trace_timeouts(const struct job *job)
{
    struct waits waits = {0};
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (job->ranks[rank]->timed_out)
            add_waits(&waits, job->ranks[rank], longest_wait(job->ranks[rank]));
    return trace(job, &waits);
}

static void describe_rank(char out[LIMIT_MESSAGE], const struct seat *seat, const struct lateness *lateness)
{
    const Wire__Progress *awaited = lateness->awaited, *own = lateness->own;
    char label[TEXT_LABEL], call[CALL_SIZE];
    const Wire__Awaited *message = lateness->message;
    if (message) {
        text_append(out, LIMIT_MESSAGE, "%s is %.1f s late for rank %d's %s", seat_label(seat, label),
                    (double)message->waiting_ms / 1000, lateness->waiter,
                    text_printable(call, sizeof call, message->call, strlen(message->call)));
        return;
    }
    text_append(out, LIMIT_MESSAGE, "%s is %.1f s late for operation %" PRIu64 " (%s)%s, ", seat_label(seat, label),
                (double)awaited->waiting_ms / 1000, awaited->operations,
                text_printable(call, sizeof call, awaited->call, strlen(awaited->call)),
                awaited->group ? " of a subgroup" : "");
    if (own->operations)
        text_append(out, LIMIT_MESSAGE, "its last was operation %" PRIu64 " (%s)", own->operations,
                    text_printable(call, sizeof call, own->call, strlen(own->call)));
    else
        text_append(out, LIMIT_MESSAGE, "and has reported no operation%s yet",
                    awaited->group ? " of that subgroup" : "");
}

char *late_describe(const struct job *job, const struct lateness *ranks, char out[LIMIT_MESSAGE])
{
    bool *late = must(calloc(job->size, sizeof *late));
    for (uint32_t rank = 0; rank < job->size; rank++)
        late[rank] = is_late(&ranks[rank]);
    char names[RANKS_SIZE], text[LIMIT_MESSAGE] = "";
    text_append(text, sizeof text, "waiting for %s", job_name_ranks(job, late, names));
    for (uint32_t rank = 0, named = 0; rank < job->size && named < NAMED_IN_FULL; rank++)
        if (late[rank]) {
            text_append(text, sizeof text, named++ ? "; " : ": ");
            describe_rank(text, job->ranks[rank], &ranks[rank]);
        }
    free(late);
    return text_printable(out, LIMIT_MESSAGE, text, strlen(text));
}
