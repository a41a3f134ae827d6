#include "client/input/piece.h"

#include "client/base/error.h"

#include <stdlib.h>
#include <string.h>

coord_status pieces_add(struct pieces *pieces, struct piece piece)
{
    if (pieces->count == pieces->capacity) {
        size_t capacity = 2 * pieces->capacity + 16;
        struct piece *grown = reallocarray(pieces->at, capacity, sizeof *grown);
        if (!grown)
            return fail_memory();
        pieces->at = grown;
        pieces->capacity = capacity;
    }
    size_t path_size = strlen(piece.path) + 1, hosts_size = piece.hosts ? strlen(piece.hosts) + 1 : 0;
    size_t version_size = piece.version && *piece.version ? strlen(piece.version) + 1 : 0;
    char *strings = malloc(path_size + hosts_size + version_size);
    if (!strings)
        return fail_memory();
    piece.path = memcpy(strings, piece.path, path_size);
    if (piece.hosts)
        piece.hosts = memcpy(strings + path_size, piece.hosts, hosts_size);
    piece.version = version_size ? memcpy(strings + path_size + hosts_size, piece.version, version_size) : NULL;
    pieces->at[pieces->count++] = piece;
    return COORD_OK;
}

size_t piece_to_wire(const struct piece *piece, Wire__Piece *wire, char **hosts, char *names)
{
    wire__piece__init(wire);
    wire->path = (ProtobufCBinaryData){strlen(piece->path), (uint8_t *)piece->path};
    if (piece->version)
        wire->version = (char *)piece->version;
    wire->size = piece->size;
    wire->modified_ns = piece->modified_ns;
    wire->checksum = piece->checksum;
    wire->sampled_ns = piece->sampled_ns;
    wire->spread_checksum = piece->spread_checksum;
    wire->spread_blocks = piece->spread_blocks;
    wire->offset = piece->offset;
    wire->length = piece->length;
    wire->position = piece->position;
    wire->rows = piece->rows;
    wire->row_size = piece->row_size;
    wire->whole = piece->whole;
    wire->continues = piece->continues;
    wire->aligned = piece->aligned;
    wire->only = piece->only;
    wire->hosts = hosts;
    size_t names_size = piece->hosts ? strlen(piece->hosts) + 1 : 0;
    for (char *rest = piece->hosts ? memcpy(names, piece->hosts, names_size) : NULL; rest;)
        hosts[wire->n_hosts++] = strsep(&rest, ",");
    return names_size;
}

void pieces_clear(struct pieces *pieces)
{
    for (size_t i = 0; i < pieces->count; i++)
        free(pieces->at[i].path);
    free(pieces->at);
    *pieces = (struct pieces){0};
}
