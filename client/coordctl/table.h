/* Text in aligned columns, and the short forms of times and sizes that go in them. */
#ifndef CLIENT_COORDCTL_TABLE_H
#define CLIENT_COORDCTL_TABLE_H

#include <coordclient.h>
#include <stdbool.h>
#include <stdio.h>

/* Start from {0}. Cells fill rows from the left. */
struct table {
    char **cells;
    size_t count, capacity, columns;
    bool failed;
};

/* Adds the headings, which end in NULL. A column that has nothing under its heading is left out. */
void table_head(struct table *table, const char *const *headings);

/* Adds a cell, made printable. */
void table_cell(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints the table and frees its cells. */
coord_status table_print(struct table *table, FILE *out);

/* Prints a line, made printable. */
void print_line(FILE *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

struct short_text {
    char text[24];
};

/* As in "0.4s", "12s", "3m05s", "2h10m" and "3d04h". */
struct short_text short_time(uint64_t ms);

/* As in "512 B" and "1.5 GiB". */
struct short_text short_size(uint64_t bytes);

#endif
