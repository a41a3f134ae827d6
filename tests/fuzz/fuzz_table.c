/* coord-select's tables: one is either refused with a message, or gives rows on which a model has a finite loss. The
 * first byte chooses the options. The functions below stand in for the library, as a job of one rank. */
#include "client/select/table.h"
#include "client/select/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct coord_reader {
    const char *start, *at, *end, *header;
    size_t header_length;
    char *record; /* a block of its own, so that reading past it is caught */
};

static coord_reader input;

int coord_rank(const coord_group *group)
{
    return (void)group, 0;
}

int coord_size(const coord_group *group)
{
    return (void)group, 1;
}

int coord_split_count(const coord_group *group)
{
    return coord_size(group);
}

coord_status coord_allgather(coord_group *group, const void *in, void *out, size_t count, coord_type type)
{
    (void)group;
    memmove(out, in, count * (type == COORD_UINT8 ? 1 : type == COORD_INT32 || type == COORD_FLOAT32 ? 4 : 8));
    return COORD_OK;
}

coord_status coord_allgatherv(coord_group *group, const void *in, void *out, const size_t *counts, coord_type type)
{
    return coord_allgather(group, in, out, *counts, type);
}

coord_status coord_allreduce(coord_group *group, const void *in, void *out, size_t count, coord_type type, coord_op op)
{
    return (void)op, coord_allgather(group, in, out, count, type);
}

coord_status coord_broadcast(coord_group *group, void *buffer, size_t count, coord_type type, int root)
{
    return (void)root, coord_allgather(group, buffer, buffer, count, type);
}

coord_status coord_reader_open(coord_group *group, coord_reader **reader)
{
    (void)group;
    return coord_reader_rewind(*reader = &input);
}

coord_status coord_reader_next(coord_reader *reader, const char **record, size_t *length)
{
    if (reader->at >= reader->end)
        return COORD_END;
    const char *stop = memchr(reader->at, '\n', reader->end - reader->at);
    *length = (stop ? stop : reader->end) - reader->at;
    free(reader->record);
    *record = reader->record = memcpy(allocate(*length, 1), reader->at, *length);
    reader->at += *length + !!stop;
    return COORD_OK;
}

coord_status coord_reader_rewind(coord_reader *reader)
{
    reader->at = reader->start;
    return COORD_OK;
}

coord_status coord_reader_header(coord_reader *reader, const char **header, size_t *length)
{
    *length = reader->header_length;
    return (*header = reader->header) ? COORD_OK : COORD_END;
}

coord_status coord_reader_origin(coord_reader *reader, const char **path, uint64_t *offset, uint64_t *line)
{
    (void)reader, (void)offset;
    *path = "t";
    *line = 1;
    return COORD_OK;
}

void coord_reader_close(coord_reader *reader)
{
    free(reader->record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    const char *text = (const char *)data + 1, *line_end = memchr(text, '\n', size - 1), *words[] = {"2", NULL};
    input = (coord_reader){text, .end = text + size - 1};
    if (*data & 1 && line_end)
        input = (coord_reader){line_end + 1, .end = input.end, .header = text, .header_length = line_end - text};
    struct options options = {.label = "1", .keep = 2, .force.at = words + !(*data & 2), .exclude.at = words + 1};
    options.categorical.at = words + !(*data & 32);
    options.model = *data & 4 ? "logistic" : *data & 8 ? "least-squares" : NULL;
    options.decimal = *data & 16 ? "," : NULL;
    struct table table;
    *complaint = '\0';
    if (table_load(&table, NULL, &options, true)) {
        if (!*complaint || strpbrk(complaint, "\n\x1b"))
            abort();
    } else {
        struct trial trial = {(int32_t[]){0, 1}, table.width > 1 ? 2 : 1, table.rows.count, MODEL_FOLDS};
        if (!isfinite(model_loss(&table.rows, trial, (float[2]){0})))
            abort();
    }
    table_free(&table);
    return 0;
}
