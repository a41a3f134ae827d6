/* The core's records in SQLite. Changes gather in one transaction until store_commit. */
#ifndef DAEMON_STORE_STORE_H
#define DAEMON_STORE_STORE_H

#include "daemon/core/core.h"

/* In the state directory. */
#define STATE_FILE "state.db"
#define STATE_LOG STATE_FILE "-wal"
#define STATE_BEING_RESTORED "restoring"

struct store;

/* Opens a state directory, made if need be, and keeps daemons out of it. Gives its descriptor, or -1 with `why`. */
int store_lock_directory(const char *directory, char *why, size_t why_size);

/* Opens the state in `directory`, or in memory if that is NULL, and keeps other daemons out of it. A file that is
 * damaged, foreign or from a newer release is left as it is: the result is then NULL, and `why` says so. */
struct store *store_open(const char *directory, char *why, size_t why_size);

/* Drops what was not committed. Accepts NULL. */
void store_close(struct store *store);

/* For core_io, with the store as context. A failure is kept for store_commit to report. */
void store_put(void *context, const struct core_record *record);
void store_erase(void *context, uint64_t job, uint32_t kind, uint64_t key);
bool store_load(void *context, uint64_t job, uint32_t kind, core_visitor *visit, void *argument);

/* All of core_io, with the daemon's log and chance. */
struct core_io store_io(struct store *store);

/* The most bytes that were free on its file system at any call of this, with those that it held; but at least 3 GiB, or
 * all of a smaller file system. */
uint64_t store_capacity(struct store *store);

/* True once every change since the last commit is on disk. Otherwise they are all undone. Free if there are none. */
bool store_commit(struct store *store);

/* Whether the disk takes a write that changes nothing. Call it only straight after store_commit. */
bool store_probe(struct store *store);

/* Brings the state file up to date, and then keeps it as it is, so that it can be copied while changes go on: they
 * gather in its log. Call it only straight after store_commit. A store that needs the log's room thaws by itself, and
 * reading then fails. */
bool store_freeze(struct store *store, uint64_t *size);
bool store_read_frozen(struct store *store, uint64_t offset, void *bytes, size_t size);
void store_thaw(struct store *store);

/* Why the last call failed. */
const char *store_fault(const struct store *store);

#endif
