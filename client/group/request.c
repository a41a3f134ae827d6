#include "client/group/request.h"

#include "client/base/clock.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "proto/limits.h"

#include <errno.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

struct coord_request {
    unsigned forks; /* fork_count() in the process that started it */
    atomic_bool awaited, done;
    struct attention attention;
    struct timeline *timeline;
    enum activity activity;
    sem_t released; /* posted as the finishing thread's last use of the request */
    coord_status status;
    int rank;
    char error[LIMIT_MESSAGE];
};

coord_request *request_new(struct timeline *timeline, enum activity activity)
{
    coord_request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    request->forks = fork_count();
    request->timeline = timeline_hold(timeline);
    request->activity = activity;
    atomic_init(&request->awaited, false);
    atomic_init(&request->done, false);
    atomic_init(&request->attention.blocked_at, 0);
    atomic_init(&request->attention.polled_at, 0);
    sem_init(&request->released, 0, 0);
    return request;
}

void request_free(coord_request *request)
{
    timeline_release(request->timeline);
    sem_destroy(&request->released);
    free(request);
}

void request_finish(coord_request *request, coord_status status, int rank)
{
    request->status = status;
    request->rank = rank;
    if (status)
        snprintf(request->error, sizeof request->error, "%s", coord_last_error());
    atomic_store(&request->done, true);
    sem_post(&request->released);
}

const atomic_bool *request_awaited(const coord_request *request)
{
    return &request->awaited;
}

const struct attention *request_attention(const coord_request *request)
{
    return &request->attention;
}

int coord_test(const coord_request *request)
{
    if (!request || atomic_load(&request->done) || request->forks != fork_count())
        return true;
    atomic_store(&((coord_request *)request)->attention.polled_at, clock_ms());
    return false;
}

/* It needs no deadline of its own: the call has one, and an interrupt or the generation's end ends the call. */
coord_status coord_wait(coord_request *request, int *rank)
{
    if (!request)
        return fail(COORD_ERR_ARGUMENT, "coord_wait needs a request, and coord_start gave none");
    if (request->forks != fork_count())
        return fail(COORD_ERR_ARGUMENT, "the request belongs to the parent process: it does not survive fork");
    atomic_store(&request->awaited, true);
    atomic_store(&request->attention.blocked_at, clock_ms());
    struct timeline *timeline = atomic_load(&request->done) ? NULL : request->timeline;
    timeline_enter(timeline, request->activity);
    while (sem_wait(&request->released) && errno == EINTR)
        ;
    timeline_leave(timeline, request->activity);
    coord_status status = request->status ? fail(request->status, "%s", request->error) : COORD_OK;
    if (rank)
        *rank = request->rank;
    request_free(request);
    return status;
}
