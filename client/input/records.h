/* The records whose first bytes lie in a range of one file. A zeroed struct is closed. */
#ifndef CLIENT_INPUT_RECORDS_H
#define CLIENT_INPUT_RECORDS_H

#include "client/input/stream.h"

struct record {
    const char *data; /* valid until the next call */
    size_t length;
    uint64_t offset; /* in its file */
    uint64_t piece;  /* the position of a piece of that file; set by walks only */
};

struct records {
    const struct dialect *dialect;
    struct stream stream;
    ProtobufCBinaryData header; /* its data is NULL if the file has none */
    uint64_t header_offset;
    uint64_t start; /* of the data, after the header */
    uint64_t end;
    bool has_carriage_returns; /* so records_peek_lines has given up on this file */
};

/* Opens all of a file, past its skipped lines and header; closes it first if need be. `dialect` and `file` are
 * borrowed. Close it also after a failure. */
coord_status records_open(struct records *records, const struct dialect *dialect, const struct piece *file);
void records_close(struct records *records);

/* Keeps to the records from `begin` to `end`. `anchor` is 0, or a record start up to `begin`. A file that cannot be cut
 * allows it only just after opening. */
coord_status records_narrow(struct records *records, uint64_t anchor, uint64_t begin, uint64_t end);

/* Tells the dialect's fetcher, if it has one and the file is an object, that this range will be read next. `opens` says
 * that the file will be opened for it. */
void records_expect(const struct dialect *dialect, const struct piece *file, bool opens, uint64_t begin, uint64_t end);

/* Whether the file's records can be told apart by their places in the file as it is stored. */
bool records_can_be_cut(const struct records *records);

/* COORD_END after the last. After that, raising `end` gives more. */
coord_status records_next(struct records *records, struct record *record);

/* A short cut for --format lines: those of the next `most` records that are in memory and end in a bare LF, so that
 * each takes up one byte more than its size. It may give none. They count as read once the stream has consumed them. */
size_t records_peek_lines(struct records *records, coord_bytes *lines, size_t most);

/* Fails if the file has a header with other columns than `expected`, which is that of `whose`. */
coord_status records_check_header(const struct records *records, ProtobufCBinaryData expected, const char *whose);

static inline bool records_compressed(const struct records *records)
{
    return records->stream.source.decoder;
}

/* The line of the record at an offset or, in a binary format, its number. `counter` is as for stream_find_line. */
coord_status records_find_line(struct stream *counter, const struct piece *file, const struct dialect *dialect,
                               uint64_t offset, uint64_t *line);

#endif
