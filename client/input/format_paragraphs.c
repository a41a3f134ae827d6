/* A record is a run of lines between blank ones. A line of spaces and tabs looks blank, so it is. */
#include "client/input/format.h"

static bool is_blank(const char *data, size_t from, size_t to)
{
    while (from < to && (data[from] == ' ' || data[from] == '\t'))
        from++;
    return from == to;
}

static struct cut cut_paragraph(const struct dialect *dialect, struct window window)
{
    (void)dialect;
    struct cut paragraph = {.kind = CUT_GAP};
    for (;;) {
        struct cut line = cut_line(window, paragraph.consumed);
        if (line.kind == CUT_MORE)
            return line;
        if (is_blank(window.data, paragraph.consumed, line.length)) {
            paragraph.consumed = line.consumed;
            return paragraph;
        }
        paragraph = line;
    }
}

const struct format format_paragraphs = {
    .name = "paragraphs",
    .terminator = "\n\n",
    .text = true,
    .entry = ENTER_AT_LINE,
    .cut = cut_paragraph,
};
