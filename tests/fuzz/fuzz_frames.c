/* Frames from several clients, into the real core. Random bytes seldom make a request that the core acts on, so most
 * steps are choices from which one is built by walking the schema; a request added there is fuzzed by itself. */
#include "daemon/net/frames.h"
#include "proto/frame.h"
#include "tests/fuzz/rig.h"

#include <arpa/inet.h>

struct choices {
    const uint8_t *next, *end;
};

static const char *const TEXTS[] = {"0123456789abcdef",
                                    "a",
                                    "b",
                                    "lines",
                                    "csv",
                                    "/a/b",
                                    "7",
                                    "\x1b\xff",
                                    "127.0.0.1",
                                    "another 16 bytes",
                                    "a third token..!",
                                    "and a fourth one",
                                    "8 bytes."};
static const uint64_t EDGES[] = {65536,     65537,     1000000, INT32_MAX, UINT32_MAX, UINT64_C(1) << 40,
                                 INT64_MAX, UINT64_MAX};
#define PICK(list, choice) (list)[(choice) % (sizeof(list) / sizeof *(list))]

static unsigned choose(struct choices *choices)
{
    return choices->next < choices->end ? *choices->next++ : 0;
}

static void add_varint(struct evbuffer *out, uint64_t value)
{
    do
        evbuffer_add(out, &(uint8_t){(value & 0x7f) | (value > 0x7f) << 7}, 1);
    while (value >>= 7);
}

static void add_message(struct evbuffer *out, const ProtobufCMessageDescriptor *type, struct choices *choices);

static void add_field(struct evbuffer *out, const ProtobufCFieldDescriptor *field, struct choices *choices)
{
    ProtobufCType type = field->type;
    if (type == PROTOBUF_C_TYPE_MESSAGE || type == PROTOBUF_C_TYPE_STRING || type == PROTOBUF_C_TYPE_BYTES) {
        struct evbuffer *body = evbuffer_new();
        if (type == PROTOBUF_C_TYPE_MESSAGE)
            add_message(body, field->descriptor, choices);
        else
            evbuffer_add_printf(body, "%s", PICK(TEXTS, choose(choices)));
        add_varint(out, field->id << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
        add_varint(out, evbuffer_get_length(body));
        evbuffer_add_buffer(out, body);
        evbuffer_free(body);
        return;
    }
    unsigned choice = choose(choices);
    uint64_t value = choice < 0xc0 ? (choice + 1) % 4 : choice < 0xe0 ? choice : PICK(EDGES, choice);
    bool fixed = type == PROTOBUF_C_TYPE_FIXED64 || type == PROTOBUF_C_TYPE_SFIXED64 || type == PROTOBUF_C_TYPE_DOUBLE;
    add_varint(out, field->id << 3 | (fixed ? PROTOBUF_C_WIRE_TYPE_64BIT : PROTOBUF_C_WIRE_TYPE_VARINT));
    if (fixed)
        evbuffer_add(out, &value, sizeof value);
    else
        add_varint(out, value);
}

/* One choice picks the member of a oneof, one says whether another message or text is there, and one how often a field
 * repeats. Once the choices have run out, messages are there, texts are tokens and numbers are 1. */
static void add_message(struct evbuffer *out, const ProtobufCMessageDescriptor *type, struct choices *choices)
{
    unsigned member = type->n_fields ? choose(choices) % type->n_fields : 0;
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        unsigned count = 1;
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            count = i == member;
        else if (field->label == PROTOBUF_C_LABEL_REPEATED)
            count = choose(choices) % 4;
        else if (field->type >= PROTOBUF_C_TYPE_STRING)
            count = choose(choices) % 2 == 0;
        while (count--)
            add_field(out, field, choices);
    }
}

/* Most of the core lies behind a job that has formed, and no walk makes several joins agree. */
static void add_join(struct evbuffer *out, unsigned kind, struct choices *choices)
{
    Wire__InputSpec input = WIRE__INPUT_SPEC__INIT;
    input.n_paths = input.tasks = input.max_record = 1;
    input.paths = &(ProtobufCBinaryData){2, (uint8_t *)"/a"};
    input.format = "lines";
    Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    spec.on_failure = kind % 3;
    spec.max_restarts = 2;
    spec.input = kind % 4 ? NULL : &input;
    Wire__JobRef job = WIRE__JOB_REF__INIT;
    job.name = "a";
    Wire__Identity identity = WIRE__IDENTITY__INIT;
    uint8_t token[TOKEN_SIZE] = {choose(choices)};
    identity.token = (ProtobufCBinaryData){sizeof token, token};
    identity.host = token[0] % 2 ? "a" : "b";
    Wire__Join join = WIRE__JOIN__INIT;
    join.job = &job;
    join.spec = &spec;
    join.identity = &identity;
    join.endpoint = &(Wire__Endpoint)WIRE__ENDPOINT__INIT;
    join.rank = -1;
    join.size = 1 + kind / 12 % 3;
    join.timeout_ms = 60000;
    join.generation = choose(choices) / 64;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = 1;
    request.body_case = WIRE__REQUEST__BODY_JOIN;
    request.join = &join;
    uint8_t packed[LIMIT_GREETING];
    evbuffer_add(out, packed, wire__request__pack(&request, packed));
}

static void send_frame(int fd, bool first, const uint8_t *bytes, size_t size)
{
    static const uint8_t hello[] = {0, 0, 0, 4, 0x12, 2, 0x08, PROTOCOL_VERSION};
    if (first)
        rig_send(fd, hello, sizeof hello);
    struct evbuffer *body = evbuffer_new();
    struct choices choices = {bytes, bytes + size};
    unsigned kind = choose(&choices);
    if (kind >= 0xf0)
        evbuffer_add(body, bytes + 1, size - 1);
    else if (kind >= 0xa0)
        add_join(body, kind, &choices);
    else
        add_message(body, &wire__request__descriptor, &choices);
    evbuffer_prepend(body, &(uint32_t){htonl(evbuffer_get_length(body))}, FRAME_HEADER);
    rig_send(fd, evbuffer_pullup(body, -1), evbuffer_get_length(body));
    evbuffer_free(body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rig_run(&FRAMES_PROTOCOL, send_frame, data, size);
    return 0;
}
