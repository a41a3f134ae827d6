#include "client/input/checksum.h"

#include "client/base/error.h"
#include "proto/base/text.h"
#include "proto/url.h"

#include <endian.h>
#include <errno.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum {
    READ_SIZE = 128 << 10, /* stays in the cache between the read and the hash */
    SAMPLES = 4,           /* a file's two ends and two places between: few seeks, even for a million files */
    SAMPLE_SIZE = 4096,
    OBJECT_SAMPLE_SIZE = 64 << 10, /* costs about as much as a byte does */
    VERIFIED_SLOTS = 1 << 14,
    TIME_BITS = 24, /* of a slot of `first_seen` */
    NS_PER_SECOND = 1000000000,
};

/* Digests of the files that were found unchanged, each in one of two slots. One that is pushed out is read again. */
static _Atomic uint64_t verified[VERIFIED_SLOTS];

/* The sampled files that this process has checked: a digest of the file, and below it one of the modification time
 * that it had. A file takes over the slot of another. */
static _Atomic uint64_t first_seen[VERIFIED_SLOTS];

static int64_t to_ns(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec);
}

static coord_status read_part(int fd, const struct piece *file, uint64_t offset, void *out, size_t size)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(fd, out, size, (off_t)offset));
    if (got <= 0)
        return got ? fail(COORD_ERR_INPUT, "cannot read %s: %m", file->path)
                   : fail(COORD_ERR_INPUT, "%s has changed since it was listed: it is shorter", file->path);
    return (size_t)got == size ? COORD_OK : read_part(fd, file, offset + got, (char *)out + got, size - got);
}

static struct blocks all_blocks(const struct piece *file)
{
    uint64_t count = howmany(file->size, READ_SIZE);
    return (struct blocks){.count = count, .size = READ_SIZE, .step = READ_SIZE, .last = (count - 1) * READ_SIZE};
}

struct blocks blocks_of(const struct piece *file, uint64_t count)
{
    uint64_t size = path_is_url(file->path) ? OBJECT_SAMPLE_SIZE : SAMPLE_SIZE;
    if (count < 2 || count * size >= file->size)
        return all_blocks(file);
    uint64_t last = file->size - size;
    return (struct blocks){.count = count, .size = size, .step = last / (count - 1), .last = last};
}

/* Those of a local file's `checksum`, which workers of every release must compute alike. */
static struct blocks checksum_blocks(const struct piece *file)
{
    if (!piece_is_sampled(file))
        return all_blocks(file);
    uint64_t step = (file->size - SAMPLE_SIZE) / (SAMPLES - 1);
    return (struct blocks){.count = SAMPLES, .size = SAMPLE_SIZE, .step = step, .last = (SAMPLES - 1) * step};
}

/* The first 64 bits of SHA-256, but never 0. Checkpoints depend on it. Reads `remote`, or without one `fd`. */
static coord_status compute(int fd, struct remote_file *remote, const struct piece *file, struct blocks blocks,
                            uint64_t *checksum)
{
    char *buffer = malloc(READ_SIZE);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool hashing = buffer && hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL);
    coord_status status = COORD_OK;
    for (uint64_t i = 0; hashing && !status && i < blocks.count; i++) {
        uint64_t offset = block_offset(blocks, i);
        size_t size = MIN(blocks.size, file->size - offset);
        status = remote ? remote_read(remote, file, offset, buffer, size) : read_part(fd, file, offset, buffer, size);
        hashing = status || EVP_DigestUpdate(hash, buffer, size);
    }
    uint64_t digest[EVP_MAX_MD_SIZE / sizeof(uint64_t)] = {0};
    if (!status && !(hashing && EVP_DigestFinal_ex(hash, (unsigned char *)digest, NULL)))
        status = fail_memory();
    EVP_MD_CTX_free(hash);
    free(buffer);
    *checksum = digest[0] ? le64toh(digest[0]) : 1;
    return status;
}

static coord_status compute_local(int fd, struct piece *file)
{
    coord_status status = compute(fd, NULL, file, checksum_blocks(file), &file->checksum);
    if (!status && file->spread_blocks)
        status = compute(fd, NULL, file, blocks_of(file, file->spread_blocks), &file->spread_checksum);
    return status;
}

int64_t checksum_sampling_time(void)
{
    struct timespec now, stamp;
    clock_gettime(CLOCK_REALTIME, &now);
    do { /* files are stamped by the coarse clock, which lags by a tick or more */
        usleep(1000);
        clock_gettime(CLOCK_REALTIME_COARSE, &stamp);
    } while (to_ns(stamp) < to_ns(now) && to_ns(now) - to_ns(stamp) < NS_PER_SECOND); /* or it was set back */
    return to_ns(now);
}

coord_status checksum_take(int fd, struct piece *file, int64_t sampled_ns, uint32_t spread_blocks)
{
    file->sampled_ns = file->size > (uint64_t)SAMPLES * SAMPLE_SIZE ? sampled_ns : 0;
    file->spread_blocks = piece_is_sampled(file) && spread_blocks > SAMPLES ? spread_blocks : 0;
    return compute_local(fd, file);
}

coord_status checksum_take_remote(struct remote_file *remote, struct piece *file, struct blocks blocks)
{
    return compute(-1, remote, file, blocks, &file->spread_checksum);
}

/* Archives and file systems keep times to a microsecond, a millisecond, a second or two seconds. */
static bool is_rounded(int64_t rounded, int64_t exact)
{
    static const int64_t units[] = {1000, 1000000, NS_PER_SECOND, 2 * (int64_t)NS_PER_SECOND};
    uint64_t distance = rounded < exact ? (uint64_t)exact - (uint64_t)rounded : (uint64_t)rounded - (uint64_t)exact;
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (rounded % units[i] == 0 && distance < (uint64_t)units[i])
            return true;
    return false;
}

static bool has_listed_time(const struct piece *file, const struct stat *facts)
{
    int64_t time = modified_ns(facts);
    return time == file->modified_ns || is_rounded(time, file->modified_ns) || is_rounded(file->modified_ns, time);
}

/* By the status change time, which moves also if an older file is put in its place, and which no program can set. */
static bool was_written_since_listing(const struct piece *file, const struct stat *facts)
{
    int64_t lost_by_rounding = facts->st_ctim.tv_nsec ? 0 : 2 * (int64_t)NS_PER_SECOND;
    return to_ns(facts->st_ctim) + lost_by_rounding >= file->sampled_ns;
}

/* Notes the modification time of a file that is new to this process, and tells whether a known one has another.
 * This needs no agreement between clocks, and sees a folder or link that was exchanged for an older one. */
static bool differs_from_first_seen(const struct piece *file, const struct stat *facts)
{
    uint64_t listed[] = {(uint64_t)file->sampled_ns, file->position - file->offset};
    uint64_t name = text_hash(text_hash(TEXT_HASH_START, listed, sizeof listed), file->path, strlen(file->path));
    uint64_t time = text_hash(TEXT_HASH_START, &(int64_t){modified_ns(facts)}, sizeof(int64_t));
    uint64_t seen = (name >> TIME_BITS << TIME_BITS) | (time >> (64 - TIME_BITS));
    _Atomic uint64_t *slot = &first_seen[name % VERIFIED_SLOTS];
    uint64_t before = *slot;
    if (before >> TIME_BITS == seen >> TIME_BITS)
        return before != seen;
    *slot = seen;
    return false;
}

/* A sample would miss a small edit, so it may speak only for a file that has been left alone during the job. */
static bool may_be_edited(const struct piece *file, const struct stat *facts)
{
    bool differs = differs_from_first_seen(file, facts);
    return !has_listed_time(file, facts) && (differs || was_written_since_listing(file, facts));
}

coord_status checksum_verify(int fd, const struct piece *file, const struct stat *facts)
{
    if (piece_is_sampled(file) && may_be_edited(file, facts))
        return fail(COORD_ERR_INPUT,
                    "%s has changed since it was listed, or is a copy that was made since; create the job again, and "
                    "make copies before that or keep their times (rsync -a)",
                    file->path);
    if (!file->modified_ns || file->modified_ns == modified_ns(facts))
        return COORD_OK;
    if (!file->checksum)
        return fail(COORD_ERR_INPUT,
                    "%s has changed since it was listed, or is a copy: it has another modification time; create the "
                    "job again or, for copies, keep their times (rsync -a) or use --manifest",
                    file->path);
    uint64_t state[] = {file->checksum, file->spread_checksum,        facts->st_dev,
                        facts->st_ino,  (uint64_t)modified_ns(facts), (uint64_t)to_ns(facts->st_ctim)};
    uint64_t key = text_hash(TEXT_HASH_START, state, sizeof state);
    _Atomic uint64_t *first = &verified[key % VERIFIED_SLOTS], *second = &verified[(key >> 32) % VERIFIED_SLOTS];
    if (*first == key || *second == key)
        return COORD_OK;
    struct piece found = *file;
    coord_status status = compute_local(fd, &found);
    if (status)
        return status;
    if (found.checksum != file->checksum || found.spread_checksum != file->spread_checksum)
        return fail(COORD_ERR_INPUT,
                    "%s has changed since it was listed: it has other bytes and another modification time; create the "
                    "job again or, if each host has a file of its own there, use --manifest",
                    file->path);
    *(*first ? second : first) = key;
    return COORD_OK;
}
