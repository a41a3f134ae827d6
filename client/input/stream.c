#include "client/input/stream.h"

#include "client/base/error.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    FIRST_STEP = 4096,           /* a page */
    PAST_THE_END = 512,          /* the last record that starts in a range usually ends this near to it */
    READ_AHEAD_FROM = 256 << 10, /* a shorter file is not worth a thread */
};

static void empty_window(struct stream *stream, uint64_t offset)
{
    stream->window = (struct window){.data = ""};
    stream->offset = offset;
    stream->step = stream->max_step < FIRST_STEP ? stream->max_step : FIRST_STEP;
}

coord_status stream_open(struct stream *stream, const struct piece *file, const struct dialect *dialect)
{
    stream_close(stream);
    stream->max_step = dialect->buffer_size;
    empty_window(stream, 0);
    stream->timeline = dialect->timeline;
    timeline_enter(stream->timeline, ACTIVITY_READING);
    coord_status status = source_open(&stream->source, &dialect->storage, file, dialect->format->text, &stream->offset);
    timeline_leave(stream->timeline, ACTIVITY_READING);
    return status;
}

void stream_close(struct stream *stream)
{
    read_ahead_free(stream->ahead);
    source_close(&stream->source);
    free(stream->buffer);
    *stream = (struct stream){0};
}

static size_t next_step(struct stream *stream)
{
    uint64_t at = stream->offset + stream->window.size;
    if (at < stream->wanted_end)
        return MIN(stream->wanted_end - at + PAST_THE_END, stream->max_step);
    size_t step = stream->step;
    stream->step = MIN(2 * step, stream->max_step);
    return step;
}

static coord_status read_more(struct stream *stream, char *out, size_t size, size_t *got)
{
    struct source *source = &stream->source;
    if (!stream->ahead && stream->may_read_ahead && source->decoder && stream->offset >= READ_AHEAD_FROM &&
        !(stream->ahead = read_ahead_new(source)))
        return fail_memory();
    if (stream->ahead)
        return read_ahead_take(stream->ahead, out, size, got, &stream->stored_ratio);
    coord_status status = source_read(source, out, size, got);
    stream->stored_ratio = source_stored_ratio(source);
    return status;
}

coord_status stream_fill(struct stream *stream, uint64_t most)
{
    struct window *window = &stream->window;
    size_t want = most < window->size ? 0 : most - window->size < window->size ? most - window->size : window->size;
    size_t step = next_step(stream);
    want = MAX(want, step);
    if (window->size) {
        memmove(stream->buffer, window->data, window->size);
        window->data = stream->buffer;
    }
    if (window->size + want > stream->capacity) {
        char *grown = realloc(stream->buffer, window->size + want);
        if (!grown)
            return fail_memory();
        stream->buffer = grown;
        stream->capacity = window->size + want;
    }
    window->data = stream->buffer;
    size_t got;
    timeline_enter(stream->timeline, ACTIVITY_READING);
    coord_status status = read_more(stream, stream->buffer + window->size, want, &got);
    timeline_leave(stream->timeline, ACTIVITY_READING);
    if (status)
        return status;
    window->size += got;
    window->last = got < want;
    return COORD_OK;
}

void stream_seek(struct stream *stream, uint64_t offset)
{
    if (offset >= stream->offset && offset - stream->offset <= stream->window.size) {
        stream_consume(stream, offset - stream->offset);
    } else {
        empty_window(stream, offset);
        stream->source.stored_offset = offset;
    }
}

coord_status stream_skip_line(struct stream *stream, uint64_t limit)
{
    stream->lines++;
    stream->line_start = stream->offset;
    for (;;) {
        struct cut line = cut_line(stream->window, 0);
        stream_consume(stream, line.consumed);
        if (line.kind != CUT_MORE || stream->offset > limit)
            return COORD_OK;
        coord_status status = stream_fill(stream, 0);
        if (status)
            return status;
    }
}

coord_status stream_find_line(struct stream *counter, const struct piece *file, const struct dialect *dialect,
                              uint64_t offset, uint64_t *line)
{
    coord_status status = COORD_OK;
    if (counter->source.file != file || offset < counter->line_start)
        status = stream_open(counter, file, dialect);
    while (!status && counter->offset < offset && !stream_at_end(counter))
        status = stream_skip_line(counter, UINT64_MAX);
    *line = counter->lines + (counter->offset == offset);
    if (status)
        stream_close(counter);
    return status;
}
