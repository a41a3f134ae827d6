/* What the readers must agree with: one plain pass over a whole file in memory, a byte at a time. It shares no code
 * with them. */
#ifndef TESTS_SUPPORT_SERIAL_H
#define TESTS_SUPPORT_SERIAL_H

#include "client/input/records.h"

struct serial_record {
    size_t offset, length, line;
};

struct serial {
    const char *data;
    size_t size;
    struct serial_record *records; /* without the header */
    size_t count;
    bool has_header;
    struct serial_record header;
    bool broken; /* the file ends inside a further record */
};

/* Borrows the data. The caller frees `records`. */
struct serial serial_read(const struct dialect *dialect, const char *data, size_t size);

/* Reads a range of `file`, whose content `serial` describes, with the product's reader. Returns NULL if it gave exactly
 * the records that start in that range, or else what went wrong. `anchor` is as for records_narrow. */
const char *serial_compare(const struct serial *serial, const struct dialect *dialect, const struct piece *file,
                           size_t anchor, size_t begin, size_t end);

enum packer {
    PACK_NONE,
    PACK_GZIP,
    PACK_ZSTD,
    PACKERS
};

/* Replaces the content of an open file; if it is compressed, in two members that meet at `seam`. Returns its size. */
size_t serial_write(int fd, enum packer packer, const char *data, size_t size, size_t seam);

/* A seeded number below `bound`. */
uint64_t serial_random(uint64_t *state, uint64_t bound);

/* Fills `data` with up to `most` awkward bytes that are a sound file of the dialect, and returns how many. */
size_t serial_invent(const struct dialect *dialect, uint64_t *random, char *data, size_t most);

#endif
