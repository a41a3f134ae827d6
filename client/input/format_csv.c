/* A record is a row. A quote has meaning only as a field's first byte; from there the field runs to the next quote
 * that is not doubled, over any delimiters and line ends. Empty lines are no rows. */
#include "client/input/format.h"

#include <string.h>

static size_t find_quote(struct window window, size_t from, size_t to)
{
    const char *quote = memchr(window.data + from, '"', to - from);
    return quote ? (size_t)(quote - window.data) : to;
}

/* The quote that closes the one at `opening`, or the window's size if there is none. */
static size_t find_closing(struct window window, size_t opening)
{
    size_t quote = find_quote(window, opening + 1, window.size);
    while (quote + 1 < window.size && window.data[quote + 1] == '"')
        quote = find_quote(window, quote + 2, window.size);
    return quote;
}

static struct cut cut_row(const struct dialect *dialect, struct window window)
{
    struct cut line = cut_line(window, 0);
    if (line.kind == CUT_RECORD && !line.length)
        line.kind = CUT_GAP;
    for (size_t at = 0; line.kind == CUT_RECORD && (at = find_quote(window, at, line.length)) < line.length; at++) {
        if (at && window.data[at - 1] != dialect->delimiter)
            continue;
        size_t closing = find_closing(window, at);
        if (closing == window.size)
            return (struct cut){window.last ? CUT_BROKEN : CUT_MORE, at, 0, "a quote opens a field and is not closed"};
        at = closing;
        if (at > line.length)
            line = cut_line(window, at + 1);
    }
    return line;
}

/* Yields a row's text without its quoting. */
struct speller {
    ProtobufCBinaryData row;
    size_t at;
    bool in_field, quoted;
};

enum {
    ROW_END = -1,
    FIELD_END = -2
};

static int spell(struct speller *speller, char delimiter)
{
    while (speller->at < speller->row.len) {
        uint8_t byte = speller->row.data[speller->at++];
        bool opens = byte == '"' && !speller->in_field;
        speller->in_field = speller->quoted || byte != (uint8_t)delimiter;
        if (!speller->in_field)
            return FIELD_END;
        if (!opens && (byte != '"' || !speller->quoted))
            return byte;
        if (!opens && speller->at < speller->row.len && speller->row.data[speller->at] == '"')
            return speller->row.data[speller->at++];
        speller->quoted = opens;
    }
    return ROW_END;
}

static bool same_columns(const struct dialect *dialect, ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    struct speller left = {.row = a}, right = {.row = b};
    for (int letter = 0; letter != ROW_END;) {
        letter = spell(&left, dialect->delimiter);
        if (letter != spell(&right, dialect->delimiter))
            return false;
    }
    return true;
}

const struct format format_csv = {
    .name = "csv",
    .terminator = "\n",
    .text = true,
    .delimited = true,
    .entry = ENTER_AT_ANCHOR,
    .cut = cut_row,
    .same_header = same_columns,
};
