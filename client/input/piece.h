/* A byte range of an input file, as the Piece of input.proto describes it. */
#ifndef CLIENT_INPUT_PIECE_H
#define CLIENT_INPUT_PIECE_H

#include "proto/input.pb-c.h"
#include "proto/span.h"

#include <coordclient.h>
#include <string.h>
#include <sys/stat.h>

struct piece {
    char *path;
    char *hosts;         /* separated by commas, or NULL */
    const char *version; /* of an object, or NULL */
    uint64_t size;
    int64_t modified_ns, sampled_ns;
    uint64_t checksum, spread_checksum;
    uint32_t spread_blocks;
    uint64_t offset, length, position;
    uint64_t rows, row_size; /* of a row group */
    bool whole, continues, aligned, only;
};

struct pieces {
    struct piece *at;
    size_t count, capacity;
};

/* Appends a copy, with strings of its own. */
coord_status pieces_add(struct pieces *pieces, struct piece piece);

/* Describes a piece in `wire`, which borrows its path. If it has hosts, `names` gets a copy of them and `hosts`
 * pointers to each. Returns the bytes of `names` that were used. */
size_t piece_to_wire(const struct piece *piece, Wire__Piece *wire, char **hosts, char *names);

/* Frees the content and leaves an empty list. */
void pieces_clear(struct pieces *pieces);

/* A file's pieces lie end to end. Its path alone does not tell, as one path can be another file on each host. */
static inline bool piece_is_of_same_file(const struct piece *a, const struct piece *b)
{
    return a->position - a->offset == b->position - b->offset && !strcmp(a->path, b->path);
}

/* Whether a local file's checksums leave out some of its bytes. */
static inline bool piece_is_sampled(const struct piece *piece)
{
    return piece->sampled_ns != 0;
}

static inline int64_t modified_ns(const struct stat *facts)
{
    return (int64_t)((uint64_t)facts->st_mtim.tv_sec * 1000000000 + (uint64_t)facts->st_mtim.tv_nsec);
}

#endif
