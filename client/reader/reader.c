/* The public reader: a walk over one split after another.
 *
 * The first reader on a split owns the share's cursor, which commits keep. A second reader on that split has a
 * cursor and a route of its own, and always reads the split of a whole pass. */
#include "client/reader/reader_state.h"

#include <stdlib.h>

#define WHOLE_PASS (UINT64_C(1) << 63) /* later than any pass that was partly read before a recovery */
#define NO_EPOCH UINT64_MAX

struct walk_setting reader_setting(coord_reader *reader, uint32_t task)
{
    struct share *share = reader->share;
    struct share_split *shared = &share->splits[task];
    struct private_split *own = &reader->own[task - reader->first_task];
    if (own->is_used)
        return (struct walk_setting){&share->catalog, &own->route,  &own->cursor,
                                     &own->anchors,   &share->lock, share->timeline};
    return (struct walk_setting){&share->catalog,  &shared->route, &shared->cursor,
                                 &shared->anchors, &share->lock,   share->timeline};
}

void reader_enter(coord_reader *reader, uint32_t task)
{
    reader->task = task;
    if (task == reader->end_task)
        return;
    walk_start(&reader->walk, reader_setting(reader, task));
    reader->reported = reader_owns(reader, task) ? &reader->share->splits[task] : NULL;
}

/* Closes its files, so that the next call starts from the cursors. */
static void let_go(coord_reader *reader)
{
    walk_stop(&reader->walk);
    stream_close(&reader->line_counter);
    reader->last.data = NULL;
    reader->batch.count = reader->rows.count = 0;
    reader->reading_epoch = NO_EPOCH;
}

/* With the lock held. */
static coord_status make_routes(coord_reader *reader)
{
    struct share *share = reader->share;
    coord_status status = COORD_OK;
    for (uint32_t task = reader->first_task; !status && task < reader->end_task; task++) {
        struct private_split *own = &reader->own[task - reader->first_task];
        own->cursor = (struct cursor){.pass = WHOLE_PASS + reader->rewinds};
        status = own->is_used ? schedule_route(share->schedule, &share->catalog, own->cursor.pass,
                                               share->first_split + task, &own->route)
                              : share_make_route(share, task);
    }
    return status;
}

coord_status reader_catch_up(coord_reader *reader)
{
    struct share *share = reader->share;
    if (reader->epoch == share->epoch)
        return COORD_OK;
    let_go(reader);
    pthread_mutex_lock(&share->lock);
    coord_status status = share_load(share);
    if (!status && !(status = make_routes(reader))) {
        reader->epoch = share->epoch;
        reader->run = ++share->runs;
        reader->records_given = reader->records_consumed = 0;
    }
    pthread_mutex_unlock(&share->lock);
    if (status)
        return status;
    reader->bookmark = (struct bookmark){.task = reader->first_task};
    reader_enter(reader, reader->first_task);
    return COORD_OK;
}

/* Only a reader that has begun to read takes part in --balance. */
coord_status reader_begin_schedule(coord_reader *reader)
{
    struct share *share = reader->share;
    reader->has_read = true;
    coord_status status = reader_catch_up(reader);
    if (status)
        return status;
    reader->reading_epoch = reader->epoch;
    if (reader->is_second)
        return COORD_OK;
    struct share_split *first = &share->splits[reader->first_task];
    pthread_mutex_lock(&share->lock);
    first->reader_splits = reader->end_task - reader->first_task;
    first->pace.done = 0;
    for (uint32_t i = 0; i < first->reader_splits; i++)
        first->pace.done += first[i].bytes_read;
    pthread_mutex_unlock(&share->lock);
    return COORD_OK;
}

/* ---- Opening ---- */

int coord_split_count(const coord_group *group)
{
    return group ? (int)share_tasks(group) : 0;
}

/* `split` is NULL for all. If the generation has just been replaced, the splits come with the next coord_recover. */
static coord_status open_reader(coord_group *group, const int *split, coord_reader **result)
{
    if (result)
        *result = NULL;
    if (!group || !result)
        return null_argument(split ? "coord_reader_open_split" : "coord_reader_open");
    struct share *share;
    coord_status status = share_of(group, &share);
    if (status)
        return status;
    if (!share)
        return fail(COORD_ERR_ARGUMENT, "the job has no input to read; create it with --input");
    if (split && (*split < 0 || (uint32_t)*split >= share->tasks))
        return fail(COORD_ERR_ARGUMENT, "there is no split %d: each rank has %u (--tasks)", *split, share->tasks);
    uint32_t first = split ? (uint32_t)*split : 0, count = split ? 1 : share->tasks;
    coord_reader *reader = calloc(1, sizeof *reader + count * sizeof *reader->own);
    if (!reader)
        return fail_memory();
    pthread_mutex_lock(&share->lock);
    status = share_load(share);
    if (status && status != COORD_ERR_LOST) {
        pthread_mutex_unlock(&share->lock);
        free(reader);
        return status;
    }
    *reader = (coord_reader){
        share, first, first + count, .epoch = NO_EPOCH, .reading_epoch = NO_EPOCH, .restores = share->restores};
    for (uint32_t task = first; task < first + count; task++) {
        bool taken = share->splits[task].owned;
        share->splits[task].owned = true;
        reader->own[task - first].is_used = taken;
        reader->is_second |= taken;
    }
    share->readers++;
    timeline_count_readers(share->timeline, 1);
    share->second_readers += reader->is_second;
    pthread_mutex_unlock(&share->lock);
    *result = reader;
    return COORD_OK;
}

coord_status coord_reader_open(coord_group *group, coord_reader **reader)
{
    return open_reader(group, NULL, reader);
}

coord_status coord_reader_open_split(coord_group *group, int split, coord_reader **reader)
{
    return open_reader(group, &split, reader);
}

/* ---- Ending a pass ---- */

/* With the lock held. */
static void end_pass(coord_reader *reader)
{
    struct share *share = reader->share;
    for (uint32_t task = reader->first_task; task < reader->end_task; task++) {
        struct share_split *split = &share->splits[task];
        if (!reader_owns(reader, task))
            continue;
        split->bytes_skipped = split->bytes_total > split->bytes_read ? split->bytes_total - split->bytes_read : 0;
        share_place(share, task, (struct cursor){.pass = split->cursor.pass + 1});
    }
    reader->epoch = NO_EPOCH;
    reader->has_read = false;
    reader->restores = share->restores;
    reader->rewinds++;
}

coord_status coord_reader_rewind(coord_reader *reader)
{
    if (!reader)
        return null_argument(__func__);
    let_go(reader);
    pthread_mutex_lock(&reader->share->lock);
    end_pass(reader);
    pthread_mutex_unlock(&reader->share->lock);
    return COORD_OK;
}

/* A reader that only served to look at the header or the ranges has no pass to end. But a recovery may
 * have moved its cursors into a pass that an earlier reader had begun, and that pass must end. */
void coord_reader_close(coord_reader *reader)
{
    if (!reader)
        return;
    struct share *share = reader->share;
    let_go(reader);
    pthread_mutex_lock(&share->lock);
    if (reader->has_read || reader->restores != share->restores)
        end_pass(reader);
    for (uint32_t task = reader->first_task; task < reader->end_task; task++) {
        struct private_split *own = &reader->own[task - reader->first_task];
        if (!own->is_used)
            share->splits[task].owned = share->splits[task].commits_consumed = false;
        route_clear(&own->route);
        anchors_clear(&own->anchors);
    }
    share->readers--;
    timeline_count_readers(share->timeline, -1);
    share->second_readers -= reader->is_second;
    share_release(share);
    free(reader->batch.records);
    free(reader->batch.bytes);
    free(reader->rows.given);
    free(reader->rows.order);
    free(reader->rows.runs);
    free(reader);
}
