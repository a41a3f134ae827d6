/* The table as numbers, dealt out among the workers. */
#ifndef CLIENT_SELECT_TABLE_H
#define CLIENT_SELECT_TABLE_H

#include "client/select/model.h"
#include "client/select/options.h"

#include <coordclient.h>

enum {
    MOST_INPUTS = 8 /* of a model, for one categorical column; a fit takes the square of their number for each row */
};

/* A cell, as read. */
union value {
    float number; /* NaN if missing */
    uint32_t category;
};

struct usable_column {
    char *name;
    size_t place; /* in the file, from 0 */
    bool categorical;
    size_t first_input, inputs; /* its part of the columns of `rows` */
};

/* But for `rows` and `variance`, all workers hold the same. */
struct table {
    size_t width, forced; /* usable columns; the last so many of them are forced */
    struct usable_column *columns;
    char *label;
    size_t total;    /* of rows */
    size_t rarest;   /* rows of the smallest class */
    bool case_clash; /* two classes differ only in case */
    int outlier;     /* 1 or -1 if the greatest or the least label has most of the variance */
    size_t holders;  /* the ranks below this have rows */
    double unit;     /* turns a loss into the label's own units, */
    double variance; /* together with this */
    struct rows rows;
};

/* Collective. Reads the job's input; with `notices`, says what it leaves out. Free the table whatever the result. */
coord_status table_load(struct table *table, coord_group *group, const struct options *options, bool notices);
void table_free(struct table *table);

#endif
