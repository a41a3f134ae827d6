/* An exchange moves one worker's messages, of all its groups, during one generation.
 *
 * It has a thread, and one link with each rank that it has needed. A send ends only once its receive has the data. So
 * data waits in its sender's buffer, and a rank that leaves after its sends have ended takes none with it. */
#ifndef CLIENT_MESSAGE_EXCHANGE_H
#define CLIENT_MESSAGE_EXCHANGE_H

#include "client/link/listener.h"
#include "client/message/attention.h"
#include "client/message/departures.h"
#include "proto/coord.pb-c.h"
#include "proto/limits.h"

struct exchange;

/* The library's own messages. A program's tags are 0 or more. */
enum {
    TAG_ALL_TO_ALL = -1,
    TAG_SUBGROUP = -2
};

struct message_group {
    uint64_t id; /* 0 for the job's own */
    int size;
    const int *job_ranks; /* NULL for the job's own; it lasts until exchange_leave */
};

/* A send or a receive. Its owner keeps it in place until it has ended. */
struct message {
    struct message_group group;
    bool sends;
    int rank; /* the other end, in the group. COORD_ANY_RANK gives way to the sender */
    int tag;
    coord_type type;
    size_t count;
    void *buffer;
    /* Called once, in any thread and with the exchange locked. A failure's text is that thread's last error. */
    void (*ended)(struct message *message, coord_status status);
    void *context;
    const struct attention *attention; /* NULL if its caller blocks until it ends */

    /* The exchange's own. */
    enum {
        MESSAGE_UNMATCHED,
        MESSAGE_MOVING
    } state;
    uint64_t number; /* of the send, among its sender's */
    bool carried;    /* the data went with the offer */
    bool timed_out;
    int64_t since;
    struct message *prev, *next;
};

struct exchange_config {
    struct link_listener *listener;
    const struct link_self *self;
    struct alarm *alarm;
    int64_t timeout_ms;
    struct link_peer *peers; /* one for each rank of the job, all `unwanted`; the exchange frees them */
    int size;
    struct departures departures; /* this rank's, so far */

    /* These run in the exchange's thread, with no lock held. */
    void *context;
    coord_status (*end_generation)(void *context, coord_status status); /* gives its first cause */
    void (*report_soon)(void *context);                                 /* asks for a heartbeat */
};

coord_status exchange_open(const struct exchange_config *config, struct exchange **exchange);

/* With `goodbye`, what is queued still arrives. Otherwise the alarm must be raised. Accepts NULL. */
void exchange_close(struct exchange *exchange, bool goodbye);

/* Any thread may call it, with arguments that are checked. After COORD_OK, `ended` is called, perhaps at once. The
 * other results are COORD_ERR_LIMIT and, if the exchange has stopped, COORD_ERR_INTERRUPTED. */
coord_status exchange_start(struct exchange *exchange, struct message *message);

/* Starts the messages and waits for them all. It sets their `ended` and `context`. The limit does not apply.
 * See yield_try for `awaited`. */
coord_status exchange_run(struct exchange *exchange, struct message *messages, size_t count,
                          const atomic_bool *awaited);

/* Tells the peers that this rank makes no more calls in the group, which for the job's own means in any. Cancels the
 * receives that have no sender yet, and waits for the other messages. */
void exchange_leave(struct exchange *exchange, const struct message_group *group);

enum {
    MESSAGE_CALL_TEXT = 40
};

struct exchange_report {
    Wire__Awaited entries[LIMIT_AWAITED], *awaited[LIMIT_AWAITED];
    char calls[LIMIT_AWAITED][MESSAGE_CALL_TEXT];
};

/* Adds to a heartbeat, which then borrows from `report` and, until the next call, from the exchange. */
void exchange_report(struct exchange *exchange, struct exchange_report *report, Wire__Heartbeat *heartbeat);

void exchange_note_leavers(struct exchange *exchange, const Wire__Leavers *leavers);

#endif
