/* Reads the records of a route from a cursor on, and keeps that cursor up to date. */
#ifndef CLIENT_READER_WALK_H
#define CLIENT_READER_WALK_H

#include "client/input/anchors.h"
#include "client/reader/route.h"

#include <pthread.h>

/* All is borrowed, and the catalog covers the route. */
struct walk_setting {
    const struct catalog *catalog;
    struct route *route;
    struct cursor *cursor;
    struct anchors *anchors;
    /* Unless NULL, it guards the route and the catalog's pieces. Whoever holds it may change the steps that the walk
     * has not claimed. */
    pthread_mutex_t *lock;
    struct timeline *timeline; /* may be NULL */
};

/* A zeroed walk is stopped. */
struct walk {
    struct walk_setting setting;
    bool has_begun;
    bool has_rows;          /* in place of records */
    uint64_t progress;      /* about how many of the route's bytes lie behind the cursor */
    struct dialect dialect; /* the catalog's, with a fetcher of the walk's own if there is a source */

    /* In order. */
    struct cursor expected; /* the fetcher has been told of all before it */
    struct piece piece;     /* of the file that is open, if `range` points to it */
    struct range range;
    uint64_t progress_before_range;
    struct records records;
    coord_row_run run; /* the last that was given */

    struct shuffled_walk *shuffled;
};

/* Stops the walk first if need be. Neither takes the lock, and it must not be held. */
void walk_start(struct walk *walk, struct walk_setting setting);
void walk_stop(struct walk *walk);

/* COORD_END after the last. A failure leaves the cursor before the record that was not read, and *record as it was. */
coord_status walk_next(struct walk *walk, struct record *record);

/* Rows of Parquet files. `runs` is valid until the next call. */
struct walked_rows {
    const coord_row_run *runs; /* in order, one; in a shuffle, those of a round */
    size_t run_count;
    bool has_new_runs;
    uint64_t index, count; /* among the rows of all these runs */
};

/* walk_next for --format parquet. Gives up to `most` rows of one row group, or in a shuffle one row. */
coord_status walk_next_rows(struct walk *walk, uint64_t most, struct walked_rows *rows);

/* records_peek_lines, if the walk is reading a plain file in order. Each line moves the cursor's position on by the
 * bytes that it takes up, though not past range.end. walk_pass_lines moves past the first `bytes` of them. */
size_t walk_peek_lines(struct walk *walk, coord_bytes *lines, size_t most);
void walk_pass_lines(struct walk *walk, size_t bytes);

#endif
