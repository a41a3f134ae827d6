/* From the text of one row to its cells, and from a cell to its number. */
#ifndef CLIENT_SELECT_CELLS_H
#define CLIENT_SELECT_CELLS_H

#include <stdbool.h>
#include <stddef.h>

/* A part of a row, without the quotes and spaces around it. */
struct cell {
    const char *text;
    size_t length;
    bool quoted; /* so that two quotes in it stand for one */
};

struct row {
    size_t count;  /* of cells, whether stored or not */
    size_t filled; /* the number of the last cell that is not empty */
    enum {
        ROW_SOUND,
        ROW_OPEN_QUOTE, /* in the last cell counted, as are the next two */
        ROW_AFTER_QUOTE,
        ROW_LINE_END
    } fault;
};

/* Stores the first `room` cells. */
struct row cells_split(const char *text, size_t length, char delimiter, struct cell *cells, size_t room);

/* Whether the cell stands for no value. Among words, "None" or "-" is a word like any other. */
bool cell_is_missing(struct cell cell, bool among_words);

/* The cell's finite value with `mark` as the decimal mark, or NaN if it is no number. */
double cell_number(struct cell cell, char mark);

/* The cell's text as from printable(). */
char *cell_name(struct cell cell);

#endif
