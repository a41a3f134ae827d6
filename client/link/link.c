/* An established link: moving bytes and messages on it, and saying how it ended. */
#include "client/link/link.h"

#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/base/tcp.h"
#include "proto/limits.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    PROBES_BEFORE_SILENT = 4, /* so that a lost probe or two do not end a generation */
    SMALL = 2048 /* bytes that cost less to copy than a list of parts, or a write of their own, costs the kernel */
};

struct link *link_new(int fd, const struct link_self *self, const struct link_peer *peer)
{
    struct link *link = malloc(sizeof *link);
    if (!link)
        return NULL;
    *link = (struct link){.fd = fd, .rank = peer->rank, .local = peer->local, .silence_ms = self->silence_ms};
    snprintf(link->label, sizeof link->label, "%s", peer->label);
    bool we_are_first = self->rank < peer->rank;
    snprintf(link->name, sizeof link->name, "the link between %s and %s", we_are_first ? self->label : peer->label,
             we_are_first ? peer->label : self->label);
    if (!link->local)
        tcp_tune(fd, link->silence_ms / PROBES_BEFORE_SILENT);
    link->burst = link->local ? SIZE_MAX : tcp_burst(fd);
    return link;
}

void link_close(struct link *link)
{
    if (!link)
        return;
    descriptor_close(link->fd);
    frame_reader_clear(&link->frames);
    free(link);
}

/* The kernel reports a reset to one call only; later ones see an end of stream. EPIPE follows the peer's own close. */
static ssize_t note_failure(struct link *link)
{
    if (errno == EAGAIN || errno == EINTR)
        return 0;
    if (!link->error && errno != EPIPE)
        link->error = errno;
    return -1;
}

static size_t total_size(const struct iovec *parts, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].iov_len;
    return size;
}

static void shorten(struct iovec *parts, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        parts[i].iov_len = MIN(parts[i].iov_len, size);
        size -= parts[i].iov_len;
    }
}

static ssize_t send_small(int fd, const struct iovec *parts, size_t count)
{
    char joined[SMALL], *end = joined;
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len)
            end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);
    return send(fd, joined, end - joined, MSG_NOSIGNAL);
}

static ssize_t receive_small(int fd, const struct iovec *parts, size_t count)
{
    char joined[SMALL];
    ssize_t got = recv(fd, joined, total_size(parts, count), 0);
    for (size_t i = 0, at = 0; i < count && (ssize_t)at < got; at += parts[i++].iov_len)
        if (parts[i].iov_len)
            memcpy(parts[i].iov_base, joined + at, MIN(parts[i].iov_len, got - at));
    return got;
}

ssize_t link_send(struct link *link, struct iovec *parts, size_t count)
{
    size_t size = total_size(parts, count);
    if (size > link->burst && size - link->burst > SMALL)
        shorten(parts, count, link->burst);
    ssize_t sent = size <= SMALL
                       ? send_small(link->fd, parts, count)
                       : sendmsg(link->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, MSG_NOSIGNAL);
    return sent < 0 ? note_failure(link) : sent;
}

ssize_t link_receive(struct link *link, struct iovec *parts, size_t count)
{
    ssize_t got = total_size(parts, count) <= SMALL
                      ? receive_small(link->fd, parts, count)
                      : recvmsg(link->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, 0);
    if (got < 0)
        return note_failure(link);
    return got == 0 ? -1 : got;
}

bool link_peek(struct link *link, void *to, size_t size)
{
    ssize_t got = recv(link->fd, to, size, MSG_PEEK);
    if (got < 0)
        note_failure(link);
    return got == (ssize_t)size;
}

void link_send_message(struct link *link, const void *message)
{
    struct iovec frame;
    frame.iov_base = frame_pack(message, &frame.iov_len);
    if (frame.iov_base)
        link_send(link, &frame, 1);
    free(frame.iov_base);
}

static ssize_t receive_part(void *link, void *to, size_t size)
{
    return link_receive(link, &(struct iovec){to, size}, 1);
}

enum frame_result link_receive_message(struct link *link, const ProtobufCMessageDescriptor *type, void **message)
{
    return frame_read(&link->frames, receive_part, link, LIMIT_GREETING, type, message);
}

bool link_was_closed_by_peer(const struct link *link)
{
    return link->local || !link->error;
}

coord_status link_explain_end(const struct link *link, const char *when)
{
    if (link_was_closed_by_peer(link))
        return fail(COORD_ERR_LINK, "%s broke%s: rank %d closed it", link->name, when, link->rank);
    if (link->error == ECONNRESET || link->error == ECONNABORTED)
        return fail(COORD_ERR_LINK, "%s was reset%s", link->name, when);
    errno = link->error;
    return fail(descriptor_is_shortage(errno) ? COORD_ERR_SYSTEM : COORD_ERR_LINK, "%s broke%s: %m", link->name, when);
}

bool link_is_silent(const struct link *link)
{
    return link && !link->local && tcp_is_silent(link->fd, link->silence_ms);
}

coord_status link_explain_silence(const struct link *link)
{
    return fail(COORD_ERR_LINK, "%s is cut: the host of rank %d has acknowledged nothing for %g s", link->name,
                link->rank, (double)link->silence_ms / 1000);
}
