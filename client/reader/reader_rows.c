/* Says which rows of Parquet files a reader has to give next. The caller decodes them. */
#include "client/reader/reader_state.h"
#include "client/reader/shuffle.h"

#include <stdlib.h>
#include <string.h>

static coord_status next_rows(coord_reader *reader, size_t most, struct walked_rows *rows)
{
    for (; reader->task < reader->end_task; reader_enter(reader, reader->task + 1)) {
        coord_status status = walk_next_rows(&reader->walk, most, rows);
        reader_report_progress(reader, status ? 0 : rows->count);
        if (status != COORD_END)
            return status;
    }
    return COORD_END;
}

/* For all that one step of the walk can give, so that no failure comes between the step and its record here. */
static bool make_room(struct row_batch *batch)
{
    if (batch->given_count == batch->given_capacity) {
        size_t capacity = 2 * batch->given_capacity + 16;
        struct given_rows *given = reallocarray(batch->given, capacity, sizeof *given);
        if (!given)
            return false;
        batch->given = given;
        uint64_t *order = reallocarray(batch->order, capacity, sizeof *order);
        if (!order)
            return false;
        batch->order = order;
        batch->given_capacity = capacity;
    }
    if (batch->run_count + SHUFFLE_MOST_BLOCKS > batch->run_capacity) {
        size_t capacity = 2 * (batch->run_count + SHUFFLE_MOST_BLOCKS);
        coord_row_run *runs = reallocarray(batch->runs, capacity, sizeof *runs);
        if (!runs)
            return false;
        batch->runs = runs;
        batch->run_capacity = capacity;
    }
    return true;
}

static void add_runs(struct row_batch *batch, const struct walked_rows *rows)
{
    memcpy(batch->runs + batch->run_count, rows->runs, rows->run_count * sizeof *rows->runs);
    batch->run_count += rows->run_count;
}

/* Returns what stopped it. All splits of a reader are shuffled in a pass, or none. */
static coord_status fill_batch(coord_reader *reader, size_t most, bool *is_shuffled)
{
    struct row_batch *batch = &reader->rows;
    uint64_t first_index = 0, end_index = 0; /* of the runs that were added last, among the rows of all runs */
    while (batch->count < most) {
        struct walked_rows rows;
        coord_status status = make_room(batch) ? next_rows(reader, most - batch->count, &rows) : fail_memory();
        if (status)
            return status;
        if (rows.has_new_runs || !batch->count) {
            add_runs(batch, &rows);
            first_index = end_index;
            for (size_t i = 0; i < rows.run_count; i++)
                end_index += rows.runs[i].count;
        }
        *is_shuffled = reader->walk.shuffled != NULL;
        batch->order[batch->given_count] = first_index + rows.index;
        batch->given[batch->given_count++] = (struct given_rows){reader_place(reader), rows.count};
        batch->count += rows.count;
    }
    return COORD_OK;
}

coord_status coord_reader_rows(coord_reader *reader, size_t most, coord_row_batch *result)
{
    if (!reader || !result)
        return null_argument(__func__);
    *result = (coord_row_batch){0};
    if (!most)
        return fail(COORD_ERR_ARGUMENT, "a batch must have room for at least one row");
    struct row_batch *batch = &reader->rows;
    coord_status status = reader_begin(reader);
    batch->count = batch->given_count = batch->run_count = 0;
    if (status)
        return status;
    if (!dialect_has_rows(&reader->share->catalog.dialect))
        return fail(COORD_ERR_ARGUMENT, "coord_reader_rows needs --format parquet; read records instead");
    batch->before = reader_place(reader);
    bool is_shuffled = false;
    status = fill_batch(reader, most, &is_shuffled);
    reader->records_given += batch->count;
    if (batch->count && !reader->is_second)
        share_note_batch(reader->share, reader->first_task, batch->count);
    *result = (coord_row_batch){batch->count, batch->runs, batch->run_count, is_shuffled ? batch->order : NULL};
    return batch->count ? COORD_OK : status;
}

coord_status coord_reader_schema(coord_reader *reader, coord_bytes *schema)
{
    if (!reader || !schema)
        return null_argument(__func__);
    *schema = (coord_bytes){0};
    coord_status status = reader_catch_up(reader);
    const struct catalog *catalog = &reader->share->catalog;
    if (status || !dialect_has_rows(&catalog->dialect))
        return status ? status : COORD_END;
    *schema = (coord_bytes){catalog->summary->header.data, catalog->summary->header.len};
    return COORD_OK;
}
