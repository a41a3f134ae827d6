/* A frame is checked in stages (access, length, syntax), and the core sees only those that pass them all. */
#include "daemon/net/frames.h"

#include "daemon/net/access.h"
#include "daemon/net/admin.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    COPIES = 3,               /* of a large request while it is served: as it came, unpacked, and as a record */
    LEAST_UNPACKED = 1 << 20, /* memory that a request may take in a full daemon; enough for any heartbeat */
    ID_SIZE = 11,             /* a request's first field: its tag, and a number of up to ten bytes */
};

struct framed_conn {
    struct conn conn;
    struct frame_reader reader;
    uint64_t id;    /* of the large request that is being read */
    size_t length;  /* of that request */
    size_t to_skip; /* what is left of a frame that was refused */
};

static void send_reply(void *connection, const Wire__Reply *reply)
{
    size_t size = 0;
    uint8_t *frame = frame_pack(reply, &size);
    conn_send(connection, frame, size);
    free(frame);
}

/* Returns false, for `step`. */
static bool refuse(struct conn *conn, enum code code, const char *message)
{
    conn_refuse(conn, 0, code, message);
    conn_turn_away(conn, message);
    return false;
}

static ssize_t take_bytes(void *buffer, void *to, size_t size)
{
    return evbuffer_remove(buffer, to, size);
}

static bool refuse_frame(struct conn *conn, enum frame_result result, size_t length)
{
    char message[LIMIT_MESSAGE];
    if (result == FRAME_TOO_LONG) {
        snprintf(message, sizeof message, "a frame of %zu bytes is past the limit of %s", length,
                 conn->greeted ? "16 MiB" : "4 KiB for a greeting; this port speaks coordinatord's own protocol");
        return refuse(conn, CODE_LIMIT, message);
    }
    if (result == FRAME_NO_MEMORY)
        return refuse(conn, CODE_DAEMON, "the daemon has no memory for the request");
    return refuse(conn, CODE_PROTOCOL, "a frame is not a request of coordinatord's protocol");
}

/* The id of a request that starts with these bytes; 0 if it does not come first. */
static uint64_t id_at_start(const uint8_t bytes[ID_SIZE])
{
    size_t last = 1;
    while (last < ID_SIZE - 1 && bytes[last] & 0x80)
        last++;
    Wire__Request *start = frame_unpack(&wire__request__descriptor, bytes, last + 1);
    uint64_t id = start ? start->id : 0;
    frame_free(start);
    return id;
}

/* The connection stays open, or its client would send the same again on the next. */
static void refuse_for_budget(struct framed_conn *framed, const char *why)
{
    char message[LIMIT_MESSAGE] = "";
    text_append(message, sizeof message, "a request of %zu KiB takes too much memory to serve: %s",
                howmany(framed->length, 1024), why);
    if (framed->id)
        conn_refuse(&framed->conn, framed->id, CODE_LIMIT, message);
}

/* Its real need is not known, since unpacking stopped short. Claiming just more than the room names the limit. */
static void refuse_too_costly(struct framed_conn *framed)
{
    struct conn *conn = &framed->conn;
    char why[LIMIT_MESSAGE] = "";
    conn_reserve(conn, conn->message_memory + conn_memory_room(conn) + LEAST_UNPACKED, why);
    refuse_for_budget(framed, why);
}

/* Claims memory for the next frame, or has it skipped. False if too little of it has come to tell. */
static bool admit_frame(struct framed_conn *framed)
{
    struct conn *conn = &framed->conn;
    uint8_t start[FRAME_HEADER + ID_SIZE];
    ssize_t count = evbuffer_copyout(conn->in, start, sizeof start);
    if (count < FRAME_HEADER)
        return false;
    size_t length = frame_length(start);
    if (length <= CORE_FREE_BUFFER || length > LIMIT_FRAME)
        return true;
    if (count < (ssize_t)sizeof start)
        return false;
    framed->length = length;
    framed->id = id_at_start(start + FRAME_HEADER);
    bool has_come_whole = evbuffer_get_length(conn->in) >= FRAME_HEADER + length;
    char why[LIMIT_MESSAGE];
    if (has_come_whole)
        return true;
    /* Only one request is served at a time, so the room for its copies is not held while it comes. */
    if (conn_reserve(conn, COPIES * length, why)) {
        conn_reserve(conn, length, why);
    } else {
        refuse_for_budget(framed, why);
        framed->to_skip = FRAME_HEADER + length;
    }
    return true;
}

static bool skip_frame(struct framed_conn *framed)
{
    size_t count = MIN(framed->to_skip, evbuffer_get_length(framed->conn.in));
    evbuffer_drain(framed->conn.in, count);
    framed->to_skip -= count;
    framed->conn.expected = framed->to_skip > 0;
    return !framed->to_skip;
}

static bool admit_stranger(struct conn *conn)
{
    uint8_t header[FRAME_HEADER];
    if (evbuffer_copyout(conn->in, header, sizeof header) < FRAME_HEADER)
        return false;
    const char *why;
    enum code refusal = access_check(conn, header, &why);
    return !refusal || refuse(conn, refusal, why);
}

static void serve(struct conn *conn, const Wire__Request *request)
{
    if (!admin_request(conn, request))
        conn_request(conn, request);
}

static bool step(struct conn *conn)
{
    struct framed_conn *framed = (struct framed_conn *)conn;
    struct frame_reader *reader = &framed->reader;
    bool is_between_frames = !frame_reader_has_part(reader) && !framed->to_skip;
    if (is_between_frames && !(conn->greeted ? admit_frame(framed) : admit_stranger(conn)))
        return false;
    if (framed->to_skip)
        return skip_frame(framed);
    void *request;
    size_t limit = conn->greeted ? LIMIT_FRAME : LIMIT_GREETING;
    /* Half the room, for malloc's overhead and for the copy that the core may keep. */
    uint64_t room = conn_memory_room(conn) / 2;
    reader->most_memory = conn->message_memory + MAX(room, LEAST_UNPACKED);
    enum frame_result result = frame_read(reader, take_bytes, conn->in, limit, &wire__request__descriptor, &request);
    conn->expected = frame_reader_has_part(reader);
    if (result == FRAME_PENDING)
        return false;
    if (result == FRAME_READY)
        serve(conn, request);
    else if (result == FRAME_TOO_COSTLY)
        refuse_too_costly(framed);
    else
        return refuse_frame(conn, result, frame_length(reader->header));
    frame_free(request);
    if (conn->message_memory)
        conn_reserve(conn, 0, (char[LIMIT_MESSAGE]){0});
    return true;
}

/* Each held answer becomes an error. A welcome promises nothing, so it is sent: a client reads no answer before it. */
static void retract(struct conn *conn, struct evbuffer *held, const char *why)
{
    struct frame_reader reader = {0};
    void *message;
    while (frame_read(&reader, take_bytes, held, SIZE_MAX, &wire__reply__descriptor, &message) == FRAME_READY) {
        const Wire__Reply *reply = message;
        if (reply->body_case == WIRE__REPLY__BODY_WELCOME)
            send_reply(conn, reply);
        else if (reply->id)
            conn_refuse(conn, reply->id, CODE_DAEMON, why);
        frame_free(message);
    }
    frame_reader_clear(&reader);
}

static void closed(struct conn *conn)
{
    admin_forget(conn);
    frame_reader_clear(&((struct framed_conn *)conn)->reader);
}

const struct protocol FRAMES_PROTOCOL = {
    .kind = CORE_NATIVE,
    .size = sizeof(struct framed_conn),
    .keyed = true,
    .step = step,
    .reply = send_reply,
    .retract = retract,
    .closed = closed,
};
