/* Every worker keeps a window on each rank's records. All take the same records in the same order, so all find a window
 * empty at the same time, and then top up all windows with one allgather. */
#include "client/select/merge.h"

#include "client/select/util.h"

#include <stdlib.h>
#include <string.h>

enum {
    ALL_WINDOWS_BYTES = 1 << 20,
    LEAST_WINDOW_BYTES = 32 << 10 /* in a sorted table one window empties at a time, and each costs a collective */
};

struct window {
    char *start, *at, *end;
    size_t unsent; /* records that its rank has yet to show */
};

struct merge {
    coord_group *group;
    struct sorted own;
    coord_status status;
    size_t ranks, room; /* records in a full window */
    struct window *windows;
    char *memory, *incoming;
    size_t *incoming_bytes;
    size_t *heap, heap_count; /* the ranks that have records left, the one with the least record first */
    bool given;               /* the caller has had that record */
};

static bool comes_before(const struct merge *merge, size_t a, size_t b)
{
    int order = merge->own.compare(merge->windows[a].at, merge->windows[b].at);
    return order ? order < 0 : a < b;
}

static void sift_down(struct merge *merge, size_t place)
{
    size_t *heap = merge->heap;
    for (size_t child; (child = 2 * place + 1) < merge->heap_count; place = child) {
        if (child + 1 < merge->heap_count && comes_before(merge, heap[child + 1], heap[child]))
            child++;
        if (!comes_before(merge, heap[child], heap[place]))
            return;
        size_t rank = heap[place];
        heap[place] = heap[child];
        heap[child] = rank;
    }
}

static coord_status top_up(struct merge *merge)
{
    const struct sorted *own = &merge->own;
    size_t rank = coord_rank(merge->group), *bytes = merge->incoming_bytes;
    char *outgoing = merge->incoming;
    for (size_t r = 0; r < merge->ranks; r++) {
        const struct window *window = &merge->windows[r];
        size_t vacant = merge->room - (size_t)(window->end - window->at) / own->size;
        bytes[r] = own->size * (window->unsent < vacant ? window->unsent : vacant);
        outgoing += r < rank ? bytes[r] : 0;
    }
    size_t sent = own->count - merge->windows[rank].unsent;
    for (size_t i = 0; i < bytes[rank] / own->size; i++)
        memcpy(outgoing + i * own->size, (const char *)own->records + (sent + i) * own->stride, own->size);
    coord_status status = coord_allgatherv(merge->group, outgoing, merge->incoming, bytes, COORD_UINT8);
    const char *block = merge->incoming;
    for (size_t r = 0; !status && r < merge->ranks; block += bytes[r++]) {
        struct window *window = &merge->windows[r];
        if (!bytes[r])
            continue;
        size_t kept = window->end - window->at;
        window->at = memmove(window->start, window->at, kept);
        memcpy(window->at + kept, block, bytes[r]);
        window->end = window->at + kept + bytes[r];
        window->unsent -= bytes[r] / own->size;
    }
    return status;
}

/* held[r] is the number of rank r's records. */
static void make_windows(struct merge *merge, const uint64_t *held)
{
    size_t bytes = ALL_WINDOWS_BYTES / merge->ranks, size = merge->own.size, most = 0;
    for (size_t r = 0; r < merge->ranks; r++)
        most = held[r] > most ? held[r] : most;
    merge->room = (bytes > LEAST_WINDOW_BYTES ? bytes : LEAST_WINDOW_BYTES) / size + 1;
    merge->room = most < merge->room ? most : merge->room;
    merge->memory = allocate(merge->ranks * merge->room, size);
    merge->incoming = allocate(merge->ranks * merge->room, size);
    for (size_t r = 0; r < merge->ranks; r++) {
        char *start = merge->memory + r * merge->room * size;
        merge->windows[r] = (struct window){start, start, start, held[r]};
        if (held[r])
            merge->heap[merge->heap_count++] = r;
    }
}

struct merge *merge_open(coord_group *group, struct sorted own)
{
    struct merge *merge = allocate(1, sizeof *merge);
    *merge = (struct merge){.group = group, .own = own, .ranks = coord_size(group)};
    merge->windows = allocate(merge->ranks, sizeof *merge->windows);
    merge->incoming_bytes = allocate(merge->ranks, sizeof *merge->incoming_bytes);
    merge->heap = allocate(merge->ranks, sizeof *merge->heap);
    uint64_t *held = allocate(merge->ranks, sizeof *held), count = own.count;
    if (!(merge->status = coord_allgather(group, &count, held, 1, COORD_UINT64))) {
        make_windows(merge, held);
        merge->status = top_up(merge);
    }
    for (size_t place = merge->heap_count / 2; !merge->status && place--;)
        sift_down(merge, place);
    free(held);
    return merge;
}

static void drop_least(struct merge *merge)
{
    struct window *window = &merge->windows[merge->heap[0]];
    window->at += merge->own.size;
    if (window->at == window->end && window->unsent)
        merge->status = top_up(merge);
    else if (window->at == window->end)
        merge->heap[0] = merge->heap[--merge->heap_count];
    if (!merge->status)
        sift_down(merge, 0);
}

const void *merge_next(struct merge *merge)
{
    if (merge->given)
        drop_least(merge);
    merge->given = !merge->status && merge->heap_count;
    return merge->given ? merge->windows[merge->heap[0]].at : NULL;
}

coord_status merge_close(struct merge *merge)
{
    coord_status status = merge->status;
    free(merge->windows);
    free(merge->memory);
    free(merge->incoming);
    free(merge->incoming_bytes);
    free(merge->heap);
    free(merge);
    return status;
}
