#include "client/input/records.h"

#include "client/base/error.h"
#include "client/input/fetch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    LOOKAHEAD = 4096,      /* past a record, for seeing that it has ended: a line end, and perhaps a blank line */
    FIRST_LOOK_BACK = 256, /* for the start of a line; most are shorter */
    MARGIN = 20 << 10,     /* around a range, and at a file's start: reading the range usually looks no further */
    QUOTED = 60,           /* as much of a header as a message shows */
};

coord_status records_find_line(struct stream *counter, const struct piece *file, const struct dialect *dialect,
                               uint64_t offset, uint64_t *line)
{
    if (dialect->format->text)
        return stream_find_line(counter, file, dialect, offset, line);
    *line = dialect->record_size ? offset / dialect->record_size + 1 : 1;
    return COORD_OK;
}

/* `limit` is 0 unless the record is too long. */
static coord_status malformed(const struct records *records, struct cut cut, uint64_t limit)
{
    const struct piece *file = records->stream.source.file;
    const char *unit = records->dialect->format->text ? "line" : "record";
    struct stream counter = {0};
    uint64_t line, offset = records->stream.offset + (cut.fault ? cut.length : 0);
    coord_status status = records_find_line(&counter, file, records->dialect, offset, &line);
    stream_close(&counter);
    if (status)
        return status;
    if (!limit)
        return fail(COORD_ERR_INPUT, "%s, %s %" PRIu64 ": %s", file->path, unit, line, cut.fault);
    bool is_header = records->dialect->has_header && !records->header.data;
    return fail(COORD_ERR_LIMIT, "%s, %s %" PRIu64 ": a %s is past the limit of %" PRIu64 " bytes; %s", file->path,
                unit, line, is_header ? "header" : "record", limit,
                cut.fault   ? cut.fault
                : is_header ? "check --format"
                            : "check --format, or raise --max-record");
}

/* The next record that starts before `end`. */
static coord_status take(struct records *records, uint64_t end, uint64_t limit, struct record *record)
{
    struct stream *stream = &records->stream;
    const struct format *format = records->dialect->format;
    while (stream->offset < end && (!stream_at_end(stream) || format->entry == ENTER_NEVER)) {
        struct cut cut = format->cut(records->dialect, stream->window);
        if (cut.kind == CUT_BROKEN)
            return malformed(records, cut, 0);
        if (cut.kind == CUT_MORE ? stream->window.size > limit && stream->window.size - limit > LOOKAHEAD
                                 : cut.length > limit)
            return malformed(records, cut, limit);
        if (cut.kind == CUT_MORE) {
            coord_status status = stream_fill(stream, limit);
            if (status)
                return status;
            continue;
        }
        if (cut.kind == CUT_RECORD)
            *record = (struct record){.data = stream->window.data, .length = cut.length, .offset = stream->offset};
        stream_consume(stream, cut.consumed);
        if (cut.kind == CUT_RECORD)
            return COORD_OK;
    }
    return COORD_END;
}

static coord_status take_header(struct records *records)
{
    struct record header;
    coord_status status = take(records, UINT64_MAX, LIMIT_HEADER, &header);
    if (status)
        return status == COORD_END ? COORD_OK : status;
    records->header_offset = header.offset;
    records->header = (ProtobufCBinaryData){header.length, malloc(header.length + 1)};
    if (!records->header.data)
        return fail_memory();
    memcpy(records->header.data, header.data, header.length);
    return COORD_OK;
}

coord_status records_open(struct records *records, const struct dialect *dialect, const struct piece *file)
{
    records_close(records);
    records->dialect = dialect;
    records->end = UINT64_MAX;
    struct stream *stream = &records->stream;
    coord_status status = stream_open(stream, file, dialect);
    while (!status && stream->lines < dialect->skip_lines && !stream_at_end(stream))
        status = stream_skip_line(stream, UINT64_MAX);
    if (!status && dialect->has_header)
        status = take_header(records);
    records->start = stream->offset;
    return status;
}

void records_close(struct records *records)
{
    stream_close(&records->stream);
    free(records->header.data);
    *records = (struct records){0};
}

/* Goes to some line start below `offset`, or else to `start`. */
static coord_status find_line_before(struct stream *stream, uint64_t start, uint64_t offset)
{
    for (uint64_t back = MIN(FIRST_LOOK_BACK, stream->max_step); back < offset - start; back *= 2) {
        stream_seek(stream, offset - back);
        coord_status status = stream_skip_line(stream, offset);
        if (status || stream->offset < offset)
            return status;
    }
    stream_seek(stream, start);
    return COORD_OK;
}

void records_expect(const struct dialect *dialect, const struct piece *file, bool opens, uint64_t begin, uint64_t end)
{
    struct fetcher *fetcher = dialect->storage.fetcher;
    if (!fetcher || !path_is_url(file->path))
        return;
    if (opens)
        fetcher_expect(fetcher, file, 0, MARGIN);
    fetcher_expect(fetcher, file, begin - MIN(begin, MARGIN), end + MARGIN);
}

bool records_can_be_cut(const struct records *records)
{
    return !records_compressed(records) && records->dialect->format->entry != ENTER_NEVER;
}

coord_status records_narrow(struct records *records, uint64_t anchor, uint64_t begin, uint64_t end)
{
    struct stream *stream = &records->stream;
    const struct dialect *dialect = records->dialect;
    if (!records_can_be_cut(records)) {
        records->end = begin ? 0 : UINT64_MAX;
        return COORD_OK;
    }
    records->end = stream->wanted_end = end;
    coord_status status = COORD_OK;
    if (begin <= records->start)
        stream_seek(stream, records->start);
    else if (dialect->format->entry == ENTER_AT_MULTIPLE)
        stream_seek(stream, begin + (dialect->record_size - begin % dialect->record_size) % dialect->record_size);
    else if (dialect->format->entry == ENTER_AT_LINE && anchor < begin)
        status = find_line_before(stream, records->start, begin);
    else
        stream_seek(stream, MAX(anchor, records->start));
    for (struct record passed; !status;)
        status = take(records, begin, dialect->max_record, &passed);
    return status == COORD_END ? COORD_OK : status;
}

coord_status records_next(struct records *records, struct record *record)
{
    coord_status status = take(records, records->end, records->dialect->max_record, record);
    if (records->dialect->format->entry == ENTER_NEVER)
        records->end = 0;
    if (status != COORD_END)
        return status;
    status = source_check(&records->stream.source);
    return status ? status : COORD_END;
}

size_t records_peek_lines(struct records *records, coord_bytes *lines, size_t most)
{
    const struct stream *stream = &records->stream;
    if (records->dialect->format != &format_lines || records->has_carriage_returns || stream->offset >= records->end)
        return 0;
    const char *first = stream->window.data, *at = first;
    const char *end = first + MIN(stream->window.size, records->dialect->max_record);
    const char *last_start = first + MIN((uint64_t)(end - first), records->end - stream->offset);
    size_t count = 0;
    for (const char *feed; count < most && at < last_start && (feed = memchr(at, '\n', end - at)); at = feed + 1)
        lines[count++] = (coord_bytes){at, feed - at};
    records->has_carriage_returns = memchr(first, '\r', (count ? at : end) - first) != NULL;
    return records->has_carriage_returns ? 0 : count;
}

coord_status records_check_header(const struct records *records, ProtobufCBinaryData expected, const char *whose)
{
    ProtobufCBinaryData found = records->header;
    if (!found.data || records->dialect->format->same_header(records->dialect, found, expected))
        return COORD_OK;
    size_t same = 0;
    while (same < found.len && same < expected.len && found.data[same] == expected.data[same])
        same++;
    size_t from = same > QUOTED / 2 ? same - QUOTED / 2 : 0;
    int found_length = found.len - from < QUOTED ? (int)(found.len - from) : QUOTED;
    int expected_length = expected.len - from < QUOTED ? (int)(expected.len - from) : QUOTED;
    return fail(COORD_ERR_INPUT, "the columns of %s differ from those of %s: its header has '%.*s' in place of '%.*s'",
                records->stream.source.file->path, whose, found_length, (const char *)found.data + from,
                expected_length, expected.len ? (const char *)expected.data + from : "");
}
