/* A connection to the daemon that outlives the daemon's restarts.
 *
 * A session has one background thread, which blocks all signals and never blocks on the network: it connects, greets,
 * reconnects, sends heartbeats and runs the hooks. It never gives up a connection for being quiet, because the daemon
 * takes a closed connection for a death. Any number of other threads may make calls at once. */
#ifndef CLIENT_SESSION_SESSION_H
#define CLIENT_SESSION_SESSION_H

#include "proto/base/address.h"
#include "proto/coord.pb-c.h"

#include <coordclient.h>
#include <stdbool.h>

struct session;

/* Each hook may be NULL. They run in the session's thread, with no lock of the session held, and may call
 * session_post and session_beat but not session_call. */
struct session_hooks {
    void *context;
    /* After each greeting. What it posts goes out before any waiting call is sent, or sent again. */
    void (*connected)(void *context, struct session *session);
    /* Gets news (id 0) and the replies to posts. It also gets an error with id 0 when the session has failed for good:
     * a wrong key, or a protocol that we do not speak. The reply is freed afterwards. */
    void (*received)(void *context, struct session *session, const Wire__Reply *reply);
    /* While connected: after `connected`, at the daemon's heartbeat interval, and soon after session_beat.
     * During an outage: before each attempt to connect again. */
    void (*beat)(void *context, struct session *session);
    /* Whenever `watch_fd` is readable, connected or not. */
    void (*readable)(void *context, struct session *session);
    int watch_fd;
};

struct session_config {
    const char *address;
    const char *key_file;  /* NULL for none */
    bool patient;          /* wait for a daemon that is not up yet, rather than fail at the first refusal */
    bool lists_or_cancels; /* see Hello */
    struct session_hooks hooks;
};

/* Blocks until the daemon has greeted us, the deadline passes (COORD_ERR_DAEMON, with the last attempt's cause) or
 * `cancel_fd`, unless -1, is readable (COORD_ERR_INTERRUPTED). Hooks may run before it returns. */
coord_status session_open(const struct session_config *config, int64_t deadline, int cancel_fd,
                          struct session **session);

/* Sends what it can without waiting, stops the thread and frees the session. No call may be under way. Accepts NULL. */
void session_close(struct session *session);

/* Sends a request, again on each new connection, until its reply comes. An error in the reply becomes this thread's
 * last error and the result. Deadline and `cancel_fd` act as in session_open, except that a deadline passing while
 * connected is COORD_ERR_TIMEOUT. On success the caller frees *reply with frame_free; `reply` may be NULL. */
coord_status session_call(struct session *session, const Wire__Request *request, int64_t deadline, int cancel_fd,
                          Wire__Reply **reply);

/* Sends a request on the present connection, or drops it if there is none; never blocks. If `answered`, its reply goes
 * to the `received` hook with a nonzero id. Heartbeats do not pile up behind a daemon that is not reading. */
void session_post(struct session *session, const Wire__Request *request, bool answered);

/* Asks for the `beat` hook to run now. */
void session_beat(struct session *session);

bool session_is_connected(struct session *session);

/* The `dead_ms` of the last Welcome: 0 from a daemon that does not say. Takes no lock. */
uint32_t session_dead_ms(struct session *session);

/* Our own end of the first connection, and the `network` of its Welcome. */
void session_origin(struct session *session, struct address *ours, char network[ADDRESS_TEXT]);

#endif
