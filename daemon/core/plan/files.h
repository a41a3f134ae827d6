/* A file list in the daemon's memory: pieces laid end to end, with the hosts that hold them as small numbers. */
#ifndef DAEMON_CORE_PLAN_FILES_H
#define DAEMON_CORE_PLAN_FILES_H

#include "proto/input.pb-c.h"
#include "proto/span.h"

struct listed_piece {
    uint64_t position, length;
    uint64_t offset, size;
    int64_t modified_ns, sampled_ns;
    uint64_t checksum, spread_checksum;
    uint64_t rows, row_size;
    uint32_t *hosts; /* distinct; these and the strings lie in their page's block */
    const char *path, *version;
    uint32_t spread_blocks;
    uint8_t host_count;
    bool whole, continues, aligned, only;
};

struct files {
    struct listed_piece *pieces;
    uint64_t *positions; /* theirs again, close together, so that a search stays in the cache */
    uint32_t count, capacity;
    uint64_t file_count, bytes, hosted_bytes;
    uint64_t digest, content_digest, sample_digest;
    Wire__PassedOver *passed_over; /* NULL if the lister did not count */
    bool complete;
    ProtobufCBinaryData header;
    struct host_entry *hosts_by_name;
    const char **host_names;
    uint32_t host_count;
    struct page_block *blocks;
    uint64_t placements; /* the pieces' hosts, summed */
    uint64_t memory;     /* that the list takes */
};

/* The most by which a page would raise `memory`. */
uint64_t files_page_memory(const struct files *files, const Wire__FilePage *page);

/* Appends the next page. If it is unfit, nothing changes and the result is a code, with a sentence in `why`. */
uint32_t files_add(struct files *files, const Wire__FilePage *page, char *why, size_t why_size);

/* Frees the content and leaves an empty list. */
void files_clear(struct files *files);

/* The index of the piece that holds a position, which must be below `bytes`. */
uint32_t files_find(const struct files *files, uint64_t position);

/* Whether some piece can be read only on certain hosts, of which this is one. */
bool files_are_bound_to(const struct files *files, const char *host);

/* A host's number, or `host_count` if the list does not name it. */
uint32_t files_host(const struct files *files, const char *name);

#endif
