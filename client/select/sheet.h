/* The job's input as rows of cells under named columns, on which all workers agree. */
#ifndef CLIENT_SELECT_SHEET_H
#define CLIENT_SELECT_SHEET_H

#include "client/select/cells.h"

#include <coordclient.h>

struct sheet {
    coord_group *group;
    coord_reader *reader;
    bool has_header;
    char delimiter;
    size_t width;
    char **names;       /* without a header, the columns' numbers */
    struct cell *cells; /* of the last row read */
};

/* Collective. `delimiter` may be NULL. Close the sheet whatever the result. */
coord_status sheet_open(struct sheet *sheet, coord_group *group, const char *delimiter);
void sheet_close(struct sheet *sheet);

/* Reads this worker's next row that is not blank. After the last it returns COORD_END and rewinds. */
coord_status sheet_next(struct sheet *sheet);

/* Complains of the last row's cell in `column`, with its file and line. */
coord_status sheet_complain(struct sheet *sheet, size_t column, const char *fault);

/* Collective; ends a pass that gave `status`. If any worker has met a fault, all get that of the lowest rank. */
coord_status sheet_agree(struct sheet *sheet, coord_status status);

/* Finds the column that the user means by `word`, the value of `option`. */
coord_status sheet_find(const struct sheet *sheet, const char *option, const char *word, size_t *column);

#endif
