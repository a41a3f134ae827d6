#include "client/reader/walk.h"

#include "client/base/background.h"
#include "client/base/error.h"
#include "client/input/fetch.h"
#include "client/input/row_groups.h"
#include "client/reader/mixer.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    CLAIMS = 1024,       /* under --balance a route is claimed in this many parts, so nearly all can be handed over */
    PREFETCH_AHEAD = 12, /* records: the time of a fetch from memory */
};

struct shuffled_walk {
    struct mixer *mixer;
    struct background loading;
    struct mix mixes[2], *ready, *coming;
    size_t next;            /* of the records that are ready */
    struct cursor frontier; /* where the next window to be loaded starts */
    uint64_t progress;      /* before that window */
};

static void lock(const struct walk *walk)
{
    if (walk->setting.lock)
        pthread_mutex_lock(walk->setting.lock);
}

static void unlock(const struct walk *walk)
{
    if (walk->setting.lock)
        pthread_mutex_unlock(walk->setting.lock);
}

void walk_stop(struct walk *walk)
{
    records_close(&walk->records);
    walk->range.piece = NULL;
    struct shuffled_walk *shuffled = walk->shuffled;
    if (shuffled && background_abandon(&shuffled->loading)) {
        mixer_free(shuffled->mixer);
        mix_clear(&shuffled->mixes[0]);
        mix_clear(&shuffled->mixes[1]);
        free(shuffled);
    }
    walk->shuffled = NULL;
    fetcher_free(walk->dialect.storage.fetcher);
    walk->dialect.storage.fetcher = NULL;
    walk->has_begun = false;
}

void walk_start(struct walk *walk, struct walk_setting setting)
{
    walk_stop(walk);
    *walk = (struct walk){.setting = setting, .has_rows = dialect_has_rows(&setting.catalog->dialect)};
}

/* ---- In order ---- */

/* Moves the cursor to the first unread byte of the route, and claims a range from there. False at the route's end. */
static bool claim_range(struct walk *walk, struct range *range, struct piece *piece)
{
    struct route *route = walk->setting.route;
    const struct catalog *catalog = walk->setting.catalog;
    struct cursor *cursor = walk->setting.cursor;
    for (; cursor->step < route->count; *cursor = (struct cursor){cursor->pass, cursor->step + 1, 0, 0}) {
        struct step rest = route_rest(route, *cursor, cursor->step);
        if (rest.begin >= rest.end)
            continue;
        if (catalog->summary->spec->balance && !catalog_piece(catalog, rest.begin)->whole)
            rest.end = MIN(rest.end, rest.begin + route->bytes / CLAIMS + 1);
        *range = catalog_range(catalog, rest.begin, rest.end);
        *piece = *range->piece;
        cursor->position = rest.begin;
        cursor->skip = rest.skip;
        route_claim(route, cursor->step, range->end);
        return true;
    }
    route->closed = true;
    return false;
}

/* Tells the fetcher what follows the cursor, up to the next local file. Needs the lock. */
static void look_ahead(struct walk *walk)
{
    const struct route *route = walk->setting.route;
    struct cursor *ahead = &walk->expected, *cursor = walk->setting.cursor;
    if (ahead->step < cursor->step || (ahead->step == cursor->step && ahead->position < cursor->position))
        *ahead = *cursor;
    while (ahead->step < route->count && fetcher_wants_more(walk->dialect.storage.fetcher)) {
        struct step rest = route_rest(route, *ahead, ahead->step);
        if (rest.begin >= rest.end) {
            *ahead = (struct cursor){.step = ahead->step + 1};
            continue;
        }
        struct range range = catalog_range(walk->setting.catalog, rest.begin, rest.end);
        if (!path_is_url(range.piece->path))
            return;
        bool is_scanned = walk->dialect.format->entry == ENTER_AT_ANCHOR; /* from the file's start */
        records_expect(&walk->dialect, range.piece, true, is_scanned ? 0 : range.offset,
                       range.offset + (range.end - range.begin));
        ahead->position = range.end;
    }
}

static coord_status open_file(struct walk *walk)
{
    const struct catalog *catalog = walk->setting.catalog;
    coord_status status = records_open(&walk->records, &walk->dialect, &walk->piece);
    walk->records.stream.may_read_ahead = true;
    return status ? status : records_check_header(&walk->records, catalog->summary->header, "the job");
}

static coord_status enter_next_range(struct walk *walk)
{
    struct range range;
    struct piece piece;
    lock(walk);
    bool found = claim_range(walk, &range, &piece);
    if (found && walk->dialect.storage.fetcher && path_is_url(piece.path))
        look_ahead(walk);
    unlock(walk);
    if (!found)
        return COORD_END;
    bool stays_open = walk->range.piece && !walk->has_rows && records_can_be_cut(&walk->records) &&
                      piece_is_of_same_file(&piece, &walk->piece);
    bool goes_on = stays_open && range.begin == walk->range.end;
    if (!stays_open)
        records_close(&walk->records);
    walk->piece = piece;
    walk->range = range;
    walk->range.piece = &walk->piece;
    walk->progress_before_range = walk->progress;
    if (walk->has_rows)
        return row_group_check(&walk->piece);
    uint64_t end = range.offset + (range.end - range.begin);
    if (goes_on) {
        walk->records.end = end;
        return COORD_OK;
    }
    coord_status status = stays_open ? COORD_OK : open_file(walk);
    if (!status)
        status = anchors_narrow(walk->setting.anchors, &walk->records, &walk->piece, range.offset, end);
    struct record passed;
    for (uint64_t i = 0; !status && i < walk->setting.cursor->skip; i++)
        status = records_next(&walk->records, &passed);
    return status == COORD_END ? COORD_OK : status;
}

static void pass_record(struct walk *walk)
{
    const struct range *range = &walk->range;
    const struct stream *stream = &walk->records.stream;
    struct cursor *cursor = walk->setting.cursor;
    uint64_t length = range->end - range->begin, done;
    if (walk->records.dialect->format->entry == ENTER_NEVER) {
        done = length;
        cursor->position = range->end;
    } else if (records_compressed(&walk->records)) {
        done = MIN(stream_stored_progress(stream), length);
        cursor->skip++;
    } else {
        done = MIN(stream->offset - range->offset, length);
        cursor->position = range->begin + done;
    }
    walk->progress = walk->progress_before_range + done;
}

static void leave_range(struct walk *walk)
{
    if (!walk->range.piece)
        return;
    walk->setting.cursor->position = walk->range.end;
    walk->setting.cursor->skip = 0;
    walk->progress = walk->progress_before_range + (walk->range.end - walk->range.begin);
}

static coord_status next_in_order(struct walk *walk, struct record *record)
{
    for (;;) {
        coord_status status = walk->range.piece ? records_next(&walk->records, record) : COORD_END;
        if (!status) {
            record->piece = walk->piece.position;
            pass_record(walk);
            return COORD_OK;
        }
        if (status != COORD_END)
            return status;
        leave_range(walk);
        if ((status = enter_next_range(walk)))
            return status;
    }
}

static coord_status next_rows_in_order(struct walk *walk, uint64_t most, struct walked_rows *rows)
{
    struct cursor *cursor = walk->setting.cursor;
    const struct piece *group = &walk->piece;
    while (!walk->range.piece || cursor->skip >= group->rows) {
        leave_range(walk);
        coord_status status = enter_next_range(walk);
        if (status)
            return status;
    }
    walk->run = row_group_run(group, cursor->skip, MIN(most, group->rows - cursor->skip));
    cursor->skip += walk->run.count;
    walk->progress = walk->progress_before_range + row_group_progress(group, cursor->skip);
    *rows = (struct walked_rows){&walk->run, 1, true, 0, walk->run.count};
    return COORD_OK;
}

size_t walk_peek_lines(struct walk *walk, coord_bytes *lines, size_t most)
{
    bool reads_plain_file = walk->range.piece && !records_compressed(&walk->records);
    return reads_plain_file ? records_peek_lines(&walk->records, lines, most) : 0;
}

void walk_pass_lines(struct walk *walk, size_t bytes)
{
    stream_consume(&walk->records.stream, bytes);
    pass_record(walk);
}

/* ---- Shuffled ---- */

static coord_status load(void *context)
{
    struct shuffled_walk *shuffled = context;
    return mixer_load(shuffled->mixer, shuffled->coming);
}

/* Starts to load the next round or window. If there is none and the caller has run out of records, the route closes. */
static bool load_ahead(struct walk *walk, bool has_run_out)
{
    struct shuffled_walk *shuffled = walk->shuffled;
    struct route *route = walk->setting.route;
    if (!mixer_has_rounds(shuffled->mixer)) {
        lock(walk);
        if (shuffled->frontier.step < route->count) {
            size_t end = mixer_begin(shuffled->mixer, route, shuffled->frontier, &shuffled->progress);
            route_claim(route, end, 0);
            shuffled->frontier = (struct cursor){.pass = shuffled->frontier.pass, .step = end};
        } else if (has_run_out) {
            route->closed = true;
            *walk->setting.cursor = shuffled->frontier;
            walk->progress = route->bytes;
        }
        unlock(walk);
    }
    bool has_more = mixer_has_rounds(shuffled->mixer);
    if (has_more)
        background_start(&shuffled->loading, load, shuffled);
    return has_more;
}

static coord_status take_next_mix(struct walk *walk)
{
    struct shuffled_walk *shuffled = walk->shuffled;
    if (!shuffled->loading.function && !load_ahead(walk, true))
        return COORD_END;
    coord_status status = background_finish(&shuffled->loading);
    if (status)
        return status;
    struct mix *used = shuffled->ready;
    shuffled->ready = shuffled->coming;
    shuffled->coming = used;
    shuffled->next = 0;
    if (!walk->has_rows) /* rows take no time to load, and a window that is claimed cannot be handed over */
        load_ahead(walk, false);
    return mixer_sort(shuffled->mixer, shuffled->ready);
}

/* Moves the cursor past the next record of the mix that is then ready, and gives its index there. */
static inline coord_status pass_shuffled(struct walk *walk, size_t *passed)
{
    struct shuffled_walk *shuffled = walk->shuffled;
    while (shuffled->next == shuffled->ready->count) {
        timeline_enter(walk->setting.timeline, ACTIVITY_READING);
        coord_status status = take_next_mix(walk);
        timeline_leave(walk->setting.timeline, ACTIVITY_READING);
        if (status)
            return status;
    }
    const struct mix *mix = shuffled->ready;
    size_t index = *passed = shuffled->next++;
    uint64_t hash = mix_hash(mix, index);
    walk->setting.cursor->step = mix->first_step + mix_block(mix, index);
    walk->setting.cursor->skip = (mix->round << SHUFFLE_HASH_BITS | hash) + 1;
    walk->progress = mix->progress + (uint64_t)((__uint128_t)mix->progress_gain * hash >> SHUFFLE_HASH_BITS);
    return COORD_OK;
}

static coord_status next_shuffled(struct walk *walk, struct record *record)
{
    size_t index;
    coord_status status = pass_shuffled(walk, &index);
    if (status)
        return status;
    const struct mix *mix = walk->shuffled->ready;
    if (index + PREFETCH_AHEAD < mix->count) {
        const char *later = mix->bytes + mix->records[index + PREFETCH_AHEAD].at;
        __builtin_prefetch(later);
        __builtin_prefetch(later + 64);
    }
    *record = mix_record(mix, index);
    return COORD_OK;
}

static coord_status next_row_shuffled(struct walk *walk, struct walked_rows *rows)
{
    size_t index;
    coord_status status = pass_shuffled(walk, &index);
    if (status)
        return status;
    const struct mix *mix = walk->shuffled->ready;
    *rows = (struct walked_rows){mix->runs, mix->run_count, index == 0, mix->records[index].at, 1};
    return COORD_OK;
}

/* ---- Both ---- */

static coord_status begin(struct walk *walk)
{
    const struct walk_setting *setting = &walk->setting;
    lock(walk);
    bool is_shuffled = setting->route->shuffle != NULL;
    walk->progress = route_progress(setting->route, *setting->cursor);
    unlock(walk);
    walk->dialect = setting->catalog->dialect;
    /* A shuffle loads in the background, and only the wait for that counts. */
    walk->dialect.timeline = is_shuffled ? NULL : setting->timeline;
    walk->expected = (struct cursor){0};
    struct storage *storage = &walk->dialect.storage;
    if (storage->source && !walk->has_rows && !(storage->fetcher = fetcher_new(storage->source)))
        return fail_memory();
    if (is_shuffled) {
        struct shuffled_walk *shuffled = walk->shuffled = calloc(1, sizeof *shuffled);
        if (!shuffled || !(shuffled->mixer = mixer_new(setting->catalog, &walk->dialect, setting->anchors)))
            return fail_memory();
        shuffled->ready = &shuffled->mixes[0];
        shuffled->coming = &shuffled->mixes[1];
        shuffled->frontier = *setting->cursor;
        shuffled->progress = walk->progress;
    }
    walk->has_begun = true;
    return COORD_OK;
}

coord_status walk_next(struct walk *walk, struct record *record)
{
    if (walk->has_rows)
        return fail(COORD_ERR_ARGUMENT, "--format parquet has rows and no records: read it in Python, with "
                                        "`for batch in reader.batches(n)`, which gives pyarrow.RecordBatch");
    coord_status status = walk->has_begun ? COORD_OK : begin(walk);
    if (!status)
        status = walk->shuffled ? next_shuffled(walk, record) : next_in_order(walk, record);
    if (status)
        walk_stop(walk);
    return status;
}

coord_status walk_next_rows(struct walk *walk, uint64_t most, struct walked_rows *rows)
{
    coord_status status = walk->has_begun ? COORD_OK : begin(walk);
    if (!status)
        status = walk->shuffled ? next_row_shuffled(walk, rows) : next_rows_in_order(walk, most, rows);
    if (status)
        walk_stop(walk);
    return status;
}
