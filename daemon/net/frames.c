/* A frame is checked in stages (access, length, syntax), and the core sees only those that pass them all. */
#include "daemon/net/frames.h"

#include "daemon/net/access.h"
#include "daemon/net/admin.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct framed_conn {
    struct conn conn;
    struct frame_reader reader;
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

static bool step(struct conn *conn)
{
    struct frame_reader *reader = &((struct framed_conn *)conn)->reader;
    if (!conn->greeted && !frame_reader_has_part(reader)) {
        uint8_t header[FRAME_HEADER];
        if (evbuffer_copyout(conn->in, header, sizeof header) < FRAME_HEADER)
            return false;
        const char *why;
        enum code refusal = access_check(conn, header, &why);
        if (refusal)
            return refuse(conn, refusal, why);
    }
    void *request;
    size_t limit = conn->greeted ? LIMIT_FRAME : LIMIT_GREETING;
    enum frame_result result = frame_read(reader, take_bytes, conn->in, limit, &wire__request__descriptor, &request);
    conn->expected = frame_reader_has_part(reader);
    if (result == FRAME_PENDING)
        return false;
    if (result != FRAME_READY)
        return refuse_frame(conn, result, frame_length(reader->header));
    if (!admin_request(conn, request))
        conn_request(conn, request);
    frame_free(request);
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
