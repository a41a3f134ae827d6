#include "client/input/find.h"

#include "client/base/error.h"
#include "proto/limits.h"

#include <errno.h>
#include <fts.h>
#include <glob.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct finder {
    struct pieces *files;
    void *seen; /* a tree of identities */
};

struct identity {
    uint64_t device, inode;
};

static int compare_identities(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct identity));
}

static coord_status note_seen(struct finder *finder, const struct stat *facts, bool *is_new)
{
    struct identity *identity = malloc(sizeof *identity);
    if (!identity)
        return fail_memory();
    *identity = (struct identity){facts->st_dev, facts->st_ino};
    struct identity **node = tsearch(identity, &finder->seen, compare_identities);
    *is_new = node && *node == identity;
    if (!*is_new)
        free(identity);
    return node ? COORD_OK : fail_memory(); /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
}

/* Markers and checksums, such as Hadoop's _SUCCESS and .part-0.crc. */
static bool is_hidden(const char *name)
{
    return name[0] == '_' || name[0] == '.';
}

static coord_status visit(struct finder *finder, FTS *tree, FTSENT *entry)
{
    if (entry->fts_info == FTS_DP || entry->fts_info == FTS_DC)
        return COORD_OK;
    bool wanted = entry->fts_level == FTS_ROOTLEVEL || !is_hidden(entry->fts_name);
    if (wanted && entry->fts_info == FTS_DEFAULT)
        return fail(COORD_ERR_INPUT, "%s is not a regular file; save a pipe's data to a file first", entry->fts_path);
    if (wanted && entry->fts_info != FTS_F && entry->fts_info != FTS_D) {
        errno = entry->fts_errno ? entry->fts_errno : ENOENT;
        return fail(COORD_ERR_INPUT, "cannot read %s: %m", entry->fts_path);
    }
    coord_status status = wanted ? note_seen(finder, entry->fts_statp, &wanted) : COORD_OK;
    if (!wanted)
        fts_set(tree, entry, FTS_SKIP);
    if (status || !wanted || entry->fts_info == FTS_D)
        return status;
    if (finder->files->count == LIMIT_FILES)
        return fail(COORD_ERR_LIMIT, "the input is past the limit of %d files; join small files", LIMIT_FILES);
    const struct stat *facts = entry->fts_statp;
    struct piece file = {.path = entry->fts_path, .size = (uint64_t)facts->st_size, .modified_ns = modified_ns(facts)};
    return pieces_add(finder->files, file);
}

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static coord_status walk(struct finder *finder, char *path)
{
    FTS *tree = fts_open((char *[]){path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_entries);
    if (!tree)
        return fail(COORD_ERR_INPUT, "cannot read %s: %m", path);
    coord_status status = COORD_OK;
    for (FTSENT *entry; !status; status = visit(finder, tree, entry)) {
        errno = 0;
        entry = fts_read(tree);
        if (!entry) {
            status = errno ? fail(COORD_ERR_INPUT, "cannot list %s: %m", path) : COORD_OK;
            break;
        }
    }
    fts_close(tree);
    return status;
}

static bool is_only_dots(const char *component)
{
    return strspn(component, ".") == strcspn(component, "/");
}

/* Whether a wildcard stood for the start of a hidden name or, as in ".*", led to a directory itself or its parent. A
 * match has as many components as its pattern. */
static bool matched_hidden(const char *pattern, const char *match)
{
    while ((pattern = strchr(pattern, '/')) && (match = strchr(match, '/'))) {
        pattern += strspn(pattern, "/");
        match += strspn(match, "/");
        if (is_hidden(match) && (!is_hidden(pattern) || (is_only_dots(match) && !is_only_dots(pattern))))
            return true;
    }
    return false;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int stop_if_unreadable(const char *directory, int error)
{
    if (error == ENOENT || error == ENOTDIR)
        return 0;
    errno = error;
    error_set("cannot read %s: %m", directory);
    return 1;
}

/* Directories that exist as written are no pattern: a relative glob starts with the current one, whatever its name. */
static char *quote_directories(char *pattern)
{
    const char *literal_end = pattern;
    for (char *slash = strchr(pattern, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!access(pattern, F_OK))
            literal_end = slash;
        *slash = '/';
    }
    char *quoted = calloc(2, strlen(pattern) + 1), *to = quoted;
    for (const char *from = pattern; quoted && *from; *to++ = *from++)
        if (from < literal_end && strchr("*?[{\\", *from))
            *to++ = '\\';
    return quoted;
}

static coord_status expand(struct finder *finder, char *pattern)
{
    struct stat facts;
    if (!strpbrk(pattern, "*?[{") || !lstat(pattern, &facts))
        return walk(finder, pattern);
    glob_t matches = {0};
    char *quoted = quote_directories(pattern);
    if (quoted && strstr(quoted, "**")) { /* glob takes it for one star, and would miss all other depths */
        free(quoted);
        return fail(COORD_ERR_INPUT, "%s: ** is not supported; name the directory, or give a glob for each depth",
                    pattern);
    }
    int result = quoted ? glob(quoted, GLOB_NOSORT | GLOB_BRACE, stop_if_unreadable, &matches) : GLOB_NOSPACE;
    free(quoted);
    coord_status status = result == GLOB_NOSPACE ? fail_memory() : result == GLOB_ABORTED ? COORD_ERR_INPUT : COORD_OK;
    if (!result)
        qsort(matches.gl_pathv, matches.gl_pathc, sizeof *matches.gl_pathv, compare_paths);
    bool matched = false;
    for (size_t i = 0; !result && !status && i < matches.gl_pathc; i++) {
        if (!matched_hidden(pattern, matches.gl_pathv[i])) {
            matched = true;
            status = walk(finder, matches.gl_pathv[i]);
        }
    }
    globfree(&matches);
    return status || matched ? status : fail(COORD_ERR_INPUT, "no file matches %s", pattern);
}

coord_status find_files(const ProtobufCBinaryData *paths, size_t count, struct pieces *files)
{
    struct finder finder = {.files = files};
    coord_status status = COORD_OK;
    for (size_t i = 0; !status && i < count; i++) {
        char *path = strndup(paths[i].len ? (const char *)paths[i].data : "", paths[i].len);
        status = path ? expand(&finder, path) : fail_memory();
        free(path);
    }
    tdestroy(finder.seen, free);
    return status;
}
