/* Records that are told by their size alone: a fixed number of bytes, or a whole file. */
#include "client/input/format.h"

static struct cut cut_fixed(const struct dialect *dialect, struct window window)
{
    if (window.size >= dialect->record_size)
        return (struct cut){CUT_RECORD, dialect->record_size, dialect->record_size, NULL};
    if (!window.last)
        return (struct cut){.kind = CUT_MORE};
    return (struct cut){.kind = CUT_BROKEN, .fault = "the file ends inside a record; check the size in --format"};
}

static struct cut cut_whole(const struct dialect *dialect, struct window window)
{
    (void)dialect;
    return (struct cut){window.last ? CUT_RECORD : CUT_MORE, window.size, window.size, NULL};
}

const struct format format_fixed = {.name = "fixed", .terminator = "", .entry = ENTER_AT_MULTIPLE, .cut = cut_fixed};
const struct format format_whole = {.name = "whole", .terminator = "", .entry = ENTER_NEVER, .cut = cut_whole};
