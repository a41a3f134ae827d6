/* libcoordclient: join a job through coordinatord, read a share of its input, and reduce with the other workers.
 *
 * Link with `pkg-config --cflags --libs coordclient`. Usable from C99 and C++.
 *
 * A call marked "collective" must be made by every rank of the group, in the same order and with matching arguments.
 * It blocks until all ranks have made it, for at most the timeout. One thread at a time may use a group, except where
 * a call says otherwise; threads of one process may each join as a rank of their own.
 *
 * When a worker fails, the calls of all the others fail with that first cause, and keep failing until coord_recover.
 * The library never exits, prints, raises SIGPIPE or installs a signal handler. A group does not survive fork: the
 * child holds none of its descriptors, calls on it fail there with COORD_ERR_ARGUMENT, and coord_leave does nothing.
 */
#ifndef COORDCLIENT_H
#define COORDCLIENT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Results ---- */

/* Later releases may add codes. coord_last_error has the sentence that goes with one. */
typedef enum coord_status {
    COORD_OK = 0,
    COORD_END = 1,              /* nothing more to read or do; not an error */
    COORD_ERR_ARGUMENT = 2,     /* a bad argument, option or variable; nothing was done */
    COORD_ERR_MEMORY = 3,       /* out of memory */
    COORD_ERR_SYSTEM = 4,       /* the operating system refused something */
    COORD_ERR_DAEMON = 5,       /* the daemon cannot be reached, or cannot store its state */
    COORD_ERR_ACCESS = 6,       /* a missing or wrong key, or no permission for the socket */
    COORD_ERR_PROTOCOL = 7,     /* the other end sent something that we cannot understand */
    COORD_ERR_NO_JOB = 8,       /* there is no such job */
    COORD_ERR_REFUSED = 9,      /* the request does not fit the job: a taken rank, another size or input */
    COORD_ERR_LIMIT = 10,       /* past a documented limit */
    COORD_ERR_TIMEOUT = 11,     /* some ranks did not come in time */
    COORD_ERR_LOST = 12,        /* a worker died, froze or was cut off */
    COORD_ERR_LEFT = 13,        /* a worker left while others still needed it */
    COORD_ERR_ABORTED = 14,     /* a worker gave up, with a message */
    COORD_ERR_CANCELLED = 15,   /* an operator cancelled the job */
    COORD_ERR_MISMATCH = 16,    /* ranks made different collective calls */
    COORD_ERR_LINK = 17,        /* two workers cannot reach each other */
    COORD_ERR_INTERRUPTED = 18, /* coord_interrupt was called on this worker */
    COORD_ERR_INPUT = 19,       /* an input file is missing, changed or malformed */
    COORD_ERR_REGROUP = 20,     /* the commit holds, and workers wait to join or retire: call coord_recover */
    COORD_ERR_CHECKPOINT = 21,  /* a checkpoint cannot be written, or belongs to other input */
    COORD_ERR_ROLLBACK = 22,    /* another worker has called coord_recover: call it too */
    COORD_ERR_RETIRED = 23      /* this worker has retired, and no work was lost: call coord_leave and exit */
} coord_status;

/* Says why this thread's last failed call failed, naming ranks as "rank 2" or "ranks 4, 23". Never NULL; one line of
 * printable UTF-8, valid until this thread's next call. */
const char *coord_last_error(void);

/* ---- Sources of input ---- */

/* One entry of a listing. */
typedef struct coord_entry {
    const char *name;    /* within the directory, without a slash; "" for the file that was itself listed */
    const char *version; /* of a file: at most 255 bytes of text that change with its content; NULL if unknown */
    uint64_t size;
    int is_directory;
} coord_entry;

/* Copies an entry into a listing. */
typedef void coord_add_entry(void *listing, const coord_entry *entry);

/* A row group of a Parquet file. No size is 0. */
typedef struct coord_row_group {
    size_t file; /* its index among the files that were given */
    uint64_t rows, stored_size;
    uint64_t row_size; /* about how much memory a decoded row takes */
} coord_row_group;

/* Copies a table into a listing: its schema, in any form, and all row groups that have rows, in the files' order. */
typedef void coord_set_table(void *listing, const void *schema, size_t schema_size, const coord_row_group *groups,
                             size_t count);

#define COORD_SOURCE_ERROR 1024

/* Serves the input's paths that have a scheme, such as s3://bucket/table. Each function that fails returns a code,
 * usually COORD_ERR_INPUT, and writes the cause into `error`, which holds COORD_SOURCE_ERROR bytes. That text reaches
 * the daemon, so it must hold no credential.
 *
 * The functions are called from the library's own threads, several at once, each with objects of its own, until
 * coord_leave has returned and the last reader is closed. They must make their own retries, and give up in the end:
 * neither coord_interrupt nor a timeout ends a wait for them. */
typedef struct coord_source {
    size_t struct_size;
    void *context;
    /* Adds all entries of a directory, in any order, or else the file itself. COORD_END if there is no such path. */
    coord_status (*list)(void *context, const char *path, coord_add_entry *add, void *listing, char *error);
    /* Either this or `read` must fail if the file no longer has this size or, unless that is "", this version. */
    coord_status (*open)(void *context, const char *path, uint64_t size, const char *version, void **object,
                         char *error);
    /* Gives 1 to `size` bytes in *got; the library asks again for the rest. */
    coord_status (*read)(void *context, void *object, uint64_t offset, void *out, size_t size, size_t *got,
                         char *error);
    void (*close)(void *context, void *object);
    /* For --format parquet, also of local files; may be NULL. Calls `set` once. `inputs` are the job's, ending in NULL.
     * A file's name is its whole path, and its version is NULL only if it is local. */
    coord_status (*describe_parquet)(void *context, const char *const *inputs, const coord_entry *files, size_t count,
                                     coord_set_table *set, void *listing, char *error);
} coord_source;

/* ---- Joining and leaving ---- */

/* This worker's membership of a job, or of a subgroup of it. */
typedef struct coord_group coord_group;

/* Start from COORD_OPTIONS_INIT. A field left unset comes from the variable named beside it, else from its default. */
typedef struct coord_options {
    size_t struct_size;
    int rank;              /* COORD_RANK; default: assigned by the daemon. Unset is -1 */
    int interrupt_fd;      /* once this descriptor is readable it acts as coord_interrupt, in coord_join too; or -1 */
    int size;              /* COORD_SIZE: the number of workers; default: that of the existing job */
    const char *address;   /* COORD_ADDRESS: "host:port", "[v6]:port" or a socket's path; default 127.0.0.1:26540 */
    const char *job;       /* COORD_JOB: a job's id, or a name; the first to join an unused name creates the job */
    const char *transport; /* COORD_TRANSPORT: "auto" (shared memory wherever it works) or "tcp" */
    const char *key_file;  /* COORD_KEY_FILE: the user's key, or the cluster's */
    double join_timeout;   /* COORD_JOIN_TIMEOUT: seconds to wait for the others to join or recover; default 600 */
    double timeout;        /* COORD_TIMEOUT: seconds to wait in one collective; default 1800 */
    const char *host;      /* COORD_HOST: this host's name in status and for locality; default: the system's */
    const char *advertise; /* COORD_ADVERTISE: the IP address that peers dial; default: ours towards the daemon */
    const char *ports;     /* COORD_PORTS: "low-high", the TCP ports on which peers may be awaited; default: any */
    /* The JOB OPTIONS of `coordctl create`, ending in NULL, as in {"--input", "data/", "--format", "csv", NULL}. They
     * shape the job if this worker creates it, and must otherwise agree with it. */
    const char *const *job_options;
    const coord_source *source; /* for input that is not local; it must outlast the group and its readers */
    /* COORD_WIRE_FORMAT: "float32", the default, or "bfloat16", in which float32 sums of 16 KiB or more
     * cross between hosts in half the bytes, and keep 2 to 3 digits. A job refuses a worker that differs in it. */
    const char *wire_format;
} coord_options;

/* clang-format off */
#define COORD_OPTIONS_INIT {sizeof(coord_options), -1, -1, 0, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

/* Joins a job and blocks until all its workers have; the daemon need not be up yet. `options` may be NULL, and is not
 * used after the call. Starts one background thread. On failure *group is NULL. */
coord_status coord_join(const coord_options *options, coord_group **group);

/* Flushes what this rank has sent, leaves, and frees the group together with its subgroups, whatever the result. Waits
 * for no peer's call. Given a subgroup it leaves only that. Accepts NULL. In a job with checkpoints, rank 0 first
 * writes the last commit. */
coord_status coord_leave(coord_group *group);

/* Gives up: the other workers' calls fail with COORD_ERR_ABORTED and `message`, which status shows too. The group must
 * still be freed with coord_leave. Any thread may call it. */
void coord_abort(coord_group *group, const char *message);

/* coord_abort for a mistake in the input or the options, which a replacement would only meet again: it ends the job
 * whatever its --on-failure, and the other workers get COORD_ERR_INPUT. */
void coord_abort_job(coord_group *group, const char *message);

/* Makes this worker's current wait, and all later ones, fail with COORD_ERR_INTERRUPTED; to its peers it has aborted.
 * Does not block, and is safe in any thread and in a signal handler until coord_leave begins. */
void coord_interrupt(coord_group *group);

/* Asks to retire: to leave the job at its next commit, with no work lost and no restart counted. That coord_commit
 * returns COORD_ERR_REGROUP on all ranks, and this worker's coord_recover then returns COORD_ERR_RETIRED. The worker
 * works on for as long as the job cannot spare it (under --on-failure fail, at --min-size, or as its only worker), and
 * status says why. Does not block, and is safe in any thread and in a signal handler until coord_leave begins. */
void coord_retire(coord_group *group);

typedef enum {
    COORD_READING = 0,
    COORD_WAITING = 1 /* for peers */
} coord_activity;

/* The job's status shows the time outside the library's calls as computing. A program that loads its own input, or
 * polls with coord_test while it has nothing else to do, can put that between these two. Any thread may call them, as
 * a pair; pairs may nest. They do not block. */
void coord_activity_begin(coord_group *group, coord_activity activity);
void coord_activity_end(coord_group *group, coord_activity activity);

/* Ranks run from 0 to size - 1. Rank and size change only in coord_recover. */
int coord_rank(const coord_group *group);
int coord_size(const coord_group *group);
uint64_t coord_job_id(const coord_group *group);

/* Colours with a meaning of their own, for coord_split. */
#define COORD_COLOUR_NONE (-1) /* join no subgroup: *subgroup is NULL */
#define COORD_COLOUR_HOST (-2) /* the workers that can share memory with this one */

/* Collective. Ranks that pass the same colour (0 or more) form a subgroup, in which they keep their order and every
 * collective works. Different threads may use different subgroups at once, but not split at once. A subgroup ends with
 * its generation: after coord_recover, leave it and split again. */
coord_status coord_split(coord_group *group, int colour, coord_group **subgroup);

/* coord_split that only the members call, each with the same list of distinct ranks of `group`, which gives their
 * order in the subgroup. It blocks until all have come, for at most the timeout. Ranks that share several subgroups
 * make them in the same order. */
coord_status coord_subgroup(coord_group *group, const int *ranks, int count, coord_group **subgroup);

/* ---- Collectives ----
 *
 * Counts are in elements and may be 0. Buffers need no alignment. Every rank gets the same bits, and so does every
 * rerun with the same ranks on the same hosts. Ranks that disagree on the call, count, type, operation or root all get
 * COORD_ERR_MISMATCH. After a failure the output's content is undefined. */

typedef enum coord_type {
    COORD_INT32 = 0,
    COORD_INT64 = 1,
    COORD_FLOAT32 = 2,
    COORD_FLOAT64 = 3,
    COORD_INT8 = 4,
    COORD_UINT8 = 5,
    COORD_UINT32 = 6,
    COORD_UINT64 = 7,
    COORD_FLOAT16 = 8,
    COORD_BFLOAT16 = 9
} coord_type;

/* Integers wrap around. In COORD_MIN and COORD_MAX any NaN gives NaN, and -0 is less than +0. The bitwise and logical
 * operations take only integer types. The logical ones count all but 0 as true, and give 0 or 1. */
typedef enum coord_op {
    COORD_SUM = 0,
    COORD_MIN = 1,
    COORD_MAX = 2,
    COORD_PRODUCT = 3,
    COORD_CUSTOM = 4, /* the function given to coord_set_reducer */
    COORD_BIT_AND = 5,
    COORD_BIT_OR = 6,
    COORD_BIT_XOR = 7,
    COORD_LOGICAL_AND = 8,
    COORD_LOGICAL_OR = 9,
    COORD_LOGICAL_XOR = 10
} coord_op;

/* Folds `count` elements of `in` into those of `accumulator`. It runs on any part of the buffers, in the calling
 * thread or, after coord_start, in the library's. It must be associative and commutative. One that cannot go on calls
 * coord_abort: no rank then gets what it left unfolded. */
typedef void coord_reducer(void *accumulator, const void *in, size_t count, void *context);

/* Sets what COORD_CUSTOM means in this group; not collective. Buffers are cut only at multiples of `unit` elements, so
 * a struct of three doubles is COORD_FLOAT64 with a unit of 3. Counts must be multiples of it; it is at most 4 KiB. */
coord_status coord_set_reducer(coord_group *group, coord_reducer *reducer, size_t unit, void *context);

/* Collective. Returns once every rank has called it. */
coord_status coord_barrier(coord_group *group);

/* Collective. Every rank's `out` becomes the reduction of all ranks' `in`. `in` may equal `out`. */
coord_status coord_allreduce(coord_group *group, const void *in, void *out, size_t count, coord_type type, coord_op op);

/* Collective. Every rank's buffer becomes that of rank `root`. */
coord_status coord_broadcast(coord_group *group, void *buffer, size_t count, coord_type type, int root);

/* Collective. `out` becomes all ranks' blocks in rank order: `count` elements each, or counts[r] from rank r. `in` is
 * this rank's block, and may lie anywhere in `out`. */
coord_status coord_allgather(coord_group *group, const void *in, void *out, size_t count, coord_type type);
coord_status coord_allgatherv(coord_group *group, const void *in, void *out, const size_t *counts, coord_type type);

/* Collective. `in` holds a block for each rank, of `count` or counts[r] elements. `out` becomes the reduction of the
 * blocks meant for this rank. If `in` equals `out`, the result is at its start and the rest is undefined. */
coord_status coord_reduce_scatter(coord_group *group, const void *in, void *out, size_t count, coord_type type,
                                  coord_op op);
coord_status coord_reduce_scatterv(coord_group *group, const void *in, void *out, const size_t *counts, coord_type type,
                                   coord_op op);

/* ---- Any call, blocking or not ---- */

/* All but a send and a receive are collective. The first five are the functions above, and match them on other ranks.
 */
typedef enum coord_call_kind {
    COORD_CALL_BARRIER = 0,
    COORD_CALL_ALLREDUCE = 1,
    COORD_CALL_BROADCAST = 2,
    COORD_CALL_ALLGATHER = 3,
    COORD_CALL_REDUCE_SCATTER = 4,
    COORD_CALL_REDUCE = 5,     /* the root's `out` becomes what an allreduce would give. `in` may equal `out` */
    COORD_CALL_GATHER = 6,     /* the root's `out` becomes what an allgather would give. `in` may lie anywhere in it */
    COORD_CALL_SCATTER = 7,    /* `out` becomes this rank's block of the root's `in`, and may lie anywhere in it */
    COORD_CALL_ALL_TO_ALL = 8, /* block r of `out` becomes the block of rank r's `in` that is meant for this rank */
    COORD_CALL_SEND = 9,
    COORD_CALL_RECEIVE = 10
} coord_call_kind;

#define COORD_ANY_RANK (-1) /* for a receive */

/* Start from COORD_CALL_INIT. A call ignores the fields that it has no use for. In an uneven gather or scatter, every
 * rank gives all ranks' counts. */
typedef struct coord_call {
    size_t struct_size;
    coord_call_kind kind;
    coord_type type;
    coord_op op;
    int rank;                 /* the root, or the other end of a send or receive */
    int tag;                  /* a receive takes the oldest send of the same tag from that rank; 0 or more */
    const void *in;           /* unused by a broadcast and a receive; only the root's counts in a scatter */
    void *out;                /* a broadcast's buffer; only the root's counts in a reduce or gather */
    size_t count;             /* elements; of one block, where a buffer has a block for each rank */
    const size_t *in_counts;  /* uneven blocks of `in`: reduce-scatter, scatter, all-to-all */
    const size_t *out_counts; /* uneven blocks of `out`: allgather, gather, all-to-all */
} coord_call;

/* clang-format off */
#define COORD_CALL_INIT {sizeof(coord_call), COORD_CALL_BARRIER, COORD_FLOAT32, COORD_SUM, 0, 0, NULL, NULL, 0, NULL, NULL}
/* clang-format on */

/* Makes the call, and blocks until it is done.
 *
 * A send is done once its receive has the data. The two must agree on the type and count (COORD_ERR_MISMATCH), and the
 * timeout of each counts from its start. coord_leave waits for started sends, and fails the receives that have no
 * sender yet. The buffers of an all-to-all must not overlap. A worker's first send, receive, all-to-all or
 * coord_subgroup in a generation needs an answer from the daemon, for which a started send or receive blocks too. */
coord_status coord_run(coord_group *group, const coord_call *call);

/* A call that has been started, and not yet waited for. */
typedef struct coord_request coord_request;

/* Starts the call and does not block: it goes on in a thread of the library, which a group starts when it first needs
 * it. `call`, its counts and the choice of reducer are copied. The buffers are the library's until the request is done.
 * Each request needs one coord_wait. On failure, as for a bad argument, nothing has started and *request is NULL.
 *
 * A group's collectives run in the order in which they were started, and a blocking one, such as coord_commit, comes
 * after them. A started collective matches a blocking one on another rank, and gives the same bits. Its timeout counts
 * from its turn. Sends and receives are apart from that order and from each other, and time out only while the program
 * waits for them or polls them.
 *
 * A failure fails all pending requests with its first cause. So does a coord_recover that enters a new generation.
 * coord_leave lets started collectives finish first, so to give them up call coord_abort before it. Once either has
 * returned, every request is done and no buffer is in use. */
coord_status coord_start(coord_group *group, const coord_call *call, coord_request **request);

/* Not 0 once coord_wait would not block. Any thread may call it. */
int coord_test(const coord_request *request);

/* Blocks until the request is done, frees it, and gives the call's result, with its message in this thread's
 * coord_last_error. *rank, unless NULL, becomes a receive's sender. Any one thread may call it, also while another uses
 * the group, and after coord_recover or coord_leave. */
coord_status coord_wait(coord_request *request, int *rank);

/* ---- Input ----
 *
 * The job's input is cut into splits, one for each task of each rank (--tasks, by default 1). Together the splits hold
 * every record exactly once. No call here is collective. One thread at a time may use a reader; different readers may
 * be opened and used at once. */

typedef struct coord_reader coord_reader;

typedef struct coord_bytes {
    const void *data;
    size_t size;
} coord_bytes;

/* The number of splits that each rank has; 0 if the job has no input. */
int coord_split_count(const coord_group *group);

/* Opens all this rank's splits, or only the one numbered `split`. May wait for the daemon. */
coord_status coord_reader_open(coord_group *group, coord_reader **reader);
coord_status coord_reader_open_split(coord_group *group, int split, coord_reader **reader);

/* Gives the next record: the file's own bytes without the line end, not NUL-terminated, valid until the next call.
 * After the last record it returns COORD_END, again and again, until the reader is rewound. */
coord_status coord_reader_next(coord_reader *reader, const char **record, size_t *length);

/* Gives the next `most` records, or fewer at the end of the pass or before an error, which the next call returns. They
 * are valid until the next call that reads. COORD_END, with a *count of 0, if none are left. */
coord_status coord_reader_batch(coord_reader *reader, coord_bytes *records, size_t most, size_t *count);

/* Rows that follow each other in one row group of a Parquet file. */
typedef struct coord_row_run {
    const char *path, *version; /* `version` is NULL for a local file */
    uint64_t file_size;
    uint64_t first, count; /* `first` counts from the file's first row */
} coord_row_run;

typedef struct coord_row_batch {
    size_t count;
    const coord_row_run *runs;
    size_t run_count;
    /* NULL if the batch is all rows of the runs. In a shuffle, `count` indexes into those rows; the next batch may then
     * begin with the last of the same runs. */
    const uint64_t *order;
} coord_row_batch;

/* coord_reader_batch for --format parquet, which the library does not decode: says which rows come next. Each counts as
 * a record. The runs of a row group come in order. For bindings that have a Parquet reader, as Python's does. */
coord_status coord_reader_rows(coord_reader *reader, size_t most, coord_row_batch *batch);

/* The schema that coord_source's describe_parquet gave for the job, also on a rank with nothing to read; COORD_END for
 * another format. Valid until the reader is closed. */
coord_status coord_reader_schema(coord_reader *reader, coord_bytes *schema);

/* A place between two records of a reader's pass. It is void once the reader is rewound, closed or recovered. */
typedef struct coord_position {
    uint64_t opaque[8];
} coord_position;

/* For programs that read ahead of their work. A commit keeps the position after the last record that the reader gave,
 * so a recovery would lose those that were read and not yet used. Take the position after reading each record or batch,
 * and pass it to coord_reader_consumed once all before it is part of the state. From the first such call until the
 * reader is closed, commits keep the position that was passed last, or else where the pass or recovery began.
 *
 * `unused` is 0, or after a batch the number of its last records that the position lies before.
 * coord_reader_consumed, and after it a commit, may run while another thread reads. */
coord_status coord_reader_position(coord_reader *reader, size_t unused, coord_position *position);
coord_status coord_reader_consumed(coord_reader *reader, const coord_position *position);

/* Starts the next pass. */
coord_status coord_reader_rewind(coord_reader *reader);

/* Where the last record came from, for error messages: its file, the offset of its first byte (after decompression)
 * and its line, from 1 (for a binary format, its number). Any of the three may be NULL. Asking for the line may read
 * the file up to that point. The path is valid until the reader is closed or recovered. */
coord_status coord_reader_origin(coord_reader *reader, const char **path, uint64_t *offset, uint64_t *line);

/* The same for the record numbered `index` in the last batch. */
coord_status coord_reader_batch_origin(coord_reader *reader, size_t index, const char **path, uint64_t *offset,
                                       uint64_t *line);

/* The header that the files share (--header), also on a rank with nothing to read; COORD_END if there is none. Valid
 * until the reader is closed. */
coord_status coord_reader_header(coord_reader *reader, const char **header, size_t *length);

/* For programs that read the bytes themselves: gives the byte range numbered `index` of this reader's splits, or
 * COORD_END past the last. A record belongs to the range that holds its first byte. */
coord_status coord_reader_range(coord_reader *reader, size_t index, const char **path, uint64_t *offset,
                                uint64_t *length);

/* Ends the reader's pass and frees it. Accepts NULL, and may come after coord_leave. */
void coord_reader_close(coord_reader *reader);

/* ---- Sync schedules ----
 *
 * A schedule covers one pass. The worker tells it of each row, and it calls the worker's sync function the same number
 * of times on every rank, whatever the rank's share of the rows. Every pass ends with a sync. */

typedef struct coord_schedule coord_schedule;

typedef enum coord_rule {
    COORD_SYNC_AT_END = 0,  /* only at the end of the pass */
    COORD_SYNC_EVENLY = 1,  /* exactly `amount` syncs: number k comes after row ceil(k * rows / amount) */
    COORD_SYNC_ROWS = 2,    /* after every `amount` rows */
    COORD_SYNC_SECONDS = 3, /* after the first row that ends `amount` seconds after the last sync */
    COORD_SYNC_WINDOWS = 4  /* after each window that any rank has rows in, lowest first; see coord_schedule_window */
} coord_rule;

/* One sync. Later releases may add fields. */
typedef struct coord_sync {
    uint64_t number; /* from 1 in each pass */
    uint64_t rows;   /* this rank's, since the sync before: its weight for coord_average */
    int64_t window;  /* the one that has ended, under COORD_SYNC_WINDOWS */
    int last;        /* not 0 in the pass's last sync */
} coord_sync;

/* Runs on all ranks together, so it may make collective calls. COORD_END from any rank stops the pass early on all of
 * them. An error fails all of them. */
typedef coord_status coord_sync_function(coord_group *group, const coord_sync *sync, void *context);

/* Begins a pass; does not block. All ranks must give the same rule and amount. `rows`, this rank's number of rows,
 * matters only to COORD_SYNC_EVENLY, where a wrong one spoils the spacing but not the count. */
coord_status coord_schedule_begin(coord_group *group, coord_rule rule, double amount, uint64_t rows,
                                  coord_sync_function *function, void *context, coord_schedule **schedule);

/* Call coord_schedule_row after using each row. Under COORD_SYNC_WINDOWS, also call coord_schedule_window before using
 * it, with the window that it belongs to, such as its hour. Both run the syncs that are due. After an early stop they
 * return COORD_END, and after a failure that failure: read no further, and end the schedule. */
coord_status coord_schedule_row(coord_schedule *schedule);
coord_status coord_schedule_window(coord_schedule *schedule, int64_t window);

/* coord_schedule_row for a batch, once all of it is used: no sync then comes in its middle, where a commit ends the
 * job. Call it for every batch, with fewer rows or 0 if records were left out, and after any coord_reader_consumed. */
coord_status coord_schedule_rows(coord_schedule *schedule, uint64_t count);

/* Runs the remaining syncs, answering the other ranks until all have run out of rows. Then frees the schedule, whatever
 * the result: COORD_END after an early stop, or the pass's first failure. Accepts NULL. */
coord_status coord_schedule_end(coord_schedule *schedule);

/* Collective. Every rank's values (COORD_FLOAT32 or COORD_FLOAT64) become their weighted mean over the ranks. A rank of
 * weight 0 adds nothing, not even a NaN. If all weights are 0, nothing changes. */
coord_status coord_average(coord_group *group, void *values, size_t count, coord_type type, double weight);

/* ---- Outliving a worker ----
 *
 *     coord_recover(group, &model, sizeof model);
 *     while (!model.done)
 *         if (step(group, reader, &model) != COORD_OK || coord_commit(group, &model, sizeof model) != COORD_OK)
 *             if (coord_recover(group, &model, sizeof model) != COORD_OK)
 *                 fail(coord_last_error());
 *
 * These calls take the group from coord_join, not a subgroup. No reader may be in use during them (but see
 * coord_reader_consumed), and no subgroup during a recovery. */

/* Whether commits are of use: 1 if the job outlives a worker or writes checkpoints, otherwise 0, as for a subgroup.
 * Does not block. It is for a library that would commit on its caller's behalf. */
int coord_is_recoverable(const coord_group *group);

/* Collective. Keeps a copy of `state`, which must be the same on all ranks, together with each reader's position and
 * pass. If any rank sees success, all hold the copy. COORD_ERR_REGROUP also means that it holds. A worker must have
 * called coord_recover first. After a failed collective it fails too, and keeps nothing. Under --balance, unread input
 * may then move between the ranks' readers. */
coord_status coord_commit(coord_group *group, const void *state, size_t size);

/* Collective. Enters the job's next generation, puts the newest commit that all survivors hold into `state`, and sets
 * the readers back to it. Rank and size may change. A worker's first call instead completes its joining: a fresh job
 * takes rank 0's `state` as commit 0, or resumes from a checkpoint, and a newcomer gets the commit from its peers.
 * It carries on through further deaths, and fails when the job has ended or the join timeout passes. If nothing had
 * failed, the other ranks' calls fail with COORD_ERR_ROLLBACK. A `size` other than the commit's is COORD_ERR_ARGUMENT
 * and changes nothing: call again with the right one. COORD_ERR_RETIRED, after coord_retire or `coordctl drain`, is
 * no failure: the job goes on without this worker. If other workers have left after their last commit, it gives that
 * commit, and any later call that needs them fails the job with COORD_ERR_LEFT. */
coord_status coord_recover(coord_group *group, void *state, size_t size);

/* coord_recover for state whose size changes. On entry *state and *size give the state for commit 0 (they matter in a
 * worker's first call only). On success they give the library's copy, valid until the next commit or recovery. */
coord_status coord_recover_view(coord_group *group, const void **state, size_t *size);

/* ---- Shared state ----
 *
 * The daemon keeps values, latches and tables of ids under names, apart for each group: pass the job's group, or a
 * subgroup such as that of COORD_COLOUR_HOST. No call here is collective; each waits for the daemon, also through its
 * restart. A wait that times out leaves the group usable. A new generation keeps only the job's own tables of ids. */

/* Offers a value of up to 64 KiB, which is kept if it is the first; with a NULL `offer`, waits for another's. Gives the
 * first value and the rank in `group` that offered it, or COORD_END if all ranks wait and so none will offer. *size is
 * the room in `value` on entry and the value's size on return; too little room is COORD_ERR_ARGUMENT, though the offer
 * stands. `size` and `winner` may be NULL. */
coord_status coord_set_once(coord_group *group, const char *name, const coord_bytes *offer, void *value, size_t *size,
                            int *winner);

/* coord_set_once with an empty value: the first rank to stand wins, and those that do not stand wait to learn who. */
coord_status coord_elect(coord_group *group, const char *name, int stand, int *winner);

/* Changes the count that this worker owes to a latch: a positive `change` counts up, also while others wait, and a
 * negative one counts down. Counting down more than it owes is COORD_ERR_ARGUMENT. */
coord_status coord_latch_add(coord_group *group, const char *name, int change);

/* Waits until nobody owes a count and at least `least` have been counted down, which covers workers that have yet to
 * count up. Fails at once if a worker that owes dies or leaves. `timeout` is in seconds; 0 means COORD_TIMEOUT. */
coord_status coord_latch_wait(coord_group *group, const char *name, uint64_t least, double timeout);

/* Gives each of `count` keys its id in the named table, where new keys get 0, 1, 2, ... as they arrive. If `lengths` is
 * NULL the keys are int64_t; otherwise they are strings of up to 4 KiB, laid end to end. A table takes one of the two
 * kinds. *total, unless NULL, becomes the number of keys in the table so far. */
coord_status coord_dense_ids(coord_group *group, const char *name, const void *keys, const size_t *lengths,
                             size_t count, int64_t *ids, int64_t *total);

/* ---- Rounds ----
 *
 * In each round every worker turns a working set into a result, and a conductor turns the results into the next working
 * set or the final answer. The daemon stores each round with the conductor's state, so any worker can conduct the next.
 *
 * The functions below run in the thread that called coord_rounds. They return NULL, or a sentence with which the worker
 * aborts. What they get lasts until they return; what they give must last until the next of them is called. */

/* The first conductor calls init, next and save. After each round, one calls load, consume and stop, and then either
 * next and save, or vote. It is usually the same worker each time, but need not be, so load replaces all state and
 * cannot count on init. Set struct_size to sizeof(coord_conductor). init, stop, and save with load, may be NULL. */
typedef struct coord_conductor {
    size_t struct_size;
    void *context;
    const char *(*init)(void *context);
    /* results[r] is that of rank r, with NULL data if it gave none in time. Rounds count from 1. */
    const char *(*consume)(void *context, uint64_t round, const coord_bytes *results, int ranks);
    const char *(*next)(void *context, uint64_t round, coord_bytes *working_set);
    int (*stop)(void *context);
    const char *(*vote)(void *context, coord_bytes *answer); /* status shows the answer's start, as text */
    const char *(*save)(void *context, coord_bytes *state);
    const char *(*load)(void *context, const coord_bytes *state);
} coord_conductor;

/* Start from COORD_ROUNDS_OPTIONS_INIT. All ranks give the same name, cap, share and timeout. */
typedef struct coord_rounds_options {
    size_t struct_size;
    const coord_conductor *conductor; /* NULL on a rank that must not conduct */
    /* NULL on a rank that only conducts. It must make no collective call, since a laggard skips rounds. */
    const char *(*work)(void *context, uint64_t round, const coord_bytes *working_set, coord_bytes *result);
    void *context;
    const char *name;    /* tells a job's series of rounds apart; default "rounds" */
    uint64_t max_rounds; /* the vote comes after this round at the latest; default 1000 */
    double share;        /* of the workers, up to 1, whose results are enough after the timeout; default 1 */
    double timeout;      /* seconds that a round waits for all; default 0. COORD_TIMEOUT later, too few is an error */
} coord_rounds_options;

/* clang-format off */
#define COORD_ROUNDS_OPTIONS_INIT {sizeof(coord_rounds_options), NULL, NULL, NULL, NULL, 0, 0, 0}
/* clang-format on */

/* Called by every rank of the job's own group; takes part in rounds until there is an answer, which the caller frees
 * with free(). A NUL follows it. When a worker is lost it fails like any call; after coord_recover, call it again and
 * it goes on from the stored round, or gives the stored answer. A working set, a state and an answer may each have
 * 4 MiB. A round's results may have 8 MiB, and the ranks' copies of a working set or answer 1 GiB, in equal shares. */
coord_status coord_rounds(coord_group *group, const coord_rounds_options *options, void **answer, size_t *size);

/* ---- One data set per host ----
 *
 * Each worker appends its rows. The workers that can share memory then see all their rows as one matrix, in rank order,
 * which the host holds once. Training and validation data are two data sets. */

typedef struct coord_dataset coord_dataset;

/* Start from COORD_ROWS_INIT. All rows of a data set agree in `type`, in which arrays are NULL and, if they are dense,
 * in `columns`. Sparse rows are as wide as the group's widest. */
typedef struct coord_rows {
    size_t struct_size;
    size_t count;
    size_t columns;
    coord_type type;        /* of the values */
    const void *values;     /* dense rows: count * columns, row after row */
    const int64_t *offsets; /* sparse rows (CSR): row i has the values from offsets[i] to before offsets[i + 1] */
    const int32_t *indices; /* sparse rows: each value's column */
    const float *labels;    /* these three have an entry for each row, or are NULL */
    const float *weights;
    const int64_t *groups;
} coord_rows;

/* clang-format off */
#define COORD_ROWS_INIT {sizeof(coord_rows), 0, 0, COORD_FLOAT32, NULL, NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

/* Begins an empty data set; does not block. */
coord_status coord_dataset_open(coord_group *group, coord_dataset **dataset);

/* Copies rows in; does not block. After COORD_ERR_ARGUMENT or COORD_ERR_MEMORY the data set is as it was. */
coord_status coord_dataset_append(coord_dataset *dataset, const coord_rows *rows);

/* Collective, also for a worker with no rows. Gives every worker its host's rows: read-only, and valid until it closes
 * the data set, whatever becomes of the other workers and the group. Counts as a coord_split. */
coord_status coord_dataset_finish(coord_dataset *dataset, const coord_rows **rows);

/* Accepts NULL, and may come after coord_leave. */
void coord_dataset_close(coord_dataset *dataset);

/* ---- LightGBM ---- */

/* The types of LGBM_NetworkInitWithFunctions and LGBM_NetworkFree. */
typedef int coord_lightgbm_init(int machines, int rank, void *reduce_scatter, void *allgather);
typedef int coord_lightgbm_free(void);

/* Makes LightGBM communicate through `group` in this thread; does not block. Then, in this thread, build the Dataset
 * and train with the parameters "tree_learner=data pre_partition=true num_machines=N", where N is the group's size. */
coord_status coord_lightgbm_attach(coord_group *group, coord_lightgbm_init *init, coord_lightgbm_free *release);

/* Undoes this thread's coord_lightgbm_attach; call it before the group is left or recovered. Keep the model only if the
 * result is COORD_OK: LightGBM itself may not notice that a collective failed, or that each rank trained alone. */
coord_status coord_lightgbm_detach(void);

#ifdef __cplusplus
}
#endif

#endif
