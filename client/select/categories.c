/* A column of a few categories becomes an indicator for each but the commonest.
 *
 * In a column of more, a category is replaced by its mean label. The mean is over the rows of all workers, since one
 * worker's sample may hold hardly any of the category. A row's own label must not reach its inputs, or the column with
 * the most categories would always win; so the rows are put in folds at random, and each gets the mean of the others.
 *
 * No worker keeps a list of the categories. They pass by in order, and each worker fills in its own rows. */
#include "client/select/categories.h"

#include "client/select/merge.h"
#include "client/select/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MISSING,
    POOLED,
    FIRST_HASHED
};

enum {
    FOLDS = 5,           /* with more, a row's inputs tell more of its own label by leaving it out */
    PRIOR_ROWS = 10,     /* of the table's mean label, added to each category so that a rare one says little */
    INDICATOR_SCALE = 2, /* as far apart as the values of an even column of 0 and 1, once standardised */
    CLASS_MIXER = 157    /* odd, so that the products with 256 classes differ in their lowest 8 bits */
};

uint32_t category_of(struct cell cell)
{
    if (cell_is_missing(cell, true))
        return MISSING;
    /* pandas writes the code 7 as 7.0 in a file where the column has a gap. */
    size_t sign = cell.text[0] == '-', end = sign;
    while (end < cell.length && cell.text[end] >= '0' && cell.text[end] <= '9')
        end++;
    if (end > sign && end + 2 == cell.length && !memcmp(cell.text + end, ".0", 2))
        cell.length = end;
    uint64_t hash = 1;
    for (size_t i = 0; i < cell.length; i += 1 + (cell.quoted && cell.text[i] == '"'))
        hash = scramble(hash + (unsigned char)cell.text[i]);
    return FIRST_HASHED + (uint32_t)(hash % (UINT32_MAX - FIRST_HASHED));
}

/* A worker's row. */
struct member {
    uint32_t category, row;
};

/* For every struct here that starts with a category. */
static int by_category(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static int by_category_and_row(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    return a->category != b->category ? by_category(a, b) : (a->row > b->row) - (a->row < b->row);
}

static struct member *sort_members(const union value *values, size_t count)
{
    struct member *members = allocate(count, sizeof *members);
    for (size_t i = 0; i < count; i++)
        members[i] = (struct member){values[i].category, (uint32_t)i};
    qsort(members, count, sizeof *members, by_category_and_row);
    return members;
}

coord_status categories_count(coord_group *group, union value *values, size_t count, bool pool, struct census *census)
{
    struct member *members = sort_members(values, count), *member = members;
    struct tally *own = allocate(count, sizeof *own);
    size_t own_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!i || members[i].category != members[i - 1].category)
            own[own_count++].category = members[i].category;
        own[own_count - 1].rows++;
    }
    *census = (struct census){0};
    struct merge *merge = merge_open(group, (struct sorted){own, own_count, sizeof *own, sizeof *own, by_category});
    for (const struct tally *next = merge_next(merge); next;) {
        struct tally all = {next->category, 0};
        for (; next && next->category == all.category; next = merge_next(merge))
            all.rows += next->rows;
        if (all.rows == 1)
            census->singles++;
        else if (census->repeated++ < LENGTH(census->first))
            census->first[census->repeated - 1] = all;
        for (; member < members + count && member->category == all.category; member++)
            if (pool && all.rows == 1)
                values[member->row].category = POOLED;
    }
    free(members);
    free(own);
    return merge_close(merge);
}

static size_t count_pooled(const struct census *census)
{
    return census->repeated + (census->singles > 0);
}

static bool has_few(const struct census *census)
{
    return count_pooled(census) <= MOST_INPUTS + 1;
}

/* A target is what is averaged: the label itself, or whether the row is in a certain class or half of the classes. */
static size_t count_targets(size_t classes)
{
    return classes <= 2 ? 1 : classes < MOST_INPUTS ? classes : MOST_INPUTS;
}

static double target_of(const struct rows *rows, size_t row, size_t target)
{
    if (rows->classes <= 2)
        return rows->labels[row];
    size_t class = (size_t)rows->labels[row];
    return rows->classes <= MOST_INPUTS ? class == target : (double)(class * CLASS_MIXER >> target & 1);
}

size_t categories_inputs(const struct census *census, size_t classes)
{
    return has_few(census) ? count_pooled(census) - 1 : count_targets(classes);
}

/* These are not standardised, so that the ridge holds back a rare category more than a common one. */
static void write_indicators(const struct table *table, const union value *values, struct census census, float *inputs)
{
    if (census.singles)
        census.first[census.repeated] = (struct tally){POOLED, (uint32_t)census.singles};
    size_t count = count_pooled(&census), commonest = 0;
    for (size_t k = 0; k < count; k++)
        commonest = census.first[k].rows > census.first[commonest].rows ? k : commonest;
    for (size_t k = 0; k < count; k++) {
        double share = (double)census.first[k].rows / (double)table->total;
        for (size_t i = 0; k != commonest && i < table->rows.count; i++)
            *inputs++ = (float)(INDICATOR_SCALE * ((values[i].category == census.first[k].category) - share));
    }
}

/* Over the rows of one category and fold. Only as many targets as there are get stored and sent. */
struct sums {
    uint32_t category, fold;
    double rows, targets[MOST_INPUTS];
};

struct encoder {
    coord_group *group;
    const struct table *table;
    size_t rank, targets, sums_size;
    double prior[MOST_INPUTS]; /* each target's mean over the table */
    struct member *members;
};

static uint32_t fold_of(const struct encoder *encoder, size_t row)
{
    return scramble(1 + row * encoder->table->holders + encoder->rank) % FOLDS;
}

static void add_row(const struct encoder *encoder, struct sums *sums, size_t row)
{
    sums->rows++;
    for (size_t t = 0; t < encoder->targets; t++)
        sums->targets[t] += target_of(&encoder->table->rows, row, t);
}

static void add_sums(const struct encoder *encoder, struct sums *to, const struct sums *from)
{
    to->rows += from->rows;
    for (size_t t = 0; t < encoder->targets; t++)
        to->targets[t] += from->targets[t];
}

/* An allreduce would add in an order that depends on the hosts. */
static coord_status find_prior(struct encoder *encoder)
{
    struct sums own = {0}, all = {0};
    for (size_t i = 0; i < encoder->table->rows.count; i++)
        add_row(encoder, &own, i);
    struct merge *merge = merge_open(encoder->group, (struct sorted){&own, 1, sizeof own, sizeof own, by_category});
    for (const struct sums *next; (next = merge_next(merge));)
        add_sums(encoder, &all, next);
    for (size_t t = 0; t < encoder->targets; t++)
        encoder->prior[t] = all.targets[t] / (double)encoder->table->total;
    return merge_close(merge);
}

/* Returns how many sums there are, and writes them unless `out` is NULL. */
static size_t sum_own_rows(const struct encoder *encoder, char *out)
{
    size_t count = 0;
    for (const struct member *member = encoder->members, *end = member + encoder->table->rows.count; member < end;) {
        struct sums folds[FOLDS] = {0};
        uint32_t category = member->category;
        for (; member < end && member->category == category; member++)
            add_row(encoder, &folds[fold_of(encoder, member->row)], member->row);
        for (uint32_t f = 0; f < FOLDS; f++) {
            folds[f].category = category;
            folds[f].fold = f;
            if (folds[f].rows && out)
                memcpy(out + count * encoder->sums_size, &folds[f], encoder->sums_size);
            count += folds[f].rows > 0;
        }
    }
    return count;
}

static double log_odds(double chance)
{
    return log(chance / (1 - chance));
}

/* For classes it gives log odds, in which logistic regression is linear. Their weights are near 1 as they are, and to
 * standardise them would blow up the noise of a column that says little. */
static void write_means(const struct encoder *encoder, const struct sums *folds, size_t row, float *inputs)
{
    const struct rows *rows = &encoder->table->rows;
    struct sums others = {0};
    for (uint32_t f = 0, own = fold_of(encoder, row); f < FOLDS; f++)
        if (f != own)
            add_sums(encoder, &others, &folds[f]);
    for (size_t t = 0; t < encoder->targets; t++) {
        double prior = encoder->prior[t], mean = (others.targets[t] + PRIOR_ROWS * prior) / (others.rows + PRIOR_ROWS);
        inputs[t * rows->count + row] = (float)(rows->classes ? log_odds(mean) - log_odds(prior) : mean - prior);
    }
}

static coord_status encode_by_means(const struct encoder *encoder, float *inputs)
{
    size_t count = sum_own_rows(encoder, NULL), size = encoder->sums_size, rows = encoder->table->rows.count;
    char *own = allocate(count, size);
    sum_own_rows(encoder, own);
    struct merge *merge = merge_open(encoder->group, (struct sorted){own, count, size, size, by_category});
    const struct member *member = encoder->members;
    for (const struct sums *next = merge_next(merge); next;) {
        struct sums folds[FOLDS] = {0};
        uint32_t category = next->category;
        for (; next && next->category == category; next = merge_next(merge))
            add_sums(encoder, &folds[next->fold], next);
        for (; member < encoder->members + rows && member->category == category; member++)
            write_means(encoder, folds, member->row, inputs);
    }
    if (!encoder->table->rows.classes)
        model_standardise(inputs, rows);
    free(own);
    return merge_close(merge);
}

coord_status categories_encode(coord_group *group, const struct table *table, const union value *values,
                               const struct census *census, float *inputs)
{
    if (has_few(census)) {
        write_indicators(table, values, *census, inputs);
        return COORD_OK;
    }
    struct encoder encoder = {group, table, coord_rank(group), .targets = count_targets(table->rows.classes)};
    encoder.sums_size = offsetof(struct sums, targets) + encoder.targets * sizeof(double);
    encoder.members = sort_members(values, table->rows.count);
    coord_status status = find_prior(&encoder);
    if (!status)
        status = encode_by_means(&encoder, inputs);
    free(encoder.members);
    return status;
}
