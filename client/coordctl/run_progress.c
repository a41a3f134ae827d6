#include "client/coordctl/run_progress.h"

#include "client/base/clock.h"
#include "client/coordctl/coordctl.h"
#include "client/coordctl/timing_text.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    UPDATE_MS = 1000, /* the usual time between heartbeats; a job that ends sooner shows no line */
    ANSWER_MS = 500,  /* for which the workers' processes go unwatched */
};

void run_progress_start(struct run_progress *progress, struct session *session, struct relay *relay, uint64_t job)
{
    int64_t due = relay_can_show_status(relay) ? clock_ms() + UPDATE_MS : NO_DEADLINE;
    *progress = (struct run_progress){session, relay, job, due};
}

/* NULL if there is no answer. */
static Wire__Reply *ask(const struct run_progress *progress)
{
    Wire__StatusRequest status = WIRE__STATUS_REQUEST__INIT;
    status.id = progress->job;
    status.page = UINT64_MAX; /* past the last worker, which leaves the job's summary */
    Wire__Reply *reply = NULL;
    if (session_is_connected(progress->session))
        session_call(progress->session, &(Wire__Request)CTL_REQUEST(STATUS, status, &status), clock_ms() + ANSWER_MS,
                     -1, &reply);
    if (reply && reply->body_case == WIRE__REPLY__BODY_STATUS && reply->status->n_jobs == 1)
        return reply;
    frame_free(reply);
    return NULL;
}

static void add_part(char line[RELAY_STATUS], const char *text, const char *suffix)
{
    if (*text)
        text_append(line, RELAY_STATUS, ", %s%s", text, suffix);
}

/* What matters most comes first, since a narrow terminal cuts the end off. */
static void describe(const Wire__JobStatus *job, char line[RELAY_STATUS])
{
    text_append(line, RELAY_STATUS, "job %" PRIu64 ": %s", job->id,
                short_time((uint64_t)(1000 * job->timing->seconds)).text);
    add_part(line, strcmp(job->state, "running") ? job->state : "", "");
    add_part(line, progress_text(job->progress).text, "");
    add_part(line, time_left_text(job->timing).text, " left");
    add_part(line, rate_text(job->timing).text, "");
}

void run_progress_update(struct run_progress *progress)
{
    if (clock_left(progress->due))
        return;
    char line[RELAY_STATUS] = "";
    Wire__Reply *reply = ask(progress);
    if (reply && reply->status->jobs[0]->timing)
        describe(reply->status->jobs[0], line);
    frame_free(reply);
    relay_set_status(progress->relay, line);
    progress->due = clock_ms() + UPDATE_MS;
}

void run_progress_stop(struct run_progress *progress)
{
    if (progress->due != NO_DEADLINE)
        relay_set_status(progress->relay, "");
    progress->due = NO_DEADLINE;
}

void run_progress_finish(struct run_progress *progress, int notes_fd)
{
    run_progress_stop(progress);
    Wire__Reply *reply = relay_can_show_status(progress->relay) ? ask(progress) : NULL;
    const Wire__Timing *timing = reply ? reply->status->jobs[0]->timing : NULL;
    char text[LIMIT_MESSAGE];
    if (timing && timing->finding)
        dprintf(notes_fd, "%s\n",
                text_printable(text, sizeof text, timing->finding->message, strlen(timing->finding->message)));
    frame_free(reply);
}
