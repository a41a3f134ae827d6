/* A connection's bytes pass through three buffers: `in` until they make a message, `held` until the core's records are
 * on disk, and `out` until the peer takes them. An idle connection's buffers are empty and hold no memory. */
#include "daemon/net/net.h"

#include "daemon/base/log.h"
#include "daemon/base/system.h"
#include "daemon/net/old_keys.h"
#include "proto/base/tls.h"
#include "proto/limits.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>
#include <utlist.h>

enum {
    READ_SIZE = 64 << 10,          /* one turn's share; holds a whole TLS record, so none waits unseen in OpenSSL */
    BACKLOG_PAUSE = 64 << 10,      /* with this much unsent, a peer's further requests wait */
    BACKLOG_MAX = 2 * LIMIT_FRAME, /* news does not wait, so a peer this far behind is cut off */
    GREETING_MS = 10000,           /* enough for a handshake with several lost packets */
    EVICTABLE_MS = 1000,           /* an honest client has nearly always greeted by then */
    KEEPALIVE_EXTRA_S = 60,        /* so that a silent worker is declared dead by dead_after, not by TCP */
    KEEPALIVE_MAX_S = 32767,       /* Linux's limit */
    PROBE_S = 1,                   /* the least that TCP allows; a host that has rebooted answers with a reset */
    IDLE_MEMORY = 2048 + CORE_FREE_BUFFER, /* a connection's structs, events and free buffer */
    TLS_MEMORY = 32 << 10,                 /* OpenSSL's state, with a record under way */
    HANDSHAKES_A_TURN = 256, /* each holds tens of KiB until it ends; with fewer, the turns' own cost would show */
};

static size_t backlog(const struct conn *conn)
{
    return evbuffer_get_length(conn->held) + evbuffer_get_length(conn->out);
}

static void make_due(struct conn *conn)
{
    if (!conn->is_due)
        LL_PREPEND2(conn->net->due, conn, next_due);
    conn->is_due = true;
}

static struct conn **list_of(struct conn *conn)
{
    if (conn->is_queued)
        return &conn->net->queued;
    return conn->greeted ? &conn->net->greeted : &conn->net->strangers;
}

static void conn_free(struct conn *conn)
{
    if (conn->protocol->closed)
        conn->protocol->closed(conn);
    DL_DELETE(*list_of(conn), conn);
    conn->net->connections--;
    struct event *events[] = {conn->readable, conn->writable, conn->deadline};
    struct evbuffer *buffers[] = {conn->in, conn->held, conn->out};
    for (int i = 0; i < 3; i++) {
        if (events[i])
            event_free(events[i]);
        if (buffers[i])
            evbuffer_free(buffers[i]);
    }
    SSL_free(conn->ssl);
    close(conn->fd);
    free(conn);
}

void conn_send(struct conn *conn, const void *data, size_t size)
{
    if (!conn->broken && (!data || backlog(conn) + size > BACKLOG_MAX || evbuffer_add(conn->held, data, size)))
        conn->broken = true;
    make_due(conn);
}

void conn_refuse(struct conn *conn, uint64_t id, enum code code, const char *message)
{
    Wire__Cause cause = WIRE__CAUSE__INIT;
    cause.code = code;
    cause.message = (char *)message;
    cause.rank = -1;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.error = &cause;
    conn->protocol->reply(conn, &reply);
}

void conn_wake(struct conn *conn)
{
    event_active(conn->readable, 0, 0);
}

void conn_finish(struct conn *conn)
{
    struct core_client *client = conn->client;
    conn->client = NULL;
    conn->closing = true;
    event_del(conn->readable);
    make_due(conn);
    if (client)
        core_disconnect(conn->net->core, client, daemon_now());
}

static void note_turned_away(struct conn *conn, const char *why)
{
    char peer[ADDRESS_TEXT];
    conn->net->turned_away++;
    log_seldom(&conn->net->complaints, LOG_WARNING, "turned away %s: %s",
               *address_format(&conn->peer, true, peer) ? peer : "a local client", why);
}

void conn_turn_away(struct conn *conn, const char *why)
{
    note_turned_away(conn, why);
    conn_finish(conn);
}

/* A stranger has no budget, and its greeting a limit instead. */
static bool charge_buffers(struct conn *conn, size_t message_memory, char why[LIMIT_MESSAGE])
{
    size_t waiting_requests = conn->paused ? evbuffer_get_length(conn->in) : 0;
    return !conn->client || core_buffer(conn->client, message_memory + waiting_requests + backlog(conn), why);
}

bool conn_reserve(struct conn *conn, size_t bytes, char why[LIMIT_MESSAGE])
{
    bool fits = charge_buffers(conn, bytes, why);
    conn->message_memory = fits ? bytes : 0;
    return fits;
}

uint64_t conn_memory_room(const struct conn *conn)
{
    return conn->client ? core_memory_room(conn->client) : 0;
}

void conn_request(struct conn *conn, const Wire__Request *request)
{
    struct net *net = conn->net;
    conn->caller.connection_memory = IDLE_MEMORY + (conn->ssl ? TLS_MEMORY : 0);
    if (!conn->client)
        conn->client = core_connect(net->core, conn->protocol->kind, &conn->caller, conn->protocol->reply, conn);
    if (!core_request(net->core, conn->client, request, daemon_now())) {
        conn_finish(conn);
    } else if (!conn->greeted) {
        DL_DELETE(net->strangers, conn);
        DL_APPEND(net->greeted, conn);
        conn->greeted = true;
        old_keys_note(conn);
    }
}

/* Turns a result of OpenSSL's into one like recv's. */
static ssize_t tls_result(struct conn *conn, int result)
{
    if (result > 0)
        return result;
    int error = SSL_get_error(conn->ssl, result);
    if (error == SSL_ERROR_SSL && !conn->greeted && !conn->closing)
        conn_turn_away(conn, "the TLS handshake failed, so its key is not this daemon's");
    ERR_clear_error();
    /* Our part of a handshake fits any socket's buffer, so reading never has to wait for writing. */
    errno = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? EAGAIN : ECONNRESET;
    return -1;
}

/* A client does not say which of the two cluster's keys its own stems from, so its first bytes are tried. */
static bool start_tls(struct conn *conn, const uint8_t *first_bytes, size_t count)
{
    const struct net *net = conn->net;
    bool uses_previous_key = net->previous_tls && tls_would_refuse(net->tls, first_bytes, count);
    conn->ssl = tls_accept(uses_previous_key ? net->previous_tls : net->tls, conn->caller.user);
    return conn->ssl && SSL_set_fd(conn->ssl, conn->fd);
}

static bool may_speak_tls(const struct conn *conn)
{
    return conn->protocol->keyed && conn->net->tls;
}

static ssize_t receive(struct conn *conn, uint8_t *bytes)
{
    if (!conn->started && may_speak_tls(conn)) {
        ssize_t count = recv(conn->fd, bytes, LIMIT_GREETING, MSG_PEEK);
        if (count <= 0)
            return count;
        if (bytes[0] == SSL3_RT_HANDSHAKE && !start_tls(conn, bytes, (size_t)count))
            return 0;
    }
    conn->started = true;
    return conn->ssl ? tls_result(conn, SSL_read(conn->ssl, bytes, READ_SIZE)) : recv(conn->fd, bytes, READ_SIZE, 0);
}

static void transmit(struct conn *conn)
{
    evbuffer_add_buffer(conn->out, conn->held);
    for (size_t left; !conn->broken && (left = evbuffer_get_length(conn->out));) {
        ssize_t count;
        if (conn->ssl) {
            int size = (int)MIN(left, SSL3_RT_MAX_PLAIN_LENGTH);
            const void *bytes = evbuffer_pullup(conn->out, size);
            count = bytes ? tls_result(conn, SSL_write(conn->ssl, bytes, size)) : -1;
            evbuffer_drain(conn->out, MAX(count, 0));
        } else {
            count = evbuffer_write(conn->out, conn->fd);
        }
        if (count < 0 && errno == EAGAIN)
            return;
        /* Requests that a departed peer sent last, such as its leave, still count: reading will find the end. */
        if (count <= 0)
            evbuffer_drain(conn->out, left);
    }
}

/* Called after progress. A stranger keeps its first deadline; others have one only while something is unfinished. */
static void set_deadline(struct conn *conn)
{
    if (!conn->greeted)
        return;
    if (conn->expected || conn->is_reading_backup || evbuffer_get_length(conn->in) || evbuffer_get_length(conn->out))
        daemon_timer(conn->deadline, conn->net->config->dead_ms);
    else
        event_del(conn->deadline);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    static uint8_t bytes[READ_SIZE];
    struct conn *conn = argument;
    /* Messages that waited out a pause come before new bytes, and before the end of the stream. */
    if (what & EV_READ && !conn->paused && !conn->closing) {
        ssize_t count = receive(conn, bytes);
        if (count > 0 ? evbuffer_add(conn->in, bytes, count) != 0 : count == 0 || errno != EAGAIN)
            conn_finish(conn);
    }
    while (!conn->closing && !(conn->paused = backlog(conn) >= BACKLOG_PAUSE) && conn->protocol->step(conn))
        continue;
    if (conn->paused)
        event_del(conn->readable);
    set_deadline(conn);
}

static void on_writable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    make_due(argument);
}

static void on_deadline(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct conn *conn = argument;
    conn->broken = true;
    if (conn->protocol->overdue && !conn->closing)
        conn->protocol->overdue(conn);
    if (conn->greeted && !conn->closing)
        conn_turn_away(conn, backlog(conn) ? "it does not read its replies" : "it stopped in the middle of a message");
    else
        conn_finish(conn);
}

/* Vowpal Wabbit's nodes send no heartbeats, so only TCP's probes show that a host has gone and its place is free. */
static void tune_tcp(int fd, enum core_protocol kind, int64_t dead_ms)
{
    int idle = kind == CORE_VW ? PROBE_S : (int)MIN(dead_ms / 1000 + KEEPALIVE_EXTRA_S, KEEPALIVE_MAX_S);
    if (kind == CORE_VW) {
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &idle, sizeof idle);
        setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){(int)dead_ms}, sizeof(int));
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

/* Starts to read a new connection, and to time its greeting. */
static void admit(struct conn *conn)
{
    DL_DELETE(conn->net->queued, conn);
    DL_APPEND(conn->net->strangers, conn);
    conn->is_queued = false;
    conn->admitted = daemon_now();
    daemon_timer(conn->deadline, MIN(GREETING_MS, conn->net->config->dead_ms));
    if (event_add(conn->readable, NULL))
        conn_finish(conn);
}

/* Each is woken, so that the loop does not sleep while others are queued behind silent ones. */
static void admit_queued(struct net *net)
{
    for (int i = 0; i < HANDSHAKES_A_TURN && net->queued; i++) {
        struct conn *conn = net->queued;
        admit(conn);
        event_active(conn->readable, EV_READ, 0);
    }
}

void net_adopt(struct net *net, const struct protocol *protocol, int fd, const struct address *peer)
{
    struct conn *conn = calloc(1, protocol->size);
    if (!conn) {
        close(fd);
        return;
    }
    *conn = (struct conn){
        .net = net,
        .protocol = protocol,
        .fd = fd,
        .peer = *peer,
        .is_queued = true,
        .in = evbuffer_new(),
        .held = evbuffer_new(),
        .out = evbuffer_new(),
        .readable = event_new(net->base, fd, EV_READ | EV_PERSIST, on_readable, conn),
        .writable = event_new(net->base, fd, EV_WRITE, on_writable, conn),
        .deadline = evtimer_new(net->base, on_deadline, conn),
    };
    DL_APPEND(net->queued, conn);
    net->connections++;
    if (!conn->in || !conn->held || !conn->out || !conn->readable || !conn->writable || !conn->deadline) {
        conn_free(conn);
        return;
    }
    bool is_tcp = peer->storage.ss_family != AF_UNIX;
    if (is_tcp)
        tune_tcp(fd, protocol->kind, net->config->dead_ms);
    if (!is_tcp || !may_speak_tls(conn))
        admit(conn);
}

/* Returns whether the connection stays open. */
static bool flush_one(struct conn *conn)
{
    size_t before = backlog(conn);
    transmit(conn);
    size_t left = backlog(conn);
    if (conn->broken || (conn->closing && !left))
        return false;
    char why[LIMIT_MESSAGE];
    if (!charge_buffers(conn, conn->message_memory, why) && left && !conn->is_reading_backup) {
        note_turned_away(conn, why); /* for the replies that it does not read */
        return false;
    }
    if (left)
        event_add(conn->writable, NULL);
    if (left < before || !evtimer_pending(conn->deadline, NULL))
        set_deadline(conn);
    if (conn->paused && !conn->closing && left < BACKLOG_PAUSE) {
        event_add(conn->readable, NULL);
        conn_wake(conn);
    }
    return true;
}

bool net_flush(struct net *net)
{
    admit_queued(net);
    struct conn *finished = NULL;
    for (struct conn *conn; (conn = net->due);) {
        net->due = conn->next_due;
        if (flush_one(conn))
            conn->is_due = false;
        else
            LL_PREPEND2(finished, conn, next_due);
    }
    /* Only now may the core hear of them: what it says in turn is not on disk yet. */
    bool closed = finished;
    for (struct conn *conn; (conn = finished);) {
        finished = conn->next_due;
        conn_finish(conn);
        conn_free(conn);
    }
    return closed;
}

static void drop_all(struct conn *conn, const char *why)
{
    for (struct conn *next; conn; conn = next) {
        next = conn->next;
        conn->is_due = true; /* keeps it off the list */
        struct evbuffer *held = evbuffer_new();
        if (held && !evbuffer_add_buffer(held, conn->held) && why && conn->protocol->retract) {
            conn->protocol->retract(conn, held, why);
            transmit(conn);
        }
        if (held)
            evbuffer_free(held);
        conn_free(conn);
    }
}

void net_drop(struct net *net, const char *why)
{
    drop_all(net->queued, why);
    drop_all(net->strangers, why);
    drop_all(net->greeted, why);
    net->due = NULL;
}

bool net_evict(struct net *net)
{
    struct conn *oldest = net->strangers;
    if (!oldest || daemon_now() - oldest->admitted < EVICTABLE_MS)
        return false;
    oldest->broken = true;
    conn_finish(oldest);
    return true;
}
