#include "client/input/row_groups.h"

#include "client/base/error.h"
#include "client/input/format.h"

#include <stdio.h>
#include <stdlib.h>

const struct format format_parquet = {.name = "parquet", .terminator = "", .entry = ENTER_AT_ROW_GROUP};

/* ---- Listing ---- */

struct description {
    const struct pieces *files;
    struct pieces *groups;
    ProtobufCBinaryData *schema;
    coord_status status;
};

static coord_status add_groups(struct description *description, const coord_row_group *groups, size_t count)
{
    coord_status status = COORD_OK;
    uint64_t first_row = 0;
    for (size_t i = 0; !status && i < count; i++) {
        const coord_row_group *group = &groups[i];
        if (group->file >= description->files->count || (i && group->file < group[-1].file) || !group->rows ||
            group->rows > LIMIT_INPUT_BYTES || !group->stored_size || !group->row_size)
            return fail(COORD_ERR_INPUT, "the source describes row groups that are empty or out of order");
        struct piece piece = description->files->at[group->file];
        piece.continues = i && group->file == group[-1].file;
        piece.offset = first_row = piece.continues ? first_row + group[-1].rows : 0;
        piece.length = group->stored_size;
        piece.rows = group->rows;
        piece.row_size = group->row_size;
        piece.whole = true;
        status = pieces_add(description->groups, piece);
    }
    return status;
}

static coord_status copy_schema(ProtobufCBinaryData *copy, const void *schema, size_t size)
{
    if (size > LIMIT_HEADER)
        return fail(COORD_ERR_LIMIT, "the table's schema is past the limit of %d bytes", LIMIT_HEADER);
    if (copy->data)
        return fail(COORD_ERR_INPUT, "the source describes the table twice");
    *copy = (ProtobufCBinaryData){size, malloc(size + 1)};
    if (!copy->data)
        return fail_memory();
    if (size)
        memcpy(copy->data, schema, size);
    return COORD_OK;
}

static void take_table(void *context, const void *schema, size_t schema_size, const coord_row_group *groups,
                       size_t count)
{
    struct description *description = context;
    if (!description->status)
        description->status = copy_schema(description->schema, schema, schema_size);
    if (!description->status)
        description->status = add_groups(description, groups, count);
}

static coord_status describe(const coord_source *source, const Wire__InputSpec *spec, struct description *description)
{
    const struct pieces *files = description->files;
    coord_entry *entries = calloc(files->count, sizeof *entries);
    char **inputs = calloc(spec->n_paths + 1, sizeof *inputs);
    bool has_memory = entries && inputs;
    for (size_t i = 0; has_memory && i < spec->n_paths; i++)
        has_memory = (inputs[i] = strndup((const char *)spec->paths[i].data, spec->paths[i].len)) != NULL;
    for (size_t i = 0; has_memory && i < files->count; i++)
        entries[i] = (coord_entry){files->at[i].path, row_group_version(&files->at[i]), files->at[i].size, 0};
    char why[COORD_SOURCE_ERROR] = "";
    coord_status status = has_memory ? source->describe_parquet(source->context, (const char *const *)inputs, entries,
                                                                files->count, take_table, description, why)
                                     : fail_memory();
    for (size_t i = 0; inputs && inputs[i]; i++)
        free(inputs[i]);
    free(inputs);
    free(entries);
    if (!has_memory || description->status)
        return has_memory ? description->status : status;
    return status ? fail(status == COORD_ERR_INTERRUPTED ? status : COORD_ERR_INPUT, "%.*s", (int)sizeof why, why)
                  : COORD_OK;
}

coord_status row_groups_list(const struct storage *storage, const Wire__InputSpec *spec, const struct pieces *files,
                             struct pieces *groups, ProtobufCBinaryData *schema)
{
    const coord_source *source = storage->source;
    if (!source || source->struct_size <= offsetof(coord_source, describe_parquet) || !source->describe_parquet)
        return fail(COORD_ERR_INPUT, "this program cannot read --format parquet; use a Python worker with pyarrow, or "
                                     "in C give coord_options.source a describe_parquet function");
    if (!files->count)
        return COORD_OK;
    return describe(source, spec, &(struct description){files, groups, schema, COORD_OK});
}

/* ---- Reading ---- */

coord_status row_group_check(const struct piece *group)
{
    if (path_is_url(group->path))
        return COORD_OK;
    struct stored_file stored = {0};
    coord_status status = storage_open(&(struct storage){0}, group, &stored);
    storage_close(&stored);
    return status;
}
