/* One table of opaque records, in a write-ahead log that is synced at every commit. */
#include "daemon/store/store.h"

#include "daemon/base/log.h"
#include "daemon/base/system.h"
#include "daemon/core/job/budget.h"
#include "daemon/store/space.h"
#include "proto/limits.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* Step n brings a file of version n to version n + 1. Steps are only ever added. A release that changes the meaning of
 * a record adds an empty one, so that older releases refuse the file. An empty step is taken together with the first
 * change that is stored, so a state on a full disk still opens. */
static const char *const MIGRATIONS[] = {
    "CREATE TABLE records (job INTEGER NOT NULL, kind INTEGER NOT NULL, key INTEGER NOT NULL, data BLOB NOT NULL,"
    " PRIMARY KEY (job, kind, key))",
    "", /* jobs have owners and revisions, and a plan may be several records */
};

enum {
    VERSION = sizeof MIGRATIONS / sizeof *MIGRATIONS,
    APPLICATION_ID = 0x436f6f72, /* "Coor" */
    SELECTIONS = 8,              /* job, kind and key are each given or not */
    ERASED_AT_ONCE = 1 << 20,    /* bytes of records, which takes a few milliseconds */
    LOG_PAGES = 1000,            /* SQLite's own default, at which the log is moved into the file */
};

/* Other programs may have filled the disk just for now. A budget from what they left would erase the history of jobs,
 * and would still refuse new ones after the disk had been cleared. */
#define LEAST_CAPACITY (UINT64_C(3) << 30)

#define RESTORE \
    "bring back a back-up with 'coordinatord --restore FILE', or start with no jobs after 'coordinatord --reset'"

struct store {
    sqlite3 *db;
    int lock;
    sqlite3_stmt *put, *erase[SELECTIONS], *tail, *erase_tail;
    sqlite3_stmt *freeze; /* a query left unfinished: while there is one, SQLite cannot move its log into the file */
    bool failed;          /* since the last commit */
    bool is_stamped;      /* a commit has marked the file as of this version */
    struct space space;
    int page_size;
    struct extent extent; /* as of the last commit */
    uint64_t room;        /* for new records; valid if `knows_room` */
    bool knows_room;      /* it has been measured since the last call of store_commit */
    uint64_t written;     /* since then */
    char path[PATH_MAX];
    char fault[LIMIT_MESSAGE];
};

/* Keeps the first fault since the last commit. Returns false. */
__attribute__((format(printf, 2, 3))) static bool fail(struct store *store, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!store->failed)
        vsnprintf(store->fault, sizeof store->fault, format, arguments);
    va_end(arguments);
    store->failed = true;
    return false;
}

static bool check(struct store *store, int result)
{
    int error = errno;
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return true;
    if (result == SQLITE_CORRUPT || result == SQLITE_NOTADB)
        return fail(store, "the state file %s is damaged (%s); " RESTORE, store->path, sqlite3_errmsg(store->db));
    bool system = error && (result == SQLITE_IOERR || result == SQLITE_CANTOPEN);
    return fail(store, "cannot use the state file %s: %s%s%s", store->path, sqlite3_errmsg(store->db),
                system ? ": " : "", system ? strerror(error) : "");
}

static bool run(struct store *store, const char *sql)
{
    return check(store, sqlite3_exec(store->db, sql, NULL, NULL, NULL));
}

static bool ask(struct store *store, const char *sql, int *answer)
{
    sqlite3_stmt *query = NULL;
    bool done = check(store, sqlite3_prepare_v2(store->db, sql, -1, &query, NULL)) && check(store, sqlite3_step(query));
    *answer = done ? sqlite3_column_int(query, 0) : 0;
    sqlite3_finalize(query);
    return done;
}

/* Starts a transaction that marks the file as ours, of this version. */
static bool stamp(struct store *store, int version)
{
    char sql[128];
    snprintf(sql, sizeof sql, "BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID, version);
    return run(store, sql);
}

static bool migrate(struct store *store, int version)
{
    for (; version < VERSION; version++)
        if (*MIGRATIONS[version] &&
            !(stamp(store, version + 1) && run(store, MIGRATIONS[version]) && run(store, "COMMIT")))
            return false;
    return true;
}

/* A new file gets its name only when it is whole, so an empty state file is always a damaged one. */
static bool create_file(struct store *store)
{
    char other[PATH_MAX + sizeof "-wal"];
    snprintf(other, sizeof other, "%s-wal", store->path);
    if (access(other, F_OK) == 0)
        return fail(store, "the state file %s is missing, though its log is there; " RESTORE, store->path);
    if (faccessat(store->lock, STATE_BEING_RESTORED, F_OK, 0) == 0)
        return fail(store, "the state file %s is missing, since a restore was cut short; run that again", store->path);
    snprintf(other, sizeof other, "%s-new", store->path);
    unlink(other);
    bool made =
        check(store, sqlite3_open(other, &store->db)) && run(store, "PRAGMA journal_mode = OFF") && migrate(store, 0);
    sqlite3_close(store->db);
    store->db = NULL;
    if (made && (rename(other, store->path) || fsync(store->lock)))
        return fail(store, "cannot create the state file %s: %s", store->path, strerror(errno));
    return made;
}

/* Only reads. */
static bool inspect(struct store *store, int *version)
{
    int application;
    int sound;
    if (!ask(store, "PRAGMA application_id", &application) || !ask(store, "PRAGMA user_version", version))
        return false;
    if (application != APPLICATION_ID || *version < 1)
        return fail(store, "the state file %s is damaged, or is not coordinatord's; " RESTORE, store->path);
    if (*version > VERSION)
        return fail(store,
                    "the state file %s is from a newer coordinatord (format %d; this one reads up to %d); "
                    "run the newer release, or restore a back-up from before the upgrade",
                    store->path, *version, VERSION);
    if (!ask(store, "SELECT integrity_check = 'ok' FROM pragma_integrity_check(1)", &sound))
        return false;
    return sound || fail(store, "the state file %s is damaged; " RESTORE, store->path);
}

int store_lock_directory(const char *directory, char *why, size_t why_size)
{
    int lock = -1;
    if ((mkdir(directory, 0700) && errno != EEXIST) ||
        (lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 || access(directory, W_OK))
        snprintf(why, why_size, "cannot use the state directory %s: %s; choose another with --state-dir", directory,
                 strerror(errno));
    else if (flock(lock, LOCK_EX | LOCK_NB))
        snprintf(why, why_size, "cannot lock the state directory %s: %s", directory,
                 errno == EWOULDBLOCK ? "it is in use by another coordinatord, which must be stopped first"
                                      : strerror(errno));
    else
        return lock;
    if (lock >= 0)
        close(lock);
    return -1;
}

/* Call it with no change pending. */
static bool keep_reserve(struct store *store)
{
    int pages, free_pages;
    if (!ask(store, "PRAGMA page_count", &pages) || !ask(store, "PRAGMA freelist_count", &free_pages))
        return false;
    store->extent = (struct extent){(uint64_t)pages * store->page_size, (uint64_t)free_pages * store->page_size};
    space_keep_reserve(&store->space, store->extent);
    return true;
}

static bool open_space(struct store *store)
{
    if (!ask(store, "PRAGMA page_size", &store->page_size) || !run(store, "SELECT 1 FROM sqlite_schema"))
        return false;
    if (!space_open(&store->space, store->path))
        return fail(store, "cannot use the state file %s: %s", store->path, strerror(errno));
    uint64_t reserved_pages = space_reserve_size(&store->space, 0) / store->page_size;
    sqlite3_wal_autocheckpoint(store->db, (int)MIN(reserved_pages / 2 + 1, LOG_PAGES));
    return keep_reserve(store);
}

static bool open_file(struct store *store, const char *directory)
{
    if (snprintf(store->path, sizeof store->path, "%s/" STATE_FILE, directory) >= PATH_MAX)
        return fail(store, "the state directory's path is too long");
    if ((store->lock = store_lock_directory(directory, store->fault, sizeof store->fault)) < 0)
        return false;
    if (access(store->path, F_OK) && errno == ENOENT && !create_file(store))
        return false;
    if (!check(store, sqlite3_open_v2(store->path, &store->db, SQLITE_OPEN_READWRITE, NULL)))
        return false;
    /* Closing must not write to a file that we have refused. */
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    int version;
    if (!run(store, "PRAGMA locking_mode = EXCLUSIVE") || !inspect(store, &version))
        return false;
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    /* Temporary files would need descriptors, which clients may have used up. Overwriting erased records
     * with zeros would need as much free disk as erasing them frees. */
    return run(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;"
                      "PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = FAST") &&
           migrate(store, version) && open_space(store);
}

struct store *store_open(const char *directory, char *why, size_t why_size)
{
    struct store *store = malloc(sizeof *store);
    if (!store) {
        snprintf(why, why_size, "out of memory");
        return NULL;
    }
    *store = (struct store){.lock = -1, .space = {.file = -1, .log = -1}, .path = ":memory:"};
    bool opened = directory ? open_file(store, directory)
                            : check(store, sqlite3_open(store->path, &store->db)) && migrate(store, 0);
    const char *put = "INSERT INTO records VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET data = excluded.data";
    if (opened && check(store, sqlite3_prepare_v2(store->db, put, -1, &store->put, NULL)))
        return store;
    snprintf(why, why_size, "%s", store->fault);
    store_close(store);
    return NULL;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    store_thaw(store);
    sqlite3_finalize(store->put);
    sqlite3_finalize(store->tail);
    sqlite3_finalize(store->erase_tail);
    for (int i = 0; i < SELECTIONS; i++)
        sqlite3_finalize(store->erase[i]);
    sqlite3_close(store->db);
    space_close(&store->space);
    if (store->lock >= 0)
        close(store->lock);
    free(store);
}

/* SQLite's integers are signed. With the top bit flipped, keys keep their order. */
static uint64_t flip(uint64_t key)
{
    return key ^ UINT64_C(1) << 63;
}

/* A selection has a bit for each of job, kind and key that is given. Each gets its own statement, to use the index. */
static int selection(uint64_t job, uint32_t kind, uint64_t key)
{
    return (job != CORE_ALL) | (kind != CORE_ANY) << 1 | (key != CORE_ALL) << 2;
}

static bool prepare(struct store *store, const char *verb, int given, const char *order, sqlite3_stmt **statement)
{
    char sql[256];
    snprintf(sql, sizeof sql, "%s FROM records WHERE 1%s%s%s %s", verb, given & 1 ? " AND job = ?1" : "",
             given & 2 ? " AND kind = ?2" : "", given & 4 ? " AND key = ?3" : "", order);
    return *statement || check(store, sqlite3_prepare_v2(store->db, sql, -1, statement, NULL));
}

/* Binding a parameter that the statement lacks does nothing. */
static void bind_place(sqlite3_stmt *statement, uint64_t job, uint32_t kind, uint64_t key)
{
    sqlite3_bind_int64(statement, 1, (int64_t)job);
    sqlite3_bind_int64(statement, 2, kind);
    sqlite3_bind_int64(statement, 3, (int64_t)flip(key));
}

static bool begin(struct store *store)
{
    return store->is_stamped ? run(store, "BEGIN") : stamp(store, VERSION);
}

static bool commit(struct store *store)
{
    if (!run(store, "COMMIT"))
        return false;
    store->is_stamped = true;
    return keep_reserve(store);
}

static void change(struct store *store, sqlite3_stmt *statement)
{
    if (!store->failed && (!sqlite3_get_autocommit(store->db) || begin(store)))
        check(store, sqlite3_step(statement));
    sqlite3_reset(statement);
}

void store_put(void *context, const struct core_record *record)
{
    struct store *store = context;
    bind_place(store->put, record->job, record->kind, record->key);
    const void *data = record->size ? (const void *)record->data : ""; /* a null pointer would mean NULL */
    check(store, sqlite3_bind_blob64(store->put, 4, data, record->size, SQLITE_STATIC));
    change(store, store->put);
    store->written += record->size;
}

void store_erase(void *context, uint64_t job, uint32_t kind, uint64_t key)
{
    struct store *store = context;
    int given = selection(job, kind, key);
    if (!prepare(store, "DELETE", given, "", &store->erase[given]))
        return;
    bind_place(store->erase[given], job, kind, key);
    change(store, store->erase[given]);
}

/* Finds the key from which on the records of a kind are few enough to erase at once. False if there are none. */
static bool find_tail(struct store *store, uint64_t job, uint32_t kind, uint64_t *first_key)
{
    if (!prepare(store, "SELECT key, length(data)", selection(job, kind, CORE_ALL), "ORDER BY key DESC", &store->tail))
        return false;
    bind_place(store->tail, job, kind, CORE_ALL);
    uint64_t most = MIN(ERASED_AT_ONCE, space_reserve_size(&store->space, 0) / 8), bytes = 0;
    int result = SQLITE_ROW;
    while (bytes <= most && (result = sqlite3_step(store->tail)) == SQLITE_ROW) {
        *first_key = flip(sqlite3_column_int64(store->tail, 0));
        bytes += record_disk(sqlite3_column_int64(store->tail, 1));
    }
    check(store, result);
    sqlite3_reset(store->tail);
    return bytes > 0;
}

static bool erase_some(void *context, uint64_t job, uint32_t kind)
{
    struct store *store = context;
    uint64_t first_key = 0;
    if (!find_tail(store, job, kind, &first_key) ||
        !prepare(store, "DELETE", selection(job, kind, CORE_ALL), "AND key >= ?3", &store->erase_tail))
        return false;
    bind_place(store->erase_tail, job, kind, first_key);
    change(store, store->erase_tail);
    return true;
}

static uint64_t room_for_records(void *context)
{
    struct store *store = context;
    if (!store->knows_room)
        store->room = space_room(&store->space, store->extent);
    store->knows_room = true;
    return store->room > store->written ? store->room - store->written : 0;
}

uint64_t store_capacity(struct store *store)
{
    space_measure(&store->space);
    return MAX(store->space.capacity, MIN(store->space.total, LEAST_CAPACITY));
}

bool store_load(void *context, uint64_t job, uint32_t kind, core_visitor *visit, void *argument)
{
    struct store *store = context;
    sqlite3_stmt *query = NULL; /* not kept, so that a visitor may load too */
    if (!prepare(store, "SELECT job, kind, key, data", selection(job, kind, CORE_ALL), "ORDER BY job, kind, key",
                 &query))
        return false;
    bind_place(query, job, kind, CORE_ALL);
    int result;
    while ((result = sqlite3_step(query)) == SQLITE_ROW) {
        struct core_record record = {
            .job = sqlite3_column_int64(query, 0),
            .kind = sqlite3_column_int64(query, 1),
            .key = flip(sqlite3_column_int64(query, 2)),
            .data = sqlite3_column_blob(query, 3),
        };
        record.size = sqlite3_column_bytes(query, 3);
        if (visit(argument, &record))
            continue;
        if (!store->failed)
            snprintf(store->fault, sizeof store->fault,
                     "the state file %.1024s is damaged (a record of job %" PRIu64 "); " RESTORE, store->path,
                     record.job);
        break;
    }
    bool whole = check(store, result) && result == SQLITE_DONE;
    sqlite3_finalize(query);
    return whole;
}

struct core_io store_io(struct store *store)
{
    return (struct core_io){.context = store,
                            .put = store_put,
                            .erase = store_erase,
                            .load = store_load,
                            .log = log_job,
                            .random = daemon_random,
                            .room = room_for_records,
                            .erase_some = erase_some};
}

/* Since the last time that `restart` was set. */
static uint64_t bytes_logged(struct store *store, bool restart)
{
    int pages = 0, highest;
    sqlite3_db_status(store->db, SQLITE_DBSTATUS_CACHE_WRITE, &pages, &highest, restart);
    return (uint64_t)pages * store->page_size;
}

/* The log of a frozen file only grows, and the reserve is for running jobs, not for a back-up. */
static void thaw_if_short_of_room(struct store *store)
{
    uint64_t logged = bytes_logged(store, false);
    if (logged < space_reserve_size(&store->space, 0) / 2 || logged < space_room(&store->space, store->extent))
        return;
    store_thaw(store);
    sqlite3_wal_checkpoint(store->db, NULL);
}

bool store_commit(struct store *store)
{
    store->knows_room = false;
    store->written = 0;
    if (!store->failed && (sqlite3_get_autocommit(store->db) || commit(store))) {
        if (store->freeze)
            thaw_if_short_of_room(store);
        return true;
    }
    sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL); /* fails where SQLite has already rolled back */
    store_thaw(store);
    /* On a full disk, emptying the log lets the next transaction use its room. */
    sqlite3_wal_checkpoint(store->db, NULL);
    store->failed = false;
    return false;
}

bool store_probe(struct store *store)
{
    stamp(store, VERSION);
    return store_commit(store);
}

static sqlite3_file *file_of(struct store *store)
{
    sqlite3_file *file = NULL;
    sqlite3_file_control(store->db, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    return file;
}

bool store_freeze(struct store *store, uint64_t *size)
{
    sqlite3_file *file = file_of(store);
    if (!file->pMethods) {
        snprintf(store->fault, sizeof store->fault, "it keeps its jobs in memory only");
        return false;
    }
    sqlite3_int64 bytes = 0;
    bool frozen =
        check(store, sqlite3_wal_checkpoint_v2(store->db, NULL, SQLITE_CHECKPOINT_FULL, NULL, NULL)) &&
        check(store, sqlite3_prepare_v2(store->db, "SELECT 1 FROM sqlite_schema", -1, &store->freeze, NULL)) &&
        check(store, sqlite3_step(store->freeze)) && check(store, file->pMethods->xFileSize(file, &bytes));
    if (!frozen)
        store_thaw(store);
    store->failed = false; /* no change has been lost */
    bytes_logged(store, true);
    *size = (uint64_t)bytes;
    return frozen;
}

bool store_read_frozen(struct store *store, uint64_t offset, void *bytes, size_t size)
{
    sqlite3_file *file = file_of(store);
    if (store->freeze && file->pMethods->xRead(file, bytes, (int)size, (sqlite3_int64)offset) == SQLITE_OK)
        return true;
    snprintf(store->fault, sizeof store->fault, "%s",
             store->freeze ? "it cannot read its state file" : "it needed the room on its disk for running jobs");
    return false;
}

void store_thaw(struct store *store)
{
    sqlite3_finalize(store->freeze);
    store->freeze = NULL;
}

const char *store_fault(const struct store *store)
{
    return *store->fault ? store->fault : "the state is damaged; " RESTORE;
}
