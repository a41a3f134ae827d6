/* One coord_join: its session with the daemon, its state machine, and the links of its present generation.
 *
 * The caller's thread runs collectives and links each generation. The session's thread hears from the daemon and from
 * the neighbours in each group's tree. Both report what they learn to the machine (machine.h), which decides. */
#ifndef CLIENT_WORKER_WORKER_H
#define CLIENT_WORKER_WORKER_H

#include "client/collective/team.h"
#include "client/message/exchange.h"
#include "client/worker/machine.h"
#include "client/worker/tree.h"

struct worker;

/* ---- Joining and leaving ---- */

/* The links of one group. All zero but for `id` is a group without any. */
struct group_links {
    uint64_t id;       /* 0 for the job's own group; even, and the same on all members, for a subgroup */
    struct team *team; /* NULL once its generation is gone */
    struct tree tree;
    bool timed_out;
    struct group_links *next; /* in its generation */
};

struct worker_place {
    uint32_t generation;
    int rank, size;
    uint64_t layout; /* a digest of all ranks' hosts: while it stays the same, so does the plan of the input */
};

/* Joins a job and links its first generation into `links`. On failure *worker is NULL. */
coord_status worker_join(const coord_options *options, struct group_links *links, struct worker **worker,
                         struct worker_place *place);

/* worker_recover's first step, for a caller whose other threads must be out of their waits before the links close. */
void worker_end_generation(struct worker *worker);

/* Ends the present generation if it lasts, and enters the next in which links can be made. COORD_END, with
 * *final_commit, if the job's work is done. Any failure is final. */
coord_status worker_recover(struct worker *worker, struct group_links *links, struct worker_place *place,
                            uint64_t *final_commit);

/* Closes all groups' links, tells the daemon, and frees the worker. */
coord_status worker_leave(struct worker *worker);

/* These stay the same from join to leave. */
uint64_t worker_job_id(const struct worker *worker);
const Wire__JobSpec *worker_spec(const struct worker *worker);
const Wire__Identity *worker_identity(const struct worker *worker);
const coord_source *worker_source(const struct worker *worker); /* NULL if it has none */
int64_t worker_timeout_ms(const struct worker *worker);
struct timeline *worker_timeline(const struct worker *worker);

/* Adds to the bytes that it has moved. Any thread may call it. */
void worker_count_sent(struct worker *worker, uint64_t bytes);

/* True in the child of a fork, where the worker must be neither used nor freed. Async-signal-safe. */
bool worker_is_inherited(const struct worker *worker);

/* COORD_OK, or an error if the worker is inherited. */
coord_status worker_check_process(const struct worker *worker);

/* ---- What other folders keep from one generation to the next ---- */

enum attachment_slot {
    ATTACHED_SHARE,
    ATTACHED_COMMITS,
    ATTACHMENT_SLOTS
};

struct attachment_kind {
    enum attachment_slot slot;
    void *(*make)(void *context); /* NULL if memory ran out */
    void (*free)(void *attachment);
    void (*report)(void *attachment, Wire__Heartbeat *heartbeat); /* in any thread; may be NULL */
    coord_status (*finish)(void *attachment);                     /* as a worker leaves with no failure; may be NULL */
    void (*count)(void *attachment, Wire__Times *times); /* adds what it has read, in any thread; may be NULL */
};

/* Gives the worker's one object of that kind, which the first call makes. Any thread may call it. */
coord_status worker_attachment(struct worker *worker, const struct attachment_kind *kind, void *context,
                               void **attachment);

/* ---- Subgroups; only while the generation has not been replaced ---- */

/* Where this worker awaits its peers. */
const struct link_endpoint *worker_endpoint(const struct worker *worker);

/* Raised when the generation ends. */
struct alarm *worker_alarm(const struct worker *worker);

/* Links a subgroup as `placement` says. `job_ranks` maps its ranks to the job's. Unlink it also after a failure. */
coord_status worker_link_subgroup(struct worker *worker, struct group_links *links, const Wire__Placement *placement,
                                  const int *job_ranks);

/* May come after the generation is gone. */
void worker_unlink_subgroup(struct worker *worker, struct group_links *links);

/* ---- Messages ---- */

/* Gives the exchange of `generation`, which the first call starts after asking the daemon where the other ranks are.
 * Fails as worker_run does. Any thread may call it. */
coord_status worker_exchange(struct worker *worker, uint32_t generation, struct exchange **exchange);

/* After worker_exchange has succeeded. */
const Wire__Member *worker_member(const struct worker *worker, int job_rank);

/* Does exchange_leave, and notes for the daemon that a subgroup is left. Nothing if `generation` is gone. */
void worker_end_messages(struct worker *worker, uint32_t generation, const struct message_group *group);

/* ---- Failures ---- */

/* Runs a collective of a group that was linked in `generation`. A failure other than COORD_ERR_ARGUMENT ends the
 * generation, and the result is the generation's first cause. */
coord_status worker_run(struct worker *worker, struct group_links *links, uint32_t generation,
                        const struct collective *call, enum worker_activity activity);

/* For each call that needs the peers. COORD_OK while `generation` lasts; after that, its first cause. */
coord_status worker_check(struct worker *worker, uint32_t generation);

/* Ends the generation for everyone with this thread's last error as the cause, unless it has ended already. Returns
 * the first cause. `waited_in`, unless NULL, is the group whose peers the worker was waiting for. */
coord_status worker_fail(struct worker *worker, enum worker_activity activity, coord_status status,
                         struct group_links *waited_in);

/* Waits for a failure that another thread is reporting, and returns the first cause. */
coord_status worker_await_end(struct worker *worker);

/* Gives up, and tells the daemon before it returns. Any thread may call it. */
void worker_abort(struct worker *worker, coord_status code, const char *what, const char *message);

/* Async-signal-safe. */
void worker_interrupt(struct worker *worker);
void worker_retire(struct worker *worker);

/* ---- Commits ---- */

bool worker_votes_regroup(struct worker *worker);

/* Notes that all ranks hold this commit, so that the job's work is done if the worker leaves now. The result is
 * COORD_ERR_REGROUP if `regroup`, which says that some rank voted for that. */
coord_status worker_note_commit(struct worker *worker, uint64_t number, bool regroup);

/* ---- Requests to the daemon ---- */

/* What ends a request early, with the cause as its result. */
enum worker_scope {
    WHILE_GENERATION_LASTS,
    WHILE_WORKER_LASTS
};

/* session_call on the worker's session; any thread may use it. The daemon knows who is asking. */
coord_status worker_call(struct worker *worker, const Wire__Request *request, enum worker_scope scope, int64_t deadline,
                         Wire__Reply **reply);

#endif
