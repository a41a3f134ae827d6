/* Tables whose folder also keeps files that are no part of them. Only their log tells which, so they are refused. */
#ifndef CLIENT_INPUT_FIND_TABLES_H
#define CLIENT_INPUT_FIND_TABLES_H

#include "client/input/storage.h"
#include "proto/limits.h"

/* Keeps the search from asking twice in a row about one folder. Starts zeroed, but for `storage`. */
struct table_search {
    const struct storage *storage;
    char last_folder[LIMIT_PATH], last_data_folder[LIMIT_PATH];
    size_t remote_folders;
};

/* Fails if this entry of a directory is a table's log. */
coord_status tables_refuse_log(const struct storage *storage, const struct storage_entry *entry);

/* Fails if the path is a part of a table: one of its files or KEY=VALUE folders, or Iceberg's data folder. */
coord_status tables_refuse_part(struct table_search *search, const char *path, bool is_directory);

#endif
