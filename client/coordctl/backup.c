/* coordctl backup. The daemon may write nowhere but in its own directory, so it sends the back-up and we store it. */
#include "proto/backup.h"
#include "client/coordctl/coordctl.h"
#include "proto/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const int STOP_SIGNALS[] = {SIGHUP, SIGINT, SIGTERM};

/* The file gets its name only when it is whole. */
static char unfinished[PATH_MAX];

static void remove_unfinished(int number)
{
    unlink(unfinished);
    signal(number, SIG_DFL);
    raise(number);
}

static coord_status cannot_write(const char *path)
{
    return fail(COORD_ERR_SYSTEM, "cannot write the back-up %s: %m", path);
}

static coord_status fetch(struct invocation *invocation, FILE *file, const char *path)
{
    Wire__Backup backup = WIRE__BACKUP__INIT;
    coord_status status = COORD_OK;
    for (size_t size = 1; size && !status; backup.offset += size) {
        Wire__Reply *reply;
        if ((status = ctl_call(invocation, &(Wire__Request)CTL_REQUEST(BACKUP, backup, &backup),
                               WIRE__REPLY__BODY_BACKUP, &reply)))
            break;
        size = reply->backup.len;
        if (size && fwrite(reply->backup.data, size, 1, file) != 1)
            status = cannot_write(path);
        frame_free(reply);
    }
    return status;
}

static bool sync_directory_of(char *path)
{
    int directory = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = directory >= 0 && fsync(directory) == 0;
    if (directory >= 0)
        close(directory);
    return synced;
}

/* Only a back-up may be replaced, or an empty file such as mktemp makes. */
static coord_status check_replaceable(const char *path)
{
    struct stat existing;
    if (lstat(path, &existing))
        return errno == ENOENT ? COORD_OK : cannot_write(path);
    if (!S_ISREG(existing.st_mode))
        return fail(COORD_ERR_ARGUMENT, "%s is there, and is not a plain file; name a file for the back-up", path);
    bool may_be_state_log = fnmatch("*.db-wal", path, 0) == 0; /* which can be empty while a daemon uses it */
    if (!existing.st_size && !may_be_state_log)
        return COORD_OK;
    FILE *file = fopen(path, "re");
    if (!file)
        return fail(COORD_ERR_SYSTEM, "cannot tell whether %s is a back-up, and so may be replaced: %m", path);
    char title[sizeof BACKUP_TITLE];
    bool is_backup = fgets(title, sizeof title, file) && !strcmp(title, BACKUP_TITLE);
    fclose(file);
    if (!is_backup)
        return fail(COORD_ERR_ARGUMENT, "%s is there, and is not a back-up; name another file", path);
    return COORD_OK;
}

static coord_status back_up(struct invocation *invocation)
{
    const char *path = invocation->operands[0];
    coord_status status = check_replaceable(path);
    if (status)
        return status;
    if (snprintf(unfinished, sizeof unfinished, "%s.XXXXXX", path) >= PATH_MAX)
        return fail(COORD_ERR_ARGUMENT, "the back-up's path is too long");
    int fd = mkostemp(unfinished, O_CLOEXEC);
    if (fd < 0)
        return cannot_write(path);
    for (size_t i = 0; i < sizeof STOP_SIGNALS / sizeof *STOP_SIGNALS; i++)
        if (signal(STOP_SIGNALS[i], remove_unfinished) == SIG_IGN)
            signal(STOP_SIGNALS[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    FILE *file = fdopen(fd, "w");
    status = file ? fetch(invocation, file, path) : fail_memory();
    if (!status)
        status = check_replaceable(path); /* again, since fetching may take long */
    if (!status && (fflush(file) || fsync(fd) || rename(unfinished, path)))
        status = cannot_write(path);
    if (file)
        fclose(file);
    else
        close(fd);
    if (status)
        unlink(unfinished);
    else if (!sync_directory_of(unfinished))
        status = cannot_write(path);
    return status;
}

const struct command backup_command = {
    .name = "backup",
    .usage = "FILE",
    .summary = "copy the daemon's state, while jobs run",
    .description = "Writes the daemon's state, as of one moment, to FILE, readable by you alone. An\n"
                   "existing FILE must be a back-up or empty, and is replaced only by a whole\n"
                   "back-up. Jobs go on meanwhile. For administrators only.\n"
                   "`coordinatord --restore FILE` brings it back.\n",
    .min_operands = 1,
    .max_operands = 1,
    .run = back_up,
};
