/* From the rows that each worker has read to those that it fits models to. */
#ifndef CLIENT_SELECT_DEAL_H
#define CLIENT_SELECT_DEAL_H

#include "client/select/table.h"

#define SPELLINGS 0x1p24 /* a word's hash is this times a hash that ignores case, plus a smaller one that does not */

struct local_row {
    double label; /* for a word, its hash */
    /* Hashes of the values. With the categories second, their names matter only between rows of equal numbers. */
    uint64_t numbers, categories;
    union value values[];
};

/* The rows that a worker has read. */
struct local_rows {
    size_t count, row_size;
    char *rows;
    enum {
        LABEL_CLASSES,
        LABEL_NUMBERS,
        LABEL_WHOLE /* classes if they are few */
    } kind;
};

static inline struct local_row *local_row(const struct local_rows *local, size_t i)
{
    return (struct local_row *)(local->rows + i * local->row_size);
}

/* Collective. Gives the table its labels, and *values those of the same rows, column after column. It spoils the local
 * rows. Free *values whatever the result. */
coord_status deal_rows(struct table *table, coord_group *group, struct local_rows *local, union value **values);

#endif
