/* No header is refused for its own looks: "text,,", ",a,b" and "# x,y" are all in use. It is refused if it does not fit
 * the table, and a later row does: one with a name for each column, above rows of the same width. */
#include "client/input/format_header.h"

#include "client/base/error.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum {
    SAMPLED_ROWS = 64, /* more than the notes above an export take */
    FEWEST_ROWS_BELOW = 2,
    MOST_ROWS_BELOW = 5,
    TYPED_COLUMNS = 64, /* the bits of a mask */
    CELL_START = 8,     /* holds any word for a missing value */
    HEADER_SHOWN = 60,
};

struct shape {
    uint64_t offset;
    size_t width, filled;    /* its cells, and those that are not empty */
    uint64_t numbers, words; /* a bit for each column; dates count as numbers, and missing values as neither */
    bool has_gap;            /* an empty cell other than the first, which pandas leaves empty above its index */
    bool is_comment;
    bool has_other_delimiter;
};

static bool is_missing_value(const char *cell)
{
    static const char *const spellings[] = {"",     "na",  "n/a",  "#n/a", "nan", "null",
                                            "none", "inf", "-inf", "-",    "?",   "\\n"};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (!strcasecmp(cell, spellings[i]))
            return true;
    return false;
}

static void add_cell(struct shape *shape, const char *cell)
{
    uint64_t column = shape->width < TYPED_COLUMNS ? UINT64_C(1) << shape->width : 0;
    char first = cell[strspn(cell, "+-.$")];
    if (first >= '0' && first <= '9')
        shape->numbers |= column;
    else if (!is_missing_value(cell))
        shape->words |= column;
    shape->has_gap |= shape->width && !*cell;
    shape->filled += *cell != '\0';
    shape->width++;
}

static struct shape shape_of(const struct dialect *dialect, ProtobufCBinaryData row, uint64_t offset)
{
    struct shape shape = {.offset = offset, .is_comment = row.len && row.data[0] == '#'};
    struct speller speller = {.row = row};
    char cell[CELL_START];
    size_t length = 0;
    for (int letter = 0; letter != ROW_END;) {
        letter = csv_spell(&speller, dialect);
        shape.has_other_delimiter |= letter == ';' || letter == '\t' || letter == '|';
        if (letter == FIELD_END || letter == ROW_END) {
            cell[length] = '\0';
            add_cell(&shape, cell);
            length = 0;
        } else if (length + 1 < sizeof cell && letter != ' ') {
            cell[length++] = (char)letter;
        }
    }
    return shape;
}

/* The header, and then the first records. A fault ends the sample, and is left for the file's reader to report. */
static size_t take_sample(const struct records *opened, struct shape rows[SAMPLED_ROWS])
{
    struct records records = {0};
    struct record record;
    size_t count = 0;
    rows[count++] = shape_of(opened->dialect, opened->header, opened->header_offset);
    coord_status status = records_open(&records, opened->dialect, opened->stream.source.file);
    while (!status && count < SAMPLED_ROWS && !(status = records_next(&records, &record)))
        rows[count++] =
            shape_of(opened->dialect, (ProtobufCBinaryData){record.length, (uint8_t *)record.data}, record.offset);
    records_close(&records);
    return count;
}

/* Whether the row names every column, and the rows below have as many. */
static bool heads_table(const struct shape *row, size_t below)
{
    for (size_t i = 1; i <= below; i++)
        if (row[i].width != row->width)
            return false;
    return row->width > 1 && !row->has_gap && !row->numbers;
}

static bool has_word_above_numbers(const struct shape *row, size_t below)
{
    uint64_t columns = row->words;
    for (size_t i = 1; i <= below; i++)
        columns &= row[i].numbers;
    return columns;
}

static bool is_note_above(const struct shape *note, const struct shape *names)
{
    return note->width < names->width || note->has_gap || (note->is_comment && note->width > names->width);
}

/* Whether rows[at] is the header in place of rows[0]. */
static bool is_real_header(const struct dialect *dialect, const struct shape *rows, size_t at, size_t below)
{
    const struct shape *names = &rows[at];
    bool names_most_columns = !rows->is_comment && !rows->numbers && 2 * rows->filled > names->width;
    if (!heads_table(names, below) || !is_note_above(rows, names) || names_most_columns)
        return false;
    for (size_t i = 1; i < at; i++)
        if (!rows[i].is_comment && !is_note_above(&rows[i], names))
            return false;
    if (has_word_above_numbers(names, below))
        return true;
    /* Only the widths tell. R writes one name above two fields, and in plain lines a comma may be text. */
    return dialect->format->delimited && rows->width == 1 && !rows->has_other_delimiter && names->width > 2;
}

/* Ends between the characters of UTF-8. */
static int shown_length(ProtobufCBinaryData header)
{
    size_t length = MIN(header.len, HEADER_SHOWN);
    while (length && length < header.len && (header.data[length] & 0xc0) == 0x80)
        length--;
    return (int)length;
}

static coord_status refuse(const struct records *records, size_t width, uint64_t names_offset)
{
    const struct piece *file = records->stream.source.file;
    struct stream counter = {0};
    uint64_t line, names_line;
    coord_status status = records_find_line(&counter, file, records->dialect, records->header_offset, &line);
    if (!status)
        status = records_find_line(&counter, file, records->dialect, names_offset, &names_line);
    stream_close(&counter);
    if (status)
        return status;
    return fail(COORD_ERR_INPUT,
                "%s, line %" PRIu64 ": the header, '%.*s', %s, and line %" PRIu64 " looks like the real one; give "
                "--skip-lines %" PRIu64 ", or --trust-header if it is no title or comment",
                file->path, line, shown_length(records->header), (const char *)records->header.data,
                width == 1 ? "has one column" : "does not name each column", names_line, names_line - 1);
}

coord_status header_check(const struct records *records)
{
    if (records->dialect->trusts_header)
        return COORD_OK;
    struct shape rows[SAMPLED_ROWS];
    size_t count = take_sample(records, rows);
    if (rows[count - 1].width == 1)
        count--; /* a footnote, or the end of a Markdown fence */
    for (size_t at = 1; at + FEWEST_ROWS_BELOW < count; at++)
        if (is_real_header(records->dialect, rows, at, MIN(count - at - 1, MOST_ROWS_BELOW)))
            return refuse(records, rows->width, rows[at].offset);
    return COORD_OK;
}
