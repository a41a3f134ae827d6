/* The inside of a worker, for the files of this folder. */
#ifndef CLIENT_WORKER_STATE_H
#define CLIENT_WORKER_STATE_H

#include "client/link/listener.h"
#include "client/session/session.h"
#include "client/worker/options.h"
#include "client/worker/worker.h"

#include <pthread.h>
#include <stdatomic.h>

/* All that a worker holds for one generation. It is made before the worker asks for a place, and freed whole. */
struct generation {
    struct alarm *alarm;
    struct link_listener *listener; /* its own, so that nobody dials early into the last generation's */
    struct link_endpoint endpoint;
    Wire__Endpoint wire_endpoint;
    Wire__Placement *placement; /* NULL until the daemon has sent it */
    struct link_self self;
    struct group_links *groups; /* the job's own first */
    Wire__Reply *members;       /* NULL until it links outside its placement */
    struct exchange *exchange;  /* the same */
    struct departures departures;
};

/* What the session's thread watches through `epoll`, besides the trees' links. */
enum worker_descriptor {
    WATCH_SIGNALS,   /* an eventfd, written when `interrupted` or `retiring` is set */
    WATCH_TIMER,     /* a timerfd, for the machine's deadline */
    WATCH_INTERRUPT, /* a copy of the caller's interrupt_fd, or -1 */
    WATCHED_DESCRIPTORS
};

struct worker {
    /* Set while joining, and constant from then on. */
    unsigned forks; /* fork_count() in the process that joined */
    struct settings settings;
    uint8_t token[TOKEN_SIZE];
    char domain[ADDRESS_TEXT];
    char address[LINK_ADDRESS];
    Wire__Identity identity;
    int epoll, watched[WATCHED_DESCRIPTORS];
    struct alarm *stopped; /* raised once the worker will enter no other generation */
    struct timeline *timeline;
    _Atomic uint64_t message_bytes; /* sent */

    /* Set by signal handlers. */
    atomic_bool interrupted, retiring;

    /* The rest is guarded by the lock, though a thread may read without it what only it writes. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct session *session;
    struct machine machine;
    struct generation *generation; /* NULL between two */
    Wire__JobSpec *spec;
    uint64_t closed_teams_operations, closed_teams_bytes;
    enum {
        LEAVE_NOT_DUE,
        LEAVE_DUE,
        LEAVE_TRIED, /* coord_leave tries once more */
        LEAVE_ACKNOWLEDGED
    } leave;
    struct {
        const struct attachment_kind *kind;
        void *object;
    } attachments[ATTACHMENT_SLOTS];
};

/* state.c. Whoever gives the machine an event holds the lock, and letting go of it carries out the machine's actions.
 */
void worker_lock(struct worker *worker);
void worker_unlock(struct worker *worker);

/* state.c. These need the lock. */
void worker_wait(struct worker *worker, int64_t deadline); /* for an event, or until the deadline */
void worker_wait_and_tick(struct worker *worker);          /* the same, with the machine's own deadline */
void worker_take_signals(struct worker *worker);           /* passes on `interrupted` and `retiring` */

/* leave.c. Sends the Leave, if one is to be sent, and waits briefly for the answer. Keeps the last error. */
void worker_send_leave(struct worker *worker);

/* leave.c. Whether there is a launcher that can pass a Leave on. */
bool launcher_is_reachable(const char *name);

/* failure.c. Unlocks, sends a Leave that has become due, and returns `cause`, which may be NULL or the machine's. */
coord_status worker_unlock_and_return(struct worker *worker, const struct cause *cause);

/* failure.c. Needs the lock. Waits until the cause that the machine suspects is confirmed or replaced. */
void worker_await_cause(struct worker *worker);

/* times.c. Needs the lock. Fills in `times` and returns it, or NULL before the worker has joined. */
Wire__Times *worker_report_times(struct worker *worker, Wire__Times *times);

/* Needs the lock. */
static inline struct group_links *first_group(const struct worker *worker)
{
    return worker->generation ? worker->generation->groups : NULL;
}

/* heartbeat.c */
void worker_post_heartbeat(struct worker *worker, struct session *session);

/* daemon.c */
struct session_hooks worker_hooks(struct worker *worker);

/* links.c. Makes a group's links in phase LINKING. `job_ranks` is NULL for the job's own group. */
coord_status links_open(struct worker *worker, struct group_links *links, const Wire__Placement *placement,
                        const int *job_ranks);

/* links.c. Says goodbye to the peers if `leaving` and the departure is clean; otherwise they have been told a cause. */
void links_close(struct worker *worker, struct group_links *links, bool leaving);

/* links.c */
void links_describe_peer(struct link_peer *peer, const char *host, uint32_t pid, const Wire__Endpoint *to_dial);

/* messages.c. Ends the generation's exchange, if it has one. */
void messages_close(struct worker *worker, bool leaving);

/* generation.c. Asks for places until one is linked or there will be none. The results are worker_recover's. */
coord_status generation_enter(struct worker *worker, struct group_links *links, int64_t first_deadline,
                              struct worker_place *place);
void generation_drop(struct worker *worker, bool leaving);

#endif
