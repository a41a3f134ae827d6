/* Tells a file that has changed from one that only has another modification time or version tag, as a copy does. */
#ifndef CLIENT_INPUT_CHECKSUM_H
#define CLIENT_INPUT_CHECKSUM_H

#include "client/input/fetch.h"

/* The parts of a file that a checksum covers: `count` blocks of up to `size` bytes. */
struct blocks {
    uint64_t count, size;
    uint64_t step, last; /* each starts a step after the one before, but the last one at `last` */
};

static inline uint64_t block_offset(struct blocks blocks, uint64_t index)
{
    return index + 1 < blocks.count ? index * blocks.step : blocks.last;
}

/* `count` blocks at even steps from a file's start to its end; all its bytes if `count` is 0, or is that much. */
struct blocks blocks_of(const struct piece *file, uint64_t count);

/* The time to give to checksum_take. It waits a few milliseconds, so that whatever is written later has a later one. */
int64_t checksum_sampling_time(void);

/* Sets an open local file's `checksum`, of all its bytes if `sampled_ns` is 0. Otherwise it reads only a sample of a
 * large file, with `spread_blocks` more blocks, and notes that in the piece. */
coord_status checksum_take(int fd, struct piece *file, int64_t sampled_ns, uint32_t spread_blocks);

/* Sets an object's `spread_checksum`. */
coord_status checksum_take_remote(struct remote_file *remote, struct piece *file, struct blocks blocks);

/* Fails unless an open file, which has the listed size and these facts, has the listed bytes. It reads the file only
 * if its modification time is another, and then once a process. */
coord_status checksum_verify(int fd, const struct piece *file, const struct stat *facts);

#endif
