#include "client/training/dataset_memory.h"

#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/group/group.h"
#include "proto/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    PIECE = 256 << 10,   /* what a worker holds twice at a time; a multiple of every page size */
    ALLOWANCE = 4 << 20, /* a look at the free memory costs a small part of filling this much */
    SPARE = 32 << 20,    /* for the host's other workers, who are using up their allowances meanwhile */
};

coord_status heap_reserve(struct heap *heap, size_t more)
{
    if (more <= heap->capacity - heap->size)
        return COORD_OK;
    size_t capacity = roundup(heap->size + heap->size / 8 + more, PIECE);
    void *data = heap->data ? mremap(heap->data, heap->capacity, capacity, MREMAP_MAYMOVE)
                            : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return fail(COORD_ERR_MEMORY, "out of memory: cannot grow the data set by %zu bytes: %m", more);
    madvise(data, capacity, MADV_NOHUGEPAGE); /* part of a huge page is not freed at once */
    heap->data = data;
    heap->capacity = capacity;
    return COORD_OK;
}

void heap_free(struct heap *heap)
{
    if (heap->capacity)
        munmap(heap->data, heap->capacity);
    *heap = (struct heap){0};
}

/* Where a store into a mapping would raise SIGBUS, pwrite returns an error. */
coord_status heap_move(struct heap *heap, int fd, size_t offset, coord_group *group)
{
    coord_status status = COORD_OK;
    while (heap->size && !(status = group_check(group))) {
        size_t size = MIN(heap->size, PIECE);
        for (size_t done = 0; done < size;) {
            ssize_t written = TEMP_FAILURE_RETRY(pwrite(fd, heap->data + done, size - done, (off_t)(offset + done)));
            if (written <= 0)
                return fail(COORD_ERR_MEMORY, "out of shared memory: %m");
            done += (size_t)written;
        }
        munmap(heap->data, PIECE);
        *heap = (struct heap){heap->data + PIECE, heap->size - size, heap->capacity - PIECE};
        offset += size;
    }
    heap_free(heap);
    return status;
}

coord_status memory_claim(size_t *allowance, size_t bytes)
{
    if (bytes <= *allowance) {
        *allowance -= bytes;
        return COORD_OK;
    }
    size_t room = (size_t)memory_room();
    if (room < bytes + ALLOWANCE + SPARE)
        return fail(COORD_ERR_MEMORY, "out of memory: cannot grow the data set by %zu bytes with only %zu MiB left",
                    bytes, room >> 20);
    *allowance = ALLOWANCE;
    return COORD_OK;
}

coord_status memory_file_fits(size_t size)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
        return fail(COORD_ERR_SYSTEM, "its %zu bytes are past the file size limit (ulimit -f)", size);
    return COORD_OK;
}

coord_status memory_file_new(size_t size, int *fd)
{
    *fd = descriptor_open(memfd_create("coordclient-dataset", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (*fd < 0 || ftruncate(*fd, (off_t)size) || fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        return fail(COORD_ERR_SYSTEM, "cannot make %zu bytes of shared memory: %m", size);
    return COORD_OK;
}
