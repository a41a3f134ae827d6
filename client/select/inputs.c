#include "client/select/inputs.h"

#include "client/select/categories.h"
#include "client/select/merge.h"
#include "client/select/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEW_ROWS_A_CATEGORY = 5,    /* on average; with fewer, the column may name things rather than describe them */
    FEWEST_NUMBERED_ROWS = 100, /* in fewer, close whole numbers may all differ by chance */
    DISTINCT_FLOATS = 1 << 23   /* as many of a column's numbers as are sure to stay apart when read */
};

#define IDENTIFIER_SHARE 0.9 /* of the rows have a category to themselves; names and free text repeat a little */

static bool hardly_repeats(const struct census *census, const struct table *table)
{
    return (double)census->singles >= IDENTIFIER_SHARE * (double)table->total;
}

struct numbered_label {
    float number, label;
};

static int by_number_and_label(const void *left, const void *right)
{
    const struct numbered_label *a = left, *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return (a->label > b->label) - (a->label < b->label);
}

/* Collective. Finds whether the table, in the order of these numbers, is sorted by its label. */
static coord_status follows_label(coord_group *group, const struct rows *rows, const union value *values, bool *follows)
{
    struct numbered_label *own = allocate(rows->count, sizeof *own), before = {.label = NAN};
    size_t count = 0, rises = 0, falls = 0;
    for (size_t i = 0; i < rows->count; i++)
        if (!isnan(values[i].number))
            own[count++] = (struct numbered_label){values[i].number, rows->labels[i]};
    qsort(own, count, sizeof *own, by_number_and_label);
    struct merge *merge = merge_open(group, (struct sorted){own, count, sizeof *own, sizeof *own, by_number_and_label});
    for (const struct numbered_label *next; (next = merge_next(merge)); before = *next) {
        if (next->number == before.number)
            continue;
        rises += next->label > before.label;
        falls += next->label < before.label;
    }
    /* Classes have no order, so it is enough that each is in one run, or two: one to train on and one to test. */
    *follows = rows->classes ? rises + falls < 2 * rows->classes : !rises || !falls;
    free(own);
    return merge_close(merge);
}

/* In a table that was sorted by its label and then numbered, the rows' numbers predict the label better than anything.
 * Whole numbers that hardly repeat are taken for such if they have few gaps and follow the label. Others may be
 * amounts, or the days of a trend. */
static coord_status judge_numbers(struct survey *survey, const struct table *table, size_t place, union value *values)
{
    struct column *column = &survey->columns[place];
    const struct counts *counts = &survey->counts[place];
    double span = column->high - column->low + 1, rows = (double)table->total;
    if (column->role == FORCED || counts->fractions[column->mark] || span < IDENTIFIER_SHARE * rows)
        return COORD_OK;
    struct census census;
    coord_status status = categories_count(survey->sheet.group, values, table->rows.count, false, &census);
    bool too_many_to_tell = census.repeated + census.singles >= DISTINCT_FLOATS;
    if (status || !(hardly_repeats(&census, table) || too_many_to_tell))
        return status;
    bool few_gaps = span < 2 * (double)(survey->rows[0] + survey->rows[1]), numbers_the_rows = false;
    if (rows >= FEWEST_NUMBERED_ROWS && few_gaps)
        status = follows_label(survey->sheet.group, &table->rows, values, &numbers_the_rows);
    if (numbers_the_rows)
        column->role = NUMBERING;
    else
        column->doubtful = true;
    return status;
}

/* Collective. The worker that gives the notices may have read no rows. */
static coord_status agree_on_sample(coord_group *group, struct sample *sample)
{
    struct sample *all = allocate(coord_size(group), sizeof *all);
    coord_status status = coord_allgather(group, sample, all, sizeof *sample, COORD_UINT8);
    for (int rank = 0; !status && rank < coord_size(group); rank++)
        if (all[rank].category > sample->category)
            *sample = all[rank];
    free(all);
    return status;
}

static coord_status judge_categories(struct survey *survey, const struct table *table, size_t place,
                                     union value *values, struct census *census)
{
    struct column *column = &survey->columns[place];
    coord_status status = categories_count(survey->sheet.group, values, table->rows.count, true, census);
    if (status)
        return status;
    enum role found = column->role;
    if (hardly_repeats(census, table))
        found = IDENTIFIER;
    else if (!categories_inputs(census, table->rows.classes))
        found = CONSTANT;
    if (found == IDENTIFIER && (status = agree_on_sample(survey->sheet.group, &column->sample)))
        return status;
    if (column->role == FORCED && found == IDENTIFIER)
        return complain("--force: column '%s' is an identifier: its values, such as '%s', hardly repeat; %s",
                        survey->sheet.names[place], column->sample.text, IDENTIFIER_REMEDY);
    if (column->role == FORCED && found == CONSTANT)
        return complain("--force: column '%s' is constant", survey->sheet.names[place]);
    column->role = found;
    column->doubtful =
        census->repeated > MOST_INPUTS && census->repeated * FEW_ROWS_A_CATEGORY > table->total - census->singles;
    return COORD_OK;
}

/* Gives each column its place among the inputs; one that proves unusable gets none. Returns the inputs' number. */
static size_t place_inputs(const struct survey *survey, struct table *table, const struct census *censuses)
{
    size_t count = 0;
    for (size_t j = 0; j < table->width; j++) {
        struct usable_column *column = &table->columns[j];
        enum role role = survey->columns[column->place].role;
        column->first_input = count;
        if (role == FREE || role == FORCED)
            column->inputs = column->categorical ? categories_inputs(&censuses[j], table->rows.classes) : 1;
        count += column->inputs;
    }
    return count;
}

static void drop_columns_without_inputs(struct table *table)
{
    size_t kept = 0;
    for (size_t j = 0; j < table->width; j++) {
        if (table->columns[j].inputs)
            table->columns[kept++] = table->columns[j];
        else
            free(table->columns[j].name);
    }
    table->width = kept;
}

static coord_status complain_of_no_columns(const struct survey *survey)
{
    for (size_t i = 0; i < survey->sheet.width; i++)
        if (survey->columns[i].role == IDENTIFIER)
            return complain("besides the label, every column is constant or an identifier, as is '%s' with values such "
                            "as '%s'; %s",
                            survey->sheet.names[i], survey->columns[i].sample.text, IDENTIFIER_REMEDY);
    return complain("besides the label, every column is constant or an identifier");
}

coord_status inputs_make(struct survey *survey, struct table *table, union value *dealt)
{
    struct rows *rows = &table->rows;
    struct census *censuses = allocate(table->width, sizeof *censuses);
    coord_status status = COORD_OK;
    for (size_t j = 0; !status && j < table->width; j++) {
        size_t place = table->columns[j].place;
        union value *values = dealt + j * rows->count;
        status = table->columns[j].categorical ? judge_categories(survey, table, place, values, &censuses[j])
                                               : judge_numbers(survey, table, place, values);
    }
    if (!status)
        rows->values = allocate(rows->count, place_inputs(survey, table, censuses) * sizeof *rows->values);
    for (size_t j = 0; !status && j < table->width; j++) {
        const struct usable_column *column = &table->columns[j];
        const union value *values = dealt + j * rows->count;
        float *inputs = rows->values + column->first_input * rows->count;
        if (column->inputs && column->categorical)
            status = categories_encode(survey->sheet.group, table, values, &censuses[j], inputs);
        else if (column->inputs)
            model_standardise(memcpy(inputs, values, rows->count * sizeof *inputs), rows->count);
    }
    free(censuses);
    if (status)
        return status;
    table->variance = rows->classes ? 1 : model_standardise(rows->labels, rows->count);
    drop_columns_without_inputs(table);
    return table->width ? COORD_OK : complain_of_no_columns(survey);
}
