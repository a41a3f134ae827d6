#include "client/recovery/checkpoint.h"
#include "client/base/error.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define PREFIX "commit-"
#define MAGIC UINT64_C(0x504b4344524f4f43) /* "COORDCKP" */

enum {
    /* 2 has no FIELD_SAMPLE. 1 has no FIELD_CONTENT either, and another plan and cursors, which say their own version.
     */
    VERSION = 3,
    DIGITS = 20, /* of the largest number, so that names sort as numbers do */
    NAME_LENGTH = sizeof PREFIX - 1 + DIGITS,
};

/* The header's 64-bit little-endian fields. The checksum covers all that follows it in the file. */
enum {
    FIELD_MAGIC,
    FIELD_VERSION,
    FIELD_CHECKSUM,
    FIELD_INPUT,
    FIELD_NUMBER,
    FIELD_LAYOUT,
    FIELD_SIZES,
    FIELD_CONTENT = FIELD_SIZES + COMMIT_PARTS,
    FIELD_SAMPLE,
    FIELDS
};

coord_status part_resize(ProtobufCBinaryData *part, size_t size)
{
    uint8_t *data = part->data && size == part->len ? part->data : realloc(part->data, size ? size : 1);
    if (!data)
        return fail(COORD_ERR_MEMORY, "out of memory for a commit of %zu bytes", size);
    *part = (ProtobufCBinaryData){size, data};
    return COORD_OK;
}

static size_t count_fields(const uint64_t header[FIELDS])
{
    uint64_t version = le64toh(header[FIELD_VERSION]);
    if (version == 1)
        return FIELD_CONTENT;
    return version == 2 ? FIELD_SAMPLE : FIELDS;
}

static uint64_t checksum(const uint64_t header[FIELDS], const struct commit *commit)
{
    uLong sum =
        crc32_z(0, (const Bytef *)(header + FIELD_INPUT), (count_fields(header) - FIELD_INPUT) * sizeof *header);
    for (const ProtobufCBinaryData *part = commit->parts; part < commit->parts + COMMIT_PARTS; part++)
        sum = part->len ? crc32_z(sum, part->data, part->len) : sum;
    return sum;
}

/* A checkpoint, or one that was never finished and has a longer name. */
static int is_ours(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return !strncmp(name, PREFIX, strlen(PREFIX)) && strspn(name + strlen(PREFIX), "0123456789") == DIGITS &&
           (!name[NAME_LENGTH] || !strncmp(name + NAME_LENGTH, ".part-", strlen(".part-")));
}

/* Of the digests that both sides know, the one that depends least on metadata decides. */
static coord_status check_input(const struct checkpoints *checkpoints, const char *path, const uint64_t header[FIELDS])
{
    bool is_same = le64toh(header[FIELD_INPUT]) == checkpoints->input;
    const char *compared = "paths, sizes, versions or modification times";
    if (header[FIELD_SAMPLE] && checkpoints->sample) {
        is_same = le64toh(header[FIELD_SAMPLE]) == checkpoints->sample;
        compared = "bytes or order, key=value folders, or objects' names";
    } else if (header[FIELD_CONTENT] && checkpoints->content) {
        is_same = le64toh(header[FIELD_CONTENT]) == checkpoints->content;
        compared = "bytes or order, or key=value folders (an earlier release also compares objects' versions, and "
                   "paths and modification times above 8 GiB)";
    }
    if (is_same)
        return COORD_OK;
    return fail(COORD_ERR_CHECKPOINT,
                "%s is a checkpoint of other input: the files differ in their %s, or the format's options do. To "
                "resume, restore what it was made with; to start anew, give another --checkpoint-dir",
                path, compared);
}

/* COORD_END if the file is torn. */
static coord_status read_stream(FILE *file, const char *path, const struct checkpoints *checkpoints,
                                struct commit *commit)
{
    uint64_t header[FIELDS] = {0};
    struct stat facts;
    if (fstat(fileno(file), &facts) || !fread(header, FIELD_CONTENT * sizeof *header, 1, file) ||
        le64toh(header[FIELD_MAGIC]) != MAGIC)
        return COORD_END;
    if (le64toh(header[FIELD_VERSION]) > VERSION)
        return fail(COORD_ERR_CHECKPOINT, "%s has format %" PRIu64 ", and this release reads up to %d: upgrade it",
                    path, le64toh(header[FIELD_VERSION]), VERSION);
    size_t later_fields = count_fields(header) - FIELD_CONTENT;
    if (fread(&header[FIELD_CONTENT], sizeof *header, later_fields, file) != later_fields)
        return COORD_END;
    for (int i = 0; i < COMMIT_PARTS; i++) {
        uint64_t size = le64toh(header[FIELD_SIZES + i]);
        coord_status status = size > (uint64_t)facts.st_size ? COORD_END : part_resize(&commit->parts[i], size);
        if (status || fread(commit->parts[i].data, 1, size, file) != size)
            return status ? status : COORD_END;
    }
    if (le64toh(header[FIELD_CHECKSUM]) != checksum(header, commit))
        return COORD_END;
    coord_status status = check_input(checkpoints, path, header);
    if (status)
        return status;
    commit->number = le64toh(header[FIELD_NUMBER]);
    commit->layout = le64toh(header[FIELD_LAYOUT]);
    return COORD_OK;
}

static coord_status read_file(const struct checkpoints *checkpoints, const char *name, struct commit *commit)
{
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", checkpoints->directory, name);
    FILE *file = fopen(path, "re");
    coord_status status = file ? read_stream(file, path, checkpoints, commit) : COORD_END;
    if (!file || ferror(file))
        status = fail(COORD_ERR_CHECKPOINT, "cannot read the checkpoint %s: %m", path);
    if (file)
        fclose(file);
    return status;
}

/* With its parents. A failure shows when the directory is used. */
static void make_directory(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
    mkdir(path, 0777);
}

coord_status checkpoint_read(struct checkpoints *checkpoints, struct commit *commit)
{
    struct dirent **entries;
    make_directory(checkpoints->directory);
    int count = scandir(checkpoints->directory, &entries, is_ours, alphasort);
    if (count < 0)
        return fail(COORD_ERR_CHECKPOINT, "cannot use %s for checkpoints: %m", checkpoints->directory);
    coord_status status = COORD_END;
    bool found = false;
    while (count--) {
        if (status == COORD_END && !entries[count]->d_name[NAME_LENGTH]) {
            status = read_file(checkpoints, entries[count]->d_name, commit);
            found = true;
        }
        free(entries[count]);
    }
    free(entries);
    if (status == COORD_END && found)
        return fail(COORD_ERR_CHECKPOINT, "every checkpoint in %s is damaged: remove them to start anew",
                    checkpoints->directory);
    checkpoints->last_good = status ? 0 : commit->number;
    return status;
}

static bool write_file(const char *path, const struct checkpoints *checkpoints, const struct commit *commit)
{
    uint64_t header[FIELDS] = {
        [FIELD_MAGIC] = htole64(MAGIC),
        [FIELD_VERSION] = htole64(checkpoints->sample ? VERSION : 2), /* which more releases can read */
        [FIELD_INPUT] = htole64(checkpoints->input),
        [FIELD_NUMBER] = htole64(commit->number),
        [FIELD_LAYOUT] = htole64(commit->layout),
        [FIELD_CONTENT] = htole64(checkpoints->content),
        [FIELD_SAMPLE] = htole64(checkpoints->sample),
    };
    for (int i = 0; i < COMMIT_PARTS; i++)
        header[FIELD_SIZES + i] = htole64(commit->parts[i].len);
    header[FIELD_CHECKSUM] = htole64(checksum(header, commit));
    FILE *file = fopen(path, "wxe");
    if (!file)
        return false;
    bool written = fwrite(header, count_fields(header) * sizeof *header, 1, file);
    for (const ProtobufCBinaryData *part = commit->parts; part < commit->parts + COMMIT_PARTS; part++)
        written = written && (!part->len || fwrite(part->data, part->len, 1, file));
    written = written && !fflush(file) && !fsync(fileno(file));
    return !fclose(file) && written;
}

/* Makes the new name last, and only then removes what it has outdated. */
static bool tidy(const struct checkpoints *checkpoints)
{
    DIR *directory = opendir(checkpoints->directory);
    if (!directory)
        return false;
    bool synced = !fsync(dirfd(directory));
    for (const struct dirent *entry; synced && (entry = readdir(directory));)
        if (is_ours(entry) && strtoull(entry->d_name + strlen(PREFIX), NULL, 10) < checkpoints->last_good)
            unlinkat(dirfd(directory), entry->d_name, 0);
    closedir(directory);
    return synced;
}

/* Names follow the commits' numbers, so a writer that wakes up after it was declared dead outdates nothing. */
coord_status checkpoint_write(struct checkpoints *checkpoints, const struct commit *commit)
{
    char path[PATH_MAX + NAME_MAX], partial[sizeof path + 32];
    uint64_t salt = 0;
    if (getrandom(&salt, sizeof salt, 0) < 0)
        return fail(COORD_ERR_SYSTEM, "cannot get random bytes: %m");
    make_directory(checkpoints->directory);
    snprintf(path, sizeof path, "%s/" PREFIX "%0*" PRIu64, checkpoints->directory, DIGITS, commit->number);
    snprintf(partial, sizeof partial, "%s.part-%" PRIx64, path, salt);
    if (!write_file(partial, checkpoints, commit) || rename(partial, path) || !tidy(checkpoints)) {
        error_set("cannot write the checkpoint %s: %m", path);
        unlink(partial);
        return COORD_ERR_CHECKPOINT;
    }
    checkpoints->last_good = commit->number;
    return COORD_OK;
}
