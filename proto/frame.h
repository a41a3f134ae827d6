/* Frames: a 4-byte big-endian length, then one protobuf message. */
#ifndef PROTO_FRAME_H
#define PROTO_FRAME_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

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

/* Puts frames together from a stream that gives them in pieces. All zero is a reader before its first byte. */
struct frame_reader {
    uint8_t header[FRAME_HEADER];
    uint8_t *body;      /* NULL while the header is being read */
    size_t filled;      /* of the header, or of the body */
    size_t most_memory; /* that unpacking the next frame may take; 0 for no limit of the caller's */
};

/* Gives up to `size` bytes. Returns their number, which is 0 if there are none for now, or -1 if the stream has ended.
 */
typedef ssize_t frame_source(void *context, void *to, size_t size);

/* After any but the first three, the stream is of no further use. */
enum frame_result {
    FRAME_READY,
    FRAME_PENDING,
    FRAME_TOO_COSTLY, /* for most_memory; the frame has been dropped */
    FRAME_ENDED,
    FRAME_TOO_LONG,
    FRAME_MALFORMED,
    FRAME_NO_MEMORY
};

/* Reads no further than the end of the next frame, whose message may have up to `limit` bytes. With FRAME_READY the
 * caller frees *message with frame_free; otherwise it is NULL. */
enum frame_result frame_read(struct frame_reader *reader, frame_source *source, void *context, size_t limit,
                             const ProtobufCMessageDescriptor *type, void **message);

static inline bool frame_reader_has_part(const struct frame_reader *reader)
{
    return reader->body || reader->filled;
}

/* Drops the part of a frame that has been read. */
void frame_reader_clear(struct frame_reader *reader);

/* A deep copy, or NULL if memory ran out. */
void *frame_copy(const void *message);

/* About how much memory a copy takes, and no less. Accepts NULL. */
size_t frame_memory(const void *message);

/* Frees what frame_unpack or frame_copy returned. Accepts NULL. */
void frame_free(void *message);

#endif
