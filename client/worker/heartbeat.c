/* A worker's heartbeat, which carries its whole state and progress. */
#include "client/worker/state.h"

static void report_progress(struct worker *worker, const struct group_links *links, Wire__Progress *report)
{
    struct team_progress progress;
    team_progress(links->team, &progress);
    tree_note_progress(&links->tree, &worker->machine, progress.operations);
    wire__progress__init(report);
    report->group = links->id;
    report->operations = progress.operations;
    report->call = (char *)progress.call;
    report->waiting_ms = links->timed_out ? worker->settings.timeout_ms : progress.waiting_ms;
}

/* The heartbeat borrows from `report` and the generation. */
static void report_messages(struct worker *worker, struct exchange_report *report, Wire__Heartbeat *heartbeat)
{
    struct generation *generation = worker->generation;
    if (!generation)
        return;
    heartbeat->left_groups = generation->departures.groups;
    heartbeat->n_left_groups = generation->departures.count;
    if (generation->exchange)
        exchange_report(generation->exchange, report, heartbeat);
}

void worker_post_heartbeat(struct worker *worker, struct session *session)
{
    Wire__Progress reports[LIMIT_SUBGROUPS + 1], *groups[LIMIT_SUBGROUPS + 1];
    struct exchange_report messages;
    Wire__Times times;
    size_t count = 0;
    worker_lock(worker);
    for (const struct group_links *links = first_group(worker); links; links = links->next)
        if (links->team) {
            groups[count] = &reports[count];
            report_progress(worker, links, groups[count++]);
        }
    struct machine_message message;
    const Wire__Request *request = machine_heartbeat(&worker->machine, &message);
    if (request) {
        request->heartbeat->groups = groups;
        request->heartbeat->n_groups = count;
        request->heartbeat->times = worker_report_times(worker, &times);
        report_messages(worker, &messages, request->heartbeat);
        for (int slot = 0; slot < ATTACHMENT_SLOTS; slot++)
            if (worker->attachments[slot].object && worker->attachments[slot].kind->report)
                worker->attachments[slot].kind->report(worker->attachments[slot].object, request->heartbeat);
        session_post(session, request, false);
    }
    worker_unlock(worker);
}
