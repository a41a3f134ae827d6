/* A channel goes from dialling through the TLS handshake, if it has one, to open. Frames queue until then. */
#include "client/session/channel.h"

#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/base/tcp.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

enum {
    PROBE_MS = 5000,   /* how soon an idle client draws a reset from a host that has rebooted */
    CUT_OFF_MS = 3000, /* four retransmissions; after that the kernel's own tries grow too rare */
};

enum stage {
    DIALLING,
    SHAKING_HANDS,
    OPEN
};

struct channel {
    int fd;
    SSL *tls;
    enum stage stage;
    bool tls_wants_write;
    bool heard; /* a whole reply has come, so the other end is a daemon */
    uint8_t *output;
    size_t queued, sent;
    struct frame_reader input;
    coord_status input_status; /* of the last read */
};

static coord_status dial(struct channel *channel, const struct address *address, SSL_CTX *tls)
{
    bool local = address->storage.ss_family == AF_UNIX;
    channel->fd = descriptor_open(socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (channel->fd < 0 && errno == EMFILE)
        return fail(COORD_ERR_SYSTEM, "cannot make a socket: %m; raise ulimit -n");
    if (channel->fd < 0)
        return fail(COORD_ERR_DAEMON, "cannot make a socket: %m");
    if (!local)
        tcp_tune(channel->fd, PROBE_MS);
    if (tls && (!(channel->tls = SSL_new(tls)) || !SSL_set_fd(channel->tls, channel->fd)))
        return fail_memory();
    if (tls) {
        SSL_set_mode(channel->tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
        SSL_set_connect_state(channel->tls);
    }
    if (!connect(channel->fd, (const struct sockaddr *)&address->storage, address->length) || errno == EINPROGRESS)
        return COORD_OK;
    if (local && errno == EACCES)
        return fail(COORD_ERR_ACCESS,
                    "%m; a daemon with a key opens its socket to its own group only; give the address of its TCP port");
    return fail(errno == EAGAIN ? COORD_ERR_TIMEOUT : COORD_ERR_DAEMON, "%m");
}

coord_status channel_open(const struct address *address, SSL_CTX *tls, struct channel **channel)
{
    *channel = calloc(1, sizeof **channel);
    if (!*channel)
        return fail_memory();
    coord_status status = dial(*channel, address, tls);
    if (status) {
        channel_close(*channel);
        *channel = NULL;
    }
    return status;
}

void channel_close(struct channel *channel)
{
    if (!channel)
        return;
    SSL_free(channel->tls);
    descriptor_close(channel->fd);
    free(channel->output);
    frame_reader_clear(&channel->input);
    free(channel);
}

static coord_status closed(void)
{
    return fail(COORD_ERR_DAEMON, "it closed the connection");
}

/* Makes sense of what an OpenSSL call returned. Having to wait is no error. */
static coord_status tls_outcome(struct channel *channel, int result)
{
    int kind = SSL_get_error(channel->tls, result);
    channel->tls_wants_write = kind == SSL_ERROR_WANT_WRITE;
    if (kind == SSL_ERROR_NONE || kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
        return COORD_OK;
    int reason = ERR_GET_REASON(ERR_peek_error());
    ERR_clear_error();
    if (kind != SSL_ERROR_SSL || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING || channel->stage == OPEN)
        return closed();
    if (reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_PACKET_LENGTH_TOO_LONG)
        return fail(COORD_ERR_ACCESS, "it has no key, but we were given one; set its key_file or unset COORD_KEY_FILE");
    return fail(COORD_ERR_ACCESS, "its key is not ours; COORD_KEY_FILE must name a copy of the daemon's key, or a "
                                  "user's key as it was made from that");
}

/* A dial to an unused local port can be given that same port as its own, and would then keep the daemon from it. */
static bool is_connected_to_itself(const struct channel *channel)
{
    struct address ours, theirs = {.length = sizeof theirs.storage};
    channel_origin(channel, &ours);
    return !getpeername(channel->fd, (struct sockaddr *)&theirs.storage, &theirs.length) &&
           ours.length == theirs.length && !memcmp(&ours.storage, &theirs.storage, ours.length);
}

static coord_status establish(struct channel *channel)
{
    if (channel->stage == DIALLING) {
        if (poll(&(struct pollfd){channel->fd, POLLOUT, 0}, 1, 0) <= 0)
            return COORD_OK;
        int error = 0;
        getsockopt(channel->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        if (error || is_connected_to_itself(channel)) {
            setsockopt(channel->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
            errno = error ? error : ECONNREFUSED;
            return fail(COORD_ERR_DAEMON, "%m");
        }
        channel->stage = channel->tls ? SHAKING_HANDS : OPEN;
    }
    if (channel->stage != SHAKING_HANDS)
        return COORD_OK;
    int result = SSL_do_handshake(channel->tls);
    if (result == 1)
        channel->stage = OPEN;
    return tls_outcome(channel, result);
}

/* Sends or receives some bytes; *moved is 0 if that would block. */
static coord_status transfer(struct channel *channel, bool sending, uint8_t *data, size_t size, size_t *moved)
{
    *moved = 0;
    if (channel->tls)
        return tls_outcome(channel, sending ? SSL_write_ex(channel->tls, data, size, moved)
                                            : SSL_read_ex(channel->tls, data, size, moved));
    ssize_t count = sending ? send(channel->fd, data, size, MSG_NOSIGNAL) : recv(channel->fd, data, size, 0);
    if (count > 0)
        *moved = (size_t)count;
    return count > 0 || (count < 0 && errno == EAGAIN) ? COORD_OK : closed();
}

coord_status channel_queue(struct channel *channel, const uint8_t *frame, size_t size)
{
    uint8_t *output = realloc(channel->output, channel->queued + size);
    if (!output)
        return fail_memory();
    memcpy(output + channel->queued, frame, size);
    channel->output = output;
    channel->queued += size;
    return COORD_OK;
}

coord_status channel_flush(struct channel *channel)
{
    coord_status status = establish(channel);
    for (size_t moved = 1; !status && moved && channel->stage == OPEN && channel->sent < channel->queued;) {
        status = transfer(channel, true, channel->output + channel->sent, channel->queued - channel->sent, &moved);
        channel->sent += moved;
    }
    if (channel->sent == channel->queued) {
        free(channel->output);
        channel->output = NULL;
        channel->sent = channel->queued = 0;
    }
    return status;
}

static ssize_t receive_part(void *context, void *to, size_t size)
{
    struct channel *channel = context;
    size_t moved;
    channel->input_status = transfer(channel, false, to, size, &moved);
    return channel->input_status ? -1 : (ssize_t)moved;
}

coord_status channel_receive(struct channel *channel, Wire__Reply **reply)
{
    *reply = NULL;
    if (channel->stage != OPEN)
        return COORD_OK;
    void *message;
    size_t limit = channel->heard ? LIMIT_FRAME : LIMIT_GREETING;
    switch (frame_read(&channel->input, receive_part, channel, limit, &wire__reply__descriptor, &message)) {
    case FRAME_READY:
        channel->heard = true;
        *reply = message;
        return COORD_OK;
    case FRAME_PENDING:
    case FRAME_ENDED:
        return channel->input_status;
    case FRAME_NO_MEMORY:
        return fail_memory();
    default:
        return fail(COORD_ERR_PROTOCOL, "what answers there does not speak coordinatord's protocol; check the port");
    }
}

struct pollfd channel_poll(const struct channel *channel)
{
    bool writing =
        channel->stage == DIALLING || channel->tls_wants_write || (channel->stage == OPEN && channel->queued);
    return (struct pollfd){channel->fd, POLLIN | (writing ? POLLOUT : 0), 0};
}

bool channel_is_dialling(const struct channel *channel)
{
    return channel->stage == DIALLING;
}

bool channel_is_backed_up(const struct channel *channel)
{
    return channel->queued > 0;
}

bool channel_is_cut_off(const struct channel *channel)
{
    return tcp_is_silent(channel->fd, CUT_OFF_MS);
}

void channel_origin(const struct channel *channel, struct address *ours)
{
    *ours = (struct address){.length = sizeof ours->storage};
    getsockname(channel->fd, (struct sockaddr *)&ours->storage, &ours->length);
}
