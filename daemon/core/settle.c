#include "daemon/core/settle.h"

#include "daemon/core/job/decide.h"
#include "daemon/core/job/exits.h"
#include "daemon/core/job/late.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/part.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/shared/shared.h"
#include "daemon/core/standing.h"
#include "daemon/core/watch.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <syslog.h>

enum {
    LATE_HEARTBEATS = 2, /* after two, every responsive rank has reported since the wait began */
    LATE_LOG_EVERY = 60, /* heartbeats; a job that is always waiting for someone must not flood the log */
};

/* ---- Facts that the clock makes ---- */

static void observe_contact(struct seat *seat)
{
    struct job *job = seat->job;
    struct core *core = job->core;
    core_time silent = core->now - seat->heard;
    bool unresponsive = silent >= core->settings.unresponsive_ms;
    char label[TEXT_LABEL];
    if (unresponsive != seat->unresponsive)
        core_log(core, LOG_NOTICE, job, seat->record->rank, "%s %s", seat_label(seat, label),
                 unresponsive ? "is unresponsive" : "responds again");
    seat->unresponsive = unresponsive;
    job->contact_was_broken |= unresponsive && seat_is_live(seat);
    job->pace.has_stalled |= unresponsive && seat_is_live(seat);
    if (seat->contact == CONTACT_UNSEEN && silent >= core->settings.dead_ms)
        seat->contact = CONTACT_MISSING;
}

static void observe_lateness(struct job *job)
{
    struct core *core = job->core;
    shared_mark_waiters(job);
    struct lateness *late =
        job->timeout ? late_trace_timeouts(job) : late_find(job, LATE_HEARTBEATS * core->settings.heartbeat_ms);
    char text[LIMIT_MESSAGE];
    set_text(&job->late, late ? late_describe(job, late, text) : NULL);
    for (uint32_t rank = 0; rank < job->size; rank++)
        job->ranks[rank]->late_ms = late && late[rank].awaited ? late[rank].awaited->waiting_ms : 0;
    free(late);
    bool logged_lately =
        job->late_logged && core->now - job->late_logged < LATE_LOG_EVERY * core->settings.heartbeat_ms;
    if (job->late && !job->timeout && !logged_lately) {
        job->late_logged = core->now;
        core_log(core, LOG_NOTICE, job, -1, "%s", job->late);
    }
}

static void observe(struct job *job)
{
    for (struct seat *seat = job->seats; seat && job->record->protocol == CORE_NATIVE; seat = seat->hh.next)
        if (seat->state == SEAT_WAITING || seat_is_live(seat))
            observe_contact(seat);
    if (job_is_at_work(job))
        observe_lateness(job);
}

/* ---- Decisions ---- */

/* Returns whether a process that the job has gone on without may still be running, unaware. */
static bool carry_out_dismissals(struct job *job, const struct decision *decision)
{
    bool may_be_running = false, any_was_placed = false;
    for (size_t i = 0; i < decision->dismissal_count; i++) {
        const struct dismissal *dismissal = &decision->dismissals[i];
        any_was_placed |= seat_is_live(dismissal->seat);
        may_be_running |= dismissal->loss == LOSS_EVICTED || dismissal->loss == LOSS_SILENT;
        /* A process whose connection has closed is usually ending, and gets the time to show its own exit status. */
        if (dismissal->loss == LOSS_DIED && seat_is_launched(dismissal->seat) && !dismissal->seat->record->exited)
            job->kill_at = job->core->now + job->core->settings.dead_ms;
        seat_dismiss(dismissal->seat, dismissal->loss, dismissal->cause);
    }
    if (any_was_placed)
        job_save(job);
    return any_was_placed && may_be_running;
}

static void lose_part(struct job *job, struct part *part)
{
    Wire__Cause *cause = part_explain_loss(job, part);
    if (!part->record->lost)
        core_log(job->core, LOG_WARNING, job, -1, "%s", cause->message);
    if (part->client) {
        standing_tell_given_up(part->client, 0, job);
        watch_stop(part->client, WATCH_LAUNCHER);
    }
    if (job->record->parts_started)
        note_loss_of_part(job, part, cause);
    else
        part_remove(job, part);
    frame_free(cause);
}

static void carry_out_action(struct job *job, const struct decision *decision)
{
    switch (decision->action) {
    case ACTION_WAIT:
        break;
    case ACTION_ASK_FOR_FILES:
        job->lister = decision->lister;
        standing_tell_worker(job->lister, 0);
        break;
    case ACTION_ANNOUNCE:
        job->announced = decision->announcement;
        standing_tell_workers(job);
        break;
    case ACTION_OPEN_GENERATION:
        generation_open(job);
        break;
    case ACTION_END_GENERATION:
        generation_end(job, decision->cause);
        break;
    case ACTION_FINISH:
        job_finish(job);
        break;
    case ACTION_START_PARTS:
        parts_assign_ranks(job);
        standing_tell_launchers(job);
        break;
    case ACTION_LOSE_PART:
        lose_part(job, decision->part);
        break;
    case ACTION_END_JOB:
        job_end(job, decision->outcome, decision->cause);
        break;
    }
}

core_time job_settle(struct job *job)
{
    bool has_processes_to_kill = job->kill_at && job->core->now >= job->kill_at;
    if (has_processes_to_kill)
        job->kill_at = 0;
    if (job_is_open(job))
        observe(job);
    while (job_is_open(job)) {
        struct decision decision = job_decide(job, &job->core->settings, job->core->now);
        if (!decision_is_made(&decision)) {
            if (has_processes_to_kill)
                standing_tell_launchers(job);
            return decision.until;
        }
        has_processes_to_kill |= carry_out_dismissals(job, &decision);
        carry_out_action(job, &decision);
        decision_free(&decision);
    }
    return CORE_NEVER;
}
