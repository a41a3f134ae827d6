/* The new state is made and checked in a directory beside the old one's files, which are then set aside, never deleted.
 * A daemon does not start on what an interrupted exchange leaves. */
#include "daemon/restore.h"

#include "daemon/base/log.h"
#include "daemon/base/system.h"
#include "daemon/store/backup.h"
#include "proto/limits.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NEW_FILE STATE_BEING_RESTORED "/" STATE_FILE

struct restore {
    const char *directory;
    int lock; /* the directory's descriptor */
    struct stat owner;
    char aside[64]; /* where in it the old state has gone; empty if there was none */
    struct core_totals totals;
    char why[LIMIT_MESSAGE];
};

static bool fail(struct restore *restore, const char *what)
{
    snprintf(restore->why, sizeof restore->why, "cannot %s in %.1024s: %s", what, restore->directory, strerror(errno));
    return false;
}

static bool has(const struct restore *restore, const char *name)
{
    return faccessat(restore->lock, name, F_OK, 0) == 0;
}

/* Root may be restoring for a daemon that has an account of its own. */
static bool give_to_owner(struct restore *restore, const char *name)
{
    return geteuid() == restore->owner.st_uid ||
           !fchownat(restore->lock, name, restore->owner.st_uid, restore->owner.st_gid, AT_SYMLINK_NOFOLLOW) ||
           fail(restore, "give the new state to the directory's owner");
}

static void remove_new_files(const struct restore *restore)
{
    static const char *const names[] = {NEW_FILE, NEW_FILE "-wal", NEW_FILE "-new"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        unlinkat(restore->lock, names[i], 0);
}

/* Loading it into a core checks every record that a start would read. */
static bool mark_restored(struct restore *restore, const char *directory)
{
    struct store *store = store_open(directory, restore->why, sizeof restore->why);
    if (!store)
        return false;
    struct core_io io = store_io(store);
    struct core *core = core_new(&(struct core_settings){0}, &io, daemon_now());
    if (core) {
        core_mark_restored(core);
        core_totals(core, &restore->totals);
    }
    bool marked = core && store_commit(store);
    if (!marked)
        snprintf(restore->why, sizeof restore->why, "%s", store_fault(store));
    core_free(core);
    store_close(store);
    if (marked && has(restore, NEW_FILE "-wal")) {
        errno = ENOSPC; /* closing could not move the log into the file */
        return fail(restore, "finish the new state");
    }
    return marked;
}

static bool make_new_state(struct restore *restore, const char *backup)
{
    char directory[PATH_MAX + sizeof NEW_FILE], file[PATH_MAX + sizeof NEW_FILE];
    snprintf(directory, sizeof directory, "%s/" STATE_BEING_RESTORED, restore->directory);
    snprintf(file, sizeof file, "%s/" NEW_FILE, restore->directory);
    remove_new_files(restore);
    if (fstat(restore->lock, &restore->owner) || (mkdir(directory, 0700) && errno != EEXIST))
        return fail(restore, "make a directory");
    return (!backup || backup_unpack(backup, file, restore->why, sizeof restore->why)) &&
           mark_restored(restore, directory) && give_to_owner(restore, NEW_FILE);
}

/* The file goes before its log: without the log it would pass for a whole, but older, state. */
static bool set_old_state_aside(struct restore *restore)
{
    static const char *const names[] = {STATE_FILE, STATE_LOG};
    if (!has(restore, STATE_FILE) && !has(restore, STATE_LOG))
        return true;
    char path[PATH_MAX + sizeof restore->aside];
    strftime(restore->aside, sizeof restore->aside, "replaced-%F-XXXXXX", gmtime(&(time_t){time(NULL)}));
    snprintf(path, sizeof path, "%s/%s", restore->directory, restore->aside);
    if (!mkdtemp(path))
        return fail(restore, "make a directory");
    snprintf(restore->aside, sizeof restore->aside, "%s", strrchr(path, '/') + 1);
    if (!give_to_owner(restore, restore->aside))
        return false;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        snprintf(path, sizeof path, "%s/%s", restore->aside, names[i]);
        if (renameat(restore->lock, names[i], restore->lock, path) && errno != ENOENT)
            return fail(restore, "set the old state aside");
    }
    return true;
}

static bool replace_state(struct restore *restore, const char *backup)
{
    struct stat leftover;
    bool was_cut_short = fstatat(restore->lock, STATE_BEING_RESTORED, &leftover, AT_SYMLINK_NOFOLLOW) == 0;
    if (was_cut_short && !S_ISDIR(leftover.st_mode)) { /* root must not follow a link that the daemon's account made */
        errno = ENOTDIR;
        return fail(restore, "use '" STATE_BEING_RESTORED "'");
    }
    if (!make_new_state(restore, backup)) {
        remove_new_files(restore);
        if (!was_cut_short)
            unlinkat(restore->lock, STATE_BEING_RESTORED, AT_REMOVEDIR);
        return false;
    }
    if (!set_old_state_aside(restore))
        return false;
    if (fsync(restore->lock) || renameat(restore->lock, NEW_FILE, restore->lock, STATE_FILE) || fsync(restore->lock))
        return fail(restore, "put the new state in place");
    unlinkat(restore->lock, STATE_BEING_RESTORED, AT_REMOVEDIR);
    return true;
}

bool restore_run(const struct flags *flags, const char *backup)
{
    struct config config;
    struct restore restore = {.directory = config.fixed.state_dir, .lock = -1};
    bool done = config_load(&config, flags, restore.why, sizeof restore.why) &&
                (restore.lock = store_lock_directory(restore.directory, restore.why, sizeof restore.why)) >= 0 &&
                replace_state(&restore, backup);
    if (restore.lock >= 0)
        close(restore.lock);
    if (!done) {
        log_say(LOG_ERR, "%s", restore.why);
        return false;
    }
    const struct core_totals *totals = &restore.totals;
    log_say(LOG_INFO, "the state in %s is now %s%s; open jobs: %" PRIu64, restore.directory,
            backup ? "that of " : "empty", backup ? backup : "",
            totals->jobs_forming + totals->jobs_running + totals->jobs_recovering);
    if (*restore.aside)
        log_say(LOG_INFO, "the old state is in %s/%s, until you delete that", restore.directory, restore.aside);
    return true;
}
