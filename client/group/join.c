/* The job's own group, from coord_join to coord_leave. */
#include "client/base/error.h"
#include "client/group/group.h"
#include "client/group/messages.h"

#include <stdlib.h>

static void take_place(coord_group *group, const struct worker_place *place)
{
    group->generation = place->generation;
    group->rank = place->rank;
    group->size = place->size;
    group->layout = place->layout;
    group->splits = 0;
}

coord_status coord_join(const coord_options *options, coord_group **group)
{
    if (!group)
        return fail(COORD_ERR_ARGUMENT, "coord_join needs a place for the group");
    *group = NULL;
    coord_group *job = malloc(sizeof *job);
    if (!job)
        return fail_memory();
    *job = (coord_group){.job = job, .subgroups_lock = PTHREAD_MUTEX_INITIALIZER};
    struct worker_place place;
    coord_status status = error_note_join(worker_join(options, &job->links, &job->worker, &place));
    if (status) {
        free(job);
        return status;
    }
    take_place(job, &place);
    *group = job;
    return COORD_OK;
}

/* Waits for the started collectives of the job's group and its subgroups, whose links are about to close. */
static void close_queues(coord_group *job)
{
    pthread_mutex_lock(&job->subgroups_lock);
    for (coord_group *group = job; group; group = group->next)
        queue_close(group);
    pthread_mutex_unlock(&job->subgroups_lock);
}

coord_status group_recover(coord_group *group, uint64_t *final_commit)
{
    worker_end_generation(group->worker);
    close_queues(group);
    messages_end(group);
    struct worker_place place;
    coord_status status = worker_recover(group->worker, &group->links, &place, final_commit);
    if (!status)
        take_place(group, &place);
    return status;
}

coord_status coord_leave(coord_group *group)
{
    if (!group || worker_is_inherited(group->worker))
        return COORD_OK;
    if (group != group->job) {
        queue_close(group);
        subgroup_free(group);
        return COORD_OK;
    }
    close_queues(group);
    messages_end(group);
    coord_status status = worker_leave(group->worker);
    pthread_mutex_destroy(&group->subgroups_lock);
    for (coord_group *next; group; group = next) {
        next = group->next;
        free(group->job_ranks);
        free(group);
    }
    return status;
}

void coord_abort(coord_group *group, const char *message)
{
    if (group)
        worker_abort(group->worker, COORD_ERR_ABORTED, "aborted", message ? message : "");
}

void coord_abort_job(coord_group *group, const char *message)
{
    if (group)
        worker_abort(group->worker, COORD_ERR_INPUT, "aborted", message ? message : "");
}

void coord_interrupt(coord_group *group)
{
    if (group)
        worker_interrupt(group->worker);
}

void coord_retire(coord_group *group)
{
    if (group)
        worker_retire(group->worker);
}

int coord_rank(const coord_group *group)
{
    return group ? group->rank : -1;
}

int coord_size(const coord_group *group)
{
    return group ? group->size : 0;
}

uint64_t coord_job_id(const coord_group *group)
{
    return group ? worker_job_id(group->worker) : 0;
}
