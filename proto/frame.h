/* Frames: a 4-byte big-endian length, then one protobuf message. */
#ifndef PROTO_FRAME_H
#define PROTO_FRAME_H

#include <protobuf-c/protobuf-c.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FRAME_HEADER = 4
};

/* The length of the message that follows a header. */
size_t frame_length(const uint8_t header[FRAME_HEADER]);

/* Returns a whole frame for the caller to free, or NULL if memory ran out. The caller checks *size against limits. */
uint8_t *frame_pack(const void *message, size_t *size);

/* Unpacks a message (without its header) within a memory budget in step with `size`. NULL if it is malformed or memory
 * ran out. Strings and enums in it are not yet checked. */
void *frame_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size);

/* A deep copy, or NULL if memory ran out. */
void *frame_copy(const void *message);

/* Frees what frame_unpack or frame_copy returned. Accepts NULL. */
void frame_free(void *message);

#endif
