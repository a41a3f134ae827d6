/* The memory of a data set. Its rows wait in each worker's own heaps, and then move piece by piece into one file that
 * the host shares, so that no row is held twice for long. */
#ifndef CLIENT_TRAINING_DATASET_MEMORY_H
#define CLIENT_TRAINING_DATASET_MEMORY_H

#include <coordclient.h>

/* Bytes that grow without being copied, and whose pages go straight back to the system. All zero when empty. */
struct heap {
    char *data;
    size_t size, capacity;
};

/* Makes room for `more` bytes after heap->size. */
coord_status heap_reserve(struct heap *heap, size_t more);
void heap_free(struct heap *heap);

/* Writes the heap into `fd` at `offset` and frees it. It stops early if the group fails. */
coord_status heap_move(struct heap *heap, int fd, size_t offset, coord_group *group);

/* Refuses bytes that the host or our control group has no room for: the kernel would grant them, and kill a process
 * when they are used. `allowance` starts at 0, and saves looking again for each small request. */
coord_status memory_claim(size_t *allowance, size_t bytes);

/* Whether this process may write a file of that size without SIGXFSZ. */
coord_status memory_file_fits(size_t size);

/* Makes a sealed file in memory whose pages are not yet allocated. The caller closes *fd, unless it is -1. */
coord_status memory_file_new(size_t size, int *fd);

#endif
