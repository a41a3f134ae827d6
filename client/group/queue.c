#include "client/group/queue.h"

#include "client/base/background.h"
#include "client/base/error.h"
#include "client/group/all_to_all.h"
#include "client/group/group.h"
#include "client/group/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct started_call {
    struct started_call *prev, *next;
    coord_request *request;
    struct all_to_all *all_to_all; /* if not NULL, it runs in place of `call` */
    struct collective call;
    size_t counts[]; /* if the call is uneven */
};

struct queue {
    coord_group *group;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work, is_empty;
    struct started_call *pending; /* the first stays here while it runs */
    bool closing;
};

/* After a failure the calls that follow fail at once, each with the generation's first cause. */
static void *run_calls(void *argument)
{
    struct queue *queue = argument;
    coord_group *group = queue->group;
    pthread_mutex_lock(&queue->lock);
    while (queue->pending || !queue->closing) {
        struct started_call *first = queue->pending;
        if (!first) {
            pthread_cond_wait(&queue->has_work, &queue->lock);
            continue;
        }
        pthread_mutex_unlock(&queue->lock);
        coord_status status = first->all_to_all ? all_to_all_run(group, first->all_to_all, first->call.awaited)
                                                : worker_run(group->worker, &group->links, group->generation,
                                                             &first->call, WHILE_WORKING);
        request_finish(first->request, status, COORD_ANY_RANK);
        pthread_mutex_lock(&queue->lock);
        DL_DELETE(queue->pending, first);
        free(first->all_to_all);
        free(first);
        if (!queue->pending)
            pthread_cond_signal(&queue->is_empty);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

static coord_status queue_open(coord_group *group)
{
    struct queue *queue = malloc(sizeof *queue);
    if (!queue)
        return fail_memory();
    *queue = (struct queue){.group = group,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .has_work = PTHREAD_COND_INITIALIZER,
                            .is_empty = PTHREAD_COND_INITIALIZER};
    int error = thread_start(&queue->thread, run_calls, queue);
    if (error) {
        free(queue);
        errno = error;
        return fail(COORD_ERR_SYSTEM, "cannot start a thread for non-blocking collectives: %m");
    }
    group->queue = queue;
    return COORD_OK;
}

/* With a new request. NULL if memory ran out. */
static struct started_call *copy_call(const coord_group *group, const struct collective *call)
{
    size_t counts_size = call->counts ? group->size * sizeof *call->counts : 0;
    struct started_call *started = malloc(sizeof *started + counts_size);
    if (!started || !(started->request = request_new(group_timeline(group), ACTIVITY_MOVING))) {
        free(started);
        return NULL;
    }
    started->call = *call;
    started->call.awaited = request_awaited(started->request);
    if (call->counts)
        started->call.counts = memcpy(started->counts, call->counts, counts_size);
    return started;
}

/* Takes over `all_to_all`, unless it fails. */
static coord_status append(coord_group *group, const struct collective *call, struct all_to_all *all_to_all,
                           coord_request **request)
{
    coord_status status;
    if (!group->queue && (status = queue_open(group)))
        return status;
    struct started_call *started = copy_call(group, call);
    if (!started)
        return fail_memory();
    started->all_to_all = all_to_all;
    *request = started->request;
    struct queue *queue = group->queue;
    pthread_mutex_lock(&queue->lock);
    DL_APPEND(queue->pending, started);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->has_work);
    return COORD_OK;
}

coord_status queue_start(coord_group *group, const struct collective *call, coord_request **request)
{
    coord_status status;
    if ((status = worker_check_process(group->worker)) || (status = team_check(call, group->rank, group->size)))
        return status;
    return append(group, call, NULL, request);
}

coord_status queue_start_all_to_all(coord_group *group, const coord_call *call, coord_request **request)
{
    struct all_to_all *plan = NULL;
    coord_status status;
    if ((status = worker_check_process(group->worker)) || (status = all_to_all_plan(group, call, &plan)) ||
        (status = append(group, &(struct collective){0}, plan, request)))
        free(plan);
    return status;
}

void queue_drain(coord_group *group)
{
    if (worker_is_inherited(group->worker))
        return; /* the thread is the parent's, and the call that follows says so */
    struct queue *queue = group->queue;
    pthread_mutex_lock(&queue->lock);
    struct timeline *timeline = queue->pending ? group_timeline(group) : NULL;
    timeline_enter(timeline, ACTIVITY_MOVING);
    while (queue->pending)
        pthread_cond_wait(&queue->is_empty, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
    timeline_leave(timeline, ACTIVITY_MOVING);
}

void queue_close(coord_group *group)
{
    struct queue *queue = group->queue;
    if (!queue)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->has_work);
    pthread_join(queue->thread, NULL);
    pthread_cond_destroy(&queue->has_work);
    pthread_cond_destroy(&queue->is_empty);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
    group->queue = NULL;
}
