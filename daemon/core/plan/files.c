#include "daemon/core/plan/files.h"

#include "daemon/core/job/output.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <stdio.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    HOST_MEMORY = 192 /* its entry, and its places in the list's arrays and the planner's */
};

struct host_entry {
    UT_hash_handle hh;
    uint32_t number;
    bool binds; /* it is a host of a piece that is `only` there */
    char name[];
};

/* The hosts and strings of one page's pieces, so that a long list is freed quickly. */
struct page_block {
    struct page_block *next;
    uint32_t words[];
};

static struct host_entry *find_host(const struct files *files, const char *name)
{
    struct host_entry *entry;
    HASH_FIND_STR(files->hosts_by_name, name, entry);
    return entry;
}

bool files_are_bound_to(const struct files *files, const char *host)
{
    const struct host_entry *entry = find_host(files, host);
    return entry && entry->binds;
}

uint32_t files_host(const struct files *files, const char *name)
{
    const struct host_entry *entry = find_host(files, name);
    return entry ? entry->number : files->host_count;
}

static struct host_entry *intern_host(struct files *files, const char *name)
{
    struct host_entry *entry = find_host(files, name);
    if (entry)
        return entry;
    uint32_t number = files->host_count;
    size_t size = strlen(name) + 1;
    files->memory += HOST_MEMORY + size;
    entry = must(calloc(1, sizeof *entry + size));
    memcpy(entry->name, name, size);
    entry->number = files->host_count++;
    HASH_ADD_KEYPTR(hh, files->hosts_by_name, entry->name, size - 1, entry);
    bool full = !(number & (number - 1)); /* the array doubles at each power of two */
    if (full)
        files->host_names = must(reallocarray(files->host_names, 2 * (size_t)number + 1, sizeof *files->host_names));
    files->host_names[number] = entry->name;
    return entry;
}

static bool piece_is_sound(const Wire__Piece *piece)
{
    for (size_t i = 0; i < piece->n_hosts; i++)
        if (!piece->hosts[i][0] || strlen(piece->hosts[i]) > LIMIT_HOST)
            return false;
    return piece->path.len && piece->path.len <= LIMIT_PATH && !memchr(piece->path.data, 0, piece->path.len) &&
           piece->length && piece->length <= LIMIT_INPUT_BYTES && piece->offset <= LIMIT_INPUT_BYTES &&
           strlen(piece->version) <= LIMIT_VERSION && piece->n_hosts <= LIMIT_PIECE_HOSTS &&
           (piece->n_hosts || !piece->only);
}

static uint32_t check_page(const struct files *files, const Wire__FilePage *page, char *why, size_t why_size)
{
    uint64_t file_count = files->file_count, bytes = files->bytes;
    bool sound = page->first == files->count && page->n_pieces && !files->complete && page->header.len <= LIMIT_HEADER;
    sound = sound && (!page->passed_over || page->passed_over->hidden_example.len <= LIMIT_PATH);
    for (size_t i = 0; sound && i < page->n_pieces && bytes <= LIMIT_INPUT_BYTES; i++) {
        sound = piece_is_sound(page->pieces[i]);
        file_count += !page->pieces[i]->continues;
        bytes += page->pieces[i]->length;
    }
    if (!sound) {
        snprintf(why, why_size, "a page of the file list is malformed or out of order");
        return CODE_PROTOCOL;
    }
    if (file_count > LIMIT_FILES)
        snprintf(why, why_size, "the input is past the limit of %d files; join small files", LIMIT_FILES);
    else if (files->count + page->n_pieces > LIMIT_PIECES)
        snprintf(why, why_size, "the input is past the limit of %d files and blocks", LIMIT_PIECES);
    else if (bytes > LIMIT_INPUT_BYTES)
        snprintf(why, why_size, "the input is past the limit of 1 EiB");
    else
        return 0;
    return CODE_LIMIT;
}

static size_t piece_words(const Wire__Piece *piece)
{
    return piece->n_hosts + howmany(piece->path.len + 1 + strlen(piece->version) + 1, sizeof(uint32_t));
}

static size_t block_size(const Wire__FilePage *page)
{
    size_t words = 0;
    for (size_t i = 0; i < page->n_pieces; i++)
        words += piece_words(page->pieces[i]);
    return sizeof(struct page_block) + words * sizeof(uint32_t);
}

static uint64_t memory_without_hosts(const Wire__FilePage *page)
{
    size_t arrays = page->n_pieces * (sizeof(struct listed_piece) + sizeof(uint64_t));
    return arrays + arrays / 8 + block_size(page) + page->header.len + frame_memory(page->passed_over);
}

uint64_t files_page_memory(const struct files *files, const Wire__FilePage *page)
{
    uint64_t memory = memory_without_hosts(page);
    struct files unknown = {0}; /* for its table of hosts, so that each counts once */
    for (size_t i = 0; i < page->n_pieces; i++)
        for (size_t j = 0; j < page->pieces[i]->n_hosts; j++)
            if (!find_host(files, page->pieces[i]->hosts[j]))
                intern_host(&unknown, page->pieces[i]->hosts[j]);
    memory += unknown.memory;
    files_clear(&unknown);
    return memory;
}

/* `hosts` has room for piece_words. */
static void add_piece(struct files *files, const Wire__Piece *from, uint32_t *hosts)
{
    char *path = (char *)(hosts + from->n_hosts);
    memcpy(path, from->path.data, from->path.len);
    path[from->path.len] = '\0';
    uint8_t count = 0;
    for (size_t i = 0; i < from->n_hosts; i++) {
        struct host_entry *host = intern_host(files, from->hosts[i]);
        host->binds |= from->only;
        hosts[count] = host->number;
        size_t first = 0;
        while (hosts[first] != hosts[count])
            first++;
        count += first == count;
    }
    files->positions[files->count] = files->bytes;
    files->pieces[files->count++] = (struct listed_piece){
        .position = files->bytes,
        .length = from->length,
        .offset = from->offset,
        .size = from->size,
        .modified_ns = from->modified_ns,
        .checksum = from->checksum,
        .sampled_ns = from->sampled_ns,
        .spread_checksum = from->spread_checksum,
        .spread_blocks = from->spread_blocks,
        .hosts = hosts,
        .path = path,
        .version = memcpy(path + from->path.len + 1, from->version, strlen(from->version) + 1),
        .host_count = count,
        .rows = from->rows,
        .row_size = from->row_size,
        .whole = from->whole,
        .continues = from->continues,
        .aligned = from->aligned,
        .only = from->only,
    };
    files->file_count += !from->continues;
    files->bytes += from->length;
    files->placements += count;
    files->hosted_bytes += count ? from->length : 0;
}

uint32_t files_add(struct files *files, const Wire__FilePage *page, char *why, size_t why_size)
{
    uint32_t code = check_page(files, page, why, why_size);
    if (code)
        return code;
    if (!page->first && page->header.len) {
        files->header = (ProtobufCBinaryData){page->header.len, must(malloc(page->header.len))};
        memcpy(files->header.data, page->header.data, page->header.len);
    }
    if (files->count + page->n_pieces > files->capacity) {
        files->capacity = files->count + files->count / 8 + (uint32_t)page->n_pieces;
        files->pieces = must(reallocarray(files->pieces, files->capacity, sizeof *files->pieces));
        files->positions = must(reallocarray(files->positions, files->capacity, sizeof *files->positions));
    }
    struct page_block *block = must(malloc(block_size(page)));
    LL_PREPEND(files->blocks, block);
    uint32_t *words = block->words;
    for (size_t i = 0; i < page->n_pieces; words += piece_words(page->pieces[i++]))
        add_piece(files, page->pieces[i], words);
    files->memory += memory_without_hosts(page);
    if (!page->first && page->passed_over)
        files->passed_over = must(frame_copy(page->passed_over));
    files->digest = page->digest;
    files->content_digest = page->content_digest;
    files->sample_digest = page->sample_digest;
    files->complete = page->last;
    return 0;
}

void files_clear(struct files *files)
{
    struct page_block *block, *next_block;
    LL_FOREACH_SAFE (files->blocks, block, next_block)
        free(block);
    struct host_entry *entry = files->hosts_by_name;
    HASH_CLEAR(hh, files->hosts_by_name);
    for (struct host_entry *next; entry; entry = next) {
        next = entry->hh.next;
        free(entry);
    }
    free(files->host_names);
    free(files->pieces);
    free(files->positions);
    free(files->header.data);
    frame_free(files->passed_over);
    *files = (struct files){0};
}

uint32_t files_find(const struct files *files, uint64_t position)
{
    uint32_t low = 0;
    for (uint32_t left = files->count; left > 1; left -= left / 2) {
        uint32_t half = left / 2;
        __builtin_prefetch(&files->positions[low + half / 2]);
        __builtin_prefetch(&files->positions[low + half + half / 2]);
        low += files->positions[low + half] <= position ? half : 0;
    }
    return low;
}
