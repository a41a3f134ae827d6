#include "daemon/core/job/exits.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/part.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"

/* Whether the program itself says that it failed. */
static bool has_error_status(const Wire__Exited *exited)
{
    return *exited->failure && !exited->signalled;
}

static void note_exit_of_seat(struct seat *seat, const Wire__Exited *exited)
{
    bool failed = *exited->failure;
    char label[TEXT_LABEL];
    Wire__Cause *cause = cause_new(CODE_LOST, seat->record->rank, "%s %s", seat_label(seat, label),
                                   failed ? exited->failure : "exited without calling coord_leave");
    bool unseen = seat->contact == CONTACT_UNSEEN || seat->contact == CONTACT_MISSING;
    /* A launcher passes a Leave on before the exit, so only a worker that cannot tell it may have left unheard. */
    bool may_have_left = unseen && !seat->record->identity->tells_launcher;
    if (seat_is_live(seat) && may_have_left && !failed && !seat->fault)
        seat_set_state(seat, SEAT_LEFT);
    if (seat->state == SEAT_LOST && seat->loss == LOSS_SILENT)
        seat->loss = LOSS_EVICTED;
    else if (seat->state == SEAT_LOST && seat->loss == LOSS_DIED && has_error_status(exited))
        seat->loss = LOSS_GAVE_UP;
    if (failed && seat->state != SEAT_RETIRED)
        set_text(&seat->record->detail, cause->message);
    seat->record->exited = true;
    if (seat->state != SEAT_WAITING)
        seat_save(seat);
    seat_note_fault(seat, has_error_status(exited) ? LOSS_GAVE_UP : LOSS_DIED, cause);
}

enum seat_state note_exit_of_worker(struct job *job, const Wire__Exited *exited)
{
    enum seat_state gone = job->record->exits.data[exited->rank] == PROCESS_RETIRED ? SEAT_RETIRED : SEAT_LOST;
    for (struct seat *seat = job->seats; seat; seat = seat->hh.next) {
        if (seat_process(seat) != (int)exited->rank || seat->record->exited)
            continue;
        note_exit_of_seat(seat, exited);
        if (seat->state == SEAT_LEFT || seat->state == SEAT_RETIRED)
            gone = seat->state;
    }
    return gone;
}

static void note_failed_process(struct job *job, const Wire__Exited *exited, bool had_left)
{
    Wire__Cause *cause = cause_new(CODE_LOST, (int)exited->rank, "rank %u %s", exited->rank, exited->failure);
    bool died_after_the_work = exited->signalled && job->record->finished && !policy_fails(job);
    if (had_left && !died_after_the_work) /* its program says that the result is bad */
        job_note_fatal(job, cause);
    else if (policy_fails(job))
        job_note_failure(job, cause);
    else if (!job->generation && !job->record->cause) /* the first cause, should the job never form */
        job->record->cause = cause;
    else
        frame_free(cause);
}

/* Each launcher counts its own, so that a report that comes twice is counted once. */
static uint64_t count_restarts(struct job *job, const Wire__Exited *exited)
{
    Wire__Part *own = part_of_rank(job, exited->rank);
    if (!own)
        return (uint64_t)exited->restarts + 1;
    own->restarts = exited->restarts + 1;
    uint64_t restarts = 0;
    for (const struct part *part = job->parts; part; part = part->next)
        restarts += part->record->restarts;
    return restarts;
}

void note_exit(struct job *job, const Wire__Exited *exited, Wire__Standing *answer)
{
    enum seat_state gone = note_exit_of_worker(job, exited);
    bool failed = *exited->failure && gone != SEAT_RETIRED;
    if (failed)
        note_failed_process(job, exited, gone == SEAT_LEFT);
    bool was_never_a_worker = !job->generation && !failed;
    answer->retired = gone == SEAT_RETIRED;
    answer->restart = policy_replaces(job) && gone != SEAT_LEFT && !was_never_a_worker && !job->record->finished;
    if (answer->restart) {
        uint64_t restarts = count_restarts(job, exited), retirements = job->record->retirements;
        job->launcher_restarts = restarts > retirements ? restarts - retirements : 0;
    } else {
        job->record->exits.data[exited->rank] = failed ? PROCESS_FAILED : PROCESS_SUCCEEDED;
    }
    job_advance_revision(job);
    job_save(job);
}

void note_loss_of_part(struct job *job, struct part *part, const Wire__Cause *cause)
{
    Wire__Part *record = part->record;
    char failure[LIMIT_MESSAGE] = "";
    text_append(failure, sizeof failure, "was lost: %s", cause->message);
    Wire__Exited exited = WIRE__EXITED__INIT;
    exited.failure = failure;
    exited.signalled = true;
    for (exited.rank = record->first_rank; exited.rank < record->first_rank + record->count; exited.rank++) {
        exited.restarts = record->restarts;
        if (!process_has_ended(job, exited.rank))
            note_exit(job, &exited, &(Wire__Standing)WIRE__STANDING__INIT);
    }
    record->lost = true;
    part->since = job->core->now;
    job_save(job);
}
