#include "daemon/store/space.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    LEAST_RESERVE = 8 << 20, /* twice what the log holds before it is moved into the file */
    MOST_RESERVE = 64 << 20, /* the end of the largest job rewrites some 20 MiB */
    RESERVE_PART = 8,        /* of a small file system, at most */
    BLOCK = 4096,
};

static uint64_t allocated(int fd)
{
    struct stat status;
    return fstat(fd, &status) ? 0 : (uint64_t)status.st_blocks * S_BLKSIZE;
}

/* A file system that tells no size, as tmpfs without a limit does, counts as large. */
static uint64_t available(int fd)
{
    struct statvfs status;
    return fstatvfs(fd, &status) || !status.f_blocks ? UINT64_C(1) << 40 : status.f_bavail * status.f_frsize;
}

bool space_open(struct space *space, const char *path)
{
    char log[PATH_MAX + sizeof "-wal"];
    snprintf(log, sizeof log, "%s-wal", path);
    if ((space->file = open(path, O_WRONLY | O_CLOEXEC)) < 0 ||
        (space->log = open(log, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return false;
    space->capacity = available(space->file) + allocated(space->file) + allocated(space->log);
    return true;
}

void space_close(struct space *space)
{
    if (space->file >= 0)
        close(space->file);
    if (space->log >= 0)
        close(space->log);
}

uint64_t space_reserve_size(const struct space *space, uint64_t state_size)
{
    uint64_t wanted = MIN(MAX(state_size, LEAST_RESERVE), MOST_RESERVE);
    return space->file < 0 ? wanted : MIN(wanted, space->capacity / RESERVE_PART);
}

static uint64_t missing(int fd, uint64_t size)
{
    uint64_t present = allocated(fd);
    return size > present ? size - present : 0;
}

static void allocate(int fd, uint64_t size)
{
    uint64_t present = allocated(fd);
    for (uint64_t more = size > present ? size - present : 0; more >= BLOCK; more /= 2)
        if (!fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)(present + more)))
            return;
}

void space_keep_reserve(const struct space *space, struct extent extent)
{
    if (space->file < 0)
        return;
    uint64_t reserve = space_reserve_size(space, extent.size);
    allocate(space->log, reserve);
    allocate(space->file, extent.size + reserve / 2);
}

uint64_t space_room(const struct space *space, struct extent extent)
{
    if (space->file < 0)
        return UINT64_MAX;
    uint64_t reserve = space_reserve_size(space, extent.size);
    uint64_t owed = missing(space->log, reserve) + missing(space->file, extent.size + reserve / 2);
    /* Free pages serve the file alone, and only as many as the log's reserve can carry at once. */
    uint64_t usable = available(space->file) + MIN(extent.unused, reserve / 2);
    return usable > owed ? (usable - owed) / 2 : 0; /* a record is written twice: to the log, and to the file */
}
