/* A window that slides over a file's content. Offsets count decompressed bytes. A zeroed stream is closed. */
#ifndef CLIENT_INPUT_STREAM_H
#define CLIENT_INPUT_STREAM_H

#include "client/input/format.h"
#include "client/input/read_ahead.h"

struct stream {
    struct source source;
    struct timeline *timeline;
    struct window window;
    uint64_t offset; /* of the window's start */
    char *buffer;
    size_t capacity;
    size_t step, max_step; /* how much the next read asks for; it starts small, for those who want only a header */
    uint64_t wanted_end;   /* if it lies ahead, a read asks for all up to there and little more */
    bool may_read_ahead;   /* a compressed file is decoded in the background, once it has proved to be long */
    struct read_ahead *ahead;
    double stored_ratio; /* of the bytes read from the file to the bytes of content that they gave, so far */
    uint64_t lines;      /* passed by stream_skip_line */
    uint64_t line_start; /* of the last of them */
};

/* Closes it first if need be. `file` is borrowed. Close the stream also after a failure. */
coord_status stream_open(struct stream *stream, const struct piece *file, const struct dialect *dialect);
void stream_close(struct stream *stream);

/* Lengthens a window that is not the last, to twice its size or `most` if that is more than one step. */
coord_status stream_fill(struct stream *stream, uint64_t most);

static inline void stream_consume(struct stream *stream, size_t bytes)
{
    stream->window.data += bytes;
    stream->window.size -= bytes;
    stream->offset += bytes;
}

static inline bool stream_at_end(const struct stream *stream)
{
    return stream->window.last && !stream->window.size;
}

/* About how much of a compressed file, as it is stored, lies before the window's start. */
static inline uint64_t stream_stored_progress(const struct stream *stream)
{
    return (uint64_t)((double)stream->offset * stream->stored_ratio);
}

/* Not in a compressed file. */
void stream_seek(struct stream *stream, uint64_t offset);

/* Moves to the next line's start, in constant memory. It may give up anywhere past `limit`. */
coord_status stream_skip_line(struct stream *stream, uint64_t limit);

/* The line, from 1, that holds an offset of a text file. `counter` is a stream for this purpose alone: it carries on
 * from the last answer where it can. */
coord_status stream_find_line(struct stream *counter, const struct piece *file, const struct dialect *dialect,
                              uint64_t offset, uint64_t *line);

#endif
