/* Dials and accepts a set of links in one poll loop.
 *
 * An acceptor closes any connection that it does not expect now, and the oldest one when it has too many. A dialler
 * whose connection is closed tries again. So nothing is kept between calls of link_connect, and a peer that has gone on
 * to its next call only has to wait. */
#include "client/link/connect.h"

#include "client/base/clock.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/link/greeting.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    SPARE_INCOMING = 64, /* connections beyond the expected ones that may be mid-greeting at once */
    LONGEST_PAUSE = 64,  /* ms between a dialler's tries: soon enough for a peer, and no load on it */
    LISTENING = 2        /* sockets */
};

/* A connection that is not yet a link. */
struct attempt {
    int fd; /* -1 while there is none */
    struct handshake handshake;
    size_t received; /* of the message that is due */

    /* Of an outgoing one. */
    bool greeted;  /* the greeting has been sent */
    int pause;     /* the last pause; 0 until the peer has closed a connection */
    int64_t retry; /* when to dial again */

    /* Of an incoming one. */
    bool local;       /* it came by the Unix socket */
    uint64_t arrival; /* its place in the order of arrival */
};

struct connector {
    struct link_listener *listener;
    const struct link_self *self;
    struct link_peer *peers;
    size_t count;
    size_t pending;           /* peers that are neither linked nor unreachable */
    size_t total;             /* of attempts */
    struct attempt *attempts; /* one for each peer, used if we dial it; then the incoming ones */
    bool claims_listener;     /* it is one call of link_connect */
    uint64_t arrivals;
    int shortage; /* the errno with which an accept has failed for lack of descriptors or memory, or 0 */
    bool failed;  /* a peer is unreachable, and the last error names the first such */
};

static bool is_pending(const struct link_peer *peer)
{
    return !peer->link && !peer->unreachable;
}

static void hang_up(struct attempt *attempt)
{
    descriptor_close(attempt->fd);
    attempt->fd = -1;
    attempt->received = 0;
    attempt->greeted = false;
}

static void try_later(struct attempt *attempt)
{
    hang_up(attempt);
    attempt->pause = MIN(attempt->pause * 2 + 1, LONGEST_PAUSE);
    attempt->retry = clock_ms() + attempt->pause;
}

/* A fresh socket always has room for a whole message. */
static bool send_whole(const struct attempt *attempt, const uint8_t *message, size_t size)
{
    return send(attempt->fd, message, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* 1 once the message is whole, 0 if more is to come, -1 with errno set if the connection is over. */
static int receive_part(struct attempt *attempt, uint8_t *message, size_t size)
{
    ssize_t got = recv(attempt->fd, message + attempt->received, size - attempt->received, 0);
    if (got < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -1;
    if (got == 0) {
        errno = ECONNRESET;
        return -1;
    }
    attempt->received = (attempt->received + got) % size;
    return attempt->received == 0;
}

/* Call once the peer has proved itself: until then, the version in its messages could be any stranger's bytes. */
static coord_status establish(struct connector *connector, struct attempt *attempt, struct link_peer *peer)
{
    const struct link_self *self = connector->self;
    if (!greeting_versions_agree(&attempt->handshake))
        return fail(COORD_ERR_MISMATCH,
                    "%s cannot work with %s: their versions differ; the first has libcoordclient " COORD_VERSION
                    ", and all workers of a job need the same build",
                    self->label, peer->label);
    if (!(peer->link = link_new(attempt->fd, self, peer)))
        return fail(COORD_ERR_MEMORY, "%s has no memory for a link", self->label);
    attempt->fd = -1;
    connector->pending--;
    return COORD_OK;
}

coord_status connector_explain(const struct connector *connector, const struct link_peer *peer)
{
    char where[ADDRESS_TEXT];
    const char *us = connector->self->label;
    endpoint_text(peer->dial ? &peer->endpoint : &connector->listener->endpoint, peer->local, where);
    return fail(COORD_ERR_LINK, "%s cannot reach %s at %s: %s%s", peer->dial ? us : peer->label,
                peer->dial ? peer->label : us, where, peer->why,
                peer->local ? "" : "; check the firewall, COORD_PORTS and COORD_ADVERTISE");
}

/* Returns COORD_OK, because the other peers are still to be tried. */
static coord_status mark_unreachable(struct connector *connector, struct link_peer *peer, const char *why)
{
    peer->why = why;
    if (!connector->failed)
        connector_explain(connector, peer);
    hang_up(&connector->attempts[peer - connector->peers]);
    connector->failed = peer->unreachable = true;
    connector->pending--;
    return COORD_OK;
}

static coord_status fail_for_shortage(const struct connector *connector, int error)
{
    errno = error;
    return fail(COORD_ERR_SYSTEM, "%s cannot use a socket: %m%s", connector->self->label,
                error == EMFILE ? "; raise ulimit -n" : "");
}

/* Takes the errno of a failed call on the connection to `peer`. */
static coord_status dial_failed(struct connector *connector, struct link_peer *peer, int error)
{
    return descriptor_is_shortage(error) ? fail_for_shortage(connector, error)
                                         : mark_unreachable(connector, peer, strerror(error));
}

static coord_status cannot_greet(const struct connector *connector)
{
    return fail(COORD_ERR_SYSTEM, "%s cannot greet its peers: no random bytes, no memory, or no HMAC-SHA256 in OpenSSL",
                connector->self->label);
}

static coord_status dial(struct connector *connector, struct attempt *attempt, struct link_peer *peer)
{
    struct address address;
    if (!endpoint_address(&peer->endpoint, peer->local, &address))
        return mark_unreachable(connector, peer, "that is not an address");
    attempt->fd = descriptor_open(socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (attempt->fd >= 0 && connect(attempt->fd, (struct sockaddr *)&address.storage, address.length) == 0)
        return COORD_OK;
    if (errno == EAGAIN) /* a Unix socket's backlog is full */
        try_later(attempt);
    else if (errno != EINPROGRESS && errno != EINTR)
        return dial_failed(connector, peer, errno);
    return COORD_OK;
}

static coord_status advance_outgoing(struct connector *connector, struct attempt *attempt, struct link_peer *peer)
{
    struct handshake *handshake = &attempt->handshake;
    int whole = attempt->greeted ? receive_part(attempt, handshake->answer, GREETING_PROOF)
                                 : receive_part(attempt, handshake->challenge, GREETING_NONCE);
    if (whole == 0)
        return COORD_OK;
    bool was_reset = errno == ECONNRESET || errno == ECONNABORTED; /* which says nothing of the next try */
    if (whole < 0 && !was_reset)
        return dial_failed(connector, peer, errno);
    if (whole > 0 && attempt->greeted)
        return greeting_is_answered(handshake, connector->self)
                   ? establish(connector, attempt, peer)
                   : mark_unreachable(connector, peer, "what answers there is not a member of this job");
    if (whole > 0 && !greeting_write(handshake, connector->self, peer))
        return cannot_greet(connector);
    attempt->greeted = whole > 0 && send_whole(attempt, handshake->greeting, GREETING_SIZE);
    if (!attempt->greeted)
        try_later(attempt);
    return COORD_OK;
}

static struct link_peer *identify(struct connector *connector, const struct attempt *attempt)
{
    int rank;
    uint64_t channel;
    if (!greeting_read(&attempt->handshake, connector->self, &rank, &channel))
        return NULL;
    for (struct link_peer *peer = connector->peers; peer < connector->peers + connector->count; peer++)
        if (!peer->dial && is_pending(peer) && peer->rank == rank && peer->channel == channel &&
            peer->local == attempt->local)
            return peer;
    return NULL;
}

/* A peer of another version is answered too, so that it also learns of the difference. */
static coord_status advance_incoming(struct connector *connector, struct attempt *attempt)
{
    struct handshake *handshake = &attempt->handshake;
    int whole = receive_part(attempt, handshake->greeting, GREETING_SIZE);
    if (whole == 0)
        return COORD_OK;
    struct link_peer *peer = whole > 0 ? identify(connector, attempt) : NULL;
    coord_status status = COORD_OK;
    if (peer && !greeting_answer(handshake, connector->self))
        status = cannot_greet(connector);
    else if (peer && send_whole(attempt, handshake->answer, GREETING_PROOF))
        status = establish(connector, attempt, peer);
    hang_up(attempt);
    return status;
}

/* An unused incoming attempt if `unused` and there is one; else the oldest in use, or NULL. */
static struct attempt *find_incoming(struct connector *connector, bool unused)
{
    struct attempt *oldest = NULL;
    for (size_t i = connector->count; i < connector->total; i++) {
        struct attempt *attempt = &connector->attempts[i];
        if (attempt->fd < 0 && unused)
            return attempt;
        if (attempt->fd >= 0 && (!oldest || attempt->arrival < oldest->arrival))
            oldest = attempt;
    }
    return oldest;
}

/* Without a descriptor to spare, it closes the oldest incoming connection, which may be a stranger's. */
static coord_status accept_one(struct connector *connector, bool local)
{
    int listening = local ? connector->listener->local : connector->listener->tcp;
    int fd = descriptor_open(accept4(listening, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd < 0 && !descriptor_is_shortage(errno))
        return COORD_OK;
    if (fd < 0)
        connector->shortage = errno;
    struct attempt *attempt = find_incoming(connector, fd >= 0);
    if (!attempt)
        return fail_for_shortage(connector, connector->shortage);
    hang_up(attempt);
    if (fd < 0)
        return COORD_OK;
    *attempt = (struct attempt){.fd = fd, .local = local, .arrival = connector->arrivals++};
    if (!greeting_challenge(&attempt->handshake, connector->self))
        return cannot_greet(connector);
    if (!send_whole(attempt, attempt->handshake.challenge, GREETING_NONCE))
        hang_up(attempt);
    return COORD_OK;
}

/* Dials whoever is due, and brings *wake forward to the next who will be. */
static coord_status dial_due(struct connector *connector, int64_t *wake)
{
    coord_status status = COORD_OK;
    for (size_t i = 0; i < connector->count && status == COORD_OK; i++) {
        struct attempt *attempt = &connector->attempts[i];
        struct link_peer *peer = &connector->peers[i];
        if (!peer->dial || peer->unwanted || !is_pending(peer) || attempt->fd >= 0)
            continue;
        if (attempt->retry <= clock_ms())
            status = dial(connector, attempt, peer);
        if (attempt->fd < 0)
            *wake = MIN(*wake, attempt->retry);
    }
    return status;
}

/* If two connectors accepted at once, one might always be first and close the other's connections. */
static bool may_accept(const struct connector *connector)
{
    return connector->claims_listener || atomic_load(&connector->listener->claims) == 0;
}

size_t connector_most_polls(const struct connector *connector)
{
    return LISTENING + connector->total;
}

coord_status connector_prepare(struct connector *connector, struct pollfd *polls, size_t *count, int64_t *wake)
{
    coord_status status = dial_due(connector, wake);
    bool accepts = may_accept(connector);
    if (!accepts)
        *wake = MIN(*wake, clock_ms() + LONGEST_PAUSE);
    /* Only open sockets are listed, because poll refuses more entries than the process may have descriptors. */
    struct pollfd *next = polls;
    *next++ = (struct pollfd){.fd = accepts ? connector->listener->tcp : -1, .events = POLLIN};
    *next++ = (struct pollfd){.fd = accepts ? connector->listener->local : -1, .events = POLLIN};
    for (size_t i = 0; i < connector->total; i++)
        if (connector->attempts[i].fd >= 0)
            *next++ = (struct pollfd){.fd = connector->attempts[i].fd, .events = POLLIN};
    *count = next - polls;
    return status;
}

coord_status connector_advance(struct connector *connector, const struct pollfd *polls)
{
    coord_status status = COORD_OK;
    const struct pollfd *next = polls + LISTENING;
    for (size_t i = 0; i < connector->total && status == COORD_OK; i++) {
        if (connector->attempts[i].fd < 0 || !(next++)->revents)
            continue;
        status = i < connector->count ? advance_outgoing(connector, &connector->attempts[i], &connector->peers[i])
                                      : advance_incoming(connector, &connector->attempts[i]);
    }
    for (int i = 0; i < LISTENING && status == COORD_OK && connector->pending > 0; i++)
        if (polls[i].revents && may_accept(connector))
            status = accept_one(connector, polls[i].fd == connector->listener->local);
    return status;
}

static coord_status take_turn(struct connector *connector, struct pollfd *polls, struct alarm *alarm, int64_t wake)
{
    size_t count;
    polls[0] = (struct pollfd){.fd = alarm_fd(alarm), .events = POLLIN};
    coord_status status = connector_prepare(connector, polls + 1, &count, &wake);
    if (status != COORD_OK || connector->pending == 0)
        return status;
    if (poll(polls, 1 + count, clock_left(wake)) < 0)
        return errno == EINTR ? COORD_OK : fail_for_shortage(connector, errno);
    return polls[0].revents ? alarm_interrupted() : connector_advance(connector, polls + 1);
}

/* The peers that we dial come first, so that the message is about one of them: we know more about those. */
static coord_status time_out(struct connector *connector)
{
    if (connector->shortage)
        return fail_for_shortage(connector, connector->shortage);
    for (size_t i = 0; i < connector->count; i++)
        if (connector->peers[i].dial && is_pending(&connector->peers[i]))
            mark_unreachable(connector, &connector->peers[i],
                             connector->attempts[i].pause ? "it keeps hanging up" : "no answer in time");
    for (size_t i = 0; i < connector->count; i++)
        if (is_pending(&connector->peers[i]))
            mark_unreachable(connector, &connector->peers[i], "no call came in time");
    return COORD_OK;
}

struct connector *connector_new(struct link_listener *listener, const struct link_self *self, struct link_peer *peers,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        peers[i].link = NULL;
        peers[i].unreachable = false;
    }
    size_t total = 2 * count + SPARE_INCOMING;
    struct connector *connector = malloc(sizeof *connector);
    struct attempt *attempts = calloc(total, sizeof *attempts);
    if (!connector || !attempts) {
        free(connector);
        free(attempts);
        return NULL;
    }
    for (size_t i = 0; i < total; i++)
        attempts[i].fd = -1;
    *connector = (struct connector){.listener = listener,
                                    .self = self,
                                    .peers = peers,
                                    .count = count,
                                    .pending = count,
                                    .total = total,
                                    .attempts = attempts};
    return connector;
}

void connector_free(struct connector *connector)
{
    if (!connector)
        return;
    for (size_t i = 0; i < connector->total; i++)
        hang_up(&connector->attempts[i]);
    free(connector->attempts);
    free(connector);
}

static coord_status connect_all(struct connector *connector, struct pollfd *polls, struct alarm *alarm,
                                int64_t deadline)
{
    connector->claims_listener = true;
    atomic_fetch_add(&connector->listener->claims, 1);
    coord_status status = COORD_OK;
    while (status == COORD_OK && connector->pending > 0)
        status = clock_left(deadline) > 0 ? take_turn(connector, polls, alarm, deadline) : time_out(connector);
    atomic_fetch_sub(&connector->listener->claims, 1);
    return status == COORD_OK && connector->failed ? COORD_ERR_LINK : status;
}

coord_status link_connect(struct link_listener *listener, const struct link_self *self, struct link_peer *peers,
                          size_t count, struct alarm *alarm, int64_t deadline)
{
    struct connector *connector = connector_new(listener, self, peers, count);
    struct pollfd *polls = connector ? calloc(1 + connector_most_polls(connector), sizeof *polls) : NULL;
    coord_status status = polls ? connect_all(connector, polls, alarm, deadline)
                                : fail(COORD_ERR_MEMORY, "%s has no memory for its links", self->label);
    connector_free(connector);
    free(polls);
    for (size_t i = 0; i < count && status != COORD_OK; i++) {
        link_close(peers[i].link);
        peers[i].link = NULL;
    }
    return status;
}
