#include "client/select/sheet.h"

#include "client/select/options.h"
#include "client/select/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of two that fit equally, the first is less likely to be part of a cell. */
static const char DELIMITERS[] = "\t;|, ";

enum {
    SAMPLE_ROWS = 100 /* of each worker, to tell the delimiter */
};

/* Gives every rank a copy of the lowest rank's text that is not NULL, if there is one. */
static coord_status first_text(coord_group *group, const char *text, size_t *length, char **copy)
{
    int32_t root = text ? coord_rank(group) : INT32_MAX;
    uint64_t size = *length;
    coord_status status = coord_allreduce(group, &root, &root, 1, COORD_INT32, COORD_MIN);
    if (status || root == INT32_MAX || (status = coord_broadcast(group, &size, 1, COORD_UINT64, root)))
        return status;
    *copy = allocate((*length = size) + 1, 1);
    if (text && root == coord_rank(group))
        memcpy(*copy, text, size);
    return coord_broadcast(group, *copy, size, COORD_UINT8, root);
}

coord_status sheet_agree(struct sheet *sheet, coord_status status)
{
    if (status == COORD_ERR_INPUT && !*complaint)
        complain("%s", coord_last_error());
    else if (status > COORD_END && !*complaint)
        return status;
    char *first = NULL;
    size_t length = strlen(complaint);
    status = first_text(sheet->group, length ? complaint : NULL, &length, &first);
    if (!status && first)
        status = complain("%s", first);
    free(first);
    return status;
}

/* Takes the delimiter by which the most rows have as many cells as the model row. */
static coord_status find_delimiter(struct sheet *sheet, const char *model, size_t model_length)
{
    int64_t fits[sizeof DELIMITERS - 1] = {0}, best = -1;
    struct row rows[LENGTH(fits)];
    for (size_t i = 0; i < LENGTH(fits); i++)
        rows[i] = cells_split(model, model_length, DELIMITERS[i], NULL, 0);
    const char *text;
    size_t length;
    coord_status status = COORD_OK;
    for (int n = 0; n < SAMPLE_ROWS && !(status = coord_reader_next(sheet->reader, &text, &length)); n++)
        for (size_t i = 0; i < LENGTH(fits); i++) {
            struct row row = cells_split(text, length, DELIMITERS[i], NULL, 0);
            fits[i] += !row.fault && row.count >= rows[i].filled && row.filled <= rows[i].count;
        }
    if ((status = sheet_agree(sheet, status)) ||
        (status = coord_allreduce(sheet->group, fits, fits, LENGTH(fits), COORD_INT64, COORD_SUM)))
        return status;
    sheet->delimiter = ',';
    for (size_t i = 0; i < LENGTH(fits); i++)
        if (rows[i].count > 1 && !rows[i].fault && fits[i] > best && (DELIMITERS[i] != ' ' || best <= 0)) {
            best = fits[i];
            sheet->delimiter = DELIMITERS[i];
        }
    return coord_reader_rewind(sheet->reader);
}

static coord_status complain_at(struct sheet *sheet, size_t column, const char *fault)
{
    const char *path;
    uint64_t line;
    coord_status status = coord_reader_origin(sheet->reader, &path, NULL, &line);
    const char *name = sheet->has_header && column < sheet->width ? sheet->names[column] : "";
    return status ? status
                  : complain("%s, line %ju, column %zu%s%.*s%s: %s", path, (uintmax_t)line, column + 1,
                             *name ? " (" : "", clip(name, 80), name, *name ? ")" : "", fault);
}

coord_status sheet_complain(struct sheet *sheet, size_t column, const char *fault)
{
    char text[MESSAGE_SIZE], *cell = cell_name(sheet->cells[column]);
    snprintf(text, sizeof text, "'%.*s' %s%s", clip(cell, 60), cell, fault,
             sheet->has_header ? "" : "; if the first line names the columns, add --header to the job's options");
    free(cell);
    return complain_at(sheet, column, text);
}

static const char *const FAULTS[] = {
    [ROW_OPEN_QUOTE] = "a quote is not closed; if a cell spans lines, give the job --format csv and its --delimiter",
    [ROW_AFTER_QUOTE] = "text follows a closing quote; a quote inside a quoted cell is written twice",
    [ROW_LINE_END] = "the record has several lines; give the job --format csv and the table's --delimiter"};

coord_status sheet_next(struct sheet *sheet)
{
    struct row row = {0};
    while (!row.filled && !row.fault) {
        const char *text;
        size_t length;
        coord_status status = coord_reader_next(sheet->reader, &text, &length);
        if (status == COORD_END && !(status = coord_reader_rewind(sheet->reader)))
            return COORD_END;
        if (status)
            return status;
        row = cells_split(text, length, sheet->delimiter, sheet->cells, sheet->width);
    }
    if (row.fault)
        return complain_at(sheet, row.count - 1, FAULTS[row.fault]);
    while (row.count < sheet->width && !*sheet->names[row.count])
        sheet->cells[row.count++] = (struct cell){"", 0, false};
    if (row.count >= sheet->width && row.filled <= sheet->width)
        return COORD_OK;
    char text[MESSAGE_SIZE];
    snprintf(text, sizeof text, "the row has %zu cell%s between '%c', but the %s has %zu%s", row.count,
             row.count == 1 ? "" : "s", sheet->delimiter, sheet->has_header ? "header" : "first row", sheet->width,
             row.count < sheet->width
                 ? ""
                 : "; quote a cell that holds the delimiter, name every column, or skip a title with --skip-lines");
    return complain_at(sheet, row.count < sheet->width ? row.count : sheet->width, text);
}

static coord_status name_columns(struct sheet *sheet, const char *text, size_t length)
{
    const char *what = sheet->has_header ? "the header" : "the first row";
    struct row row = cells_split(text, length, sheet->delimiter, NULL, 0);
    if (row.fault)
        return complain("%s, column %zu: %s", what, row.count, FAULTS[row.fault]);
    if (row.filled < 2 && (sheet->has_header || row.count < 2))
        return complain("%s, '%.*s', has one column; if it is a title, give the job --skip-lines; otherwise give "
                        "coord-select the table's --delimiter",
                        what, clip(text, 60), text);
    if (row.count > LIMIT_COLUMNS)
        return complain("%s has %zu columns, past the limit of %d", what, row.count, LIMIT_COLUMNS);
    sheet->width = row.count;
    sheet->cells = allocate(row.count, sizeof *sheet->cells);
    sheet->names = allocate(row.count, sizeof *sheet->names);
    cells_split(text, length, sheet->delimiter, sheet->cells, row.count);
    for (size_t i = 0; i < row.count; i++) {
        char number[24];
        struct cell numbered = {number, snprintf(number, sizeof number, "%zu", i + 1), false};
        sheet->names[i] = cell_name(sheet->has_header ? sheet->cells[i] : numbered);
    }
    return COORD_OK;
}

coord_status sheet_open(struct sheet *sheet, coord_group *group, const char *delimiter)
{
    *sheet = (struct sheet){.group = group, .delimiter = delimiter ? *delimiter : 0};
    if (!coord_split_count(group))
        return complain("the job has no table: add --input FILE --format csv --header to coordctl's options");
    const char *text = NULL;
    char *model = NULL;
    size_t length = 0;
    coord_status status = coord_reader_open(group, &sheet->reader);
    if (!status)
        sheet->has_header = !(status = coord_reader_header(sheet->reader, &text, &length));
    if (status == COORD_END)
        while (!(status = coord_reader_next(sheet->reader, &text, &length)) && !length)
            ;
    if (!(status = sheet_agree(sheet, status)) &&
        !(status = first_text(group, length ? text : NULL, &length, &model)) &&
        !(status = coord_reader_rewind(sheet->reader))) {
        if (!model)
            status = complain("the table %s", sheet->has_header ? "starts with no header" : "is empty");
        else if (delimiter || !(status = find_delimiter(sheet, model, length)))
            status = name_columns(sheet, model, length);
    }
    free(model);
    return status;
}

void sheet_close(struct sheet *sheet)
{
    coord_reader_close(sheet->reader);
    for (size_t i = 0; i < sheet->width; i++)
        free(sheet->names[i]);
    free(sheet->names);
    free(sheet->cells);
}

static size_t count_named(const struct sheet *sheet, const char *name, int compare(const char *, const char *),
                          size_t *column)
{
    size_t count = 0;
    for (size_t i = 0; i < sheet->width; i++)
        if (!compare(sheet->names[i], name)) {
            *column = i;
            count++;
        }
    return count;
}

coord_status sheet_find(const struct sheet *sheet, const char *option, const char *word, size_t *column)
{
    char *name = printable(word, strlen(word)), *end, list[MESSAGE_SIZE / 2] = "";
    size_t count = count_named(sheet, name, strcmp, column), number = strtoul(word, &end, 10), used = 0;
    count = count ? count : count_named(sheet, name, strcasecmp, column);
    free(name);
    if (count > 1)
        return complain("--%s: %zu columns are named '%s'; give a number instead, or if the first line is data, leave "
                        "out --header",
                        option, count, word);
    if (count || (!*end && (*column = number - 1) < sheet->width))
        return COORD_OK;
    if (!sheet->has_header)
        return complain("--%s: there is no column '%s', only 1 to %zu; if the first line names the columns, add "
                        "--header to the job's options",
                        option, word, sheet->width);
    for (size_t i = 0; i < sheet->width && i < 10; i++)
        used += snprintf(list + used, sizeof list - used, "%s'%.*s'", i ? ", " : "", clip(sheet->names[i], 40),
                         sheet->names[i]);
    return complain("--%s: there is no column '%s'; the header has %s%s; if that is a title, give the job --skip-lines",
                    option, word, list, sheet->width > 10 ? ", ..." : "");
}
