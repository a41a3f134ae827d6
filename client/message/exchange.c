/* The exchange's thread, links and deadlines. One lock guards it all, and is let go only to sleep or yield.
 *
 * A caller that blocks borrows the links and moves the packets itself, which saves waking two threads for each. */
#include "client/message/exchange.h"

#include "client/base/background.h"
#include "client/base/clock.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/base/yield.h"
#include "client/link/connect.h"
#include "client/message/matching.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    CHECK_MS = 100,    /* between looks at the deadlines and links of messages that wait */
    VERDICT_MS = 1500, /* for the daemon to say that a rank whose link is gone has left */
    GOODBYE_MS = 2000, /* for the peers' threads to read our last packets */
    LOAN_MS = 5,       /* idle links stay with the callers this long, as the next call often follows at once */
    MOST_PACKETS = 64, /* read from one link in one turn */
    OWN_POLLS = 2      /* the alarm and the bell */
};

/* The link with one rank. */
struct connection {
    enum {
        CONNECTION_NONE,
        CONNECTION_OPEN,
        CONNECTION_GONE
    } state;
    struct packet incoming;
    bool shut;           /* we have sent our last byte */
    int64_t gone_at;     /* when it ended, or could not be made */
    char *why_gone;      /* NULL if memory ran out */
    struct pollfd *poll; /* its entry in this turn, or NULL */
};

struct exchange {
    struct exchange_config config;
    pthread_t thread;
    int bell; /* an eventfd that wakes the thread */
    struct pollfd *polls;
    uint32_t *unlinked; /* for exchange_report */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* messages may have ended */
    struct matching matching;
    struct connector *connector;
    struct connection *connections;
    int64_t next_check; /* NO_DEADLINE while the thread sleeps without one */
    int64_t close_by;   /* 0 until exchange_close */
    bool wants_report, stopped;
    bool borrowed;      /* a caller is moving the packets */
    int64_t lent_until; /* the thread leaves the links alone until then, since a borrower left nothing to do */
    bool watched;       /* the thread polls the links, so every packet wakes it */
    struct pollfd *borrowers_polls;
    struct yield_pause yield_pause; /* the borrower's */
    coord_status failure;           /* the first, which the thread is to pass on */
    char error[LIMIT_MESSAGE];
};

static void note_failure(struct exchange *exchange, coord_status status)
{
    if (!status || exchange->failure)
        return;
    exchange->failure = status;
    snprintf(exchange->error, sizeof exchange->error, "%s", coord_last_error());
    eventfd_write(exchange->bell, 1);
}

static bool is_running(const struct exchange *exchange)
{
    return !exchange->failure && !alarm_is_raised(exchange->config.alarm);
}

/* ---- Links ---- */

/* The last error says why. That is no failure yet: the rank may have left, and no message may need it. */
static void lose_connection(struct exchange *exchange, int rank)
{
    struct connection *connection = &exchange->connections[rank];
    connection->why_gone = strdup(coord_last_error());
    connection->gone_at = clock_ms();
    if (connection->state == CONNECTION_OPEN)
        link_close(exchange->config.peers[rank].link);
    connection->state = CONNECTION_GONE;
}

static coord_status read_packets(struct exchange *exchange, int rank)
{
    struct link *link = exchange->config.peers[rank].link;
    struct packet *packet = &exchange->connections[rank].incoming;
    coord_status status = COORD_OK;
    for (int packets = 0; !status && packets < MOST_PACKETS;) {
        switch (packet_receive(link, packet)) {
        case PACKET_WAITS:
            return COORD_OK;
        case PACKET_LINK_ENDED:
            link_explain_end(link, "");
            lose_connection(exchange, rank);
            return COORD_OK;
        case PACKET_HAS_HEADER:
            status = matching_place(&exchange->matching, rank, packet);
            break;
        case PACKET_IS_WHOLE:
            status = matching_take(&exchange->matching, rank, &packet->header);
            packets++;
        }
    }
    return status;
}

/* The end of a link shows on reading, after all that the peer has sent. */
static void write_packets(struct exchange *exchange, int rank)
{
    struct packet **queue = &exchange->matching.partners[rank].outgoing;
    if (exchange->connections[rank].state == CONNECTION_OPEN && !packet_send(exchange->config.peers[rank].link, queue))
        packet_drop_all(queue);
}

static void take_new_links(struct exchange *exchange)
{
    for (int rank = 0; rank < exchange->config.size; rank++) {
        const struct link_peer *peer = &exchange->config.peers[rank];
        if (exchange->connections[rank].state != CONNECTION_NONE)
            continue;
        if (peer->link) {
            exchange->connections[rank].state = CONNECTION_OPEN;
            note_failure(exchange, matching_greet(&exchange->matching, rank));
        } else if (peer->unreachable) {
            connector_explain(exchange->connector, peer);
            lose_connection(exchange, rank);
        }
    }
}

static struct pollfd poll_for(const struct exchange *exchange, int rank)
{
    bool writes = exchange->matching.partners[rank].outgoing;
    return (struct pollfd){.fd = exchange->config.peers[rank].link->fd, .events = POLLIN | (writes ? POLLOUT : 0)};
}

/* `events` are those that poll gave for the rank's link, which may have been lost since. */
static coord_status move_packets(struct exchange *exchange, int rank, int events)
{
    bool reads = events & ~POLLOUT && exchange->connections[rank].state == CONNECTION_OPEN;
    coord_status status = reads ? read_packets(exchange, rank) : COORD_OK;
    write_packets(exchange, rank);
    return status;
}

/* Lists the open links from `polls` on, unless they are lent, and returns their number. */
static size_t list_links(struct exchange *exchange, struct pollfd *polls, bool lent)
{
    size_t count = 0;
    for (int rank = 0; rank < exchange->config.size; rank++) {
        struct connection *connection = &exchange->connections[rank];
        const struct partner *partner = &exchange->matching.partners[rank];
        struct link_peer *peer = &exchange->config.peers[rank];
        peer->unwanted = !partner->wanted || partner->left;
        connection->poll = connection->state == CONNECTION_OPEN && !lent ? &polls[count++] : NULL;
        if (!connection->poll)
            continue;
        *connection->poll = poll_for(exchange, rank);
        /* To close with unread bytes would reset the link and lose our last ones, so the peer closes first. */
        if (exchange->close_by && !partner->outgoing && !connection->shut)
            connection->shut = shutdown(peer->link->fd, SHUT_WR) == 0;
    }
    return count;
}

/* ---- Deadlines ---- */

/* The oldest message that needs the link with `rank`, or NULL. */
static const struct message *first_in_need(const struct matching *matching, int rank)
{
    for (const struct message *message = matching->messages; message; message = message->next)
        if (message_involves(message, rank) &&
            !(message->rank == COORD_ANY_RANK && partner_has_left(&matching->partners[rank], message->group.id)))
            return message;
    return NULL;
}

static coord_status check_link(struct exchange *exchange, int rank, int64_t now)
{
    const struct connection *connection = &exchange->connections[rank];
    const struct link *link = exchange->config.peers[rank].link;
    if (connection->state == CONNECTION_OPEN && link_is_silent(link))
        return link_explain_silence(link);
    const struct message *needy =
        connection->state == CONNECTION_GONE ? first_in_need(&exchange->matching, rank) : NULL;
    if (!needy)
        return COORD_OK;
    exchange->wants_report = true;
    if (now - MAX(connection->gone_at, needy->since) < VERDICT_MS)
        return COORD_OK;
    return connection->why_gone ? fail(COORD_ERR_LINK, "%s", connection->why_gone) : fail_memory();
}

/* When a thread began to block on the message, or 0 if none does. */
static int64_t blocked_at(const struct message *message)
{
    return message->attention ? atomic_load(&message->attention->blocked_at) : message->since;
}

/* How long the program has waited for the message; 0 if it is busy with something else. One that polls has waited from
 * the start to its latest poll, unless that is half a timeout ago: then it may be stuck, and the message must not hide
 * that from the daemon, nor end the generation before the ranks that wait for this one have timed out. */
static int64_t waited_ms(const struct exchange *exchange, const struct message *message, int64_t now)
{
    if (message->timed_out)
        return exchange->config.timeout_ms;
    int64_t blocked = blocked_at(message);
    if (blocked)
        return MAX(now - blocked, 1);
    int64_t polled = atomic_load(&message->attention->polled_at);
    bool is_polling = polled && now - polled <= MAX(exchange->config.timeout_ms / 2, 2 * CHECK_MS);
    return is_polling ? MAX(polled - message->since, 1) : 0;
}

static coord_status time_out(const struct exchange *exchange, struct message *message)
{
    message->timed_out = true;
    char call[MESSAGE_CALL_TEXT];
    int partner = message_partner(message);
    return fail(COORD_ERR_TIMEOUT, "rank %d timed out after %g s waiting for %s in its %s", exchange->matching.rank,
                (double)exchange->config.timeout_ms / 1000,
                partner == COORD_ANY_RANK ? "any rank" : exchange->config.peers[partner].label,
                message_call(message, call));
}

static coord_status check_messages(struct exchange *exchange)
{
    struct message *oldest = exchange->matching.messages;
    int64_t now = clock_ms();
    if (now < exchange->next_check)
        return COORD_OK;
    exchange->next_check = oldest ? now + CHECK_MS : NO_DEADLINE;
    if (!oldest)
        return COORD_OK;
    coord_status status = COORD_OK;
    for (int rank = 0; rank < exchange->config.size && !status; rank++)
        status = check_link(exchange, rank, now);
    for (struct message *message = oldest; message && !status; message = message->next)
        if (waited_ms(exchange, message, now) >= exchange->config.timeout_ms)
            status = time_out(exchange, message);
    return status;
}

/* ---- The thread ---- */

static coord_status sleep_in_poll(struct exchange *exchange, size_t count, int64_t wake)
{
    bool wants_report = exchange->wants_report;
    exchange->wants_report = false;
    pthread_mutex_unlock(&exchange->lock);
    pthread_cond_broadcast(&exchange->changed);
    if (wants_report)
        exchange->config.report_soon(exchange->config.context);
    int ready = poll(exchange->polls, count, clock_left(wake));
    coord_status status =
        ready < 0 && errno != EINTR ? fail(COORD_ERR_SYSTEM, "cannot wait for messages: %m") : COORD_OK;
    eventfd_t rings;
    if (exchange->polls[1].revents)
        eventfd_read(exchange->bell, &rings);
    pthread_mutex_lock(&exchange->lock);
    return exchange->polls[0].revents ? alarm_interrupted() : status;
}

/* COORD_END once the exchange is closing and may do so. */
static coord_status take_turn(struct exchange *exchange)
{
    struct pollfd *polls = exchange->polls;
    polls[0] = (struct pollfd){.fd = alarm_fd(exchange->config.alarm), .events = POLLIN};
    polls[1] = (struct pollfd){.fd = exchange->bell, .events = POLLIN};
    int64_t now = clock_ms();
    bool lent = !exchange->close_by && (exchange->borrowed || now < exchange->lent_until);
    exchange->watched = !lent;
    size_t links = list_links(exchange, polls + OWN_POLLS, lent), attempts;
    if (exchange->close_by && (!links || now >= exchange->close_by))
        return COORD_END;
    int64_t wake = exchange->close_by ? exchange->close_by : exchange->next_check;
    if (lent)
        wake = MIN(wake, now + LOAN_MS);
    struct pollfd *connectors = polls + OWN_POLLS + links;
    coord_status status;
    if ((status = connector_prepare(exchange->connector, connectors, &attempts, &wake)) ||
        (status = sleep_in_poll(exchange, OWN_POLLS + links + attempts, wake)) || (status = exchange->failure))
        return status;
    status = connector_advance(exchange->connector, connectors);
    take_new_links(exchange);
    for (int rank = 0; rank < exchange->config.size && !status; rank++) {
        const struct pollfd *entry = exchange->connections[rank].poll;
        status = move_packets(exchange, rank, entry ? entry->revents : 0);
    }
    return status ? status : check_messages(exchange);
}

/* The links stay open until the generation has a cause, or the peers would blame them. */
static void *serve(void *argument)
{
    struct exchange *exchange = argument;
    pthread_mutex_lock(&exchange->lock);
    while (!exchange->failure)
        note_failure(exchange, take_turn(exchange));
    coord_status status = fail(exchange->failure, "%s", exchange->error);
    exchange->stopped = true;
    bool is_news = status != COORD_END && status != COORD_ERR_INTERRUPTED && !exchange->close_by;
    if (is_news || exchange->matching.messages) {
        pthread_mutex_unlock(&exchange->lock);
        status = exchange->config.end_generation(exchange->config.context, status);
        pthread_mutex_lock(&exchange->lock);
    }
    matching_end_all(&exchange->matching, status);
    pthread_mutex_unlock(&exchange->lock);
    pthread_cond_broadcast(&exchange->changed);
    return NULL;
}

static void exchange_free(struct exchange *exchange)
{
    for (int rank = 0; exchange->connections && rank < exchange->config.size; rank++) {
        if (exchange->connections[rank].state != CONNECTION_GONE)
            link_close(exchange->config.peers[rank].link);
        free(exchange->connections[rank].why_gone);
    }
    connector_free(exchange->connector);
    descriptor_close(exchange->bell);
    pthread_mutex_destroy(&exchange->lock);
    pthread_cond_destroy(&exchange->changed);
    free(exchange->config.peers);
    free(exchange->matching.partners);
    free(exchange->connections);
    free(exchange->unlinked);
    free(exchange->polls);
    free(exchange->borrowers_polls);
    free(exchange);
}

static coord_status start_thread(struct exchange *exchange)
{
    const struct exchange_config *config = &exchange->config;
    exchange->connector = connector_new(config->listener, config->self, config->peers, config->size);
    exchange->matching.partners = calloc(config->size, sizeof *exchange->matching.partners);
    exchange->connections = calloc(config->size, sizeof *exchange->connections);
    exchange->unlinked = calloc(config->size, sizeof *exchange->unlinked);
    exchange->borrowers_polls = calloc(config->size, sizeof *exchange->borrowers_polls);
    if (exchange->connector && exchange->borrowers_polls)
        exchange->polls =
            calloc(OWN_POLLS + config->size + connector_most_polls(exchange->connector), sizeof *exchange->polls);
    if (!exchange->polls || !exchange->matching.partners || !exchange->connections || !exchange->unlinked)
        return fail_memory();
    exchange->bell = descriptor_open(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (exchange->bell < 0 || (errno = thread_start(&exchange->thread, serve, exchange)))
        return fail(COORD_ERR_SYSTEM, "cannot start the thread for messages: %m");
    return COORD_OK;
}

coord_status exchange_open(const struct exchange_config *config, struct exchange **exchange)
{
    struct exchange *made = malloc(sizeof *made);
    if (!made) {
        free(config->peers);
        return fail_memory();
    }
    *made = (struct exchange){
        .config = *config,
        .bell = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .matching = {.rank = config->self->rank, .size = config->size, .departures = config->departures},
        .next_check = NO_DEADLINE};
    coord_status status = start_thread(made);
    if (status)
        exchange_free(made);
    else
        *exchange = made;
    return status;
}

void exchange_close(struct exchange *exchange, bool goodbye)
{
    if (!exchange)
        return;
    pthread_mutex_lock(&exchange->lock);
    exchange->close_by = clock_ms() + (goodbye ? GOODBYE_MS : 0);
    pthread_mutex_unlock(&exchange->lock);
    eventfd_write(exchange->bell, 1);
    pthread_join(exchange->thread, NULL);
    exchange_free(exchange);
}

/* ---- The program's threads ---- */

static void return_links(struct exchange *exchange)
{
    exchange->lent_until = 0;
    eventfd_write(exchange->bell, 1);
}

/* Wakes the thread only if that has something new to wait for. A borrower with several messages does not write at once:
 * it reads first, so that its answers share a write with its offers. */
static void start(struct exchange *exchange, struct message *message, bool writes_at_once)
{
    int partner = message_partner(message);
    int64_t now = clock_ms();
    matching_add(&exchange->matching, message, now);
    if (exchange->failure)
        return;
    note_failure(exchange, matching_start(&exchange->matching, message)); /* after which `message` may be gone */
    bool is_linked = partner != COORD_ANY_RANK && exchange->connections[partner].state == CONNECTION_OPEN;
    if (is_linked && writes_at_once)
        write_packets(exchange, partner);
    bool needs_link = !is_linked && partner != exchange->matching.rank;
    bool thread_has_no_deadline = exchange->next_check == NO_DEADLINE;
    if (thread_has_no_deadline)
        exchange->next_check = now + CHECK_MS;
    if (!exchange->borrowed && (needs_link || !exchange->watched || exchange->matching.partners[partner].outgoing))
        return_links(exchange);
    else if (needs_link || thread_has_no_deadline)
        eventfd_write(exchange->bell, 1);
}

coord_status exchange_start(struct exchange *exchange, struct message *message)
{
    coord_status status = COORD_OK;
    pthread_mutex_lock(&exchange->lock);
    if (exchange->stopped)
        status = alarm_interrupted();
    else if (exchange->matching.count >= LIMIT_MESSAGES)
        status =
            fail(COORD_ERR_LIMIT, "this worker is at the limit of %d sends and receives at a time: wait for some first",
                 LIMIT_MESSAGES);
    else
        start(exchange, message, true);
    pthread_mutex_unlock(&exchange->lock);
    pthread_cond_broadcast(&exchange->changed);
    return status;
}

struct batch {
    size_t unfinished;
    coord_status status;
    char error[LIMIT_MESSAGE];
};

static void count_down(struct message *message, coord_status status)
{
    struct batch *batch = message->context;
    batch->unfinished--;
    if (status && !batch->status) {
        batch->status = status;
        snprintf(batch->error, sizeof batch->error, "%s", coord_last_error());
    }
}

/* Returns whether any link was ready. */
static bool move_ready_packets(struct exchange *exchange)
{
    struct pollfd *entry = exchange->borrowers_polls;
    for (int rank = 0; rank < exchange->config.size; rank++)
        if (exchange->connections[rank].state == CONNECTION_OPEN)
            *entry++ = poll_for(exchange, rank);
    if (poll(exchange->borrowers_polls, entry - exchange->borrowers_polls, 0) <= 0)
        return false;
    entry = exchange->borrowers_polls;
    for (int rank = 0; rank < exchange->config.size && !exchange->failure; rank++)
        if (exchange->connections[rank].state == CONNECTION_OPEN)
            note_failure(exchange, move_packets(exchange, rank, entry++->revents));
    return true;
}

static bool has_work(const struct exchange *exchange)
{
    for (int rank = 0; rank < exchange->config.size; rank++)
        if (exchange->matching.partners[rank].outgoing)
            return true;
    return exchange->matching.messages;
}

/* Moves packets until the batch has ended, or nothing has moved for so long that it is better to sleep. */
static void use_borrowed_links(struct exchange *exchange, const struct batch *batch, const atomic_bool *awaited)
{
    if (exchange->watched)
        eventfd_write(exchange->bell, 1);
    int64_t last_moved = clock_ns();
    for (bool goes_on = true; goes_on && batch->unfinished && is_running(exchange);) {
        bool moved = move_ready_packets(exchange);
        pthread_mutex_unlock(&exchange->lock);
        int64_t now = clock_ns();
        if (moved) {
            pthread_cond_broadcast(&exchange->changed);
            last_moved = now;
        } else {
            goes_on = yield_try(&exchange->yield_pause, awaited, now, now - last_moved) != 0;
        }
        pthread_mutex_lock(&exchange->lock);
    }
    exchange->borrowed = false;
    if (has_work(exchange))
        return_links(exchange);
    else
        exchange->lent_until = clock_ms() + LOAN_MS;
}

coord_status exchange_run(struct exchange *exchange, struct message *messages, size_t count, const atomic_bool *awaited)
{
    struct batch batch;
    batch.unfinished = count;
    batch.status = COORD_OK;
    pthread_mutex_lock(&exchange->lock);
    if (exchange->stopped) {
        pthread_mutex_unlock(&exchange->lock);
        return alarm_interrupted();
    }
    bool borrows = !exchange->borrowed;
    exchange->borrowed = true;
    for (size_t i = 0; i < count; i++) {
        messages[i].ended = count_down;
        messages[i].context = &batch;
        start(exchange, &messages[i], count == 1 || !borrows);
    }
    pthread_cond_broadcast(&exchange->changed);
    if (borrows)
        use_borrowed_links(exchange, &batch, awaited);
    while (batch.unfinished)
        pthread_cond_wait(&exchange->changed, &exchange->lock);
    pthread_mutex_unlock(&exchange->lock);
    return batch.status ? fail(batch.status, "%s", batch.error) : COORD_OK;
}

void exchange_leave(struct exchange *exchange, const struct message_group *group)
{
    pthread_mutex_lock(&exchange->lock);
    if (is_running(exchange))
        note_failure(exchange, matching_leave(&exchange->matching, group, clock_ms()));
    return_links(exchange);
    while (matching_has_messages(&exchange->matching, group))
        pthread_cond_wait(&exchange->changed, &exchange->lock);
    pthread_mutex_unlock(&exchange->lock);
}

/* ---- The daemon ---- */

/* A program may start a receive long before the send is due. Until it blocks, it has no complaint against the sender.
 */
static int rank_to_blame(const struct message *message)
{
    return blocked_at(message) ? message_partner(message) : COORD_ANY_RANK;
}

/* A heartbeat has one entry for each group and rank to blame, which tells of the longest wait. */
static void report_message(struct exchange_report *report, Wire__Heartbeat *heartbeat, const struct message *message,
                           uint64_t waiting_ms)
{
    int rank = rank_to_blame(message);
    size_t at = 0;
    while (at < heartbeat->n_awaited &&
           (report->entries[at].rank != rank || report->entries[at].group != message->group.id))
        at++;
    if (at == LIMIT_AWAITED)
        return;
    if (at == heartbeat->n_awaited)
        heartbeat->n_awaited++;
    else if (report->entries[at].waiting_ms >= waiting_ms)
        return;
    Wire__Awaited *entry = report->awaited[at] = &report->entries[at];
    wire__awaited__init(entry);
    entry->rank = rank;
    entry->group = message->group.id;
    entry->call = message_call(message, report->calls[at]);
    entry->waiting_ms = waiting_ms;
}

void exchange_report(struct exchange *exchange, struct exchange_report *report, Wire__Heartbeat *heartbeat)
{
    const struct matching *matching = &exchange->matching;
    heartbeat->awaited = report->awaited;
    heartbeat->unlinked = exchange->unlinked;
    pthread_mutex_lock(&exchange->lock);
    int64_t now = clock_ms();
    /* Those that began together time out together, and the daemon follows only the longest waits. */
    for (const struct message *message = matching->messages; message; message = message->next)
        report_message(report, heartbeat, message, MIN(waited_ms(exchange, message, now), exchange->config.timeout_ms));
    for (int rank = 0; matching->messages && rank < matching->size; rank++) {
        const struct partner *partner = &matching->partners[rank];
        if (partner->wanted && !partner->left && exchange->connections[rank].state != CONNECTION_OPEN)
            exchange->unlinked[heartbeat->n_unlinked++] = (uint32_t)rank;
    }
    pthread_mutex_unlock(&exchange->lock);
}

/* An open link tells of the rank's leaving itself, after the packets that came before. */
void exchange_note_leavers(struct exchange *exchange, const Wire__Leavers *leavers)
{
    if (leavers->generation != exchange->config.self->generation)
        return;
    pthread_mutex_lock(&exchange->lock);
    for (size_t i = 0; i < leavers->n_ranks && is_running(exchange); i++) {
        uint32_t rank = leavers->ranks[i];
        if (rank < (uint32_t)exchange->config.size && exchange->connections[rank].state != CONNECTION_OPEN)
            note_failure(exchange, matching_note_leaver(&exchange->matching, (int)rank, leavers->group));
    }
    pthread_mutex_unlock(&exchange->lock);
}
