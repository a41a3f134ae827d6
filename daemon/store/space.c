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

void space_measure(struct space *space)
{
    if (space->file < 0)
        return;
    uint64_t capacity = available(space->file) + allocated(space->file) + allocated(space->log);
    space->capacity = MAX(space->capacity, capacity);
    struct statvfs status;
    space->total = fstatvfs(space->file, &status) ? 0 : status.f_blocks * status.f_frsize;
}

bool space_open(struct space *space, const char *path)
{
    char log[PATH_MAX + sizeof "-wal"];
    snprintf(log, sizeof log, "%s-wal", path);
    if ((space->file = open(path, O_WRONLY | O_CLOEXEC)) < 0 ||
        (space->log = open(log, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return false;
    space_measure(space);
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
    uint64_t in_steps = state_size / LEAST_RESERVE * LEAST_RESERVE; /* or each commit would have to allocate */
    uint64_t wanted = MIN(MAX(in_steps, LEAST_RESERVE), MOST_RESERVE);
    return space->file < 0 ? wanted : MIN(wanted, space->capacity / RESERVE_PART);
}

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount > taken ? amount - taken : 0;
}

/* Starts at the file's end, since tmpfs would visit every page before it. */
static void allocate(int fd, uint64_t size)
{
    uint64_t present = allocated(fd);
    off_t start = size > present ? MIN(lseek(fd, 0, SEEK_END), (off_t)present) : 0;
    for (uint64_t more = less(size, present); more >= BLOCK; more /= 2)
        if (!fallocate(fd, FALLOC_FL_KEEP_SIZE, start, (off_t)(present + more) - start))
            return;
}

/* The file with its reserve. It rises in steps, so that few commits pay for an allocation. */
static uint64_t file_target(struct extent extent, uint64_t reserve)
{
    uint64_t step = reserve / 8 + 1;
    return (extent.size + reserve / 2) / step * step;
}

void space_keep_reserve(const struct space *space, struct extent extent)
{
    if (space->file < 0)
        return;
    uint64_t reserve = space_reserve_size(space, extent.size);
    allocate(space->file, extent.size); /* first, or the log could never be moved into the file */
    allocate(space->log, reserve);
    allocate(space->file, file_target(extent, reserve));
}

uint64_t space_room(const struct space *space, struct extent extent)
{
    if (space->file < 0)
        return UINT64_MAX;
    uint64_t reserve = space_reserve_size(space, extent.size);
    uint64_t log = allocated(space->log);
    /* A record is written twice, so the log and the file each get half of what is free. */
    uint64_t each = less(available(space->file), less(reserve, log)) / 2;
    uint64_t in_log = each + MIN(log, reserve) / 4;
    uint64_t in_file = less(each + extent.unused, less(file_target(extent, reserve), allocated(space->file)));
    return MIN(in_log, in_file);
}
