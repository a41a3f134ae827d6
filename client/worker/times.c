/* What a worker tells the daemon of its time and its work. All counts run from its joining, so a lost report loses
 * nothing. */
#include "client/worker/state.h"

struct timeline *worker_timeline(const struct worker *worker)
{
    return worker->timeline;
}

void worker_count_sent(struct worker *worker, uint64_t bytes)
{
    worker->message_bytes += bytes;
}

static void count_collectives(const struct worker *worker, Wire__Times *times)
{
    times->operations = worker->closed_teams_operations;
    times->bytes_moved = worker->closed_teams_bytes + worker->message_bytes;
    const struct group_links *links = worker->generation ? worker->generation->groups : NULL;
    for (; links; links = links->next) {
        struct team_progress progress = {0};
        if (links->team)
            team_progress(links->team, &progress);
        times->operations += progress.operations;
        times->bytes_moved += progress.bytes;
    }
}

Wire__Times *worker_report_times(struct worker *worker, Wire__Times *times)
{
    struct timeline_totals totals;
    if (!timeline_read(worker->timeline, &totals))
        return NULL;
    wire__times__init(times);
    times->computing = totals.seconds[ACTIVITY_COMPUTING];
    times->reading = totals.seconds[ACTIVITY_READING];
    times->waiting = totals.seconds[ACTIVITY_WAITING];
    times->moving = totals.seconds[ACTIVITY_MOVING];
    times->committing = totals.seconds[ACTIVITY_COMMITTING];
    times->recovering = totals.seconds[ACTIVITY_RECOVERING];
    times->without_core = totals.seconds_without_core;
    count_collectives(worker, times);
    for (int slot = 0; slot < ATTACHMENT_SLOTS; slot++)
        if (worker->attachments[slot].object && worker->attachments[slot].kind->count)
            worker->attachments[slot].kind->count(worker->attachments[slot].object, times);
    return times;
}
