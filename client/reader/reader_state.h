/* The inside of a reader, for the files of this folder. */
#ifndef CLIENT_READER_READER_STATE_H
#define CLIENT_READER_READER_STATE_H

#include "client/base/error.h"
#include "client/reader/share_state.h"

/* Where a reader is. */
struct place {
    uint64_t task; /* end_task after the last */
    struct cursor cursor;
};

/* A record that was given to the program. */
struct given {
    struct place after;
    uint64_t piece, offset;
};

/* The last records that were given: a batch, or one. */
struct batch {
    struct place before;
    struct given *records;
    size_t count, capacity;
    char *bytes;
    size_t size, room;
};

/* Rows that were given one after the other from one row group. In a shuffle there is one. */
struct given_rows {
    struct place after;
    uint64_t count;
};

/* The last rows that were given. */
struct row_batch {
    struct place before;
    size_t count;
    struct given_rows *given;
    uint64_t *order; /* in a shuffle: an index for each of `given` */
    size_t given_count, given_capacity;
    coord_row_run *runs;
    size_t run_count, run_capacity;
};

/* A place among a reader's ranges. */
struct bookmark {
    size_t next_index;
    uint32_t task;
    size_t step;
    uint64_t position;
};

/* For a split of which the reader is a second reader. */
struct private_split {
    bool is_used;
    struct cursor cursor;
    struct route route;
    struct anchors anchors;
};

struct coord_reader {
    struct share *share;
    uint32_t first_task, end_task;
    uint32_t task;          /* being read; end_task after the last */
    bool is_second;         /* on some split */
    uint64_t epoch;         /* of the schedule that its routes are from */
    uint64_t reading_epoch; /* the same, once it has begun to read */
    bool has_read;          /* since it was opened or rewound */
    uint64_t restores;      /* the share's count at that time */
    uint64_t rewinds;
    uint64_t run;              /* tells its positions from earlier ones, and from other readers' */
    uint64_t records_given;    /* in this run */
    uint64_t records_consumed; /* likewise; guarded by the share's lock */
    struct walk walk;
    struct share_split *reported; /* where to report the walk's progress, or NULL */
    struct record last;           /* its data is NULL unless one was given in this run */
    struct batch batch;
    struct row_batch rows;
    struct piece counted_file;
    struct stream line_counter;
    struct bookmark bookmark;
    struct private_split own[];
};

struct walk_setting reader_setting(coord_reader *reader, uint32_t task);

/* Turns to a split, or with end_task to the end of the pass. */
void reader_enter(coord_reader *reader, uint32_t task);

/* Starts again from the cursors if the share has a new schedule. */
coord_status reader_catch_up(coord_reader *reader);

coord_status reader_begin_schedule(coord_reader *reader);

/* Comes before each read. */
static inline coord_status reader_begin(coord_reader *reader)
{
    bool has_begun = reader->reading_epoch == atomic_load_explicit(&reader->share->epoch, memory_order_relaxed);
    return has_begun ? COORD_OK : reader_begin_schedule(reader);
}

/* For a count that only one thread changes, which needs no locked instruction. */
static inline void add_unshared(_Atomic uint64_t *count, uint64_t more)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + more, memory_order_relaxed);
}

/* After the walk has given so many records. */
static inline void reader_report_progress(coord_reader *reader, uint64_t records)
{
    struct share_split *split = reader->reported;
    if (!split)
        return;
    atomic_store_explicit(&split->bytes_read, reader->walk.progress, memory_order_relaxed);
    add_unshared(&split->records_ever, records);
}

static inline bool reader_owns(const coord_reader *reader, uint32_t task)
{
    return !reader->own[task - reader->first_task].is_used;
}

static inline struct place reader_place(const coord_reader *reader)
{
    bool at_end = reader->task == reader->end_task;
    return (struct place){reader->task, at_end ? (struct cursor){0} : *reader->walk.setting.cursor};
}

static inline coord_status null_argument(const char *function)
{
    return fail(COORD_ERR_ARGUMENT, "%s was given NULL", function);
}

#endif
