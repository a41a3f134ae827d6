#include "daemon/core/job/revision.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "proto/codes.h"

#include <inttypes.h>

void job_mark_restored(struct job *job)
{
    Wire__StoredJob *record = job->record;
    /* If an earlier restore is not confirmed yet, workers must still be compared with that older back-up. */
    if (!record->unconfirmed)
        record->revision_in_backup = record->revision;
    for (struct seat *seat = job->seats; seat; seat = seat->hh.next) {
        if (!seat_is_live(seat) || seat->record->unconfirmed)
            continue;
        seat->record->unconfirmed = true;
        record->unconfirmed++;
        seat_save(seat);
    }
    job_save(job);
}

bool job_is_behind(const struct job *job, const struct core_client *client)
{
    bool is_from_before_restore = client->revision <= job->core->counters->fresh_above;
    return client->revision > (is_from_before_restore ? job->record->revision_in_backup : job->record->revision);
}

void seat_confirm(struct seat *seat)
{
    if (!seat->record->unconfirmed || !seat->client->keeps_revision)
        return;
    seat->record->unconfirmed = false;
    seat->job->record->unconfirmed--;
    seat_save(seat);
    job_save(seat->job);
}

static bool all_may_still_confirm(const struct job *job)
{
    uint32_t expected = 0;
    for (const struct seat *seat = job->seats; seat; seat = seat->hh.next)
        expected += seat->record->unconfirmed && seat_is_live(seat) && seat->contact == CONTACT_UNSEEN;
    return expected == job->record->unconfirmed;
}

bool job_withhold_shared(const struct seat *asker, const Wire__Request *request)
{
    const struct job *job = asker->job;
    if (!job->record->unconfirmed)
        return false;
    Wire__Reply later = WIRE__REPLY__INIT;
    later.ask_again = true;
    if (all_may_still_confirm(job))
        core_reply(asker->client, request, &later);
    else
        core_refuse(asker->client, request, CODE_NO_JOB,
                    "the daemon was restored from a back-up, and the shared state of job %" PRIu64 " may be out of "
                    "date: a worker that could tell has gone, or is of a release before 0.3.0",
                    job->id);
    return true;
}
