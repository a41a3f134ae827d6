/* A manifest has a line for each file or block: PATH, then SIZE or OFFSET+LENGTH, then perhaps [only:]HOST,HOST...
 * Fields are separated by tabs or, on a line without any, by spaces. Blank lines and those that start with # are
 * passed over. */
#include "client/base/error.h"
#include "client/input/find.h"
#include "client/input/kind.h"
#include "client/input/records.h"
#include "proto/base/text.h"
#include "proto/limits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ONLY "only:"

enum {
    LINE_LIMIT = LIMIT_PATH + LIMIT_PIECE_HOSTS * (LIMIT_HOST + 2) + 64, /* the longest fields, and two numbers */
    FIELDS = 3,
};

struct manifest {
    const char *path;
    Wire__PassedOver *passed_over;
    /* Until a file is settled, `position` is the line, `size` the first line with that path, and `continues` marks a
     * block. */
    struct pieces entries;
};

#define bad_line(manifest, line, status, format, ...) \
    fail(status, "%s, line %" PRIu64 ": " format, (manifest)->path, (uint64_t)(line), __VA_ARGS__)

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && strchr(" \t", text[length - 1]);)
        text[--length] = '\0';
    return text;
}

/* The last field is the rest of the line. Missing ones are empty. */
static void split_fields(char *line, char *fields[FIELDS])
{
    const char *separator = strchr(line, '\t') ? "\t" : " ";
    for (size_t i = 0; i < FIELDS; i++) {
        line += strspn(line, " \t");
        char *end = line + (i + 1 < FIELDS ? strcspn(line, separator) : strlen(line));
        char *rest = end + (*end != '\0');
        *end = '\0';
        fields[i] = trim(line);
        line = rest;
    }
}

static bool parse_extent(char *text, struct piece *entry)
{
    char *plus = strchr(text, '+');
    entry->continues = plus;
    if (!plus)
        return text_to_number(text, LIMIT_INPUT_BYTES, &entry->length);
    *plus = '\0';
    bool valid = text_to_number(text, LIMIT_INPUT_BYTES, &entry->offset) &&
                 text_to_number(plus + 1, LIMIT_INPUT_BYTES, &entry->length);
    *plus = '+';
    return valid;
}

/* Rewrites the list in place, without spaces. Returns what is wrong with it, or NULL. */
static const char *parse_hosts(char *text, struct piece *entry)
{
    entry->only = !strncmp(text, ONLY, strlen(ONLY));
    char *list = text + (entry->only ? strlen(ONLY) : 0), *out = list;
    size_t count = 0;
    for (char *rest = list, *name; (name = strsep(&rest, ","));) {
        name = trim(name);
        size_t length = strlen(name);
        if (!length)
            continue;
        if (strpbrk(name, " \t;\""))
            return "hosts must be separated by commas, and no field may follow them";
        if (length > LIMIT_HOST)
            return "a host's name is past the limit of 255 bytes";
        if (count++ == LIMIT_PIECE_HOSTS)
            return "it is past the limit of 64 hosts";
        if (count > 1)
            *out++ = ',';
        memmove(out, name, length);
        out += length;
    }
    *out = '\0';
    entry->hosts = count ? list : NULL;
    return entry->only && !count ? "no host follows '" ONLY "'" : NULL;
}

static coord_status parse_line(struct manifest *manifest, char *text, uint64_t line)
{
    char *fields[FIELDS];
    split_fields(trim(text), fields);
    if (!fields[0][0] || fields[0][0] == '#')
        return COORD_OK;
    struct piece entry = {.position = line};
    if (!parse_extent(fields[1], &entry))
        return bad_line(manifest, line, COORD_ERR_INPUT,
                        "after the path '%s' comes '%s', not a size in bytes or OFFSET+LENGTH; put tabs between the "
                        "fields, and # before a heading",
                        fields[0], fields[1]);
    const char *fault = parse_hosts(fields[2], &entry);
    if (fault)
        return bad_line(manifest, line, COORD_ERR_INPUT, "%s", fault);
    const char *slash = strrchr(manifest->path, '/');
    bool relative = slash && fields[0][0] != '/' && !strstr(fields[0], "://");
    char path[LIMIT_PATH];
    size_t directory = relative ? (size_t)(slash + 1 - manifest->path) : 0;
    while (relative && !strncmp(fields[0], "./", 2))
        fields[0] += 2;
    if (directory + strlen(fields[0]) >= LIMIT_PATH)
        return bad_line(manifest, line, COORD_ERR_LIMIT, "the path is past the limit of %d bytes", LIMIT_PATH - 1);
    if (manifest->entries.count == LIMIT_PIECES)
        return bad_line(manifest, line, COORD_ERR_LIMIT, "it is past the limit of %d files and blocks", LIMIT_PIECES);
    memcpy(mempcpy(path, manifest->path, directory), fields[0], strlen(fields[0]) + 1);
    entry.path = path;
    return pieces_add(&manifest->entries, entry);
}

static coord_status read_lines(struct manifest *manifest, const struct dialect *of_input)
{
    struct stat facts;
    if (stat(manifest->path, &facts))
        return fail(COORD_ERR_INPUT, "cannot read the manifest %s: %m", manifest->path);
    struct piece file = {.path = (char *)manifest->path, .size = (uint64_t)facts.st_size};
    struct dialect dialect = {.format = &format_lines, .max_record = LINE_LIMIT, .buffer_size = of_input->buffer_size};
    struct records records = {0};
    struct record record;
    char text[LINE_LIMIT + 1];
    coord_status status = records_open(&records, &dialect, &file);
    for (uint64_t line = 1; !status; line++) {
        status = records_next(&records, &record);
        if (status == COORD_ERR_LIMIT)
            status = bad_line(manifest, line, status, "it is past the limit of %d bytes", LINE_LIMIT);
        if (status)
            break;
        memcpy(text, record.data, record.length);
        text[record.length] = '\0';
        status = strlen(text) < record.length ? bad_line(manifest, line, COORD_ERR_INPUT, "%s", "it is not text")
                                              : parse_line(manifest, text, line);
    }
    records_close(&records);
    return status == COORD_END ? COORD_OK : status;
}

/* Sorting by path would do, but takes several times as long for a million. */
static coord_status match_paths(struct pieces *entries)
{
    size_t slots = 4 * entries->count + 1;
    uint32_t *firsts = calloc(slots, sizeof *firsts); /* a hash table of indices, from 1 */
    if (!firsts)
        return fail_memory();
    for (uint32_t i = 0; i < entries->count; i++) {
        const char *path = entries->at[i].path;
        size_t slot = text_hash(TEXT_HASH_START, path, strlen(path)) % slots;
        while (firsts[slot] && strcmp(entries->at[firsts[slot] - 1].path, path) != 0)
            slot = (slot + 1) % slots;
        if (!firsts[slot])
            firsts[slot] = i + 1;
        entries->at[i].size = entries->at[firsts[slot] - 1].position;
    }
    free(firsts);
    return COORD_OK;
}

/* The one host on whose own disk a whole file is, or else "". */
static const char *owner_of(const struct piece *entry)
{
    return entry->only && entry->hosts && !entry->continues && !strchr(entry->hosts, ',') ? entry->hosts : "";
}

/* One path on the own disks of different hosts names different files. */
static int compare_files(const struct piece *a, const struct piece *b)
{
    return a->size != b->size ? (a->size < b->size ? -1 : 1) : strcmp(owner_of(a), owner_of(b));
}

static int compare_entries(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    int order = compare_files(a, b);
    return order                       ? order
           : a->offset != b->offset    ? (a->offset < b->offset ? -1 : 1)
           : a->position < b->position ? -1
                                       : 1;
}

static bool is_repeat(const struct piece *entry)
{
    return entry->offset == entry[-1].offset && entry->length == entry[-1].length;
}

/* Two lines for the same bytes with other hosts may mean two copies or two files, unless each has its own owner. */
static coord_status check_repeats(const struct manifest *manifest)
{
    for (size_t i = 1; i < manifest->entries.count; i++) {
        const struct piece *b = &manifest->entries.at[i], *a = b - 1;
        if (a->size != b->size)
            continue;
        bool same_hosts = a->only == b->only && !strcmp(a->hosts ? a->hosts : "", b->hosts ? b->hosts : "");
        if (*owner_of(b) ? !*owner_of(a) : is_repeat(b) && !same_hosts)
            return bad_line(manifest, b->position, COORD_ERR_INPUT,
                            "line %" PRIu64 " has %s too, with other hosts; name all its hosts on one line or, for "
                            "different files, one host on each after '" ONLY "'",
                            a->position, b->path);
    }
    return COORD_OK;
}

/* Turns the `count` entries of one file into its pieces, and gives those that are spare a length of 0. A file that
 * cannot be cut has the hosts of its first block. */
static coord_status settle_file(const struct manifest *manifest, struct piece *entries, size_t count,
                                const struct dialect *dialect)
{
    uint64_t size = 0;
    for (const struct piece *entry = entries; entry < entries + count; entry++) {
        if (entry > entries && is_repeat(entry)) {
            manifest->passed_over->repeated++;
            continue;
        }
        if (entry->offset != size || size + entry->length > LIMIT_INPUT_BYTES)
            return bad_line(manifest, entry->position, COORD_ERR_INPUT,
                            "it starts at byte %" PRIu64 " of %s, but the other lines end at %" PRIu64
                            "; give one size, or blocks without gaps and overlaps",
                            entry->offset, entry->path, size);
        size += entry->length;
    }
    bool whole = dialect->format->entry == ENTER_NEVER || kind_looks_compressed(entries->path);
    manifest->passed_over->empty += !size && !whole;
    for (size_t i = count; i--;) {
        if (i && (whole || is_repeat(&entries[i])))
            entries[i].length = 0;
        else if (whole)
            entries[i].length = size ? size : 1;
        entries[i].size = size;
        entries[i].whole = whole;
        entries[i].continues = entries[i].offset;
    }
    return COORD_OK;
}

static void drop_spare(struct pieces *pieces)
{
    size_t kept = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        if (pieces->at[i].length)
            pieces->at[kept++] = pieces->at[i];
        else
            free(pieces->at[i].path);
    }
    pieces->count = kept;
}

coord_status manifest_read(const char *path, const struct dialect *dialect, struct pieces *pieces,
                           Wire__PassedOver *passed_over)
{
    struct manifest manifest = {.path = path, .passed_over = passed_over};
    coord_status status = read_lines(&manifest, dialect);
    struct piece *entries = manifest.entries.at;
    size_t count = manifest.entries.count, files = 0;
    if (!status && !(status = match_paths(&manifest.entries)) && count)
        qsort(entries, count, sizeof *entries, compare_entries);
    if (!status)
        status = check_repeats(&manifest);
    for (size_t first = 0, next = 0; !status && first < count; first = next) {
        for (next++; next < count && !compare_files(&entries[first], &entries[next]);)
            next++;
        status = files++ == LIMIT_FILES
                     ? fail(COORD_ERR_LIMIT, "%s is past the limit of %d files; join small files", path, LIMIT_FILES)
                     : settle_file(&manifest, entries + first, next - first, dialect);
    }
    *pieces = manifest.entries;
    drop_spare(pieces);
    return status;
}
