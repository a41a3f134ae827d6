/* The session's thread alone touches the network. Other threads put messages in a list, and wake it through an eventfd.
 *
 * When the daemon's host falls silent, TCP retries ever more rarely, and would notice its return or reboot only after
 * the daemon had given up on us. So the thread dials anew, but parks the old connection without closing it until the
 * daemon has answered a request on the new one.
 *
 * The daemon may move to another host, so its name is looked up again during an outage. Another thread does that, since
 * a slow name server would hold up the hooks. */
#include "client/session/session.h"

#include "client/base/background.h"
#include "client/base/clock.h"
#include "client/base/descriptor.h"
#include "client/base/error.h"
#include "client/session/channel.h"
#include "client/session/lookup.h"
#include "proto/base/tls.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

enum {
    RETRY_FIRST_MS = 5,       /* a daemon restarts in a few milliseconds */
    RETRY_LAST_MS = 500,      /* well within the time after which a worker counts as unresponsive */
    RETRY_AFTER_LOSS_MS = 80, /* the daemon takes a connection that stays closed for 500 ms for a death */
    STEADY_MS = 1000,         /* only after a connection that lasted this long are retries quick again */
    DIAL_MS = 3500,           /* three SYNs; after that the kernel's own retries grow too rare */
    GREETING_MS = 30000,      /* a daemon that all of a large job's workers dial at once needs a while */
    LOOKUP_MS = 2000,         /* between look-ups in an outage, which all of a cluster's workers make at once */
    BEAT_FASTEST_MS = 10,     /* no Welcome can make us spin */
    POST_ID = 1,              /* of the greeting and of every answered post; calls count on from it */
};

/* A post belongs to the list, and leaves it when sent. A call belongs to its caller, and stays until it returns. */
struct message {
    uint64_t id;
    uint8_t *frame;
    size_t size;
    bool is_call, is_heartbeat;
    bool sent;    /* on the present connection */
    bool put_off; /* the daemon has asked for it again, later */
    int wakeup;   /* a call's eventfd: written when it has a reply or the session has failed */
    Wire__Reply *reply;
    struct message *prev, *next;
};

struct session {
    char *address, *key_file;
    SSL_CTX *tls; /* once the thread runs, it is the thread's own */
    /* On a Unix socket, the welcome decides what becomes of these. */
    SSL_CTX *withheld_key;         /* the cluster's */
    char key_fault[LIMIT_MESSAGE]; /* why key_file cannot be used; else empty */
    bool patient, lists_or_cancels;
    struct session_hooks hooks;
    pthread_t thread;
    int wakeup; /* wakes the thread */
    /* Wakes session_open, and then one call at a time, so that a worker without descriptors can still say so. */
    int caller_wakeup;
    atomic_bool caller_wakeup_taken;
    atomic_bool stopping, beat_now;
    atomic_uint_fast64_t last_id;
    atomic_uint dead_ms;

    /* The thread's own. */
    struct address choices[ADDRESS_CHOICES];
    int choice_count, choice;
    struct lookup *lookup; /* NULL unless one is under way */
    int64_t next_lookup;
    uint64_t revision; /* of our job, as the daemon last told it */
    struct channel *channel, *parked;
    int64_t since; /* when the channel was opened */
    int64_t due;   /* of the next dial, of giving one up, or of the next beat */
    int64_t retry_ms, heartbeat_ms;

    /* The thread writes these under the lock, which also guards the messages. */
    pthread_mutex_t lock;
    struct message *messages;
    bool connected, ever_connected;
    pid_t hook_thread; /* the thread's id while the `connected` hook runs, else 0 */
    coord_status failure;
    char cause[LIMIT_MESSAGE]; /* why there is no connection */
    struct address origin;
    char network[ADDRESS_TEXT];
};

static void wake(int wakeup)
{
    eventfd_write(wakeup, 1);
}

static void remove_post(struct session *session, struct message *post)
{
    DL_DELETE(session->messages, post);
    free(post->frame);
    free(post);
}

/* With the lock held: why the daemon cannot be used, as this thread's last error. */
static coord_status explain(const struct session *session)
{
    return fail(session->failure ? session->failure : COORD_ERR_DAEMON, "cannot %s the daemon at %s: %s",
                session->failure && session->failure != COORD_ERR_DAEMON ? "use" : "reach", session->address,
                session->cause);
}

/* ---- The thread ---- */

static void give_up(struct session *session, coord_status status)
{
    pthread_mutex_lock(&session->lock);
    session->failure = status;
    explain(session);
    struct message *message;
    DL_FOREACH (session->messages, message)
        wake(message->wakeup);
    pthread_mutex_unlock(&session->lock);
    wake(session->caller_wakeup);
    session->due = NO_DEADLINE;

    char text[LIMIT_MESSAGE];
    snprintf(text, sizeof text, "%s", coord_last_error());
    Wire__Cause cause = {PROTOBUF_C_MESSAGE_INIT(&wire__cause__descriptor), .code = status, .message = text,
                         .rank = -1};
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &cause;
    if (session->hooks.received)
        session->hooks.received(session->hooks.context, session, &reply);
}

/* After a change of the cluster's key, the file may hold the same user's new key. */
static bool take_new_key(struct session *session)
{
    char why[LIMIT_MESSAGE];
    SSL_CTX *tls = tls_context(session->key_file, false, why, sizeof why);
    const struct key *old = tls_key(session->tls);
    bool is_new =
        tls && !strcmp(tls_key(tls)->user, old->user) && memcmp(tls_key(tls)->bytes, old->bytes, KEY_SIZE) != 0;
    SSL_CTX_free(is_new ? session->tls : tls);
    if (is_new)
        session->tls = tls;
    return is_new;
}

static void look_up_again(struct session *session)
{
    char dialled[ADDRESS_TEXT];
    bool is_a_name = strcmp(address_format(&session->choices[0], true, dialled), session->address) != 0;
    if (!is_a_name || session->lookup || clock_left(session->next_lookup))
        return;
    session->lookup = lookup_start(session->address);
    session->next_lookup = clock_ms() + LOOKUP_MS;
}

/* Ends the present connection or attempt, for the reason in this thread's last error, and decides what comes next. */
static void hang_up(struct session *session, coord_status status)
{
    channel_close(session->channel);
    session->channel = NULL;
    if (status == COORD_ERR_ACCESS && session->ever_connected && session->tls && take_new_key(session))
        status = COORD_ERR_DAEMON;
    if (session->connected && clock_ms() - session->since >= STEADY_MS)
        session->retry_ms = RETRY_FIRST_MS;
    else if (session->connected && session->retry_ms > RETRY_AFTER_LOSS_MS)
        session->retry_ms = RETRY_AFTER_LOSS_MS;
    bool tried_all = session->connected || ++session->choice >= session->choice_count;
    if (tried_all && !session->connected)
        session->choice = 0;
    if (tried_all && !session->connected && session->ever_connected && !session->stopping)
        look_up_again(session);

    pthread_mutex_lock(&session->lock);
    session->connected = false;
    snprintf(session->cause, sizeof session->cause, "%s", coord_last_error());
    struct message *message, *next;
    DL_FOREACH_SAFE (session->messages, message, next) {
        message->sent = message->put_off = false;
        if (!message->is_call)
            remove_post(session, message);
    }
    pthread_mutex_unlock(&session->lock);

    bool permanent = status == COORD_ERR_ACCESS || status == COORD_ERR_PROTOCOL || status == COORD_ERR_ARGUMENT ||
                     ((status == COORD_ERR_SYSTEM || status == COORD_ERR_LIMIT) && !session->ever_connected);
    bool refused = tried_all && status != COORD_ERR_TIMEOUT && !session->patient && !session->ever_connected;
    if (permanent || refused) {
        give_up(session, status);
    } else if (tried_all) {
        /* The clock's low digits spread out workers that all lost the daemon at once. */
        session->due = clock_ms() + session->retry_ms / 2 + clock_ns() / 1000 % (session->retry_ms / 2);
        session->retry_ms = session->retry_ms * 2 < RETRY_LAST_MS ? session->retry_ms * 2 : RETRY_LAST_MS;
    } else {
        session->due = clock_ms();
    }
}

static coord_status pack(const Wire__Request *request, uint64_t id, struct message *message)
{
    Wire__Request numbered = *request;
    numbered.id = message->id = id;
    message->is_heartbeat = request->body_case == WIRE__REQUEST__BODY_HEARTBEAT;
    message->frame = frame_pack(&numbered, &message->size);
    if (!message->frame)
        return fail_memory();
    if (message->size - FRAME_HEADER > LIMIT_FRAME)
        return fail(COORD_ERR_LIMIT, "a request of %zu bytes is past the limit of 16 MiB for a frame", message->size);
    return COORD_OK;
}

/* Queues a request ahead of all that wait in the list. */
static coord_status send_first(struct session *session, const Wire__Request *request, uint64_t id)
{
    struct message message = {0};
    coord_status status = pack(request, id, &message);
    if (!status)
        status = channel_queue(session->channel, message.frame, message.size);
    free(message.frame);
    return status;
}

static coord_status dial(struct session *session)
{
    if (!session->ever_connected && !session->choice) {
        char why[LIMIT_MESSAGE];
        session->choice_count = address_resolve(session->address, session->choices, why, sizeof why);
        if (session->choice_count <= 0)
            return fail(session->choice_count ? COORD_ERR_ARGUMENT : COORD_ERR_DAEMON, "%s", why);
    }
    if (session->lookup && !session->choice && lookup_take(session->lookup, session->choices, &session->choice_count)) {
        lookup_release(session->lookup);
        session->lookup = NULL;
    }
    session->since = clock_ms();
    session->due = session->since + DIAL_MS;
    coord_status status = channel_open(&session->choices[session->choice], session->tls, &session->channel);
    if (status == COORD_ERR_ACCESS && session->ever_connected)
        return COORD_ERR_DAEMON; /* a daemon that is starting may not have set its socket's mode yet */
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.version = PROTOCOL_VERSION;
    hello.keeps_revision = true;
    hello.lists_or_cancels = session->lists_or_cancels;
    hello.revision = session->revision;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_HELLO;
    request.hello = &hello;
    return status ? status : send_first(session, &request, POST_ID);
}

static coord_status dial_with_withheld_key(struct session *session)
{
    session->tls = session->withheld_key;
    session->withheld_key = NULL;
    channel_close(session->channel);
    session->channel = NULL;
    return dial(session);
}

static coord_status take_welcome(struct session *session, const Wire__Reply *reply)
{
    if (reply->body_case != WIRE__REPLY__BODY_WELCOME || reply->welcome->version != PROTOCOL_VERSION)
        return fail(COORD_ERR_PROTOCOL, "it did not greet us in version %d of the protocol", PROTOCOL_VERSION);
    if (reply->welcome->has_key && *session->key_fault)
        return fail(COORD_ERR_ACCESS, "%s", session->key_fault);
    if (reply->welcome->has_key && *reply->welcome->user && session->withheld_key)
        return dial_with_withheld_key(session);
    uint32_t heartbeat_ms = reply->welcome->heartbeat_ms;
    session->heartbeat_ms = heartbeat_ms > BEAT_FASTEST_MS ? heartbeat_ms : BEAT_FASTEST_MS;
    session->dead_ms = reply->welcome->dead_ms;
    session->due = clock_ms();

    pthread_mutex_lock(&session->lock);
    bool is_first = !session->ever_connected;
    if (is_first) {
        channel_origin(session->channel, &session->origin);
        snprintf(session->network, sizeof session->network, "%s", reply->welcome->network);
    }
    session->connected = session->ever_connected = true;
    session->hook_thread = gettid();
    pthread_mutex_unlock(&session->lock);
    if (session->hooks.connected)
        session->hooks.connected(session->hooks.context, session);
    pthread_mutex_lock(&session->lock);
    session->hook_thread = 0;
    pthread_mutex_unlock(&session->lock);
    if (is_first)
        wake(session->caller_wakeup);
    return COORD_OK;
}

/* Gives *reply to the call that waits for it, if that has not given up. */
static void answer_call(struct session *session, Wire__Reply **reply)
{
    pthread_mutex_lock(&session->lock);
    struct message *call;
    LL_SEARCH_SCALAR(session->messages, call, id, (*reply)->id);
    if (call && (*reply)->ask_again) {
        call->put_off = true;
    } else if (call && !call->reply) {
        call->reply = *reply;
        *reply = NULL;
        wake(call->wakeup);
    }
    pthread_mutex_unlock(&session->lock);
}

static coord_status take_error(const Wire__Cause *error)
{
    return fail(error->code > COORD_END ? error->code : COORD_ERR_PROTOCOL, "%s", error->message);
}

static coord_status take_reply(struct session *session, Wire__Reply **reply)
{
    bool is_account_refused = !session->connected && (*reply)->error && (*reply)->error->code == COORD_ERR_ACCESS;
    if (is_account_refused && *session->key_fault)
        return fail(COORD_ERR_ACCESS, "%s; also, %s", session->key_fault, (*reply)->error->message);
    if ((*reply)->error && (!(*reply)->id || !session->connected))
        return take_error((*reply)->error);
    if (!session->connected)
        return take_welcome(session, *reply);
    channel_close(session->parked);
    session->parked = NULL;
    if ((*reply)->revision)
        session->revision = (*reply)->revision;
    if ((*reply)->id > POST_ID)
        answer_call(session, reply);
    else if (session->hooks.received)
        session->hooks.received(session->hooks.context, session, *reply);
    return COORD_OK;
}

static coord_status receive_all(struct session *session)
{
    for (;;) {
        Wire__Reply *reply;
        coord_status status = channel_receive(session->channel, &reply);
        if (status || !reply)
            return status;
        status = take_reply(session, &reply);
        frame_free(reply);
        if (status)
            return status;
    }
}

static coord_status send_all(struct session *session)
{
    coord_status status = channel_flush(session->channel);
    if (status || !session->connected)
        return status;
    bool backed_up = channel_is_backed_up(session->channel);
    pthread_mutex_lock(&session->lock);
    struct message *message, *next;
    DL_FOREACH_SAFE (session->messages, message, next) {
        if (!status && !message->sent && !message->reply && !(message->is_heartbeat && backed_up))
            status = channel_queue(session->channel, message->frame, message->size);
        message->sent = true;
        if (!message->is_call)
            remove_post(session, message);
    }
    pthread_mutex_unlock(&session->lock);
    return status ? status : channel_flush(session->channel);
}

static void repeat_put_off_calls(struct session *session)
{
    pthread_mutex_lock(&session->lock);
    struct message *call;
    DL_FOREACH (session->messages, call)
        if (call->put_off)
            call->sent = call->put_off = false;
    pthread_mutex_unlock(&session->lock);
}

/* Does what is due at this stage of the connection. */
static coord_status act_on_time(struct session *session)
{
    if (session->hooks.beat && session->ever_connected && !session->channel)
        session->hooks.beat(session->hooks.context, session);
    if (!session->channel)
        return dial(session);
    if (!session->connected) {
        session->due = session->since + GREETING_MS;
        if (channel_is_dialling(session->channel))
            return fail(COORD_ERR_TIMEOUT, "its host does not answer");
        return clock_left(session->due) ? COORD_OK : fail(COORD_ERR_TIMEOUT, "it does not answer our greeting");
    }
    if (!session->parked && channel_is_cut_off(session->channel)) {
        session->parked = session->channel;
        session->channel = NULL;
        return fail(COORD_ERR_DAEMON, "its host has stopped answering");
    }
    session->due = clock_ms() + session->heartbeat_ms;
    repeat_put_off_calls(session);
    if (session->hooks.beat)
        session->hooks.beat(session->hooks.context, session);
    return COORD_OK;
}

static coord_status step(struct session *session)
{
    coord_status status = session->channel ? receive_all(session) : COORD_OK;
    bool asked = atomic_exchange(&session->beat_now, false) && session->connected;
    if (!status && (asked || !clock_left(session->due)))
        status = act_on_time(session);
    if (status || !session->channel)
        return status;
    status = send_all(session);
    /* A daemon that closes a connection first says why. */
    coord_status reason = status == COORD_ERR_DAEMON ? receive_all(session) : COORD_OK;
    return reason ? reason : status;
}

static void *run_thread(void *argument)
{
    struct session *session = argument;
    while (!session->stopping) {
        coord_status status = step(session);
        if (status)
            hang_up(session, status);
        struct pollfd fds[] = {
            {session->wakeup, POLLIN, 0},
            {session->hooks.readable ? session->hooks.watch_fd : -1, POLLIN, 0},
            session->channel ? channel_poll(session->channel) : (struct pollfd){.fd = -1},
        };
        poll(fds, sizeof fds / sizeof *fds, clock_left(session->due));
        if (fds[0].revents)
            eventfd_read(session->wakeup, &(eventfd_t){0});
        if (fds[1].revents && session->hooks.readable)
            session->hooks.readable(session->hooks.context, session);
    }
    if (session->connected)
        send_all(session);
    error_set("the session is closed");
    session->patient = true;
    hang_up(session, COORD_ERR_DAEMON);
    channel_close(session->parked);
    lookup_release(session->lookup);
    return NULL;
}

/* ---- Other threads ---- */

/* COORD_ERR_TIMEOUT comes without a text. A wakeup wins over a cancellation. */
static coord_status await(int wakeup, int64_t deadline, int cancel_fd)
{
    struct pollfd fds[] = {{wakeup, POLLIN, 0}, {cancel_fd, POLLIN, 0}};
    while (poll(fds, 2, clock_left(deadline)) <= 0)
        if (!clock_left(deadline))
            return COORD_ERR_TIMEOUT;
    return fds[0].revents ? COORD_OK : fail(COORD_ERR_INTERRUPTED, "interrupted while waiting for the daemon");
}

static coord_status new_wakeup(int *wakeup)
{
    *wakeup = descriptor_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return *wakeup < 0 ? fail(COORD_ERR_SYSTEM, "cannot make an eventfd to wait for the daemon: %m") : COORD_OK;
}

/* The daemon on a Unix socket may have no key, and then needs none of ours. So there a file that cannot be used fails
 * only once the daemon says that it has one, and the cluster's key is offered only if our account is a mere user. */
static coord_status load_key(struct session *session, const char *path)
{
    char why[LIMIT_MESSAGE];
    if (!(session->key_file = strdup(path)))
        return fail_memory();
    session->tls = tls_context(path, false, why, sizeof why);
    if (!strchr(session->address, '/'))
        return session->tls ? COORD_OK : fail(COORD_ERR_ACCESS, "%s", why);
    if (!session->tls) {
        snprintf(session->key_fault, sizeof session->key_fault, "%s", why);
    } else if (!*tls_key(session->tls)->user) {
        session->withheld_key = session->tls;
        session->tls = NULL;
    }
    return COORD_OK;
}

static coord_status start(struct session *session, const struct session_config *config)
{
    if (!(session->address = strdup(config->address)))
        return fail_memory();
    coord_status status = config->key_file ? load_key(session, config->key_file) : COORD_OK;
    if (status)
        return status;
    if (new_wakeup(&session->wakeup) || new_wakeup(&session->caller_wakeup))
        return COORD_ERR_SYSTEM;
    errno = thread_start(&session->thread, run_thread, session);
    return errno ? fail(COORD_ERR_SYSTEM, "cannot start a thread: %m") : COORD_OK;
}

static void session_free(struct session *session)
{
    descriptor_close(session->wakeup);
    descriptor_close(session->caller_wakeup);
    pthread_mutex_destroy(&session->lock);
    SSL_CTX_free(session->tls);
    SSL_CTX_free(session->withheld_key);
    free(session->key_file);
    free(session->address);
    free(session);
}

coord_status session_open(const struct session_config *config, int64_t deadline, int cancel_fd,
                          struct session **session)
{
    *session = NULL;
    struct session *made = malloc(sizeof *made);
    if (!made)
        return fail_memory();
    *made = (struct session){.patient = config->patient,
                             .lists_or_cancels = config->lists_or_cancels,
                             .hooks = config->hooks,
                             .wakeup = -1,
                             .caller_wakeup = -1,
                             .last_id = POST_ID,
                             .retry_ms = RETRY_FIRST_MS,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .cause = "it does not answer"};
    coord_status status = start(made, config);
    if (status) {
        session_free(made);
        return status;
    }
    status = await(made->caller_wakeup, deadline, cancel_fd);
    pthread_mutex_lock(&made->lock);
    if (status == COORD_ERR_TIMEOUT || made->failure)
        status = explain(made);
    pthread_mutex_unlock(&made->lock);
    if (status)
        session_close(made);
    else
        *session = made;
    return status;
}

void session_close(struct session *session)
{
    if (!session)
        return;
    session->stopping = true;
    wake(session->wakeup);
    pthread_join(session->thread, NULL);
    session_free(session);
}

/* Lists a call, and takes it off the list again once it has a reply or cannot get one. */
static coord_status exchange(struct session *session, struct message *call, int64_t deadline, int cancel_fd)
{
    pthread_mutex_lock(&session->lock);
    DL_APPEND(session->messages, call);
    wake(session->failure ? call->wakeup : session->wakeup);
    pthread_mutex_unlock(&session->lock);

    coord_status status = await(call->wakeup, deadline, cancel_fd);

    pthread_mutex_lock(&session->lock);
    DL_DELETE(session->messages, call);
    if (call->reply)
        status = call->reply->error ? take_error(call->reply->error) : COORD_OK;
    else if (status == COORD_ERR_TIMEOUT && session->connected)
        error_set("the daemon at %s did not answer in time", session->address);
    else if (status != COORD_ERR_INTERRUPTED)
        status = explain(session);
    pthread_mutex_unlock(&session->lock);
    return status;
}

coord_status session_call(struct session *session, const Wire__Request *request, int64_t deadline, int cancel_fd,
                          Wire__Reply **reply)
{
    struct message call = {.is_call = true};
    coord_status status = pack(request, ++session->last_id, &call);
    if (!status && !atomic_exchange(&session->caller_wakeup_taken, true)) {
        call.wakeup = session->caller_wakeup;
        eventfd_read(call.wakeup, &(eventfd_t){0}); /* what woke its last user */
        status = exchange(session, &call, deadline, cancel_fd);
        session->caller_wakeup_taken = false;
    } else if (!status && !(status = new_wakeup(&call.wakeup))) {
        status = exchange(session, &call, deadline, cancel_fd);
        descriptor_close(call.wakeup);
    }
    free(call.frame);
    if (reply)
        *reply = status ? NULL : call.reply;
    if (!reply || status)
        frame_free(call.reply);
    return status;
}

void session_post(struct session *session, const Wire__Request *request, bool answered)
{
    uint64_t id = answered ? POST_ID : 0;
    pthread_mutex_lock(&session->lock);
    if (session->hook_thread == gettid()) {
        send_first(session, request, id);
    } else if (session->connected) {
        struct message *post = calloc(1, sizeof *post);
        if (post) {
            DL_APPEND(session->messages, post);
            if (pack(request, id, post))
                remove_post(session, post);
            wake(session->wakeup);
        }
    }
    pthread_mutex_unlock(&session->lock);
}

void session_beat(struct session *session)
{
    session->beat_now = true;
    wake(session->wakeup);
}

bool session_is_connected(struct session *session)
{
    pthread_mutex_lock(&session->lock);
    bool connected = session->connected;
    pthread_mutex_unlock(&session->lock);
    return connected;
}

uint32_t session_dead_ms(struct session *session)
{
    return session->dead_ms;
}

void session_origin(struct session *session, struct address *ours, char network[ADDRESS_TEXT])
{
    pthread_mutex_lock(&session->lock);
    *ours = session->origin;
    memcpy(network, session->network, ADDRESS_TEXT);
    pthread_mutex_unlock(&session->lock);
}
