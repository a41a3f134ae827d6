/* Gives a reader's records, one at a time or in batches. */
#include "client/reader/reader_state.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Reads into reader->last. */
static inline coord_status read_record(coord_reader *reader)
{
    for (; reader->task < reader->end_task; reader_enter(reader, reader->task + 1)) {
        coord_status status = walk_next(&reader->walk, &reader->last);
        reader_report_progress(reader, !status);
        reader->records_given += !status;
        if (status != COORD_END)
            return status;
    }
    return COORD_END;
}

coord_status coord_reader_next(coord_reader *reader, const char **record, size_t *length)
{
    if (!reader || !record || !length)
        return null_argument(__func__);
    reader->batch.count = 0;
    coord_status status = reader_begin(reader);
    if (!status)
        status = read_record(reader);
    *record = status ? NULL : reader->last.data;
    *length = status ? 0 : reader->last.length;
    return status;
}

/* Room for `count` more records that take up `length` bytes. */
static bool make_room(struct batch *batch, size_t count, size_t length)
{
    if (count > batch->capacity - batch->count) {
        size_t capacity = 2 * batch->count + count;
        struct given *grown = reallocarray(batch->records, capacity, sizeof *grown);
        if (!grown)
            return false;
        batch->records = grown;
        batch->capacity = capacity;
    }
    if (length >= batch->room - batch->size) {
        size_t room = 2 * batch->size + length + 1;
        char *grown = realloc(batch->bytes, room);
        if (!grown)
            return false;
        batch->bytes = grown;
        batch->room = room;
    }
    return true;
}

/* Goes back to before the record that was just read, which came after `before` or was the first of a later split. */
static void unread_last(coord_reader *reader, struct place before)
{
    struct cursor *cursor = reader->walk.setting.cursor;
    bool same_split = before.task == reader->task;
    walk_stop(&reader->walk);
    if (same_split)
        *cursor = before.cursor;
    else
        *cursor = reader_owns(reader, reader->task) ? reader->share->splits[reader->task].consumed
                                                    : (struct cursor){.pass = cursor->pass};
    reader->last.data = NULL;
    reader->records_given--;
}

/* These two add to the batch, and set the records' sizes. In its bytes each record is followed by one more byte. */

static coord_status add_record(coord_reader *reader, coord_bytes *records)
{
    struct batch *batch = &reader->batch;
    const struct record *record = &reader->last;
    coord_status status = read_record(reader);
    if (status)
        return status;
    if (!make_room(batch, 1, record->length + 1)) {
        unread_last(reader, batch->count ? batch->records[batch->count - 1].after : batch->before);
        return fail_memory();
    }
    memcpy(batch->bytes + batch->size, record->data, record->length);
    batch->size += record->length + 1;
    records[batch->count].size = record->length;
    batch->records[batch->count++] = (struct given){reader_place(reader), record->piece, record->offset};
    return COORD_OK;
}

/* After add_record: the lines that follow it in memory, in a third of the time that each would take by itself. */
static void add_lines(coord_reader *reader, coord_bytes *records, size_t most)
{
    struct batch *batch = &reader->batch;
    struct walk *walk = &reader->walk;
    coord_bytes *lines = records + batch->count;
    size_t count = walk_peek_lines(walk, lines, most - batch->count);
    if (!count)
        return;
    const char *first = lines->data;
    size_t bytes = (const char *)lines[count - 1].data + lines[count - 1].size + 1 - first;
    if (!make_room(batch, count, bytes))
        return;
    memcpy(batch->bytes + batch->size, first, bytes);
    struct given before = batch->records[batch->count - 1], *given = batch->records + batch->count;
    uint64_t offset = walk->records.stream.offset, passed = 0;
    for (size_t i = 0; i < count; i++) {
        given[i] = before;
        given[i].offset = offset + passed;
        passed += lines[i].size + 1;
        given[i].after.cursor.position = MIN(before.after.cursor.position + passed, walk->range.end);
    }
    walk_pass_lines(walk, bytes);
    reader_report_progress(reader, count);
    batch->size += bytes;
    batch->count += count;
    reader->last.offset = given[count - 1].offset;
    reader->records_given += count;
}

coord_status coord_reader_batch(coord_reader *reader, coord_bytes *records, size_t most, size_t *count)
{
    if (!reader || !records || !count)
        return null_argument(__func__);
    *count = 0;
    if (!most)
        return fail(COORD_ERR_ARGUMENT, "a batch must have room for at least one record");
    struct batch *batch = &reader->batch;
    coord_status status = reader_begin(reader);
    batch->count = 0;
    if (status)
        return status;
    batch->before = reader_place(reader);
    batch->size = 0;
    while (batch->count < most && !(status = add_record(reader, records)))
        add_lines(reader, records, most);
    for (size_t i = 0, at = 0; i < batch->count; at += records[i++].size + 1)
        records[i].data = batch->bytes + at;
    *count = batch->count;
    if (batch->count && !reader->is_second)
        share_note_batch(reader->share, reader->first_task, batch->count);
    return batch->count ? COORD_OK : status;
}
