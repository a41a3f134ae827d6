#include "client/input/find.h"

#include "client/base/error.h"
#include "client/input/find_tables.h"
#include "client/input/pattern.h"
#include "proto/limits.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct finder {
    const struct storage *storage;
    struct pieces *files;
    Wire__PassedOver *passed_over;
    size_t input;            /* which of the paths is being looked up */
    void *seen, *hidden;     /* trees of sightings */
    uint64_t example_weight; /* of passed_over's example: a file's size, or the most for a directory */
    struct table_search tables;
};

/* Where a file or directory was first met. */
struct sighting {
    uint64_t device, inode; /* the inode is 0 if only the path can tell */
    size_t input;
    bool is_directory;
    char path[];
};

static int compare_sightings(const void *left, const void *right)
{
    const struct sighting *a = left, *b = right;
    if (a->inode != b->inode)
        return a->inode < b->inode ? -1 : 1;
    if (a->inode)
        return (a->device > b->device) - (a->device < b->device);
    return a->is_directory != b->is_directory ? a->is_directory - b->is_directory : strcmp(a->path, b->path);
}

/* *earlier is NULL if the entry is new to the tree. */
static coord_status note(void **tree, const struct storage_entry *entry, size_t input, const struct sighting **earlier)
{
    size_t length = strlen(entry->path);
    length -= length && entry->path[length - 1] == '/';
    struct sighting *sighting = calloc(1, sizeof *sighting + length + 1);
    if (!sighting)
        return fail_memory();
    *sighting = (struct sighting){entry->device, entry->inode, input, entry->kind == ENTRY_DIRECTORY};
    memcpy(sighting->path, entry->path, length);
    sighting->path[length] = '\0';
    struct sighting **node = tsearch(sighting, tree, compare_sightings);
    *earlier = node && *node != sighting ? *node : NULL;
    if (!node || *earlier)
        free(sighting);
    return node ? COORD_OK : fail_memory(); /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
}

/* A glob that matches a directory and also what it holds has repeated nothing. */
static coord_status note_seen(struct finder *finder, const struct storage_entry *entry, bool *is_new)
{
    const struct sighting *earlier = NULL;
    coord_status status = note(&finder->seen, entry, finder->input, &earlier);
    *is_new = !status && !earlier;
    if (earlier) {
        size_t length = strlen(earlier->path);
        bool same_path =
            !strncmp(earlier->path, entry->path, length) && !entry->path[length + strspn(entry->path + length, "/")];
        finder->passed_over->repeated += earlier->input != finder->input || !same_path;
    }
    return status;
}

static coord_status note_hidden(struct finder *finder, const struct storage_entry *entry)
{
    const struct sighting *earlier = NULL;
    coord_status status = note(&finder->hidden, &(struct storage_entry){.path = entry->path}, finder->input, &earlier);
    if (status || earlier)
        return status;
    ProtobufCBinaryData *example = &finder->passed_over->hidden_example;
    uint64_t weight = entry->kind == ENTRY_DIRECTORY ? UINT64_MAX : entry->size;
    finder->passed_over->hidden++;
    if (example->data && weight <= finder->example_weight)
        return COORD_OK;
    char *path = strndup(entry->path, LIMIT_PATH);
    if (!path)
        return fail_memory();
    free(example->data);
    *example = (ProtobufCBinaryData){strlen(path), (uint8_t *)path};
    finder->example_weight = weight;
    return COORD_OK;
}

static coord_status add_file(struct finder *finder, const struct storage_entry *entry)
{
    if (entry->kind == ENTRY_SPECIAL)
        return fail(COORD_ERR_INPUT, "%s is not a regular file; save a pipe's data to a file first", entry->path);
    if (entry->kind == ENTRY_UNREADABLE) {
        errno = entry->error;
        return fail(COORD_ERR_INPUT, "cannot read %s: %m", entry->path);
    }
    bool is_new;
    coord_status status = note_seen(finder, entry, &is_new);
    if (!is_new)
        return status;
    if (finder->files->count == LIMIT_FILES)
        return fail(COORD_ERR_LIMIT, "the input is past the limit of %d files; join small files", LIMIT_FILES);
    struct piece file = {
        .path = entry->path, .version = entry->version, .size = entry->size, .modified_ns = entry->modified_ns};
    return pieces_add(finder->files, file);
}

static coord_status add_entry(struct finder *finder, const struct storage_entry *entry);

static coord_status add_directory(struct finder *finder, const char *path, const struct entries *entries)
{
    struct storage_entry self = {.path = (char *)path, .kind = ENTRY_DIRECTORY};
    struct stat facts;
    if (!path_is_url(path) && !stat(path, &facts)) {
        self.device = facts.st_dev;
        self.inode = facts.st_ino;
    }
    bool is_new;
    coord_status status = note_seen(finder, &self, &is_new);
    for (size_t i = 0; is_new && !status && i < entries->count; i++)
        status = tables_refuse_log(finder->storage, &entries->at[i]);
    for (size_t i = 0; is_new && !status && i < entries->count; i++) {
        const struct storage_entry *entry = &entries->at[i];
        status = name_is_hidden(entry->name) ? note_hidden(finder, entry) : add_entry(finder, entry);
    }
    return status;
}

/* How a path was come by. */
enum origin {
    NAMED,
    MATCHED,
    INSIDE_DIRECTORY
};

/* COORD_END, with an error set, if there is no such path. A file that is named is wanted, whatever table it is in. */
static coord_status add_path(struct finder *finder, const char *path, enum origin origin)
{
    struct entries entries = {0};
    coord_status status = storage_list(finder->storage, path, &entries);
    bool is_file = entries.count == 1 && !*entries.at->name;
    if (!status && (origin == MATCHED || (origin == NAMED && !is_file)))
        status = tables_refuse_part(&finder->tables, path, !is_file);
    if (!status)
        status = is_file ? add_file(finder, entries.at) : add_directory(finder, path, &entries);
    entries_clear(&entries);
    return status;
}

static coord_status add_existing_path(struct finder *finder, const char *path, enum origin origin)
{
    coord_status status = add_path(finder, path, origin);
    return status == COORD_END ? COORD_ERR_INPUT : status;
}

static coord_status add_entry(struct finder *finder, const struct storage_entry *entry)
{
    return entry->kind == ENTRY_DIRECTORY ? add_existing_path(finder, entry->path, INSIDE_DIRECTORY)
                                          : add_file(finder, entry);
}

static coord_status add_match(struct finder *finder, const struct match *match)
{
    if (match->hidden)
        return note_hidden(finder, &match->entry);
    if (match->unlisted)
        return add_path(finder, match->path, MATCHED);
    coord_status status = tables_refuse_part(&finder->tables, match->path, match->entry.kind == ENTRY_DIRECTORY);
    return status ? status : add_entry(finder, &match->entry);
}

static coord_status add_matches(struct finder *finder, const char *pattern, const struct matches *matches)
{
    bool matched = false, met_hidden = false;
    for (size_t i = 0; i < matches->count; i++) {
        const struct match *match = &matches->at[i];
        coord_status status = add_match(finder, match);
        struct stat facts;
        if (status == COORD_END && !lstat(match->path, &facts))
            return fail(COORD_ERR_INPUT, "cannot read %s: it is a symbolic link to nothing", match->path);
        if (status && status != COORD_END)
            return status;
        matched |= !status && !match->hidden;
        met_hidden |= match->hidden;
    }
    return matched ? COORD_OK
                   : fail(COORD_ERR_INPUT, "no file matches %s%s", pattern,
                          met_hidden ? "; wildcards pass over names that start with _ or ." : "");
}

static coord_status add_input(struct finder *finder, const char *path)
{
    struct matches matches = {0};
    coord_status status = pattern_match(finder->storage, path, &matches);
    if (status == COORD_END)
        status = add_existing_path(finder, path, NAMED);
    else if (!status)
        status = add_matches(finder, path, &matches);
    matches_clear(&matches);
    return status;
}

coord_status find_files(const struct storage *storage, const ProtobufCBinaryData *paths, size_t count,
                        struct pieces *files, Wire__PassedOver *passed_over)
{
    struct finder finder = {.storage = storage, .files = files, .passed_over = passed_over, .tables.storage = storage};
    coord_status status = COORD_OK;
    for (size_t i = 0; !status && i < count; finder.input = ++i) {
        char *path = strndup(paths[i].len ? (const char *)paths[i].data : "", paths[i].len);
        status = path ? add_input(&finder, path) : fail_memory();
        free(path);
    }
    tdestroy(finder.seen, free);
    tdestroy(finder.hidden, free);
    return status;
}
