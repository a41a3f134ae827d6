/* A record is a row. A quote has meaning only as a field's first byte; from there the field runs to the next quote
 * that is neither doubled nor escaped, over any delimiters and line ends. As in Spark, the escape has meaning only
 * between quotes. Empty lines are no rows. */
#include "client/input/format.h"

#include <string.h>
#include <sys/param.h>

enum {
    /* How far past a row's end its other reading is followed. It bounds the memory that "C:\" can cost. */
    OTHER_READING_LIMIT = 16 << 20
};

/* One way to read a row, and what was seen on the way. */
struct reading {
    char delimiter, escape;
    bool backslash_before_quote, text_after_quote;
    bool bare_quote; /* a doubled one, or one in a field without quotes: a writer with an escape leaves neither */
};

static size_t find_quote(struct window window, size_t from, size_t to)
{
    const char *quote = memchr(window.data + from, '"', to - from);
    return quote ? (size_t)(quote - window.data) : to;
}

/* Escapes cancel each other in pairs. The field's opening quote ends the search. */
static bool is_escaped(const char *quote, char escape)
{
    bool escaped = false;
    for (const char *at = quote - 1; escape != '"' && *at == escape; at--)
        escaped = !escaped;
    return escaped;
}

/* The quote that closes the one at `opening`, or the window's size if there is none. */
static size_t find_closing(struct reading *reading, struct window window, size_t opening)
{
    for (size_t quote = opening; (quote = find_quote(window, quote + 1, window.size)) < window.size;) {
        reading->backslash_before_quote |= window.data[quote - 1] == '\\';
        if (is_escaped(window.data + quote, reading->escape))
            continue;
        if (quote + 1 == window.size)
            return quote;
        char next = window.data[quote + 1];
        if (next != '"') {
            reading->text_after_quote |= next != reading->delimiter && next != '\n' && next != '\r';
            return quote;
        }
        reading->bare_quote = true;
        quote++;
    }
    return window.size;
}

static struct cut read_row(struct reading *reading, struct window window)
{
    struct cut line = cut_line(window, 0);
    if (line.kind == CUT_RECORD && !line.length)
        line.kind = CUT_GAP;
    for (size_t at = 0; line.kind == CUT_RECORD && (at = find_quote(window, at, line.length)) < line.length; at++) {
        if (at && window.data[at - 1] != reading->delimiter) {
            reading->bare_quote = true;
            continue;
        }
        size_t closing = find_closing(reading, window, at);
        if (closing == window.size)
            return (struct cut){window.last ? CUT_BROKEN : CUT_MORE, at, 0, "a quote opens a field and is not closed"};
        at = closing;
        if (at > line.length)
            line = cut_line(window, at + 1);
    }
    return line;
}

/* Without --escape, a row with \" is read again as Spark would have written it. If it then ends elsewhere, it is
 * refused, unless only the standard reading makes sense of it. */
static struct cut check_other_reading(const struct dialect *dialect, struct window window, struct cut row,
                                      const struct reading *standard)
{
    uint64_t limit = MIN(dialect->max_record + 2,
                         (row.kind == CUT_RECORD ? row.consumed : window.size) + (uint64_t)OTHER_READING_LIMIT);
    bool limited = window.size > limit;
    struct reading escaped = {.delimiter = dialect->delimiter, .escape = '\\'};
    struct cut other = read_row(&escaped, limited ? (struct window){window.data, limit, false} : window);
    if (other.kind == CUT_MORE && !limited)
        return row.kind == CUT_MORE ? row : other;
    if (other.kind != CUT_RECORD || (row.kind == CUT_RECORD && row.length == other.length))
        return row;
    if ((escaped.bare_quote || escaped.text_after_quote) && !standard->text_after_quote && row.kind != CUT_BROKEN)
        return row;
    return (struct cut){.kind = CUT_BROKEN,
                        .fault = "where this row ends depends on what \\\" means; give --escape '\\' if it is a quote, "
                                 "as Spark writes it, or --escape '\"' if quotes are only doubled"};
}

static struct cut cut_row(const struct dialect *dialect, struct window window)
{
    struct reading reading = {.delimiter = dialect->delimiter, .escape = '"'};
    if (dialect->escape)
        reading.escape = dialect->escape;
    struct cut row = read_row(&reading, window);
    return reading.backslash_before_quote && !dialect->escape ? check_other_reading(dialect, window, row, &reading)
                                                              : row;
}

/* Whether `byte`, which has just been passed, only marks the next one as text. */
static bool escapes_next(const struct speller *speller, uint8_t byte, uint8_t escape)
{
    if (!speller->quoted || speller->at == speller->row.len)
        return false;
    uint8_t next = speller->row.data[speller->at];
    return byte == '"' ? next == '"' : escape && byte == escape && (next == '"' || next == escape);
}

int csv_spell(struct speller *speller, const struct dialect *dialect)
{
    while (speller->at < speller->row.len) {
        uint8_t byte = speller->row.data[speller->at++];
        bool opens = byte == '"' && !speller->in_field;
        speller->in_field = speller->quoted || byte != (uint8_t)dialect->delimiter;
        if (!speller->in_field)
            return FIELD_END;
        if (escapes_next(speller, byte, (uint8_t)dialect->escape))
            return speller->row.data[speller->at++];
        if (!opens && (byte != '"' || !speller->quoted))
            return byte;
        speller->quoted = opens;
    }
    return ROW_END;
}

static bool same_columns(const struct dialect *dialect, ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    struct speller left = {.row = a}, right = {.row = b};
    for (int letter = 0; letter != ROW_END;) {
        letter = csv_spell(&left, dialect);
        if (letter != csv_spell(&right, dialect))
            return false;
    }
    return true;
}

static bool starts_with(coord_bytes row, const char *start)
{
    return row.size >= strlen(start) && !memcmp(row.data, start, strlen(start));
}

/* Excel's sep= line or a Markdown fence. These are no rows, with or without --header. */
static bool is_title(coord_bytes row)
{
    return (starts_with(row, "sep=") && row.size == strlen("sep=,")) ||
           (starts_with(row, "```") && row.size <= strlen("```csv"));
}

const struct format format_csv = {
    .name = "csv",
    .terminator = "\n",
    .text = true,
    .delimited = true,
    .entry = ENTER_AT_ANCHOR,
    .cut = cut_row,
    .same_header = same_columns,
    .is_title = is_title,
};
