#include "client/input/find_tables.h"

#include "client/base/error.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define ICEBERG_LOG "metadata"
#define ICEBERG_DATA "/data"
#define DELETED "rows that were deleted or replaced"

enum {
    MOST_REMOTE_FOLDERS = 16, /* each costs requests, and a table with a log is seldom one among many */
};

static const struct table {
    const char *log, *what, *extra;
} tables[] = {
    {"_delta_log", "a Delta Lake table", DELETED},
    {".hoodie", "a Hudi table", DELETED},
    {"_spark_metadata", "a Spark streaming table", "rows that were never committed"},
};

static const struct table iceberg = {ICEBERG_LOG, "an Iceberg table", DELETED};

static coord_status refuse(const struct table *table, const char *folder, size_t length)
{
    return fail(COORD_ERR_INPUT,
                "%.*s is %s, whose files may hold %s; read it with Spark, and write it out as plain files", (int)length,
                folder, table->what, table->extra);
}

/* A log that cannot be listed counts as none: the user may have no rights outside the input. */
static bool list_log(const struct storage *storage, const struct table *table, const char *folder, size_t length,
                     struct entries *entries)
{
    char path[2 * LIMIT_PATH];
    snprintf(path, sizeof path, "%.*s/%s", (int)length, folder, table->log);
    return !storage_list(storage, path, entries) && !(entries->count == 1 && !*entries->at->name);
}

/* Any folder may be called metadata. Iceberg's has v1.metadata.json or 00001-UUID.metadata.json, perhaps with .gz. */
static coord_status refuse_iceberg(const struct storage *storage, const char *folder, size_t length)
{
    struct entries entries = {0};
    bool listed = list_log(storage, &iceberg, folder, length, &entries), found = false;
    for (size_t i = 0; listed && !found && i < entries.count; i++)
        found = !fnmatch("v[0-9]*.metadata.json*", entries.at[i].name, 0) ||
                !fnmatch("[0-9]*-*.metadata.json*", entries.at[i].name, 0);
    entries_clear(&entries);
    return found ? refuse(&iceberg, folder, length) : COORD_OK;
}

coord_status tables_refuse_log(const struct storage *storage, const struct storage_entry *entry)
{
    if (entry->kind != ENTRY_DIRECTORY)
        return COORD_OK;
    size_t length = (size_t)(entry->name - entry->path) - 1;
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        if (!strcmp(entry->name, tables[i].log))
            return refuse(&tables[i], entry->path, length);
    return strcmp(entry->name, ICEBERG_LOG) ? COORD_OK : refuse_iceberg(storage, entry->path, length);
}

/* Remembers the folder in `last`. */
static bool should_ask(struct table_search *search, char last[LIMIT_PATH], const char *folder, size_t length)
{
    if (strlen(last) == length && !strncmp(last, folder, length))
        return false;
    snprintf(last, LIMIT_PATH, "%.*s", (int)length, folder);
    return !path_is_url(folder) || search->remote_folders++ < MOST_REMOTE_FOLDERS;
}

/* Where the names start, after a URL's bucket or host. */
static const char *first_slash(const char *path)
{
    size_t scheme = url_scheme_length(path, strlen(path));
    return strchrnul(path + (scheme ? scheme + strlen("://") : 0), '/');
}

/* The slash before the KEY=VALUE folders and the file's name that the path ends with; NULL if it ends with neither. */
static const char *find_table_end(const char *path, bool is_directory)
{
    const char *first = first_slash(path), *end = path + strlen(path), *table_end = NULL;
    while (end > first && end[-1] == '/')
        end--;
    for (const char *slash; (slash = memrchr(first, '/', (size_t)(end - first))); end = table_end = slash) {
        bool is_file_name = !is_directory && !table_end;
        if (!is_file_name && !memchr(slash, '=', (size_t)(end - slash)))
            break;
    }
    return table_end;
}

/* The slash before the last folder called data, or NULL. */
static const char *find_data_folder(const char *path, bool is_directory)
{
    const char *last = NULL;
    for (const char *at = first_slash(path); (at = strstr(at, ICEBERG_DATA)); at++) {
        char next = at[strlen(ICEBERG_DATA)];
        if (next == '/' || (!next && is_directory))
            last = at;
    }
    return last;
}

static coord_status refuse_by_log(const struct storage *storage, const char *folder, size_t length)
{
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        struct entries entries = {0};
        bool exists = list_log(storage, &tables[i], folder, length, &entries);
        entries_clear(&entries);
        if (exists)
            return refuse(&tables[i], folder, length);
    }
    return COORD_OK;
}

coord_status tables_refuse_part(struct table_search *search, const char *path, bool is_directory)
{
    const char *end = find_table_end(path, is_directory), *data = find_data_folder(path, is_directory);
    coord_status status = COORD_OK;
    if (end && should_ask(search, search->last_folder, path, (size_t)(end - path)))
        status = refuse_by_log(search->storage, path, (size_t)(end - path));
    if (!status && data && should_ask(search, search->last_data_folder, path, (size_t)(data - path)))
        status = refuse_iceberg(search->storage, path, (size_t)(data - path));
    return status;
}
