#include "client/base/clock.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/reader/share_state.h"
#include "client/reader/shuffle.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A query that goes over a worker's session. */
struct worker_query {
    struct input_query query;
    coord_group *group;
    enum worker_scope scope;
    int64_t deadline;
};

static coord_status call_daemon(void *context, const Wire__Request *request, Wire__Reply **reply)
{
    const struct worker_query *call = context;
    return worker_call(call->group->worker, request, call->scope, call->deadline, reply);
}

static struct input_query *begin_query(struct worker_query *call, coord_group *group, enum worker_scope scope)
{
    int64_t deadline = clock_ms() + worker_timeout_ms(group->worker);
    *call = (struct worker_query){{call_daemon, call, WIRE__INPUT_REQUEST__INIT, NULL}, group, scope, deadline};
    call->query.source = worker_source(group->worker);
    call->query.subject.job = coord_job_id(group);
    call->query.subject.generation = group->generation;
    return &call->query;
}

void share_release(struct share *share)
{
    bool unused = !share->group && !share->readers;
    pthread_mutex_unlock(&share->lock);
    if (!unused)
        return;
    pthread_mutex_destroy(&share->lock);
    pthread_mutex_destroy(&share->counts_lock);
    timeline_release(share->timeline);
    catalog_clear(&share->catalog);
    frame_free(share->schedule);
    for (uint32_t task = 0; task < share->tasks; task++) {
        route_clear(&share->splits[task].route);
        anchors_clear(&share->splits[task].anchors);
    }
    free(share->splits);
    free(share);
}

/* ---- Progress ---- */

/* For a change that does not come from reading, and so leaves the count of all bytes ever read as it is. */
static void set_bytes_read(struct share *share, struct share_split *split, uint64_t bytes)
{
    /* The child of a fork sends no heartbeats, but may have inherited the lock from the thread that does. */
    bool is_reported = share->forks == fork_count();
    if (is_reported)
        pthread_mutex_lock(&share->counts_lock);
    split->bytes_ever_offset += (int64_t)(split->bytes_read - bytes);
    split->bytes_read = bytes;
    if (is_reported)
        pthread_mutex_unlock(&share->counts_lock);
}

static void count_all_read(void *attachment, Wire__Times *times)
{
    struct share *share = attachment;
    pthread_mutex_lock(&share->counts_lock);
    for (const struct share_split *split = share->splits; split < share->splits + share->tasks; split++) {
        times->bytes_read += (uint64_t)MAX(split->bytes_ever_offset + (int64_t)split->bytes_read, 0);
        times->records_read += split->records_ever;
    }
    pthread_mutex_unlock(&share->counts_lock);
}

coord_status share_make_route(struct share *share, uint32_t task)
{
    struct share_split *split = &share->splits[task];
    if (split->has_route)
        return COORD_OK;
    coord_status status =
        schedule_route(share->schedule, &share->catalog, split->cursor.pass, share->first_split + task, &split->route);
    if (status)
        return status;
    route_claim_behind(&split->route, split->cursor);
    split->has_route = true;
    split->route_pass = split->cursor.pass;
    split->bytes_total = split->route.bytes;
    set_bytes_read(share, split, route_progress(&split->route, split->cursor));
    return COORD_OK;
}

void share_place(struct share *share, uint32_t task, struct cursor cursor)
{
    struct share_split *split = &share->splits[task];
    split->cursor = split->consumed = cursor;
    split->has_route = false;
    split->reader_splits = 0;
    split->batches_unseen = split->rows_unseen = 0;
    route_clear(&split->route);
    if (!share->schedule)
        return;
    const Wire__Stage *stage = schedule_stage(share->schedule, cursor.pass);
    /* The pass comes last, so that a heartbeat cannot report the new one with the bytes of the old. */
    set_bytes_read(share, split, 0);
    split->bytes_total = spans_bytes(spans_of(spans_view(stage->spans, stage->n_spans), share->first_split + task, 1));
    split->pass = share->schedule->first_pass + cursor.pass;
}

/* Reports the lowest pass of any split. Those that are further on have read it, but for what they skipped. */
static void report_progress(void *attachment, Wire__Heartbeat *heartbeat)
{
    struct share *share = attachment;
    heartbeat->bytes_given = share->bytes_given;
    heartbeat->bytes_taken = share->bytes_taken;
    heartbeat->could_balance = share->could_balance;
    if (share->generation != heartbeat->generation)
        return; /* a recovery has yet to share the input out again */
    heartbeat->has_share = true;
    heartbeat->net_bytes_given = share->net_bytes_given;
    const struct share_split *end = share->splits + share->tasks;
    heartbeat->pass = UINT64_MAX;
    for (const struct share_split *split = share->splits; split < end; split++) {
        uint64_t pass = split->pass;
        heartbeat->pass = MIN(heartbeat->pass, pass);
    }
    for (const struct share_split *split = share->splits; split < end; split++) {
        uint64_t pass = split->pass, total = split->bytes_total, skipped = split->bytes_skipped;
        heartbeat->bytes_total += total;
        if (pass == heartbeat->pass) {
            heartbeat->bytes_read += split->bytes_read;
            heartbeat->bytes_skipped += skipped;
        } else {
            heartbeat->bytes_read += total - MIN(skipped, total);
        }
    }
}

/* ---- The worker's share ---- */

uint32_t share_tasks(const coord_group *group)
{
    const Wire__InputSpec *input = worker_spec(group->worker)->input;
    if (!input)
        return 0;
    return input->tasks ? input->tasks : 1;
}

const char *share_unordering_option(const struct share *share)
{
    const Wire__InputSpec *input = worker_spec(share->group->worker)->input;
    if (input->shuffle)
        return "--shuffle";
    return input->balance ? "--balance" : NULL;
}

static void *make_share(void *group)
{
    uint32_t tasks = share_tasks(group);
    struct share_split *splits = aligned_alloc(_Alignof(struct share_split), tasks * sizeof *splits);
    struct share *share = splits ? malloc(sizeof *share) : NULL;
    if (!share) {
        free(splits);
        return NULL;
    }
    memset(splits, 0, tasks * sizeof *splits);
    *share = (struct share){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .group = group,
                            .timeline = timeline_hold(group_timeline(group)),
                            .forks = fork_count(),
                            .counts_lock = PTHREAD_MUTEX_INITIALIZER,
                            .tasks = tasks,
                            .splits = splits};
    return share;
}

static void detach_share(void *attachment)
{
    struct share *share = attachment;
    pthread_mutex_lock(&share->lock);
    share->group = NULL;
    share_release(share);
}

coord_status share_of(coord_group *group, struct share **share)
{
    static const struct attachment_kind kind = {ATTACHED_SHARE, make_share, detach_share, report_progress,
                                                .count = count_all_read};
    void *attachment = NULL;
    coord_status status =
        share_tasks(group) ? worker_attachment(group->worker, &kind, group->job, &attachment) : COORD_OK;
    *share = attachment;
    return status;
}

/* ---- Schedules ---- */

static coord_status cover(struct share *share, struct input_query *query, const Wire__Schedule *schedule,
                          uint64_t first_split)
{
    coord_status status = catalog_open(&share->catalog, query);
    for (size_t i = 0; !status && i < schedule->n_stages; i++) {
        struct spans spans = spans_view(schedule->stages[i]->spans, schedule->stages[i]->n_spans);
        status = catalog_cover(&share->catalog, query, spans_of(spans, first_split, share->tasks));
    }
    for (size_t i = 0; !status && i < schedule->n_moves; i++) {
        const Wire__Move *move = schedule->moves[i];
        if (move->to >= first_split && move->to < first_split + share->tasks)
            status = catalog_cover(&share->catalog, query, spans_view(move->spans, move->n_spans));
    }
    return status;
}

/* Takes over a schedule once the catalog covers this rank's part of it, and frees it otherwise. */
static coord_status adopt(struct share *share, struct input_query *query, Wire__Schedule *schedule, const void *cursors)
{
    uint64_t first_split = (uint64_t)share->group->rank * share->tasks;
    coord_status status = cover(share, query, schedule, first_split);
    frame_free(status ? schedule : share->schedule);
    if (status)
        return status;
    share->schedule = schedule;
    share->first_split = first_split;
    share->epoch++;
    share->net_bytes_given = 0;
    for (uint32_t task = 0; task < share->tasks; task++) {
        share->splits[task].bytes_skipped = 0;
        share_place(share, task, cursors ? cursor_load(cursors, task) : share->splits[task].cursor);
    }
    /* So that status shows how far the pass has come. A reader makes a route that is missing. */
    for (uint32_t task = 0; !status && cursors && task < share->tasks; task++)
        status = share_make_route(share, task);
    share->generation = share->group->generation;
    return COORD_OK;
}

static uint32_t split_count(const struct share *share)
{
    return (uint32_t)share->group->size * share->tasks;
}

static coord_status plan_own(void *context, struct spans unread, struct spans *plan)
{
    (void)unread;
    struct worker_query *call = context;
    Wire__PlanRequest ask = WIRE__PLAN_REQUEST__INIT;
    ask.rank = call->group->rank;
    return query_plan(&call->query, ask, plan);
}

/* Each page of unread spans is shared out evenly by itself, so the daemon holds nothing between requests. */
static coord_status plan_all(void *context, struct spans unread, struct spans *plan)
{
    struct worker_query *call = context;
    Wire__PlanRequest ask = WIRE__PLAN_REQUEST__INIT;
    ask.rank = -1;
    coord_status status = unread.count ? COORD_OK : query_plan(&call->query, ask, plan);
    for (size_t first = 0; !status && first < unread.count; first += PAGE_SPANS) {
        ask.unread = (uint64_t *)(unread.at + first);
        ask.n_unread = (unread.count - first < PAGE_SPANS ? unread.count - first : PAGE_SPANS) * SPAN_NUMBERS;
        status = query_plan(&call->query, ask, plan);
    }
    if (unread.count > PAGE_SPANS)
        spans_tidy(plan);
    return status;
}

coord_status share_load(struct share *share)
{
    if (share->schedule)
        return COORD_OK;
    if (!share->group)
        return fail(COORD_ERR_ARGUMENT, "the worker has left before this reader got its splits");
    struct worker_query call;
    struct input_query *query = begin_query(&call, share->group, WHILE_WORKER_LASTS);
    struct schedule_request request = {NULL, NULL, &share->catalog, split_count(share), plan_own, &call};
    ProtobufCBinaryData packed = {0};
    Wire__Schedule *schedule;
    coord_status status = catalog_open(&share->catalog, query);
    if (!status)
        status = schedule_next(&request, &packed);
    if (!status)
        status = schedule_unpack(packed, &schedule);
    free(packed.data);
    return status ? status : adopt(share, query, schedule, NULL);
}

size_t share_cursors_size(const struct share *share)
{
    return (size_t)share->tasks * CURSOR_SIZE;
}

static coord_status end_job(struct share *share, const char *why)
{
    worker_abort(share->group->worker, COORD_ERR_INPUT, "cannot commit", why);
    return fail(COORD_ERR_ARGUMENT, "%s", why);
}

coord_status share_save_cursors(struct share *share, void *cursors)
{
    if (share->second_readers)
        return fail(COORD_ERR_ARGUMENT, "two readers were opened on one split, and a commit keeps one position for "
                                        "each; close the second reader first");
    enum sync_place sync = share->group->sync_place;
    bool says_what_is_consumed = true, is_in_batch = false;
    pthread_mutex_lock(&share->lock);
    for (uint32_t task = 0; task < share->tasks; task++) {
        struct share_split *split = &share->splits[task];
        cursor_save(split->commits_consumed ? split->consumed : split->cursor, cursors, task);
        says_what_is_consumed &= split->commits_consumed || !split->owned;
        is_in_batch |= split->rows_unseen && !split->commits_consumed;
        if (sync == SYNC_NONE) /* such a commit says that all which was given is used */
            split->batches_unseen = split->rows_unseen = 0;
    }
    says_what_is_consumed &= share->readers > 0;
    bool counts_first = share->rows_counted > MAX(share->records_consumed, share->rows_at_consumed);
    pthread_mutex_unlock(&share->lock);
    if (sync == SYNC_BEFORE_ROW && !says_what_is_consumed)
        return fail(COORD_ERR_ARGUMENT, "a sync between windows comes after a row was read and before it is used, so a "
                                        "commit there would lose it: commit in the pass's last sync, or call "
                                        "coord_reader_consumed after using each row");
    if (sync == SYNC_AFTER_ROW && is_in_batch)
        return end_job(share, "this sync came in the middle of a batch, or with one read ahead, so a commit would lose "
                              "records: call coord_schedule_rows for each batch once all of it is used, or "
                              "coord_reader_consumed before counting rows");
    if (sync == SYNC_AFTER_ROW && says_what_is_consumed && counts_first)
        return end_job(share, "the schedule has counted more rows than were consumed, so a recovery would repeat "
                              "records: call consumed first, and then count at most one row for each record");
    return COORD_OK;
}

void share_begin_counting(struct share *share)
{
    pthread_mutex_lock(&share->lock);
    share->rows_counted = share->records_consumed = share->rows_at_consumed = 0;
    pthread_mutex_unlock(&share->lock);
}

void share_note_consumed(struct share *share, uint64_t count)
{
    share->records_consumed += count;
    share->rows_at_consumed = share->rows_counted;
}

void share_note_batch(struct share *share, uint32_t task, size_t count)
{
    struct share_split *split = &share->splits[task];
    pthread_mutex_lock(&share->lock);
    split->batches_unseen++;
    split->rows_unseen += count;
    if (!split->commits_consumed)
        atomic_store_explicit(&share->has_batches, true, memory_order_relaxed);
    pthread_mutex_unlock(&share->lock);
}

/* A schedule is not told whose rows they are, so they go to the readers in turn. A count that ends a batch may be below
 * its size, since a program may leave records out. */
void share_note_rows(struct share *share, uint64_t count, bool ends_batch)
{
    uint64_t counted = atomic_load_explicit(&share->rows_counted, memory_order_relaxed);
    atomic_store_explicit(&share->rows_counted, counted + count, memory_order_relaxed);
    if (!atomic_load_explicit(&share->has_batches, memory_order_relaxed))
        return;
    pthread_mutex_lock(&share->lock);
    bool is_spent = false, has_batches = false;
    for (struct share_split *split = share->splits; split < share->splits + share->tasks; split++) {
        if (split->rows_unseen && !is_spent) {
            uint64_t seen = MIN(count, split->rows_unseen);
            count -= seen;
            is_spent = !count;
            split->rows_unseen -= seen;
            split->batches_unseen -= ends_batch;
            if (!split->rows_unseen || !split->batches_unseen)
                split->batches_unseen = split->rows_unseen = 0;
        }
        has_batches |= split->rows_unseen && !split->commits_consumed;
    }
    atomic_store_explicit(&share->has_batches, has_batches, memory_order_relaxed);
    pthread_mutex_unlock(&share->lock);
}

coord_status share_adapt_checkpoint(struct share *share, ProtobufCBinaryData *plan, ProtobufCBinaryData *cursors,
                                    bool *fits)
{
    Wire__Schedule *schedule = NULL;
    coord_status status = schedule_upgrade(plan, cursors);
    if (!status && !(status = schedule_unpack(*plan, &schedule)))
        *fits =
            shuffle_fits(schedule->stages[schedule->n_stages - 1]->shuffle, worker_spec(share->group->worker)->input);
    frame_free(schedule);
    return status;
}

coord_status share_digest(struct share *share, uint64_t *digest, uint64_t *content_digest, uint64_t *sample_digest)
{
    struct worker_query call;
    pthread_mutex_lock(&share->lock);
    coord_status status = catalog_open(&share->catalog, begin_query(&call, share->group, WHILE_GENERATION_LASTS));
    *digest = status ? 0 : share->catalog.summary->digest;
    *content_digest = status ? 0 : share->catalog.summary->content_digest;
    *sample_digest = status ? 0 : share->catalog.summary->sample_digest;
    pthread_mutex_unlock(&share->lock);
    return status;
}

coord_status share_make_plan(struct share *share, const ProtobufCBinaryData *old, const ProtobufCBinaryData *cursors,
                             ProtobufCBinaryData *plan)
{
    *plan = (ProtobufCBinaryData){0};
    struct worker_query call;
    struct input_query *query = begin_query(&call, share->group, WHILE_GENERATION_LASTS);
    Wire__Schedule *before = NULL;
    coord_status status = old && old->len ? schedule_unpack(*old, &before) : COORD_OK;
    if (before && cursors->len != (size_t)before->splits * CURSOR_SIZE)
        status = fail(COORD_ERR_CHECKPOINT, "the commit's positions in the input do not fit its plan");
    /* The other ranks' blocks follow from their files, which this rank needs for nothing else. */
    struct catalog all = {0};
    if (!status)
        status = catalog_open(&all, query);
    if (!status && before && schedule_is_shuffled(before))
        status = catalog_cover(&all, query, (struct spans){&(struct span){.end = all.summary->bytes}, 1});
    struct schedule_request request = {before, before ? cursors->data : NULL, &all, split_count(share), plan_all,
                                       &call};
    if (!status)
        status = schedule_next(&request, plan);
    catalog_clear(&all);
    frame_free(before);
    return status;
}

coord_status share_restore(struct share *share, const ProtobufCBinaryData *plan, const void *cursors)
{
    Wire__Schedule *schedule;
    coord_status status = schedule_unpack(*plan, &schedule);
    if (status)
        return status;
    if (schedule->splits != split_count(share)) {
        frame_free(schedule);
        return fail(COORD_ERR_CHECKPOINT, "the commit's plan of the input is for another number of workers or tasks");
    }
    struct worker_query call;
    pthread_mutex_lock(&share->lock);
    status = adopt(share, begin_query(&call, share->group, WHILE_GENERATION_LASTS), schedule, cursors);
    share->restores += !status;
    pthread_mutex_unlock(&share->lock);
    return status;
}
