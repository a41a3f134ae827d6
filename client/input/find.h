/* The two ways to name input: paths, which are looked up here, and a manifest, which is taken at its word. */
#ifndef CLIENT_INPUT_FIND_H
#define CLIENT_INPUT_FIND_H

#include "client/input/format.h"
#include "client/input/piece.h"

/* Adds each file under the paths once, with its size and time: in the order named, and by bytes within a directory. */
coord_status find_files(const ProtobufCBinaryData *paths, size_t count, struct pieces *files);

/* Fills an empty list with a manifest's files and blocks, in the order named. Clear it also after a failure.
 */
coord_status manifest_read(const char *path, const struct dialect *dialect, struct pieces *pieces);

#endif
