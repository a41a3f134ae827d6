#include "daemon/core/worker.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "daemon/core/members.h"
#include "daemon/core/retiring.h"
#include "daemon/core/timing/timing.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <syslog.h>

/* A worker that we hear may not be hearing us. One that still lacks its placement will be late to link. */
static void note_missing_placement(const struct seat *seat, uint32_t generation)
{
    struct job *job = seat->job;
    bool is_overdue = job->core->now - job->opened_at >= job->core->settings.unresponsive_ms;
    job->contact_was_broken |= generation < job->generation && is_overdue;
}

static void note_balance(struct seat *seat, const Wire__Heartbeat *heartbeat)
{
    Wire__StoredJob *job = seat->job->record;
    if (heartbeat->bytes_taken > seat->record->bytes_taken) {
        job->moved_bytes += heartbeat->bytes_taken - seat->record->bytes_taken;
        seat->record->bytes_taken = heartbeat->bytes_taken;
    }
    if (heartbeat->could_balance && !job->could_balance) {
        job->could_balance = true;
        job_save(seat->job);
    }
}

static bool is_within_limits(const Wire__Heartbeat *heartbeat)
{
    return heartbeat->n_groups <= LIMIT_SUBGROUPS + 1 && heartbeat->n_awaited <= LIMIT_AWAITED &&
           heartbeat->n_left_groups <= LIMIT_DEPARTURES;
}

/* Progress serves only status and the search for who is late, so a large report is dropped if there is no room. */
static void keep_progress(struct seat *seat, const Wire__Heartbeat *heartbeat)
{
    Wire__Heartbeat progress = *heartbeat;
    progress.cause = NULL;
    progress.times = NULL;
    progress.n_unlinked = 0;
    frame_free(seat->record->progress);
    seat->record->progress = NULL;
    seat_charge(seat);
    size_t memory = frame_memory(&progress);
    char why[LIMIT_MESSAGE];
    if (memory <= CORE_FREE_BUFFER || charge_fits(&seat->charge, charge_plus(&seat->charge, memory, 0), why))
        seat->record->progress = must(frame_copy(&progress));
    seat_charge(seat);
}

void handle_heartbeat(struct core *core, struct core_client *client, const Wire__Request *request)
{
    (void)core;
    const Wire__Heartbeat *heartbeat = request->heartbeat;
    struct seat *seat = client->seat;
    if (seat && seat_is_live(seat))
        note_missing_placement(seat, heartbeat->generation);
    if (seat && seat_is_live(seat) && heartbeat->generation == seat->job->generation && is_within_limits(heartbeat)) {
        timing_note_report(seat, heartbeat->times);
        keep_progress(seat, heartbeat);
        job_note_commit(seat->job, heartbeat->commit);
        note_balance(seat, heartbeat);
        seat_note_report(seat, heartbeat->generation, heartbeat->cause);
        seat_note_retire(seat, heartbeat->retire);
        members_tell_leavers(client, heartbeat);
    }
    core_reply(client, request, NULL);
}

void worker_disconnected(struct seat *seat)
{
    struct job *job = seat->job;
    job_mark_changed(job);
    if (seat->state == SEAT_WAITING) {
        char label[TEXT_LABEL];
        core_log(job->core, LOG_NOTICE, job, seat->record->asked, "%s went while waiting to join",
                 seat_label(seat, label));
        seat_remove(seat);
    } else {
        seat_detach(seat);
        job->contact_was_broken = true;
    }
}

static void leave_before_entering(struct seat *seat, const Wire__Cause *cause)
{
    bool could_not_list = seat->job->lister == seat && cause && cause->code != CODE_INTERRUPTED;
    if (could_not_list)
        job_note_fatal(seat->job, cause_new(cause->code, -1, "%s", cause->message));
    seat_remove(seat);
}

static void give_up(struct seat *seat, const Wire__Cause *cause)
{
    int rank = seat->record->rank;
    char label[TEXT_LABEL];
    seat_note_report(seat, seat->job->generation, cause);
    seat_note_fault(seat, LOSS_GAVE_UP,
                    cause->rank == rank ? cause_new(cause->code, rank, "%s", cause->message)
                                        : cause_new(cause->code, rank, "%s gave up after this failure: %s",
                                                    seat_label(seat, label), cause->message));
    seat_detach(seat);
}

static void explain_early_leave(struct seat *seat, const char *last_error)
{
    char label[TEXT_LABEL];
    Wire__Cause *cause = cause_new(CODE_LEFT, -1, "%s left before its first commit%s%s", seat_label(seat, label),
                                   *last_error ? ", and its last error was: " : "", last_error);
    set_text(&seat->record->detail, cause->message);
    frame_free(cause);
}

static void leave_cleanly(struct seat *seat, const Wire__Leave *leave)
{
    struct job *job = seat->job;
    job_note_commit(job, leave->commit);
    seat_set_state(seat, SEAT_LEFT);
    seat_detach(seat);
    if (seat_is_on_trial(seat))
        explain_early_leave(seat, leave->last_error);
    seat_save(seat);
    /* A newcomer that has not been part of a commit does not speak for the job. */
    if (!leave->committed || job->record->finished || seat_is_on_trial(seat))
        return;
    job->record->finished = true;
    job->record->commit = leave->commit;
    job_save(job);
}

void handle_leave(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Leave *leave = request->leave;
    struct seat *seat = client->seat;
    if (!seat && leave->job && leave->token.len == TOKEN_SIZE) { /* a launcher passes it on */
        struct job *job = job_find_by_reference(core, client, request, leave->job);
        if (!job)
            return;
        job->heard = core->now;
        seat = job_is_open(job) ? seat_find(job, leave->token) : NULL;
    }
    if (seat) {
        job_mark_changed(seat->job);
        if (seat_is_live(seat))
            timing_note_report(seat, leave->times);
        if (seat->state == SEAT_WAITING)
            leave_before_entering(seat, leave->cause);
        else if (seat_is_live(seat) && leave->cause)
            give_up(seat, leave->cause);
        else if (seat_is_live(seat) && !seat->fault)
            leave_cleanly(seat, leave);
    }
    core_reply(client, request, NULL);
}
