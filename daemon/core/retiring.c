#include "daemon/core/retiring.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/table.h"
#include "daemon/core/plan/input.h"
#include "proto/codes.h"

static void note_bound_input(struct seat *seat)
{
    const struct input *input = seat->job->input;
    seat->host_has_input = input && input_is_bound_to(input, seat->record->identity->host);
}

void seat_note_retire(struct seat *seat, bool asks)
{
    if (!asks || seat->asks_to_retire || !seat_is_live(seat))
        return;
    seat->asks_to_retire = true;
    note_bound_input(seat);
    job_mark_changed(seat->job);
}

void job_note_drains(struct job *job)
{
    for (struct seat *seat = job->seats; seat; seat = seat->hh.next) {
        const char *host = seat->record->identity->host;
        bool drained = job_is_drained_from(job, host);
        if (drained == seat->host_is_drained)
            continue;
        seat->host_is_drained = drained;
        note_bound_input(seat);
        if (drained && seat->state == SEAT_WAITING)
            seat_note_fault(seat, LOSS_EVICTED, cause_new(CODE_REFUSED, -1, "host %s is drained", host));
        job_mark_changed(job);
    }
}
