#include "daemon/core/lifecycle.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/progress.h"
#include "daemon/core/job/retirement.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/seating.h"
#include "daemon/core/job/table.h"
#include "daemon/core/plan/input.h"
#include "daemon/core/plan/planning.h"
#include "daemon/core/shared/shared.h"
#include "daemon/core/standing.h"
#include "daemon/core/status.h"
#include "daemon/core/timing/timing.h"
#include "daemon/core/watch.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <syslog.h>

enum {
    HISTORY_KEPT = 100 /* generations; bounds a long job's record */
};

/* ---- The history of generations ---- */

static bool history_may_grow(const struct job *job)
{
    char why[LIMIT_MESSAGE];
    return job->record->n_history < HISTORY_KEPT &&
           charge_fits(&job->charge, charge_plus(&job->charge, LIMIT_MESSAGE, 0), why);
}

static void add_to_history(struct job *job, const Wire__Cause *cause)
{
    Wire__StoredJob *record = job->record;
    if (record->n_history && !history_may_grow(job)) {
        frame_free(record->history[0]);
        memmove(record->history, record->history + 1, --record->n_history * sizeof *record->history);
    }
    Wire__GenerationStatus entry = WIRE__GENERATION_STATUS__INIT;
    entry.generation = job->generation;
    entry.size = job->size;
    entry.started_ms = record->timing ? record->timing->generation_started_ms : 0;
    entry.ended_ms = job->core->now;
    entry.cause = (Wire__Cause *)cause;
    record->history = must(realloc(record->history, (record->n_history + 1) * sizeof *record->history));
    record->history[record->n_history++] = must(frame_copy(&entry));
}

static Wire__GenerationStatus *last_in_history(const struct job *job)
{
    return job->record->history[job->record->n_history - 1];
}

/* ---- Dismissing a worker ---- */

static void turn_away(struct seat *seat, const Wire__Cause *cause)
{
    core_log(seat->job->core, LOG_NOTICE, seat->job, seat->record->asked, "%s", cause->message);
    seat_remove(seat);
}

static void retire(struct seat *seat, const Wire__Cause *cause)
{
    struct job *job = seat->job;
    if (!job->count[SEAT_RETIRED])
        set_cause(&last_in_history(job)->cause, cause_new(CODE_REGROUP, -1, "%s", cause->message));
    seat_set_state(seat, SEAT_RETIRED);
    retirement_remember(seat);
    job->record->retirements += policy_replaces(job) && seat_is_launched(seat);
    job->core->totals.workers_retired++;
    core_log(job->core, LOG_INFO, job, seat->record->rank, "%s", cause->message);
}

static void note_failed_trial(struct job *job, const char *why)
{
    Wire__Cause *refusal = cause_new(CODE_REFUSED, -1, "a newcomer was turned away: %s", why);
    set_text(&job->refusal, refusal->message);
    frame_free(refusal);
}

static void lose(struct seat *seat, enum loss loss, const Wire__Cause *cause)
{
    struct job *job = seat->job;
    seat_set_state(seat, SEAT_LOST);
    seat->loss = loss;
    job->core->totals.workers_lost++;
    if (seat_is_on_trial(seat))
        note_failed_trial(job, cause->message);
    else
        job->record->losses++;
    job_note_failure(job, cause_copy(cause));
    bool is_first_cause = job_is_at_work(job) && !strcmp(job->failure->message, cause->message);
    if (!is_first_cause) /* which is logged when the generation ends */
        core_log(job->core, LOG_WARNING, job, seat->record->rank, "%s", cause->message);
}

void seat_dismiss(struct seat *seat, enum loss loss, const Wire__Cause *cause)
{
    struct job *job = seat->job;
    standing_tell_end(seat->client, 0, job, cause);
    if (seat->state == SEAT_WAITING) {
        turn_away(seat, cause);
        return;
    }
    bool retires = cause->code == CODE_RETIRED && !seat->fault;
    if (retires)
        retire(seat, cause);
    else
        lose(seat, loss, cause);
    seat_detach(seat);
    set_text(&seat->record->detail, cause->message);
    seat_save(seat);
    if (seat_is_vacant(seat))
        job->deadline = job->core->now + (core_time)job->record->join_timeout_ms;
}

/* ---- Generations ---- */

void generation_end(struct job *job, const Wire__Cause *cause)
{
    core_log(job->core, cause->code == CODE_REGROUP ? LOG_INFO : LOG_WARNING, job, cause->rank,
             "generation %u ended: %s", job->generation, cause->message);
    job_note_failure(job, cause_copy(cause));
    add_to_history(job, cause);
    set_cause(&job->record->cause, cause_copy(cause));
    set_cause(&job->timeout, NULL);
    if (job->phase == JOB_RUNNING)
        job->phase = JOB_RECOVERING;
    if (cause->code == CODE_REGROUP) /* which comes only after a commit of its own */
        job->record->follows_failure = false;
    job->announced.probe = false;
    job->deadline = job->core->now + (core_time)job->record->join_timeout_ms;
    job_save(job);
    standing_tell_workers(job);
}

/* Call it while the job still has the ranks and the commit numbers of the generation before. */
static void mark_how_it_enters(struct seat *seat, uint32_t rank, bool any_is_established)
{
    const struct job *job = seat->job;
    Wire__StoredWorker *record = seat->record;
    if (!any_is_established || (seat->state == SEAT_READY && seat_is_established(seat))) {
        record->newcomer = record->replacement = false;
    } else if (seat->state == SEAT_WAITING || seat_is_on_trial(seat)) {
        record->replacement = rank < job->size && seat_is_vacant(job->ranks[rank]);
        record->newcomer = !record->replacement;
    }
}

static void place(struct seat *seat, uint32_t rank)
{
    Wire__StoredWorker *record = seat->record;
    frame_free(record->endpoint);
    frame_free(record->progress);
    record->endpoint = seat->next_endpoint;
    record->progress = NULL;
    record->rank = (int)rank;
    seat->next_endpoint = NULL;
    seat_forget_generation(seat);
    seat_set_state(seat, SEAT_RUNNING);
    seat_save(seat);
}

/* The seat goes, so the launcher's record of its process must say what is left to do. */
static void forget_gone_seat(struct seat *seat)
{
    struct job *job = seat->job;
    if (seat_is_launched(seat) && !seat->record->exited && !policy_replaces(job))
        job->record->exits.data[seat_process(seat)] = seat->state == SEAT_LOST ? PROCESS_EVICTED : PROCESS_RETIRED;
    timing_note_gone(seat);
    core_erase(job->core, job->id, RECORD_WORKER, seat->key);
    seat_remove(seat);
}

static void clear_unplaced_seats(struct job *job)
{
    Wire__Cause *full = cause_new(CODE_REFUSED, -1, "the job formed with all the workers it takes");
    struct seat *seat, *next;
    HASH_ITER (hh, job->seats, seat, next) {
        bool may_enter_later = seat->record->asked < 0 && job->spec->max_size > job->size;
        if (seat->state == SEAT_WAITING && !may_enter_later)
            seat_dismiss(seat, LOSS_EVICTED, full);
        else if (seat->state != SEAT_WAITING && seat->state != SEAT_RUNNING)
            forget_gone_seat(seat);
    }
    frame_free(full);
}

static void forget_generation(struct job *job)
{
    Wire__StoredJob *record = job->record;
    if (job->generation) {
        progress_update(job, input_bytes(job->input));
        status_note_departures(job, last_in_history(job));
        for (uint32_t rank = 0; rank < job->size; rank++)
            if (job->ranks[rank]->state == SEAT_LEFT && seat_is_on_trial(job->ranks[rank]))
                note_failed_trial(job, job->ranks[rank]->record->detail);
        record->stalls = job_has_stalled(job) ? record->stalls + 1 : 0;
    }
    if (!job->count[SEAT_READY])
        record->commit = 0; /* it went with the last survivor; the new workers will say where they resume */
    record->commit_at_forming = record->commit;
    record->follows_failure = job->generation && record->cause->code != CODE_REGROUP;
    set_cause(&record->cause, NULL);
    set_cause(&job->failure, NULL);
    set_cause(&job->unsurvivable, NULL);
    set_text(&job->late, NULL);
    job->announced = (struct announcement){0};
    job->contact_was_broken = false;
    job->opened_at = job->core->now;
    free(job->ranks);
    free(job->claims);
    job->ranks = job->claims = NULL;
}

void generation_open(struct job *job)
{
    struct core *core = job->core;
    uint32_t size;
    struct seat **ranks = seating_arrange(job, &size);
    bool any_is_established = false;
    for (uint32_t rank = 0; rank < size; rank++)
        any_is_established |= ranks[rank]->state == SEAT_READY && seat_is_established(ranks[rank]);
    for (uint32_t rank = 0; rank < size; rank++)
        mark_how_it_enters(ranks[rank], rank, any_is_established);
    if (job->generation)
        status_note_new_ranks(ranks, size, last_in_history(job));
    timing_open_generation(job);
    forget_generation(job);
    job->ranks = ranks;
    job->size = size;
    job->generation++;
    job_advance_revision(job);
    job->phase = JOB_RUNNING;
    for (uint32_t rank = 0; rank < size; rank++)
        place(ranks[rank], rank);
    clear_unplaced_seats(job);

    ProtobufCBinaryData *secret = &job->record->secret;
    *secret = (ProtobufCBinaryData){SECRET_SIZE, must(realloc(secret->data, SECRET_SIZE))};
    core->io.random(core->io.context, secret->data, SECRET_SIZE);
    job_build_topology(job);
    job_save(job);
    input_formed(job);
    if (job->fatal)
        return;
    core->totals.generations++;
    core_log(core, LOG_INFO, job, -1, "generation %u formed, with %u worker%s", job->generation, size,
             size == 1 ? "" : "s");
    for (uint32_t rank = 0; rank < size; rank++)
        standing_tell_placement(ranks[rank]);
}

/* ---- The end ---- */

void job_finish(struct job *job)
{
    job->phase = JOB_FINISHING;
    job->announced.regroup = false;
    job_save(job);
    standing_tell_workers(job);
}

static void count_outcome(struct core_totals *totals, enum job_phase outcome)
{
    totals->jobs_succeeded += outcome == JOB_SUCCEEDED;
    totals->jobs_failed += outcome == JOB_FAILED;
    totals->jobs_cancelled += outcome == JOB_CANCELLED;
    totals->jobs_unknown += outcome == JOB_UNKNOWN;
    totals->jobs_released += outcome == JOB_RELEASED;
}

/* Adds it to the summary's warning, and logs it. */
static void warn_of_idle_balance(struct job *job)
{
    const char *notice = job_notice(job);
    if (!*notice)
        return;
    char **warning = &job->record->summary->input->warning, text[LIMIT_MESSAGE] = "";
    text_append(text, sizeof text, "%s%s%s", notice, **warning ? "; " : "", *warning);
    set_text(warning, text);
    core_log(job->core, LOG_WARNING, job, -1, "%s", notice);
}

void job_end(struct job *job, enum job_phase outcome, const Wire__Cause *cause)
{
    struct core *core = job->core;
    if (job_is_at_work(job))
        add_to_history(job, cause);
    if (job->generation)
        status_note_departures(job, last_in_history(job));
    if (outcome == JOB_SUCCEEDED)
        set_text(&job->late, NULL);
    job->record->summary = job_summarise(job); /* while it can still say who was missing */
    timing_end(job, job->record->summary->timing);
    job->phase = outcome;
    warn_of_idle_balance(job);
    job->record->ended_ms = core->now;
    set_cause(&job->record->cause, cause ? cause_copy(cause) : NULL);
    job_save(job);
    shared_free(job);
    input_free(job->input);
    job->input = NULL;
    job_move_to_ended(job);
    count_outcome(&core->totals, outcome);
    core_log(core, outcome == JOB_FAILED ? LOG_WARNING : LOG_INFO, job, cause ? cause->rank : -1, "%s%s%s",
             job_state_name(job), cause ? ": " : "", cause ? cause->message : "");
    standing_tell_workers(job);
    for (struct seat *seat = job->seats; seat; seat = seat->hh.next) {
        seat_detach(seat);
        if (seat->state != SEAT_LEFT)
            seat_save(seat);
    }
    watch_release_all(job);
}
