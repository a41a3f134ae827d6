/* Dials and accepts a set of links in one poll loop.
 *
 * An acceptor hangs up on whatever it does not expect now, and on the oldest caller when it has too many. A dialler
 * that is hung up on tries again. So nothing is kept between calls, and a peer that is one call ahead only waits. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/link/greeting.h"
#include "client/link/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    SPARE_SEATS = 64,   /* callers beyond the expected ones that may be mid-greeting at once */
    LONGEST_PAUSE = 64, /* ms between a dialler's tries: soon enough for a peer, and no load on it */
    FIXED_POLLS = 3     /* the alarm and the two listening sockets */
};

/* A connection that is not yet a link. */
struct attempt {
    int fd; /* -1 while there is none */
    struct handshake handshake;
    size_t received; /* of the message that is due */
    bool greeted;    /* a dialler has sent its greeting */
    bool local;      /* a caller came by the Unix socket */
    uint64_t ticket; /* a caller's place in the order of arrival */
    int pause;       /* a dialler's last pause; 0 until it has been turned away */
    int64_t retry;
};

struct meeting {
    struct link_listener *listener;
    const struct link_self *self;
    struct link_peer *peers;
    size_t count, missing;
    size_t total;             /* of attempts */
    struct attempt *attempts; /* one for each peer, used if we dial it; then the seats for callers */
    struct pollfd *polls;
    uint64_t tickets;
};

static void hang_up(struct attempt *attempt)
{
    if (attempt->fd >= 0)
        close(attempt->fd);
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
static bool say(const struct attempt *attempt, const uint8_t *message, size_t size)
{
    return send(attempt->fd, message, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* 1 once the message is whole, 0 if more is to come, -1 with errno set if the connection is over. */
static int hear(struct attempt *attempt, uint8_t *message, size_t size)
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

static void establish(struct meeting *meeting, struct attempt *attempt, struct link_peer *peer)
{
    if (!peer->local)
        setsockopt(attempt->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    peer->fd = attempt->fd;
    attempt->fd = -1;
    meeting->missing--;
}

static coord_status unreachable(const struct meeting *meeting, const struct link_peer *peer, const char *why)
{
    char where[ADDRESS_TEXT];
    const char *us = meeting->self->label;
    endpoint_text(peer->dial ? &peer->endpoint : &meeting->listener->endpoint, peer->local, where);
    return fail(COORD_ERR_LINK, "%s cannot reach %s at %s: %s%s", peer->dial ? us : peer->label,
                peer->dial ? peer->label : us, where, why,
                peer->local ? "" : "; check the firewall, COORD_PORTS and COORD_ADVERTISE");
}

static coord_status dial(struct meeting *meeting, struct attempt *attempt, const struct link_peer *peer)
{
    struct address address;
    if (!endpoint_address(&peer->endpoint, peer->local, &address))
        return unreachable(meeting, peer, "that is not an address");
    attempt->fd = socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (attempt->fd >= 0 && connect(attempt->fd, (struct sockaddr *)&address.storage, address.length) == 0)
        return COORD_OK;
    if (errno == EAGAIN) /* a Unix socket's backlog is full */
        try_later(attempt);
    else if (errno != EINPROGRESS && errno != EINTR)
        return unreachable(meeting, peer, strerror(errno));
    return COORD_OK;
}

static coord_status advance_dialler(struct meeting *meeting, struct attempt *attempt, struct link_peer *peer)
{
    struct handshake *handshake = &attempt->handshake;
    int heard = attempt->greeted ? hear(attempt, handshake->answer, GREETING_PROOF)
                                 : hear(attempt, handshake->challenge, GREETING_NONCE);
    if (heard == 0)
        return COORD_OK;
    if (heard < 0 && errno != ECONNRESET)
        return unreachable(meeting, peer, strerror(errno));
    if (heard > 0 && attempt->greeted) {
        if (!greeting_is_answered(handshake, meeting->self))
            return unreachable(meeting, peer, "what answers there is not a member of this job");
        establish(meeting, attempt, peer);
        return COORD_OK;
    }
    if (heard > 0 && !greeting_write(handshake, meeting->self, peer))
        return fail(COORD_ERR_SYSTEM, "cannot greet %s: no random bytes, or OpenSSL lacks HMAC-SHA256", peer->label);
    attempt->greeted = heard > 0 && say(attempt, handshake->greeting, GREETING_SIZE);
    if (!attempt->greeted)
        try_later(attempt);
    return COORD_OK;
}

static struct link_peer *identify(struct meeting *meeting, const struct attempt *attempt)
{
    int rank;
    uint64_t channel;
    if (!greeting_read(&attempt->handshake, meeting->self, &rank, &channel))
        return NULL;
    for (struct link_peer *peer = meeting->peers; peer < meeting->peers + meeting->count; peer++)
        if (!peer->dial && peer->fd < 0 && peer->rank == rank && peer->channel == channel &&
            peer->local == attempt->local)
            return peer;
    return NULL;
}

static void advance_caller(struct meeting *meeting, struct attempt *attempt)
{
    struct handshake *handshake = &attempt->handshake;
    int heard = hear(attempt, handshake->greeting, GREETING_SIZE);
    if (heard == 0)
        return;
    struct link_peer *peer = heard > 0 ? identify(meeting, attempt) : NULL;
    if (peer && greeting_answer(handshake, meeting->self) && say(attempt, handshake->answer, GREETING_PROOF))
        establish(meeting, attempt, peer);
    hang_up(attempt);
}

/* An empty seat if one is wanted and there is one; else that of the oldest caller, or NULL. */
static struct attempt *find_seat(struct meeting *meeting, bool empty)
{
    struct attempt *oldest = NULL;
    for (struct attempt *seat = meeting->attempts + meeting->count; seat < meeting->attempts + meeting->total; seat++) {
        if (seat->fd < 0 && empty)
            return seat;
        if (seat->fd >= 0 && (!oldest || seat->ticket < oldest->ticket))
            oldest = seat;
    }
    return oldest;
}

static coord_status admit(struct meeting *meeting, bool local)
{
    int listening = local ? meeting->listener->local : meeting->listener->tcp;
    int fd = accept4(listening, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS)
        return COORD_OK;
    struct attempt *seat = find_seat(meeting, fd >= 0);
    if (!seat)
        return fail(COORD_ERR_SYSTEM, "%s cannot accept a link: %m", meeting->self->label);
    hang_up(seat);
    *seat = (struct attempt){.fd = fd, .local = local, .ticket = meeting->tickets++};
    if (fd >= 0 && !(greeting_challenge(&seat->handshake) && say(seat, seat->handshake.challenge, GREETING_NONCE)))
        hang_up(seat);
    return COORD_OK;
}

/* Dials whoever is due, and brings *wake forward to the next who will be. */
static coord_status dial_due(struct meeting *meeting, int64_t *wake)
{
    coord_status status = COORD_OK;
    for (size_t i = 0; i < meeting->count && status == COORD_OK; i++) {
        struct attempt *attempt = &meeting->attempts[i];
        const struct link_peer *peer = &meeting->peers[i];
        if (!peer->dial || peer->fd >= 0 || attempt->fd >= 0)
            continue;
        if (attempt->retry <= clock_ms())
            status = dial(meeting, attempt, peer);
        if (attempt->fd < 0)
            *wake = MIN(*wake, attempt->retry);
    }
    return status;
}

static coord_status take_turn(struct meeting *meeting, struct alarm *alarm, int64_t wake)
{
    coord_status status = dial_due(meeting, &wake);
    if (status != COORD_OK)
        return status;
    /* Only open sockets are listed, because poll refuses more entries than the process may have descriptors. */
    struct pollfd *polls = meeting->polls, *next = polls;
    *next++ = (struct pollfd){.fd = alarm_fd(alarm), .events = POLLIN};
    *next++ = (struct pollfd){.fd = meeting->listener->tcp, .events = POLLIN};
    *next++ = (struct pollfd){.fd = meeting->listener->local, .events = POLLIN};
    for (size_t i = 0; i < meeting->total; i++)
        if (meeting->attempts[i].fd >= 0)
            *next++ = (struct pollfd){.fd = meeting->attempts[i].fd, .events = POLLIN};
    if (poll(polls, next - polls, clock_left(wake)) < 0)
        return errno == EINTR ? COORD_OK : fail(COORD_ERR_SYSTEM, "cannot wait for links: %m");
    if (polls[0].revents)
        return alarm_interrupted();

    next = polls + FIXED_POLLS;
    for (size_t i = 0; i < meeting->total && status == COORD_OK; i++) {
        if (meeting->attempts[i].fd < 0 || !(next++)->revents)
            continue;
        if (i < meeting->count)
            status = advance_dialler(meeting, &meeting->attempts[i], &meeting->peers[i]);
        else
            advance_caller(meeting, &meeting->attempts[i]);
    }
    for (int i = 1; i < FIXED_POLLS && status == COORD_OK && meeting->missing > 0; i++)
        if (polls[i].revents)
            status = admit(meeting, polls[i].fd == meeting->listener->local);
    return status;
}

/* Blames a link that we dial if there is one, since we know more about those. */
static coord_status time_out(const struct meeting *meeting)
{
    size_t blamed = 0;
    for (size_t i = 0; i < meeting->count; i++)
        if (meeting->peers[i].fd < 0 && (meeting->peers[blamed].fd >= 0 || !meeting->peers[blamed].dial))
            blamed = i;
    const struct link_peer *peer = &meeting->peers[blamed];
    if (!peer->dial)
        return unreachable(meeting, peer, "no call came in time");
    return unreachable(meeting, peer, meeting->attempts[blamed].pause ? "it keeps hanging up" : "no answer in time");
}

static coord_status meet(struct meeting *meeting, struct alarm *alarm, int64_t deadline)
{
    for (size_t i = 0; i < meeting->total; i++)
        meeting->attempts[i].fd = -1;
    coord_status status = COORD_OK;
    while (status == COORD_OK && meeting->missing > 0)
        status = clock_left(deadline) > 0 ? take_turn(meeting, alarm, deadline) : time_out(meeting);
    for (size_t i = 0; i < meeting->total; i++)
        hang_up(&meeting->attempts[i]);
    return status;
}

coord_status link_connect(struct link_listener *listener, const struct link_self *self, struct link_peer *peers,
                          size_t count, struct alarm *alarm, int64_t deadline)
{
    for (size_t i = 0; i < count; i++)
        peers[i].fd = -1;
    struct meeting meeting = {.listener = listener, .self = self, .peers = peers, .count = count, .missing = count};
    meeting.total = 2 * count + SPARE_SEATS;
    meeting.attempts = calloc(meeting.total, sizeof *meeting.attempts);
    meeting.polls = calloc(meeting.total + FIXED_POLLS, sizeof *meeting.polls);
    coord_status status = meeting.attempts && meeting.polls ? meet(&meeting, alarm, deadline) : fail_memory();
    free(meeting.attempts);
    free(meeting.polls);
    for (size_t i = 0; i < count && status != COORD_OK; i++) {
        if (peers[i].fd >= 0)
            close(peers[i].fd);
        peers[i].fd = -1;
    }
    return status;
}
