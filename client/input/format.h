/* Record formats. A format is a function from bytes to the extent of their first record, and a few facts. To add one,
 * define a `struct format` in a file of its own and name it in format.c. */
#ifndef CLIENT_INPUT_FORMAT_H
#define CLIENT_INPUT_FORMAT_H

#include "client/base/timeline.h"
#include "client/input/storage.h"
#include "proto/input.pb-c.h"

#include <coordclient.h>
#include <stdbool.h>

/* The bytes at hand, from a place where a record or a gap starts. */
struct window {
    const char *data;
    size_t size;
    bool last; /* the file ends with them */
};

struct cut {
    enum {
        CUT_MORE, /* cannot tell without more bytes; never the answer to a last window */
        CUT_RECORD,
        CUT_GAP,    /* bytes between records */
        CUT_BROKEN, /* the file ends inside a record, or the record can be read in two ways */
    } kind;
    size_t length;     /* of the record, or up to the fault */
    size_t consumed;   /* with the line end */
    const char *fault; /* why it is broken; with CUT_MORE, why it may be so long */
};

/* How a reader that starts in the middle of a file finds where records start. */
enum entry_rule {
    ENTER_AT_LINE,      /* cutting from any line start is right from the second record on */
    ENTER_AT_ANCHOR,    /* only by cutting from a known record start */
    ENTER_AT_MULTIPLE,  /* of the record size */
    ENTER_NEVER,        /* a file is one record */
    ENTER_AT_ROW_GROUP, /* the library reads no bytes, and `cut` is NULL; see row_groups.h */
};

struct dialect;

struct format {
    const char *name;
    const char *terminator; /* what follows a record when records are written out again */
    bool text;              /* has lines, and perhaps a byte order mark */
    bool delimited;         /* takes --delimiter and --escape */
    enum entry_rule entry;
    struct cut (*cut)(const struct dialect *dialect, struct window window);
    /* Whether two headers name the same columns; NULL if the format takes no --header. */
    bool (*same_header)(const struct dialect *dialect, ProtobufCBinaryData a, ProtobufCBinaryData b);
    /* Whether a file's first record is plainly no part of its table; or NULL. */
    bool (*is_title)(coord_bytes row);
};

extern const struct format format_lines, format_csv, format_paragraphs, format_fixed, format_whole, format_parquet;

/* A format with a job's options. */
struct dialect {
    const struct format *format;
    uint64_t record_size; /* of fixed:BYTES */
    uint64_t max_record;
    uint32_t skip_lines;
    char delimiter;
    char escape; /* of quotes; 0 if the user has not said */
    bool has_header, trusts_header;
    size_t buffer_size;        /* the most that one read asks for, unless a record needs more */
    struct storage storage;    /* dialect_parse leaves it with only local files */
    struct timeline *timeline; /* unless NULL, it counts the time that streams take to open and to fill */
};

/* Whether readers give rows of Parquet files in place of records. */
static inline bool dialect_has_rows(const struct dialect *dialect)
{
    return dialect->format->entry == ENTER_AT_ROW_GROUP;
}

/* Fields that are empty or 0 have their defaults. */
coord_status dialect_parse(const Wire__InputSpec *spec, struct dialect *dialect);

/* The first line from `from` on, measured from the window's start. It ends at LF, CRLF, CR or the end of the file.
 * With CUT_MORE, `consumed` bytes are certainly no line end. */
struct cut cut_line(struct window window, size_t from);

/* Yields a csv row's text without its quoting. */
struct speller {
    ProtobufCBinaryData row;
    size_t at;
    bool in_field, quoted;
};

enum {
    ROW_END = -1,
    FIELD_END = -2
};

/* The next byte, or one of those two. */
int csv_spell(struct speller *speller, const struct dialect *dialect);

#endif
