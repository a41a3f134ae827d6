/* The inside of a share, for the files of this folder. */
#ifndef CLIENT_READER_SHARE_STATE_H
#define CLIENT_READER_SHARE_STATE_H

#include "client/reader/schedule.h"
#include "client/reader/share.h"
#include "client/reader/walk.h"

#include <pthread.h>
#include <stdatomic.h>

/* How fast a reader goes. The sums forget the past little by little. */
struct pace {
    double bytes, commits;
    uint64_t done; /* its progress in this pass at the last commit */
};

/* Each is written by its reader's thread for every record, so each has cache lines of its own. */
struct share_split {
    _Alignas(128) struct cursor cursor; /* after the last record that was given to the program */
    struct cursor consumed;             /* after the last that the program has said it has used */
    bool commits_consumed;              /* its reader says what it has used, so commits keep that and not the cursor */
    bool owned;                         /* an open reader moves the cursor */
    struct anchors anchors;

    bool has_route;
    uint64_t route_pass;
    struct route route;

    /* In the first split of a reader that has begun to read in this pass. */
    uint32_t reader_splits;
    struct pace pace;

    /* In a reader's first split: the batches that no sync schedule has been told of in full, and their rows. */
    uint64_t batches_unseen, rows_unseen;

    /* For heartbeats. */
    _Atomic uint64_t pass, bytes_read, bytes_total;
    _Atomic uint64_t bytes_skipped; /* left unread in the pass before */
    _Atomic uint64_t records_ever;  /* in all passes */
    int64_t bytes_ever_offset;      /* plus bytes_read, the bytes read in all passes; guarded by counts_lock */
};

struct share {
    pthread_mutex_t
        lock; /* guards all but the cursors and anchors. The schedule changes only in commits and recoveries */
    coord_group *group; /* the job's own; NULL once the worker has left */
    struct timeline *timeline;
    unsigned forks;              /* fork_count() in the process that made it */
    pthread_mutex_t counts_lock; /* apart from `lock`, which is held while the daemon is asked for splits */
    size_t readers;
    _Atomic size_t second_readers; /* readers that have a split which they do not own */
    uint32_t tasks;
    struct share_split *splits;
    struct catalog catalog;
    Wire__Schedule *schedule; /* NULL until loaded; before the first restore it has only this rank's spans */
    uint64_t first_split;     /* this rank's, in the schedule */
    _Atomic uint64_t epoch;   /* counts schedules: a reader that sees a new one starts again from the cursors */
    uint64_t restores;
    uint64_t runs; /* counts the times that a reader has started from the cursors */

    atomic_bool has_batches; /* some reader that does not say what it has consumed may have unseen rows */

    /* Since the last sync schedule began. */
    _Atomic uint64_t rows_counted;
    uint64_t records_consumed;
    uint64_t rows_at_consumed; /* those counted at the last call of coord_reader_consumed */

    /* For heartbeats. */
    _Atomic uint32_t generation; /* of the schedule */
    _Atomic uint64_t bytes_given, bytes_taken;
    _Atomic int64_t net_bytes_given; /* under this schedule */
    atomic_bool could_balance;
};

/* The reader whose first split is `task` has given a batch. */
void share_note_batch(struct share *share, uint32_t task, size_t count);

/* These need the lock. */

/* The program has said that it has used `count` more records. */
void share_note_consumed(struct share *share, uint64_t count);

/* Fetches this rank's splits, unless there is a schedule. */
coord_status share_load(struct share *share);

/* Makes the route for a split's cursor, unless it has one. The share must be loaded. */
coord_status share_make_route(struct share *share, uint32_t task);

/* Puts a split's cursor at `cursor`, and forgets its route and what was consumed. */
void share_place(struct share *share, uint32_t task, struct cursor cursor);

/* Unlocks the share, and frees it if neither the worker nor a reader is left. */
void share_release(struct share *share);

#endif
