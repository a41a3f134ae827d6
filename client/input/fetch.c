#include "client/input/fetch.h"

#include "client/base/background.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

enum {
    THREADS = 8,
    LARGEST_RANGE = 8 << 20,   /* a request's latency is small beside the time that this takes */
    SMALLEST_RANGE = 64 << 10, /* costs about as much as a byte does */
    EXPECTED_BYTES = 48 << 20, /* the most memory for expected ranges that no file has reached */
    EXPECTED_RANGES = 64,      /* enough to keep the threads busy with small files */
    OPEN_BYTES = 32 << 20,     /* shared by the open files, for ranges that were not expected */
};

/* Bytes of an object. A thread frees one that was dropped while it was fetching. */
struct chunk {
    struct chunk *next;
    enum {
        WAITING,
        FETCHING,
        FETCHED
    } state;
    bool is_dropped;
    uint64_t begin, end;
    char *bytes;
    size_t mapped; /* at `bytes` */
    coord_status status;
    char *error;
    const coord_source *source; /* set when it is read */
    uint64_t file_size;
    const char *version;
    char path[];
};

struct fetcher {
    const coord_source *source;
    unsigned forks;
    pthread_mutex_t lock; /* guards all below, the chunks' states, and each file's `coming` */
    pthread_cond_t has_work, has_fetched;
    /* In order. Only a waiting chunk is larger than LARGEST_RANGE: it is cut when its turn comes. */
    struct chunk *expected;
    struct chunk *used; /* kept for their memory, since fresh pages cost as much as the copy into them */
    struct remote_file *files;
    size_t file_count;
    pthread_t threads[THREADS];
    size_t thread_count;
    bool is_ending;
    bool has_failed; /* so nothing more is read ahead */
};

struct remote_file {
    const coord_source *source;
    struct fetcher *fetcher;
    struct remote_file *next;
    struct chunk *current; /* fetched */
    struct chunk *coming;  /* follows it, if the file is read in order where nothing was expected */
};

coord_status source_failure(coord_status status, const char *verb, const char *path, char why[COORD_SOURCE_ERROR])
{
    why[COORD_SOURCE_ERROR - 1] = '\0';
    return fail(status, "cannot %s %s: %s", verb, path, *why ? why : "the source gave no reason");
}

/* ---- Chunks ---- */

static struct chunk *chunk_new(const struct piece *file, uint64_t begin, uint64_t end)
{
    const char *version = file->version ? file->version : "";
    size_t path_size = strlen(file->path) + 1, version_size = strlen(version) + 1;
    struct chunk *chunk = malloc(sizeof *chunk + path_size + version_size);
    if (chunk) {
        *chunk = (struct chunk){.begin = begin, .end = MIN(end, file->size), .file_size = file->size};
        chunk->version = memcpy(mempcpy(chunk->path, file->path, path_size), version, version_size);
    }
    return chunk;
}

/* Mapped, since malloc would keep what each thread has freed, and a worker's memory would creep up for a long time. */
static bool chunk_allocate(struct chunk *chunk)
{
    size_t size = (size_t)(chunk->end - chunk->begin);
    void *bytes = chunk->bytes ? mremap(chunk->bytes, chunk->mapped, size, MREMAP_MAYMOVE)
                               : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return false;
    madvise(bytes, size, MADV_HUGEPAGE); /* only advice: it saves most page faults */
    chunk->bytes = bytes;
    chunk->mapped = size;
    return true;
}

static void chunk_drop(struct chunk *chunk)
{
    if (chunk && chunk->state == FETCHING) {
        chunk->is_dropped = true;
    } else if (chunk) {
        if (chunk->bytes)
            munmap(chunk->bytes, chunk->mapped);
        free(chunk->error);
        free(chunk);
    }
}

static bool chunk_holds(const struct chunk *chunk, uint64_t offset)
{
    return chunk && chunk->begin <= offset && offset < chunk->end;
}

/* Leaves the bytes from `at` on to a new chunk after this waiting one. */
static bool chunk_cut(struct chunk *chunk, uint64_t at)
{
    if (at >= chunk->end)
        return true;
    struct piece file = {.path = chunk->path, .version = chunk->version, .size = chunk->file_size};
    struct chunk *rest = chunk_new(&file, at, chunk->end);
    if (rest) {
        rest->next = chunk->next;
        chunk->next = rest;
        chunk->end = at;
    }
    return rest;
}

static coord_status read_chunk(void *context)
{
    struct chunk *chunk = context;
    const coord_source *source = chunk->source;
    size_t size = (size_t)(chunk->end - chunk->begin);
    if (!chunk_allocate(chunk))
        return fail_memory();
    char why[COORD_SOURCE_ERROR] = "";
    void *object = NULL;
    coord_status status = source->open(source->context, chunk->path, chunk->file_size, chunk->version, &object, why);
    if (status)
        return source_failure(status == COORD_END ? COORD_ERR_INPUT : status, "open", chunk->path, why);
    for (size_t done = 0, got = 0; !status && done < size; done += got, got = 0) {
        status =
            source->read(source->context, object, chunk->begin + done, chunk->bytes + done, size - done, &got, why);
        if (status && status != COORD_END)
            status = source_failure(status, "read", chunk->path, why);
        else if (status || !got)
            status = fail(COORD_ERR_INPUT, "%s has changed since it was listed: it is shorter", chunk->path);
        else if (got > size - done)
            status = fail(COORD_ERR_INPUT, "cannot read %s: the source gave more bytes than were asked", chunk->path);
    }
    source->close(source->context, object);
    return status;
}

/* ---- Threads; the lock is held ---- */

static void reuse_memory(struct fetcher *fetcher, struct chunk *chunk)
{
    struct chunk *used = fetcher->used;
    if (!used || chunk->bytes)
        return;
    fetcher->used = used->next;
    chunk->bytes = used->bytes;
    chunk->mapped = used->mapped;
    used->bytes = NULL;
    chunk_drop(used);
}

static void fetch(struct fetcher *fetcher, struct chunk *chunk, bool in_reader)
{
    reuse_memory(fetcher, chunk);
    chunk->state = FETCHING;
    chunk->source = fetcher->source;
    pthread_mutex_unlock(&fetcher->lock);
    chunk->status = in_reader ? background_run(read_chunk, chunk) : read_chunk(chunk);
    free(chunk->error);
    chunk->error = chunk->status ? strdup(coord_last_error()) : NULL;
    pthread_mutex_lock(&fetcher->lock);
    chunk->state = FETCHED;
    fetcher->has_failed |= chunk->status != COORD_OK;
    pthread_cond_broadcast(&fetcher->has_fetched);
}

static struct chunk *find_work(struct fetcher *fetcher)
{
    if (fetcher->has_failed)
        return NULL;
    for (struct remote_file *file = fetcher->files; file; file = file->next)
        if (file->coming && file->coming->state == WAITING)
            return file->coming;
    uint64_t bytes = 0;
    for (struct chunk *chunk = fetcher->expected; chunk; chunk = chunk->next) {
        bytes += MIN(chunk->end - chunk->begin, LARGEST_RANGE);
        if (chunk->state == WAITING)
            return bytes <= EXPECTED_BYTES && chunk_cut(chunk, chunk->begin + LARGEST_RANGE) ? chunk : NULL;
    }
    return NULL;
}

static void *work(void *argument)
{
    struct fetcher *fetcher = argument;
    pthread_mutex_lock(&fetcher->lock);
    while (!fetcher->is_ending) {
        struct chunk *chunk = find_work(fetcher);
        if (chunk) {
            pthread_cond_signal(&fetcher->has_work); /* there may be more */
            fetch(fetcher, chunk, false);
            if (chunk->is_dropped)
                chunk_drop(chunk);
        } else {
            pthread_cond_wait(&fetcher->has_work, &fetcher->lock);
        }
    }
    pthread_mutex_unlock(&fetcher->lock);
    return NULL;
}

/* Without threads, each chunk is fetched by the reader when it gets there. */
static void wake(struct fetcher *fetcher)
{
    while (fetcher->thread_count < THREADS && !thread_start(&fetcher->threads[fetcher->thread_count], work, fetcher))
        fetcher->thread_count++;
    pthread_cond_signal(&fetcher->has_work);
}

/* ---- Fetchers ---- */

struct fetcher *fetcher_new(const coord_source *source)
{
    struct fetcher *fetcher = malloc(sizeof *fetcher);
    if (fetcher)
        *fetcher = (struct fetcher){.source = source,
                                    .forks = fork_count(),
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .has_work = PTHREAD_COND_INITIALIZER,
                                    .has_fetched = PTHREAD_COND_INITIALIZER};
    return fetcher;
}

static bool is_inherited(const struct fetcher *fetcher)
{
    return fetcher && fetcher->forks != fork_count();
}

static void drop_expected_before(struct fetcher *fetcher, const struct chunk *kept)
{
    while (fetcher->expected != kept) {
        struct chunk *chunk = fetcher->expected;
        fetcher->expected = chunk->next;
        chunk_drop(chunk);
    }
}

void fetcher_free(struct fetcher *fetcher)
{
    if (!fetcher || is_inherited(fetcher))
        return;
    pthread_mutex_lock(&fetcher->lock);
    fetcher->is_ending = true;
    drop_expected_before(fetcher, NULL);
    pthread_cond_broadcast(&fetcher->has_work);
    pthread_mutex_unlock(&fetcher->lock);
    for (size_t i = 0; i < fetcher->thread_count; i++)
        pthread_join(fetcher->threads[i], NULL);
    while (fetcher->used) {
        struct chunk *used = fetcher->used;
        fetcher->used = used->next;
        chunk_drop(used);
    }
    free(fetcher);
}

void fetcher_expect(struct fetcher *fetcher, const struct piece *file, uint64_t begin, uint64_t end)
{
    if (is_inherited(fetcher))
        return;
    pthread_mutex_lock(&fetcher->lock);
    struct chunk *last = fetcher->expected;
    while (last && last->next)
        last = last->next;
    end = MIN(end, file->size);
    bool goes_on =
        last && last->begin <= begin && begin <= last->end + SMALLEST_RANGE && !strcmp(last->path, file->path);
    if (goes_on && last->state == WAITING)
        last->end = MAX(last->end, end);
    else if ((begin = goes_on ? last->end : begin) < end)
        *(last ? &last->next : &fetcher->expected) = chunk_new(file, begin, end);
    wake(fetcher);
    pthread_mutex_unlock(&fetcher->lock);
}

bool fetcher_wants_more(struct fetcher *fetcher)
{
    if (is_inherited(fetcher))
        return false;
    uint64_t bytes = 0, count = 0;
    pthread_mutex_lock(&fetcher->lock);
    for (const struct chunk *chunk = fetcher->expected; chunk; chunk = chunk->next, count++)
        bytes += chunk->end - chunk->begin;
    pthread_mutex_unlock(&fetcher->lock);
    return bytes < 2 * (uint64_t)EXPECTED_BYTES && count < EXPECTED_RANGES;
}

/* ---- Files ---- */

coord_status remote_open(const coord_source *source, struct fetcher *fetcher, struct remote_file **remote)
{
    if (is_inherited(fetcher))
        return fail(COORD_ERR_ARGUMENT, "a reader does not survive fork");
    if (!(*remote = malloc(sizeof **remote)))
        return fail_memory();
    **remote = (struct remote_file){.source = source, .fetcher = fetcher};
    if (fetcher) {
        pthread_mutex_lock(&fetcher->lock);
        (*remote)->next = fetcher->files;
        fetcher->files = *remote;
        fetcher->file_count++;
        pthread_mutex_unlock(&fetcher->lock);
    }
    return COORD_OK;
}

static void release_current(struct remote_file *remote)
{
    struct fetcher *fetcher = remote->fetcher;
    if (fetcher && remote->current) {
        pthread_mutex_lock(&fetcher->lock);
        remote->current->next = fetcher->used;
        fetcher->used = remote->current;
        pthread_mutex_unlock(&fetcher->lock);
    } else {
        chunk_drop(remote->current);
    }
    remote->current = NULL;
}

void remote_close(struct remote_file *remote)
{
    struct fetcher *fetcher = remote ? remote->fetcher : NULL;
    if (!remote || is_inherited(fetcher))
        return;
    if (fetcher) {
        pthread_mutex_lock(&fetcher->lock);
        struct remote_file **link = &fetcher->files;
        while (*link != remote)
            link = &(*link)->next;
        *link = remote->next;
        fetcher->file_count--;
        chunk_drop(remote->coming);
        pthread_mutex_unlock(&fetcher->lock);
    }
    release_current(remote);
    free(remote);
}

static struct chunk *find_expected(const struct fetcher *fetcher, const struct piece *file, uint64_t offset)
{
    struct chunk *chunk = fetcher->expected;
    while (chunk && !(chunk_holds(chunk, offset) && !strcmp(chunk->path, file->path)))
        chunk = chunk->next;
    return chunk;
}

static struct chunk *take_expected(struct fetcher *fetcher, const struct piece *file, uint64_t offset)
{
    struct chunk *chunk = find_expected(fetcher, file, offset);
    if (chunk && chunk->state == WAITING && offset - chunk->begin > SMALLEST_RANGE)
        chunk->begin = offset;
    if (!chunk || (chunk->state == WAITING && !chunk_cut(chunk, chunk->begin + LARGEST_RANGE)))
        return NULL;
    drop_expected_before(fetcher, chunk);
    fetcher->expected = chunk->next;
    return chunk;
}

/* Ranges that nobody expected start small, and grow for as long as the file is read in order. */
static uint64_t size_after(uint64_t size, size_t open_files)
{
    return MAX(SMALLEST_RANGE, MIN(4 * size, MIN(LARGEST_RANGE, OPEN_BYTES / 2 / open_files)));
}

/* `before` is the size of the chunk that ended at `offset`, or 0. */
static coord_status advance_with_fetcher(struct remote_file *remote, const struct piece *file, uint64_t offset,
                                         uint64_t before)
{
    struct fetcher *fetcher = remote->fetcher;
    struct chunk *chunk = remote->coming;
    remote->coming = NULL;
    bool may_go_on = before > 0;
    if (!chunk_holds(chunk, offset)) {
        chunk_drop(chunk);
        if ((chunk = take_expected(fetcher, file, offset)))
            may_go_on = file->whole;
    }
    if (!chunk && !(chunk = chunk_new(file, offset, offset + size_after(before, fetcher->file_count))))
        return fail_memory();
    remote->current = chunk;
    if (may_go_on && chunk->end < file->size && !find_expected(fetcher, file, chunk->end))
        remote->coming =
            chunk_new(file, chunk->end, chunk->end + size_after(chunk->end - chunk->begin, fetcher->file_count));
    wake(fetcher);
    if (chunk->state == WAITING)
        fetch(fetcher, chunk, true);
    while (chunk->state == FETCHING)
        pthread_cond_wait(&fetcher->has_fetched, &fetcher->lock);
    if (chunk->status == COORD_ERR_INTERRUPTED) { /* the program may have chosen to go on */
        fetch(fetcher, chunk, true);
        fetcher->has_failed = chunk->status != COORD_OK;
    }
    return chunk->status ? fail(chunk->status, "%s", chunk->error ? chunk->error : "out of memory") : COORD_OK;
}

/* Makes the chunk that holds an offset the current one. */
static coord_status advance(struct remote_file *remote, const struct piece *file, uint64_t offset)
{
    if (is_inherited(remote->fetcher))
        return fail(COORD_ERR_ARGUMENT, "a reader does not survive fork");
    uint64_t before = remote->current && remote->current->end == offset ? offset - remote->current->begin : 0;
    release_current(remote);
    coord_status status;
    if (remote->fetcher) {
        pthread_mutex_lock(&remote->fetcher->lock);
        status = advance_with_fetcher(remote, file, offset, before);
        pthread_mutex_unlock(&remote->fetcher->lock);
    } else {
        remote->current = chunk_new(file, offset, offset + size_after(before, 1));
        if (remote->current)
            remote->current->source = remote->source;
        status = remote->current ? background_run(read_chunk, remote->current) : fail_memory();
    }
    if (status)
        release_current(remote);
    return status;
}

coord_status remote_read(struct remote_file *remote, const struct piece *file, uint64_t offset, void *out, size_t size)
{
    for (size_t done = 0; done < size;) {
        uint64_t at = offset + done;
        coord_status status = chunk_holds(remote->current, at) ? COORD_OK : advance(remote, file, at);
        if (status)
            return status;
        const struct chunk *chunk = remote->current;
        size_t bytes = (size_t)MIN(size - done, chunk->end - at);
        memcpy((char *)out + done, chunk->bytes + (at - chunk->begin), bytes);
        done += bytes;
    }
    return COORD_OK;
}
