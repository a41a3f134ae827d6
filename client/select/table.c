/* Two passes. The first counts what each column holds, and from the counts of all workers each decides alike which
 * columns are numbers, and with which decimal mark. The second reads the values. */
#include "client/select/table.h"

#include "client/select/categories.h"
#include "client/select/deal.h"
#include "client/select/inputs.h"
#include "client/select/notices.h"
#include "client/select/survey.h"
#include "client/select/util.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static coord_status apply_option(struct survey *survey, const char *option, const char *word, size_t i)
{
    struct column *column = &survey->columns[i];
    if (!strcmp(option, "categorical")) {
        column->declared = true;
        return COORD_OK;
    }
    enum role role = !strcmp(option, "label") ? LABEL : !strcmp(option, "force") ? FORCED : EXCLUDED;
    if (column->role != FREE && column->role != role)
        return complain("--%s: column '%s' is %s", option, word, column->role == LABEL ? "the label" : "also forced");
    column->role = role;
    survey->label = role == LABEL ? i : survey->label;
    return COORD_OK;
}

/* A word is one column, or else several with commas between them. */
static coord_status assign(struct survey *survey, const char *option, const char *word)
{
    size_t i;
    coord_status status = sheet_find(&survey->sheet, option, word, &i);
    if (status && strcmp(option, "label") != 0 && strchr(word, ',')) {
        char *list = printable(word, strlen(word)), *rest = list;
        *complaint = '\0';
        for (status = COORD_OK; rest && !status;) {
            const char *name = strsep(&rest, ",");
            status = assign(survey, option, name + strspn(name, " "));
        }
        free(list);
        return status;
    }
    return status ? status : apply_option(survey, option, word, i);
}

static coord_status assign_roles(struct survey *survey)
{
    const struct options *options = survey->options;
    coord_status status = assign(survey, "label", options->label);
    for (const char **word = options->force.at; !status && *word; word++)
        status = assign(survey, "force", *word);
    for (const char **word = options->exclude.at; !status && *word; word++)
        status = assign(survey, "exclude", *word);
    for (const char **word = options->categorical.at; !status && *word; word++)
        if (**word) /* a list made from a file of names may be empty */
            status = assign(survey, "categorical", *word);
    return status;
}

static void count_cell(struct cell cell, struct counts *counts, struct bounds *bounds)
{
    bool marked = false;
    for (size_t i = 0; i < cell.length && !marked; i++)
        marked = cell.text[i] == '.' || cell.text[i] == ',';
    double point = cell_number(cell, '.'), values[] = {point, marked ? cell_number(cell, ',') : point};
    if (isnan(values[0]) && isnan(values[1]) && cell_is_missing(cell, false))
        return;
    counts->filled++;
    counts->ambiguous += islessgreater(values[0], values[1]);
    for (int m = 0; m < 2; m++) {
        counts->numbers[m] += !isnan(values[m]);
        counts->fractions[m] += islessgreater(values[m], floor(values[m]));
        bounds->above[m] = values[m] > bounds->above[m] ? values[m] : bounds->above[m];
        bounds->below[m] = -values[m] > bounds->below[m] ? -values[m] : bounds->below[m];
    }
}

static coord_status count_cells(struct survey *survey)
{
    struct sheet *sheet = &survey->sheet;
    for (size_t i = 0; i < sheet->width; i++)
        survey->bounds[i] = (struct bounds){{-INFINITY, -INFINITY}, {-INFINITY, -INFINITY}};
    coord_status status;
    while (!(status = sheet_next(sheet))) {
        bool unlabelled = cell_is_missing(sheet->cells[survey->label], true);
        survey->rows[unlabelled]++;
        for (size_t i = 0; i < sheet->width && !unlabelled; i++)
            count_cell(sheet->cells[i], &survey->counts[i], &survey->bounds[i]);
    }
    survey->own_rows = survey->rows[0];
    size_t counts = sheet->width * sizeof(struct counts) / sizeof(int64_t), bounds = sheet->width * 4;
    if ((status = sheet_agree(sheet, status)) ||
        (status = coord_allreduce(sheet->group, survey->rows, survey->rows, 2, COORD_INT64, COORD_SUM)) ||
        (status = coord_allreduce(sheet->group, survey->counts, survey->counts, counts, COORD_INT64, COORD_SUM)))
        return status;
    return coord_allreduce(sheet->group, survey->bounds, survey->bounds, bounds, COORD_FLOAT64, COORD_MAX);
}

/* A column's mark is the one that makes more of its cells numbers. In a tie it follows the other columns. */
static void classify_columns(struct survey *survey)
{
    const char *decimal = survey->options->decimal;
    bool seen[2] = {false, false};
    for (size_t i = 0; i < survey->sheet.width; i++) {
        const struct counts *counts = &survey->counts[i];
        for (int m = 0; m < 2 && !survey->columns[i].declared; m++)
            seen[m] |= counts->numbers[m] == counts->filled && counts->numbers[!m] < counts->filled;
    }
    seen[0] |= !seen[1] && survey->sheet.delimiter == ',';
    for (size_t i = 0; i < survey->sheet.width; i++) {
        const struct counts *counts = &survey->counts[i];
        struct column *column = &survey->columns[i];
        bool tie = counts->numbers[0] == counts->numbers[1];
        int m = column->mark = decimal ? *decimal == ',' : tie ? seen[1] : counts->numbers[1] > counts->numbers[0];
        column->unsure = !decimal && tie && seen[0] == seen[1] && counts->ambiguous;
        column->words = 2 * counts->numbers[counts->numbers[1] > counts->numbers[0]] <= counts->filled;
        column->low = -survey->bounds[i].below[m];
        column->high = survey->bounds[i].above[m];
    }
}

static bool is_categorical(const struct column *column)
{
    return column->words || column->declared;
}

static enum role role_found(const struct survey *survey, size_t i)
{
    const struct column *column = &survey->columns[i];
    const struct counts *counts = &survey->counts[i];
    if (!*survey->sheet.names[i] && column->role == FREE)
        return counts->filled ? UNNAMED : UNUSED;
    if (is_categorical(column) && counts->filled)
        return column->role;
    return column->low < column->high || counts->numbers[column->mark] < counts->filled ? column->role : CONSTANT;
}

static coord_status choose_columns(struct survey *survey, struct table *table)
{
    const struct sheet *sheet = &survey->sheet;
    table->label = printable(sheet->names[survey->label], strlen(sheet->names[survey->label]));
    table->columns = allocate(sheet->width, sizeof *table->columns);
    for (enum role role = FREE; role <= FORCED; role++)
        for (size_t i = 0; i < sheet->width; i++) {
            if (survey->columns[i].role != role)
                continue;
            enum role found = survey->columns[i].role = role_found(survey, i);
            if (role == FORCED && found != FORCED)
                return complain("--force: column '%s' is constant", sheet->names[i]);
            if (found != role)
                continue;
            table->columns[table->width++] =
                (struct usable_column){printable(sheet->names[i], strlen(sheet->names[i])), i,
                                       .categorical = is_categorical(&survey->columns[i])};
            table->forced += role == FORCED;
        }
    if (table->forced > survey->options->keep)
        return complain("%zu columns are forced, but --keep is %ju", table->forced, (uintmax_t)survey->options->keep);
    return table->width ? COORD_OK : complain("besides the label, no column varies");
}

/* Gives the cell's place between the column's bounds, from 0 to 1, which a float holds well even for timestamps. */
static coord_status read_cell(struct survey *survey, size_t i, double *share)
{
    const struct column *column = &survey->columns[i];
    struct cell cell = survey->sheet.cells[i];
    double value = cell_number(cell, MARKS[column->mark]);
    if (isnan(value) && !cell_is_missing(cell, false))
        return sheet_complain(&survey->sheet, i,
                              !isnan(cell_number(cell, MARKS[!column->mark]))
                                  ? "has another decimal mark than the rest of its column, or than --decimal"
                              : i == survey->label
                                  ? "is not a number like most labels; mend it, or for classes give --model logistic"
                                  : "is not a number like most of its column; mend it, --exclude the column, or if it "
                                    "holds codes give --categorical");
    if (column->unsure && islessgreater(value, cell_number(cell, MARKS[!column->mark])))
        return sheet_complain(&survey->sheet, i, "can be read in two ways; give --decimal point or --decimal comma");
    double half_range = column->high / 2 - column->low / 2;
    *share = isnan(value) ? NAN : half_range > 0 ? (value / 2 - column->low / 2) / half_range : 0;
    return COORD_OK;
}

/* NaN if the row has no label. */
static coord_status read_label(struct survey *survey, double *label)
{
    struct cell cell = survey->sheet.cells[survey->label];
    *label = NAN;
    if (cell_is_missing(cell, true))
        return COORD_OK;
    if (!survey->columns[survey->label].words)
        return read_cell(survey, survey->label, label);
    uint64_t exact = cell.length, folded = cell.length;
    for (size_t i = 0; i < cell.length; i++) {
        exact = scramble(exact + (unsigned char)cell.text[i]);
        folded = scramble(folded + tolower((unsigned char)cell.text[i]));
    }
    *label = (double)(folded >> 35) * SPELLINGS + (double)(exact >> 40);
    return COORD_OK;
}

static void offer_sample(struct sample *sample, struct cell cell, uint32_t category)
{
    if (category <= sample->category)
        return;
    char *text = cell_name(cell);
    bool fits = strlen(text) < SAMPLE_SIZE;
    int length = clip(text, fits ? SAMPLE_SIZE - 1 : SAMPLE_SIZE - (int)sizeof "...");
    snprintf(sample->text, SAMPLE_SIZE, "%.*s%s", length, text, fits ? "" : "...");
    sample->category = category;
    free(text);
}

static coord_status read_values(struct survey *survey, const struct table *table, struct local_row *row)
{
    for (size_t j = 0; j < table->width; j++) {
        size_t place = table->columns[j].place;
        if (table->columns[j].categorical) {
            row->values[j].category = category_of(survey->sheet.cells[place]);
            offer_sample(&survey->columns[place].sample, survey->sheet.cells[place], row->values[j].category);
            row->categories = scramble(row->categories + 1 + row->values[j].category);
            continue;
        }
        double share = 0;
        coord_status status = read_cell(survey, place, &share);
        if (status)
            return status;
        float value = row->values[j].number = (float)share;
        row->numbers = scramble(row->numbers + (isnan(value) ? 1 : 2 + (uint64_t)(value * 0x1p40f)));
    }
    return COORD_OK;
}

static coord_status read_rows(struct survey *survey, const struct table *table, struct local_rows *local)
{
    size_t aligned_width = table->width + table->width % 2;
    local->row_size = sizeof(struct local_row) + aligned_width * sizeof(union value);
    local->rows = allocate(survey->own_rows, local->row_size);
    double label;
    coord_status status;
    while (!(status = sheet_next(&survey->sheet)) && !(status = read_label(survey, &label))) {
        if (isnan(label))
            continue;
        if (local->count == survey->own_rows)
            return complain("the table has changed while it was read");
        struct local_row *row = local_row(local, local->count++);
        row->label = label;
        if ((status = read_values(survey, table, row)))
            return status;
    }
    return status;
}

static coord_status classify_label(struct survey *survey, struct table *table, struct local_rows *local)
{
    struct column *column = &survey->columns[survey->label];
    const struct counts *counts = &survey->counts[survey->label];
    const char *model = survey->options->model;
    bool logistic = model ? !strcmp(model, "logistic") : column->declared;
    if (!survey->rows[0])
        return complain("the table has no rows with a label in column '%s'", survey->sheet.names[survey->label]);
    if (is_categorical(column) && model && !logistic)
        return complain("--model least-squares needs numbers, but the label '%s' %s",
                        survey->sheet.names[survey->label], column->words ? "holds text" : "is --categorical");
    column->words |= logistic && counts->numbers[column->mark] < counts->filled;
    local->kind = column->words || logistic                  ? LABEL_CLASSES
                  : model || counts->fractions[column->mark] ? LABEL_NUMBERS
                                                             : LABEL_WHOLE;
    table->unit = (column->high - column->low) * (column->high - column->low);
    return COORD_OK;
}

/* The second pass. The rows as read are freed before the inputs are made, so that at most two copies are held. */
static coord_status read_and_deal(struct survey *survey, struct table *table, struct local_rows *local)
{
    union value *dealt = NULL;
    coord_status status = sheet_agree(&survey->sheet, read_rows(survey, table, local));
    if (!status)
        status = deal_rows(table, survey->sheet.group, local, &dealt);
    free(local->rows);
    if (!status)
        status = inputs_make(survey, table, dealt);
    free(dealt);
    return status;
}

coord_status table_load(struct table *table, coord_group *group, const struct options *options, bool notices)
{
    struct survey survey = {.options = options};
    struct local_rows local = {0};
    *table = (struct table){0};
    coord_status status = sheet_open(&survey.sheet, group, options->delimiter);
    survey.counts = allocate(survey.sheet.width, sizeof *survey.counts);
    survey.bounds = allocate(survey.sheet.width, sizeof *survey.bounds);
    survey.columns = allocate(survey.sheet.width, sizeof *survey.columns);
    if (!status && !(status = assign_roles(&survey)) && !(status = count_cells(&survey))) {
        classify_columns(&survey);
        if (!(status = classify_label(&survey, table, &local)) && !(status = choose_columns(&survey, table)))
            status = read_and_deal(&survey, table, &local);
        if (!status && notices)
            notices_give(&survey, table);
    }
    sheet_close(&survey.sheet);
    free(survey.counts);
    free(survey.bounds);
    free(survey.columns);
    return status;
}

void table_free(struct table *table)
{
    for (size_t j = 0; j < table->width; j++)
        free(table->columns[j].name);
    free(table->columns);
    free(table->label);
    free(table->rows.values);
    free(table->rows.labels);
}
