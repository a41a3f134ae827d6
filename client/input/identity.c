#include "client/input/identity.h"

#include "client/base/error.h"
#include "client/input/checksum.h"
#include "client/input/storage.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    SMALL_INPUT = 64 << 20,        /* takes well under a second to checksum in full */
    SMALL_OBJECTS = 1 << 30,       /* ten seconds at 1 Gbit/s */
    SPREAD = 1024,                 /* blocks over all local files; each may cost a seek */
    SPREAD_FOR_CHECKPOINTS = 8192, /* they are compared with files that were written at any time */
    SPREAD_OVER_OBJECTS = 2048,    /* each block costs a request */
    MOST_OBJECTS_READ = 4096,      /* likewise */
    BOTH_ENDS = 2,                 /* the fewest blocks that can be spread */
};

/* Reading more than this before a job starts could use up its join timeout. */
#define LARGEST_CHECKSUMMED (UINT64_C(8) << 30)

static uint32_t share_of(uint32_t blocks, const struct piece *file, uint64_t total)
{
    return (uint32_t)(file->size / howmany(total, blocks));
}

/* ---- Local files ---- */

static bool starts_local_file(const struct piece *piece)
{
    return !piece->continues && !path_is_url(piece->path);
}

static coord_status identify_local_file(struct piece *file, int64_t sampled_ns, uint32_t spread_blocks)
{
    struct piece listed = *file;
    struct stored_file stored;
    coord_status status = storage_open(&(struct storage){0}, &listed, &stored);
    if (!status && !(status = checksum_take(stored.fd, file, sampled_ns, spread_blocks)))
        status = storage_check(&stored, &listed);
    storage_close(&stored);
    return status;
}

coord_status identify_local_files(struct pieces *pieces, bool has_checkpoints, listing_progress *progress,
                                  void *context)
{
    uint64_t done = 0, total = 0;
    for (size_t i = 0; i < pieces->count; i++)
        total += starts_local_file(&pieces->at[i]) ? pieces->at[i].size : 0;
    bool in_full = total <= (has_checkpoints ? LARGEST_CHECKSUMMED : SMALL_INPUT);
    bool reports = progress && in_full && total > SMALL_INPUT;
    int64_t sampled_ns = in_full ? 0 : checksum_sampling_time();
    uint32_t spread = has_checkpoints ? SPREAD_FOR_CHECKPOINTS : SPREAD;
    coord_status status = COORD_OK;
    for (struct piece *piece = pieces->at; !status && piece < pieces->at + pieces->count; piece++) {
        if (piece->continues) {
            piece->checksum = piece[-1].checksum;
            piece->sampled_ns = piece[-1].sampled_ns;
            piece->spread_checksum = piece[-1].spread_checksum;
            piece->spread_blocks = piece[-1].spread_blocks;
        } else if (starts_local_file(piece)) {
            if (reports)
                progress(context, done, total);
            status = identify_local_file(piece, sampled_ns, in_full ? 0 : share_of(spread, piece, total));
            done += piece->size;
        }
    }
    if (reports)
        progress(context, total, total);
    return status;
}

/* ---- Objects ---- */

struct object {
    struct piece *piece;
    struct blocks blocks;
};

static bool starts_object(const struct piece *piece)
{
    return !piece->continues && path_is_url(piece->path);
}

/* Of too many objects, every so manyth is read. Returns how many were chosen. */
static size_t choose_objects(struct pieces *pieces, struct object chosen[MOST_OBJECTS_READ])
{
    uint64_t count = 0, total = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        count += starts_object(&pieces->at[i]);
        total += starts_object(&pieces->at[i]) ? pieces->at[i].size : 0;
    }
    uint64_t stride = count > MOST_OBJECTS_READ ? howmany(count, MOST_OBJECTS_READ) : 1, seen = 0;
    size_t taken = 0;
    for (struct piece *piece = pieces->at; piece < pieces->at + pieces->count; piece++) {
        if (!starts_object(piece) || seen++ % stride)
            continue;
        uint32_t blocks = total <= SMALL_OBJECTS ? 0 : MAX(BOTH_ENDS, share_of(SPREAD_OVER_OBJECTS, piece, total));
        chosen[taken++] = (struct object){piece, blocks_of(piece, blocks)};
    }
    return taken;
}

static void expect_blocks(struct fetcher *fetcher, struct object object)
{
    for (uint64_t i = 0; i < object.blocks.count; i++) {
        uint64_t offset = block_offset(object.blocks, i);
        fetcher_expect(fetcher, object.piece, offset, offset + object.blocks.size);
    }
}

static coord_status identify_object(const coord_source *source, struct fetcher *fetcher, struct object object)
{
    struct piece file = *object.piece;
    file.whole = false; /* or the fetcher would read on after each block */
    struct remote_file *remote = NULL;
    coord_status status = remote_open(source, fetcher, &remote);
    if (!status && !(status = checksum_take_remote(remote, &file, object.blocks)))
        object.piece->spread_checksum = file.spread_checksum;
    remote_close(remote);
    return status;
}

coord_status identify_objects(struct pieces *pieces, const coord_source *source)
{
    struct object *objects = calloc(MOST_OBJECTS_READ, sizeof *objects);
    struct fetcher *fetcher = fetcher_new(source);
    coord_status status = objects && fetcher ? COORD_OK : fail_memory();
    size_t count = status ? 0 : choose_objects(pieces, objects);
    for (size_t next = 0, expected = 0; !status && next < count; next++) {
        while (expected < count && (expected == next || fetcher_wants_more(fetcher)))
            expect_blocks(fetcher, objects[expected++]);
        status = identify_object(source, fetcher, objects[next]);
    }
    fetcher_free(fetcher);
    free(objects);
    return status;
}
