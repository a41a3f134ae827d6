#include "proto/frame.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

/* Our densest honest messages, lists of small submessages, unpack to some 30 times their size. Only small frames get
 * that much: unknown fields cost 44 times theirs, and a full frame of them must not take 700 MiB. */
enum {
    BUDGET_BASE = 64 << 10,
    BUDGET_FACTOR = 64,
    BUDGET_MAX = 128 << 20,
    BLOCK_OVERHEAD = 32 /* the most that malloc adds */
};

struct unpacking {
    size_t left;
    bool ran_out;
};

static void *budget_alloc(void *context, size_t size)
{
    struct unpacking *unpacking = context;
    unpacking->ran_out = size > unpacking->left;
    if (unpacking->ran_out)
        return NULL;
    unpacking->left -= size;
    return malloc(size ? size : 1);
}

static void budget_free(void *context, void *pointer)
{
    (void)context;
    free(pointer);
}

size_t frame_length(const uint8_t header[FRAME_HEADER])
{
    uint32_t length;
    memcpy(&length, header, sizeof length);
    return ntohl(length);
}

uint8_t *frame_pack(const void *message, size_t *size)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    uint8_t *frame = malloc(FRAME_HEADER + length);
    if (!frame)
        return NULL;
    uint32_t header = htonl((uint32_t)length);
    memcpy(frame, &header, sizeof header);
    *size = FRAME_HEADER + protobuf_c_message_pack(message, frame + FRAME_HEADER);
    return frame;
}

/* `most_memory` is 0 for no limit but the one that follows from `size`. */
static enum frame_result unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size,
                                size_t most_memory, void **message)
{
    size_t plausible = size > BUDGET_MAX / BUDGET_FACTOR ? BUDGET_MAX : BUDGET_BASE + size * BUDGET_FACTOR;
    bool is_short_of_memory = most_memory && most_memory < plausible;
    struct unpacking unpacking = {.left = is_short_of_memory ? most_memory : plausible};
    ProtobufCAllocator allocator = {budget_alloc, budget_free, &unpacking};
    if ((*message = protobuf_c_message_unpack(type, &allocator, size, data)))
        return FRAME_READY;
    return unpacking.ran_out && is_short_of_memory ? FRAME_TOO_COSTLY : FRAME_MALFORMED;
}

void *frame_unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size)
{
    void *message;
    unpack(type, data, size, 0, &message);
    return message;
}

static enum frame_result fill(struct frame_reader *reader, frame_source *source, void *context, uint8_t *part,
                              size_t size)
{
    while (reader->filled < size) {
        ssize_t got = source(context, part + reader->filled, size - reader->filled);
        if (got <= 0)
            return got < 0 ? FRAME_ENDED : FRAME_PENDING;
        reader->filled += got;
    }
    return FRAME_READY;
}

static enum frame_result read_header(struct frame_reader *reader, frame_source *source, void *context, size_t limit)
{
    enum frame_result result = fill(reader, source, context, reader->header, FRAME_HEADER);
    if (result != FRAME_READY)
        return result;
    size_t length = frame_length(reader->header);
    if (length > limit)
        return FRAME_TOO_LONG;
    if (!(reader->body = malloc(length ? length : 1)))
        return FRAME_NO_MEMORY;
    reader->filled = 0;
    return FRAME_READY;
}

enum frame_result frame_read(struct frame_reader *reader, frame_source *source, void *context, size_t limit,
                             const ProtobufCMessageDescriptor *type, void **message)
{
    *message = NULL;
    enum frame_result result = reader->body ? FRAME_READY : read_header(reader, source, context, limit);
    if (result == FRAME_READY)
        result = fill(reader, source, context, reader->body, frame_length(reader->header));
    if (result != FRAME_READY)
        return result;
    result = unpack(type, reader->body, reader->filled, reader->most_memory, message);
    frame_reader_clear(reader);
    return result;
}

void frame_reader_clear(struct frame_reader *reader)
{
    free(reader->body);
    *reader = (struct frame_reader){0};
}

void *frame_copy(const void *message)
{
    size_t size;
    uint8_t *frame = frame_pack(message, &size);
    if (!frame)
        return NULL;
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    void *copy = protobuf_c_message_unpack(type, NULL, size - FRAME_HEADER, frame + FRAME_HEADER);
    free(frame);
    return copy;
}

void frame_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

/* Of a string, of bytes or of a message that lies at `value`; 0 for a number. */
static size_t value_memory(ProtobufCType type, const void *value)
{
    if (type == PROTOBUF_C_TYPE_MESSAGE)
        return frame_memory(*(void *const *)value);
    if (type == PROTOBUF_C_TYPE_BYTES)
        return ((const ProtobufCBinaryData *)value)->len + BLOCK_OVERHEAD;
    const char *text = type == PROTOBUF_C_TYPE_STRING ? *(char *const *)value : NULL;
    return text && text != protobuf_c_empty_string ? strlen(text) + BLOCK_OVERHEAD : 0;
}

static size_t field_memory(const char *message, const ProtobufCFieldDescriptor *field)
{
    const void *value = message + field->offset, *quantifier = message + field->quantifier_offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id)
        return 0;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return value_memory(field->type, value);
    size_t count = *(const size_t *)quantifier;
    size_t width = field->type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData) : sizeof(void *);
    size_t memory = count ? count * sizeof(ProtobufCBinaryData) + BLOCK_OVERHEAD : 0;
    bool holds_numbers = field->type < PROTOBUF_C_TYPE_STRING;
    for (size_t i = 0; !holds_numbers && i < count; i++)
        memory += value_memory(field->type, *(char *const *)value + i * width);
    return memory;
}

size_t frame_memory(const void *message)
{
    const ProtobufCMessage *base = message;
    if (!base)
        return 0;
    size_t memory = base->descriptor->sizeof_message + BLOCK_OVERHEAD;
    for (unsigned i = 0; i < base->descriptor->n_fields; i++)
        memory += field_memory(message, &base->descriptor->fields[i]);
    for (unsigned i = 0; i < base->n_unknown_fields; i++)
        memory += sizeof *base->unknown_fields + base->unknown_fields[i].len + BLOCK_OVERHEAD;
    return memory;
}
