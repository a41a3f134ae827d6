#include "daemon/core/watch.h"

#include "daemon/core/standing.h"
#include "daemon/core/status.h"
#include "proto/frame.h"

#include <utlist.h>

void watch_stop(struct core_client *client, enum watch_kind kind)
{
    struct watch *watch = &client->watches[kind];
    if (!watch->job)
        return;
    if (kind == WATCH_LAUNCHER)
        watch->job->heard = watch->job->core->now;
    if (watch->part) {
        watch->part->client = NULL;
        watch->part->heard = watch->job->core->now;
        watch->part = NULL;
    }
    DL_DELETE(watch->job->watches[kind], watch);
    watch->job = NULL;
}

void watch_start(struct core_client *client, enum watch_kind kind, struct job *job, uint64_t request)
{
    watch_stop(client, kind);
    struct watch *watch = &client->watches[kind];
    *watch = (struct watch){.job = job, .client = client, .request = request};
    DL_APPEND(job->watches[kind], watch);
    if (kind == WATCH_LAUNCHER) {
        job->launcher_seen = true;
        job->heard = job->core->now;
    }
}

void watch_send_outcome(struct core_client *client, uint64_t id, const struct job *job)
{
    Wire__JobStatus *summary = job_summarise(job);
    Wire__Status status = WIRE__STATUS__INIT;
    status.daemon = (Wire__DaemonStatus *)job->core->settings.daemon;
    status.jobs = &summary;
    status.n_jobs = 1;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.body_case = WIRE__REPLY__BODY_STATUS;
    reply.status = &status;
    client->send(client->connection, &reply);
    frame_free(summary);
}

void watch_release_all(struct job *job)
{
    standing_tell_launchers(job);
    for (int kind = 0; kind < WATCH_KINDS; kind++) {
        struct watch *watch, *next;
        DL_FOREACH_SAFE (job->watches[kind], watch, next) {
            if (kind == WATCH_WAIT)
                watch_send_outcome(watch->client, watch->request, job);
            watch_stop(watch->client, kind);
        }
    }
}
