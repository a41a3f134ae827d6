/* A worker's split may hold one class only, or nothing, and a model fitted to it would say nothing of the table. So
 * the rows are sorted by label and content, and dealt out to the workers in turn. Every worker gets its share of every
 * class, and the same rows whatever their order in the files. */
#include "client/select/deal.h"

#include "client/select/merge.h"
#include "client/select/util.h"

#include <math.h>
#include <stdlib.h>

enum {
    FEWEST_ROWS = 2 * MODEL_FOLDS,
    ROWS_PER_HOLDER = 500, /* fewer rows fit too poor a model, so a small table goes to fewer workers */
    FEW_CLASSES = 20       /* a label with more whole numbers is a quantity */
};

#define OUTLIER_SHARE 0.75 /* of the variance; among the fewest rows, one can have at most 7/8 */

/* The labels of the whole table. */
struct labels {
    size_t rows, distinct;
    double least, greatest, mean, squares; /* the squares are of the distances from the mean */
    struct class
    {
        double label;
        uint64_t first_hash; /* orders the classes by their rows, so that their names do not matter */
        size_t rows;
    } classes[LIMIT_CLASSES]; /* the least labels, in order */
};

static int by_label_and_values(const void *left, const void *right)
{
    const struct local_row *a = left, *b = right;
    if (a->label != b->label)
        return a->label < b->label ? -1 : 1;
    if (a->numbers != b->numbers)
        return a->numbers < b->numbers ? -1 : 1;
    return (a->categories > b->categories) - (a->categories < b->categories);
}

/* Shows the first `size` bytes of every worker's rows, which must be sorted. */
static struct merge *merge_rows(coord_group *group, const struct local_rows *local, size_t size)
{
    return merge_open(group, (struct sorted){local->rows, local->count, local->row_size, size, by_label_and_values});
}

static coord_status survey_labels(coord_group *group, const struct local_rows *local, struct labels *labels)
{
    struct merge *merge = merge_rows(group, local, sizeof(struct local_row));
    for (const struct local_row *row; (row = merge_next(merge));) {
        if (!labels->rows)
            labels->least = row->label;
        bool is_new = !labels->rows || row->label != labels->greatest;
        labels->distinct += is_new;
        if (labels->distinct <= LIMIT_CLASSES) {
            struct class *class = &labels->classes[labels->distinct - 1];
            if (is_new)
                *class = (struct class){row->label, row->numbers, 0};
            class->rows++;
        }
        labels->greatest = row->label;
        double distance = row->label - labels->mean;
        labels->mean += distance / (double)++labels->rows;
        labels->squares += distance * (row->label - labels->mean);
    }
    return merge_close(merge);
}

/* Least squares would choose the columns for such a row alone, which may be a total or a code such as 99999. */
static int find_outlier(const struct labels *labels)
{
    double below = labels->mean - labels->least, above = labels->greatest - labels->mean;
    return (above * above > OUTLIER_SHARE * labels->squares) - (below * below > OUTLIER_SHARE * labels->squares);
}

static size_t class_number(const struct labels *labels, size_t c)
{
    size_t number = 0;
    uint64_t hash = labels->classes[c].first_hash;
    for (size_t other = 0; other < labels->distinct; other++)
        number += labels->classes[other].first_hash < hash || (labels->classes[other].first_hash == hash && other < c);
    return number;
}

/* Replaces each local label by the number of its class, and sorts the rows again. */
static void number_classes(struct table *table, const struct labels *labels, struct local_rows *local)
{
    table->rows.classes = labels->distinct;
    table->unit = 1;
    table->rarest = table->total;
    for (size_t c = 0, i = 0; c < labels->distinct; c++) {
        const struct class *class = &labels->classes[c];
        table->rarest = class->rows < table->rarest ? class->rows : table->rarest;
        table->case_clash |= c && floor(class->label / SPELLINGS) == floor(class[-1].label / SPELLINGS);
        for (size_t number = class_number(labels, c); i < local->count && local_row(local, i)->label == class->label;)
            local_row(local, i++)->label = (double)number;
    }
    qsort(local->rows, local->count, local->row_size, by_label_and_values);
}

static coord_status settle_label(struct table *table, const struct labels *labels, struct local_rows *local)
{
    size_t classes = labels->distinct;
    table->total = labels->rows;
    if (table->total < FEWEST_ROWS || table->total > INT32_MAX)
        return complain("the table has %zu rows with a label; it needs from %d to %d", table->total, FEWEST_ROWS,
                        INT32_MAX);
    if (classes < 2)
        return complain("the label '%s' has the same value in every row", table->label);
    /* Whole numbers that hardly repeat are a quantity too. */
    if (local->kind == LABEL_NUMBERS ||
        (local->kind == LABEL_WHOLE && (classes > FEW_CLASSES || 2 * classes > table->total))) {
        table->outlier = find_outlier(labels);
        return isfinite(table->unit) ? COORD_OK : complain("the label '%s' is too large to square", table->label);
    }
    if (classes > LIMIT_CLASSES)
        return complain("the label '%s' has %zu classes, past the limit of %d", table->label, classes, LIMIT_CLASSES);
    number_classes(table, labels, local);
    return COORD_OK;
}

static size_t common_divisor(size_t a, size_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* The place of each of `count` sorted rows. A stride of the golden section makes any run of places an even sample. */
static uint32_t *spread(size_t count)
{
    uint32_t *places = allocate(count, sizeof *places);
    size_t stride = (size_t)((double)count * 0.6180339887);
    while (common_divisor(stride, count) > 1)
        stride++;
    for (size_t i = 0; i < count; i++)
        places[i * stride % count] = (uint32_t)i;
    return places;
}

static coord_status take_own_rows(struct table *table, coord_group *group, const struct local_rows *local,
                                  union value **values)
{
    struct rows *rows = &table->rows;
    size_t rank = coord_rank(group), ranks = coord_size(group), most_holders = table->total / ROWS_PER_HOLDER;
    table->holders = most_holders > ranks ? ranks : most_holders ? most_holders : 1;
    rows->count = rank < table->holders ? (table->total - rank + table->holders - 1) / table->holders : 0;
    rows->labels = allocate(rows->count, sizeof *rows->labels);
    *values = allocate(rows->count, table->width * sizeof **values);
    uint32_t *places = spread(rows->count);
    struct merge *merge = merge_rows(group, local, local->row_size);
    const struct local_row *row;
    for (size_t i = 0; (row = merge_next(merge)); i++) {
        if (i % table->holders != rank)
            continue;
        size_t place = places[i / table->holders];
        rows->labels[place] = (float)row->label;
        for (size_t j = 0; j < table->width; j++)
            (*values)[j * rows->count + place] = row->values[j];
    }
    free(places);
    return merge_close(merge);
}

coord_status deal_rows(struct table *table, coord_group *group, struct local_rows *local, union value **values)
{
    struct labels labels = {0};
    qsort(local->rows, local->count, local->row_size, by_label_and_values);
    coord_status status = survey_labels(group, local, &labels);
    if (!status && !(status = settle_label(table, &labels, local)))
        status = take_own_rows(table, group, local, values);
    return status;
}
