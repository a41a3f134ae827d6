/* From a column of categories to the numbers that a model takes in its place. */
#ifndef CLIENT_SELECT_CATEGORIES_H
#define CLIENT_SELECT_CATEGORIES_H

#include "client/select/cells.h"
#include "client/select/table.h"

/* The cell's category, as a hash of its text. All missing cells have the same. */
uint32_t category_of(struct cell cell);

/* Of one column over all workers. */
struct census {
    size_t repeated; /* categories of several rows */
    size_t singles;  /* categories of one row */
    struct tally {
        uint32_t category, rows;
    } first[MOST_INPUTS + 1]; /* of the repeated ones */
};

/* Collective. Counts the categories among the `count` values of each worker, and with `pool` turns all categories of
 * one row into one. */
coord_status categories_count(coord_group *group, union value *values, size_t count, bool pool, struct census *census);

/* How many inputs a pooled column becomes; 0 if it has one category. */
size_t categories_inputs(const struct census *census, size_t classes);

/* Collective. Writes those inputs one after another. The table's labels must not be standardised yet. */
coord_status categories_encode(coord_group *group, const struct table *table, const union value *values,
                               const struct census *census, float *inputs);

#endif
