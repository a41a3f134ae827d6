/* What the library's features may use of a group. */
#ifndef CLIENT_GROUP_GROUP_H
#define CLIENT_GROUP_GROUP_H

#include "client/group/queue.h"
#include "client/worker/worker.h"

#include <coordclient.h>
#include <pthread.h>
#include <stdbool.h>

/* Where a sync schedule has stopped the program, which tells what a commit there could lose. */
enum sync_place {
    SYNC_NONE,
    SYNC_AFTER_ROW, /* perhaps in the middle of a batch */
    SYNC_BEFORE_ROW /* some rank has read a record that it has not used yet */
};

struct coord_group {
    struct worker *worker;
    coord_group *job; /* the job's own group, which may be this one */
    struct group_links links;
    uint32_t generation;
    int rank, size;
    int *job_ranks;    /* of a subgroup's ranks; NULL in the job's own group */
    uint64_t splits;   /* made of this group so far */
    uint64_t meetings; /* grows with each coord_subgroup of it, to the same number on all the members */
    coord_reducer *reducer;
    size_t unit;
    void *context;
    struct queue *queue; /* NULL until a collective is started */

    /* In the job's own group only. */
    uint64_t layout; /* see struct worker_place */
    enum sync_place sync_place;
    pthread_mutex_t subgroups_lock;

    coord_group *next; /* the job's own group, and then its subgroups of every generation */
};

/* Runs a collective, after those that were started. A failure ends the generation, and the result is the generation's
 * first cause. */
static inline coord_status group_run_while(coord_group *group, const struct collective *call,
                                           enum worker_activity activity)
{
    if (group->queue)
        queue_drain(group);
    return worker_run(group->worker, &group->links, group->generation, call, activity);
}

static inline coord_status group_run(coord_group *group, const struct collective *call)
{
    return group_run_while(group, call, WHILE_WORKING);
}

/* Ends the generation for everyone with this thread's last error as the cause, unless it has ended already. Returns
 * the first cause. For failures after which the ranks would be out of step. */
static inline coord_status group_fail(coord_group *group, coord_status status)
{
    return worker_fail(group->worker, WHILE_WORKING, status, NULL);
}

/* COORD_OK while the group's generation lasts; after that, its first cause. */
static inline coord_status group_check(coord_group *group)
{
    return worker_check(group->worker, group->generation);
}

static inline struct timeline *group_timeline(const coord_group *group)
{
    return worker_timeline(group->worker);
}

/* worker_recover for the job's own group, whose rank and size may change. */
coord_status group_recover(coord_group *group, uint64_t *final_commit);

/* coord_split with COORD_COLOUR_HOST, but as one node even where COORD_TRANSPORT is tcp. */
coord_status group_split_shared(coord_group *group, coord_group **subgroup);

void subgroup_free(coord_group *group);

#endif
