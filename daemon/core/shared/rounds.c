/* Series of rounds.
 *
 *     open     all have reported, or the share has and the timeout has passed   closed
 *     closed   a waiting worker can conduct                                     handed to it, with the results
 *     any      the round after this one is published                            open, as that round; or final
 *
 * Round 0 has no working set and is closed from the start. Only published rounds are stored. A result travels in the
 * request that waits for the next round, so after a restart the workers' own retries bring the results back. The first
 * to publish wins, which makes it safe to hand one round to a second conductor. */
#include "daemon/core/job/facts.h"
#include "daemon/core/job/late.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/shared/entry.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

enum {
    UNFINISHED_COST = 2 * LIMIT_WORKING_SET + LIMIT_RESULTS, /* taken at the start, so that no round can be refused */
    ANSWER_SHOWN = 1024,
    NOBODY = -1
};

struct participant {
    ProtobufCBinaryData result;
    bool reported;
    bool idle; /* it has said that it only conducts */
};

struct series {
    Wire__Series kept; /* its round is NULL until the series has begun */
    uint64_t record;
    uint32_t published_in; /* the generation whose ranks `kept` speaks of */

    /* These start afresh with each generation, and with the daemon. */
    uint32_t generation;
    Wire__Report rules;
    struct participant *participants; /* by rank; NULL until someone has reported */
    uint32_t size, idle, reported;
    bool conducts; /* some rank can */
    bool closed;
    int handed;      /* the rank that is conducting */
    core_time since; /* when the round opened or closed */
};

static void open_round(struct series *series, core_time now)
{
    for (uint32_t rank = 0; series->participants && rank < series->size; rank++) {
        free(series->participants[rank].result.data);
        series->participants[rank] = (struct participant){.idle = series->participants[rank].idle};
    }
    series->reported = 0;
    series->closed = !series->kept.round->number;
    series->handed = NOBODY;
    series->since = now;
}

static void clear_participants(struct series *series)
{
    if (series->participants)
        open_round(series, 0);
    free(series->participants);
    series->participants = NULL;
    series->idle = 0;
    series->conducts = false;
}

static bool has_begun(const struct entry *entry)
{
    const struct series *series = entry->state;
    return series->participants && series->generation == entry->job->generation;
}

static size_t cost_of(const Wire__Round *round)
{
    return round->final ? round->data.len + round->reported.len : UNFINISHED_COST;
}

static void keep(struct entry *entry, const Wire__Round *round)
{
    struct series *series = entry->state;
    if (series->kept.round)
        entry_refund(entry, cost_of(series->kept.round));
    else
        wire__series__init(&series->kept);
    frame_free(series->kept.round);
    Wire__Round counted = *round; /* without what cost_of leaves out */
    counted.base.n_unknown_fields = 0;
    if (round->final)
        counted.state.len = 0;
    series->kept.round = must(frame_copy(&counted));
    entry_charge(entry, NULL, cost_of(round));
}

static void save(struct core *core, struct entry *entry)
{
    struct series *series = entry->state;
    Wire__StoredShared stored = WIRE__STORED_SHARED__INIT;
    stored.body_case = WIRE__STORED_SHARED__BODY_SERIES;
    stored.series = &series->kept;
    entry_store(core, entry, &stored, &series->record);
}

/* The present round as workers get it, to one caller or else to all who wait. */
static void announce(struct entry *entry, const struct call *call)
{
    const struct series *series = entry->state;
    Wire__Round round = *series->kept.round;
    round.state.len = round.reported.len = 0;
    Wire__SharedReply reply = WIRE__SHARED_REPLY__INIT;
    reply.round = &round;
    if (call) {
        call_reply(call, &reply);
        return;
    }
    struct waiter *waiter, *next;
    HASH_ITER (hh, entry->waiters, waiter, next)
        entry_release(entry, waiter, &reply, NULL);
}

static void hand_over(struct entry *entry, struct waiter *conductor)
{
    struct series *series = entry->state;
    Wire__Round round = *series->kept.round;
    round.data.len = 0;
    round.reported = (ProtobufCBinaryData){series->size, must(malloc(series->size))};
    Wire__Strings results = WIRE__STRINGS__INIT;
    results.n_lengths = series->size;
    results.lengths = must(calloc(series->size, sizeof *results.lengths));
    size_t total = 1;
    for (uint32_t rank = 0; rank < series->size; rank++)
        total += series->participants[rank].result.len;
    results.data.data = must(malloc(total));
    for (uint32_t rank = 0; rank < series->size; rank++) {
        const struct participant *participant = &series->participants[rank];
        round.reported.data[rank] = participant->reported;
        results.lengths[rank] = participant->result.len;
        if (participant->reported)
            memcpy(results.data.data + results.data.len, participant->result.data, participant->result.len);
        results.data.len += participant->result.len;
    }
    Wire__SharedReply reply = WIRE__SHARED_REPLY__INIT;
    reply.round = &round;
    reply.results = &results;
    series->handed = (int)conductor->rank;
    entry_release(entry, conductor, &reply, NULL);
    free(round.reported.data);
    free(results.lengths);
    free(results.data.data);
}

/* The last conductor if it can, else the lowest rank that can; NULL if none of those waiting can. */
static struct waiter *choose_conductor(const struct entry *entry)
{
    const struct series *series = entry->state;
    struct waiter *chosen = NULL;
    for (struct waiter *waiter = entry->waiters; waiter; waiter = waiter->hh.next) {
        const struct seat *seat = entry->job->ranks[waiter->rank];
        if (!waiter->detail || !seat->client || seat->unresponsive)
            continue;
        if (series->published_in == series->generation && waiter->rank == series->kept.conductor)
            return waiter;
        if (!chosen || waiter->rank < chosen->rank)
            chosen = waiter;
    }
    return chosen;
}

static uint32_t results_needed(const struct series *series)
{
    double exact = series->rules.share * (series->size - series->idle) - 1e-9; /* 0.1 of 30 is 3, not 4 */
    return exact > 0 ? (uint32_t)exact + 1 : 1;
}

static void advance(struct core *core, struct entry *entry)
{
    struct series *series = entry->state;
    bool all = series->reported + series->idle == series->size;
    if (!series->closed && series->reported >= results_needed(series) &&
        (all || (uint64_t)(core->now - series->since) >= series->rules.timeout_ms)) {
        series->closed = true;
        series->since = core->now;
    }
    if (!series->closed || (series->handed != NOBODY && !entry->job->ranks[series->handed]->unresponsive))
        return;
    struct waiter *conductor = choose_conductor(entry);
    if (conductor)
        hand_over(entry, conductor);
}

/* The first to report sets the rules. False if the call was refused for differing. */
static bool take_part(struct entry *entry, const struct call *call)
{
    struct series *series = entry->state;
    const Wire__Report *report = call->asked->report, *rules = &series->rules;
    if (!has_begun(entry)) {
        clear_participants(series);
        series->generation = entry->job->generation;
        series->size = entry->job->size;
        series->participants = must(calloc(series->size, sizeof *series->participants));
        series->rules = *report;
        open_round(series, call->core->now);
        entry_watch(entry);
    }
    if (report->max_rounds != rules->max_rounds || report->share != rules->share ||
        report->timeout_ms != rules->timeout_ms) {
        core_refuse(call->client, call->request, CODE_MISMATCH,
                    "rank %u gave the rounds \"%s\" a cap of %" PRIu64 ", a share of %g and a timeout of %g s, but "
                    "another rank gave %" PRIu64 ", %g and %g s",
                    call->rank, entry->name, report->max_rounds, report->share, (double)report->timeout_ms / 1000,
                    rules->max_rounds, rules->share, (double)rules->timeout_ms / 1000);
        return false;
    }
    series->conducts |= report->conducts;
    struct participant *participant = &series->participants[call->rank];
    if (!report->works && !participant->idle && !participant->reported) {
        participant->idle = true;
        series->idle++;
    }
    return true;
}

static void take_result(struct entry *entry, const struct call *call)
{
    struct series *series = entry->state;
    const Wire__Report *report = call->asked->report;
    const Wire__Round *round = series->kept.round;
    struct participant *participant =
        !round->final && report->round == round->number ? &series->participants[call->rank] : NULL;
    bool counted_before = report->round + 1 == round->number && series->published_in == entry->job->generation &&
                          call->rank < round->reported.len && round->reported.data[call->rank];
    if (participant ? participant->reported : counted_before) {
        series->kept.repeated++;
    } else if (!participant || participant->idle || series->closed) {
        series->kept.late++;
    } else {
        participant->result = (ProtobufCBinaryData){report->result.len, must(malloc(report->result.len + 1))};
        if (report->result.len)
            memcpy(participant->result.data, report->result.data, report->result.len);
        participant->reported = true;
        series->reported++;
    }
    if (round->final)
        save(call->core, entry); /* no later round will take the counts along */
}

static void serve_report(struct entry *entry, const struct call *call)
{
    struct series *series = entry->state;
    const Wire__Report *report = call->asked->report;
    const Wire__Round *round = series->kept.round;
    if (report->round > round->number || report->result.len > LIMIT_RESULTS / entry->job->size ||
        !(report->share > 0 && report->share <= 1)) {
        call_malformed(call);
        return;
    }
    if (!round->final && !take_part(entry, call))
        return;
    if (report->works && report->round)
        take_result(entry, call);
    if (round->final || report->round < round->number) {
        announce(entry, call);
    } else if (entry_wait(entry, call, report->conducts)) {
        if (series->handed == (int)call->rank)
            series->handed = NOBODY; /* the results were lost on their way to it */
        advance(call->core, entry);
    }
}

static void serve_publish(struct entry *entry, const struct call *call)
{
    struct series *series = entry->state;
    const Wire__Round *round = call->asked->publish;
    if (!round->number || round->number > series->kept.round->number + 1 || round->data.len > LIMIT_WORKING_SET ||
        round->data.len > LIMIT_FAN_OUT / entry->job->size || round->state.len > LIMIT_WORKING_SET ||
        round->reported.len != entry->job->size) {
        call_malformed(call);
        return;
    }
    if (!series->kept.round->final && round->number > series->kept.round->number) {
        if (round->number > 1 &&
            (series->published_in != entry->job->generation || series->kept.conductor != call->rank))
            core_log(call->core, LOG_INFO, entry->job, (int)call->rank,
                     "rank %u conducts the rounds \"%s\" from round %" PRIu64, call->rank, entry->name,
                     round->number - 1);
        keep(entry, round);
        series->kept.conductor = call->rank;
        series->published_in = entry->job->generation;
        save(call->core, entry);
        open_round(series, call->core->now);
        if (round->final)
            clear_participants(series);
        announce(entry, NULL);
    }
    announce(entry, call);
}

static void serve(struct entry *entry, const struct call *call)
{
    const struct series *series = entry->state;
    if (!series->kept.round) {
        if (!entry_charge(entry, call, UNFINISHED_COST))
            return;
        entry_refund(entry, UNFINISHED_COST);
        keep(entry, &(Wire__Round)WIRE__ROUND__INIT);
    }
    if (call->asked->body_case == WIRE__SHARED_REQUEST__BODY_REPORT)
        serve_report(entry, call);
    else
        serve_publish(entry, call);
}

/* For each rank, whether the round waits for it. The caller frees the array. */
static bool *find_missing(const struct series *series)
{
    bool *missing = must(calloc(series->size, sizeof *missing));
    for (uint32_t rank = 0; rank < series->size; rank++)
        missing[rank] = series->closed ? series->handed == (int)rank
                                       : !series->participants[rank].reported && !series->participants[rank].idle;
    return missing;
}

/* Why the round cannot go on, or NULL if it still may. */
static Wire__Cause *diagnose(const struct entry *entry, const bool *missing, core_time now)
{
    const struct series *series = entry->state;
    const struct job *job = entry->job;
    uint64_t waited = now - series->since, timeout = series->closed ? 0 : series->rules.timeout_ms;
    bool overdue = waited >= timeout && waited - timeout >= series->rules.patience_ms;
    uint32_t needed = results_needed(series), may_come = series->reported;
    for (uint32_t rank = 0; rank < series->size; rank++)
        may_come += missing[rank] && job->ranks[rank]->state != SEAT_LEFT;
    char round[LIMIT_NAME + 64], text[RANKS_SIZE];
    snprintf(round, sizeof round, "round %" PRIu64 " of \"%s\"", series->kept.round->number, entry->name);
    if (series->idle == series->size)
        return cause_new(CODE_MISMATCH, -1, "%s can get no results at all: no rank gave a work function", round);
    if (!series->conducts && HASH_COUNT(entry->waiters) + job->count[SEAT_LEFT] >= job->size)
        return cause_new(CODE_MISMATCH, -1, "%s cannot go on: no rank gave a conductor", round);
    if (!series->closed && may_come < needed)
        return cause_new(CODE_LEFT, -1, "%s cannot get the %u results that it needs: %s left", round, needed,
                         job_ranks_in(job, SEAT_LEFT, text));
    if (!overdue)
        return NULL;
    if (series->closed && series->handed == NOBODY)
        return cause_new(CODE_TIMEOUT, -1, "timed out: no rank has come to conduct %s", round);
    if (series->closed)
        return cause_new(CODE_TIMEOUT, series->handed, "timed out: %s is still conducting %s",
                         seat_label(job->ranks[series->handed], text), round);
    text_ranks(text, sizeof text, "rank", missing, series->size);
    if (!series->reported)
        return cause_new(CODE_TIMEOUT, -1, "timed out: %s has no results at all; missing: %s", round, text);
    return cause_new(CODE_TIMEOUT, -1, "timed out: %s has %u of the %u results that it needs; missing: %s", round,
                     series->reported, needed, text);
}

/* As in a collective, a job that outlives its workers goes on without those that held it up. */
static bool sweep(struct core *core, struct entry *entry)
{
    const struct series *series = entry->state;
    struct job *job = entry->job;
    if (!has_begun(entry))
        return false;
    advance(core, entry);
    bool *missing = find_missing(series);
    Wire__Cause *cause = diagnose(entry, missing, core->now);
    if (cause && !series->closed && !series->reported) {
        job_note_fatal(job, cause);
    } else if (cause) {
        job_note_failure(job, cause_copy(cause));
        for (uint32_t rank = 0; rank < job->size && policy_survives(job, cause->code); rank++)
            if (missing[rank] && !seat_waits_for_others(job->ranks[rank]))
                seat_note_fault(job->ranks[rank], LOSS_EVICTED, cause_copy(cause));
        frame_free(cause);
    }
    free(missing);
    return true;
}

Wire__RoundsStatus *rounds_status(const struct entry *entry)
{
    const struct series *series = entry->state;
    const Wire__Round *round = series->kept.round;
    if (!round)
        return NULL;
    char reported[RANKS_SIZE], missing[RANKS_SIZE], answer[ANSWER_SHOWN] = "";
    size_t size = round->final ? round->reported.len : has_begun(entry) ? series->size : 0;
    bool *has = must(calloc(2 * size + 1, sizeof *has)), *has_not = has + size;
    for (size_t rank = 0; rank < size; rank++) {
        has[rank] = round->final ? round->reported.data[rank] : series->participants[rank].reported;
        has_not[rank] = !round->final && round->number && !has[rank] && !series->participants[rank].idle;
    }
    Wire__RoundsStatus status = WIRE__ROUNDS_STATUS__INIT;
    status.name = entry->name;
    status.round = round->number - round->final;
    status.conductor =
        round->final || series->published_in == entry->job->generation ? (int)series->kept.conductor : -1;
    if (has_begun(entry) && series->handed != NOBODY)
        status.conductor = series->handed;
    status.reported = text_ranks(reported, sizeof reported, "rank", has, size);
    status.missing = text_ranks(missing, sizeof missing, "rank", has_not, size);
    status.late = series->kept.late;
    status.repeated = series->kept.repeated;
    status.finished = round->final;
    if (round->final && round->data.len)
        status.answer = text_printable(answer, sizeof answer, round->data.data, round->data.len);
    free(has);
    return must(frame_copy(&status));
}

static bool load(struct entry *entry, const Wire__StoredShared *stored, uint64_t record)
{
    struct series *series = entry->state;
    if (!stored->series->round || !stored->series->round->number || series->record)
        return false;
    keep(entry, stored->series->round);
    series->kept.conductor = stored->series->conductor;
    series->kept.late = stored->series->late;
    series->kept.repeated = stored->series->repeated;
    series->published_in = stored->generation;
    series->record = record;
    return true;
}

static void free_series(void *state)
{
    struct series *series = state;
    clear_participants(series);
    frame_free(series->kept.round);
}

const struct entry_kind rounds_kind = {sizeof(struct series), RECORD_ROUND, serve, load, sweep, free_series};
