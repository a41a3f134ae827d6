/* A byte range of an input file, as the Piece of input.proto describes it. */
#ifndef CLIENT_INPUT_PIECE_H
#define CLIENT_INPUT_PIECE_H

#include "proto/span.h"

#include <coordclient.h>
#include <sys/stat.h>

struct piece {
    char *path;
    char *hosts; /* separated by commas, or NULL */
    uint64_t size;
    int64_t modified_ns;
    uint64_t offset, length, position;
    bool whole, continues, aligned, only;
};

struct pieces {
    struct piece *at;
    size_t count, capacity;
};

/* Appends a copy, with strings of its own. */
coord_status pieces_add(struct pieces *pieces, struct piece piece);

/* Frees the content and leaves an empty list. */
void pieces_clear(struct pieces *pieces);

static inline int64_t modified_ns(const struct stat *facts)
{
    return (int64_t)((uint64_t)facts->st_mtim.tv_sec * 1000000000 + (uint64_t)facts->st_mtim.tv_nsec);
}

#endif
