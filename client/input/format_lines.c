/* Every line is a record, empty ones too. */
#include "client/input/format.h"

#include <string.h>

enum {
    SEARCH_STEP = 4096 /* bounds the vain search for LF that each line of a file with only CR costs */
};

struct cut cut_line(struct window window, size_t from)
{
    const char *end = NULL;
    for (size_t step; !end && from < window.size; from += step) {
        step = window.size - from < SEARCH_STEP ? window.size - from : SEARCH_STEP;
        const char *start = window.data + from;
        const char *feed = memchr(start, '\n', step);
        const char *carriage_return = memchr(start, '\r', feed ? (size_t)(feed - start) : step);
        end = carriage_return ? carriage_return : feed;
    }
    if (!end)
        return (struct cut){window.last ? CUT_RECORD : CUT_MORE, window.size, window.size, NULL};
    size_t length = (size_t)(end - window.data);
    if (*end == '\r' && length + 1 == window.size && !window.last)
        return (struct cut){CUT_MORE, length, length, NULL};
    bool pair = *end == '\r' && length + 1 < window.size && end[1] == '\n';
    return (struct cut){CUT_RECORD, length, length + 1 + pair, NULL};
}

static struct cut cut_lines(const struct dialect *dialect, struct window window)
{
    (void)dialect;
    return cut_line(window, 0);
}

static bool same_line(const struct dialect *dialect, ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    (void)dialect;
    return a.len == b.len && (!a.len || !memcmp(a.data, b.data, a.len));
}

const struct format format_lines = {
    .name = "lines",
    .terminator = "\n",
    .text = true,
    .entry = ENTER_AT_LINE,
    .cut = cut_lines,
    .same_header = same_line,
};
