/* Connections, whatever their protocol.
 *
 * Reading happens in the event loop; writing only in net_flush. What a protocol sends in between is held, so the caller
 * can put the core's records on disk first. No connection can make the daemon wait or hold memory without bound. */
#ifndef DAEMON_NET_NET_H
#define DAEMON_NET_NET_H

#include "daemon/base/config.h"
#include "daemon/base/log.h"
#include "daemon/core/core.h"
#include "proto/base/address.h"
#include "proto/codes.h"
#include "proto/limits.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <openssl/ssl.h>

struct conn;

struct protocol {
    enum core_protocol kind;
    size_t size; /* of its connections, which start with a struct conn and are otherwise zeroed */
    bool keyed;  /* under a key it runs inside TLS, if the peer starts a handshake */
    /* Acts on one message from conn->in, or on news that `reply` has noted. False if there is nothing more to do. */
    bool (*step)(struct conn *conn);
    core_sender *reply;
    /* The rest may be NULL. `retract` sends bad news in place of `held`, which is never sent. */
    void (*retract)(struct conn *conn, struct evbuffer *held, const char *why);
    void (*overdue)(struct conn *conn); /* just before it is closed for missing its deadline */
    void (*closed)(struct conn *conn);
};

struct net {
    struct event_base *base;
    const struct config *config;
    struct core *core; /* NULL only while there are no connections */
    struct admin *admin;
    SSL_CTX *tls;                         /* NULL without a key */
    SSL_CTX *previous_tls;                /* NULL unless the key is being changed */
    void *old_key_users;                  /* a tsearch tree of the names that old_keys_note has logged */
    struct conn *queued;                  /* not read yet, since handshakes take turns; oldest first */
    struct conn *strangers, *greeted;     /* each oldest first */
    struct conn *due;                     /* those that net_flush must look at */
    struct port_exchange *port_exchanges; /* Vowpal Wabbit's */
    char vw_refusal[LIMIT_MESSAGE];       /* the last, for status: a node cannot be told why */
    uint64_t connections, turned_away;
    struct core_totals last_totals; /* for monitoring while there is no core */
    bool cannot_store;              /* from a failed commit until the disk takes a write again */
    struct log_limit complaints;
};

struct conn {
    struct net *net;
    const struct protocol *protocol;
    int fd;
    struct address peer;
    SSL *ssl;
    struct core_caller caller; /* set before its first request */
    struct evbuffer *in;
    bool greeted;           /* the core has accepted a request */
    bool expected;          /* set by the protocol while the peer owes it a message */
    bool is_reading_backup; /* so it owes the request for the next piece */
    bool closing;           /* since conn_finish */
    size_t message_memory;  /* set through conn_reserve */
    /* The rest is private. */
    bool is_queued, started, paused, broken, is_due;
    core_time admitted;
    struct core_client *client;
    struct evbuffer *held, *out;
    struct event *readable, *writable, *deadline;
    struct conn *prev, *next, *next_due;
};

/* Takes over a connected, non-blocking socket. */
void net_adopt(struct net *net, const struct protocol *protocol, int fd, const struct address *peer);

/* Sends what is held, closes what is finished, and lets the next handshakes begin. True if it closed any, after which
 * the core may have more to say. */
bool net_flush(struct net *net);

/* Closes every connection without telling the core, which the caller then frees. What is held is retracted for the
 * reason `why`, or dropped if that is NULL. */
void net_drop(struct net *net, const char *why);

/* Frees a descriptor by closing the oldest connection that has had time to greet and has not. False if there is none.
 */
bool net_evict(struct net *net);

/* For protocols. Only conn_send and conn_wake may be called from `reply`. */
void conn_send(struct conn *conn, const void *data, size_t size);
void conn_wake(struct conn *conn); /* has `step` called soon */
void conn_request(struct conn *conn, const Wire__Request *request);
void conn_refuse(struct conn *conn, uint64_t id, enum code code, const char *message);
/* Claims memory for a message that is on its way in, or with 0 gives it back. If there is no room, `why` says so. */
bool conn_reserve(struct conn *conn, size_t bytes, char why[LIMIT_MESSAGE]);
uint64_t conn_memory_room(const struct conn *conn);
void conn_finish(struct conn *conn);                     /* leaves the core now, and closes once all is sent */
void conn_turn_away(struct conn *conn, const char *why); /* logs, counts and finishes */

#endif
