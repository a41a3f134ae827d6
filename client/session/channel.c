/* A channel goes from dialling through the TLS handshake, if it has one, to open. Frames queue until then. */
#include "client/session/channel.h"

#include "client/base/error.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    KEEPALIVE_SECONDS = 5,   /* how soon an idle client draws a reset from a host that has rebooted */
    KEEPALIVE_PROBES = 127,  /* the kernel's maximum: we probe for a reset, and do not want to give up */
    CUT_OFF_RETRANSMITS = 4, /* three seconds, at the kernel's shortest timeout of 200 ms doubled each time */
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
    uint8_t header[FRAME_HEADER];
    uint8_t *body; /* NULL while the header is being read */
    size_t received;
};

static void tune_tcp(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){KEEPALIVE_PROBES}, sizeof(int));
}

static coord_status dial(struct channel *channel, const struct address *address, SSL_CTX *tls)
{
    bool local = address->storage.ss_family == AF_UNIX;
    channel->fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (channel->fd < 0)
        return fail(COORD_ERR_DAEMON, "cannot make a socket: %m");
    if (!local)
        tune_tcp(channel->fd);
    if (tls && (!(channel->tls = SSL_new(tls)) || !SSL_set_fd(channel->tls, channel->fd)))
        return fail_memory();
    if (tls) {
        SSL_set_mode(channel->tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
        SSL_set_connect_state(channel->tls);
    }
    if (!connect(channel->fd, (const struct sockaddr *)&address->storage, address->length) || errno == EINPROGRESS)
        return COORD_OK;
    if (local && errno == EACCES)
        return fail(COORD_ERR_ACCESS, "%m; a daemon with a key opens its socket to its own group only");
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
    if (channel->fd >= 0) {
        shutdown(channel->fd, SHUT_RDWR); /* a forked child may hold the descriptor too */
        close(channel->fd);
    }
    free(channel->output);
    free(channel->body);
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
    return fail(COORD_ERR_ACCESS, "its key is not ours; COORD_KEY_FILE must name a copy of the daemon's key");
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

static coord_status gibberish(void)
{
    return fail(COORD_ERR_PROTOCOL, "what answers there does not speak coordinatord's protocol; check the port");
}

static coord_status start_body(struct channel *channel)
{
    size_t length = frame_length(channel->header);
    if (!length || length > (channel->heard ? LIMIT_FRAME : LIMIT_GREETING))
        return gibberish();
    channel->body = malloc(length);
    channel->received = 0;
    return channel->body ? COORD_OK : fail_memory();
}

static coord_status finish_body(struct channel *channel, Wire__Reply **reply)
{
    *reply = frame_unpack(&wire__reply__descriptor, channel->body, channel->received);
    free(channel->body);
    channel->body = NULL;
    channel->received = 0;
    channel->heard = true;
    return *reply ? COORD_OK : gibberish();
}

coord_status channel_receive(struct channel *channel, Wire__Reply **reply)
{
    *reply = NULL;
    coord_status status = COORD_OK;
    for (size_t moved = 1; !status && moved && !*reply && channel->stage == OPEN;) {
        uint8_t *part = channel->body ? channel->body : channel->header;
        size_t size = channel->body ? frame_length(channel->header) : FRAME_HEADER;
        status = transfer(channel, false, part + channel->received, size - channel->received, &moved);
        channel->received += moved;
        if (!status && channel->received == size)
            status = channel->body ? finish_body(channel, reply) : start_body(channel);
    }
    return status;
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
    struct tcp_info info;
    return !getsockopt(channel->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) &&
           info.tcpi_retransmits >= CUT_OFF_RETRANSMITS;
}

void channel_origin(const struct channel *channel, struct address *ours)
{
    *ours = (struct address){.length = sizeof ours->storage};
    getsockname(channel->fd, (struct sockaddr *)&ours->storage, &ours->length);
}
