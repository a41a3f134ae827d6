/* A worker's state machine: all its decisions, with no sockets, threads, locks or clock.
 *
 * The shell (the rest of this folder, or the simulation) reports each event by calling a function below, and then does
 * what machine_take_actions says. A machine owns no memory, and may be copied. To enter a generation the shell does:
 *
 *     machine_recover                       except for a join's first attempt
 *     if the phase is IDLE                  close the old links, listen anew, machine_ask
 *     while it is WAITING                   machine_reply as replies come, machine_tick at machine_deadline
 *     if ACTION_LINK came                   make the links; machine_fail if that fails; machine_linked in any case
 *     otherwise                             the job's work is done (FINISHED), or machine_refusal says why not
 *
 * When a call of the program fails: machine_fail, machine_tick at machine_deadline while machine_generation_lasts, and
 * then machine_check for the result. After a failure to link, the shell waits likewise and then starts over. */
#ifndef CLIENT_WORKER_MACHINE_H
#define CLIENT_WORKER_MACHINE_H

#include "client/worker/cause.h"

#include <stdbool.h>

enum {
    /* A broken link is usually the result of a death or an abort. The tree tells which in a moment, and the daemon
     * within 600 ms; the whole wait must stay under a second. */
    LINK_GRACE_MS = 800,
    /* After a timeout, for the daemon to say whom or what we were waiting for. */
    DAEMON_VERDICT_MS = 2000,
    /* A worker has fewer TCP peers than this in a job of any size. */
    MOST_UNREACHABLE = 64,
};

enum worker_phase {
    PHASE_IDLE,      /* in no generation, and about to ask for one */
    PHASE_WAITING,   /* for the daemon to place it */
    PHASE_LINKING,   /* making the links of the generation, or of a subgroup */
    PHASE_PROBING,   /* a link failed elsewhere and ended the generation; it links on, to learn whom it can reach */
    PHASE_WORKING,   /* the generation lasts */
    PHASE_ENDED,     /* the generation has ended, and no call of the program has failed for it */
    PHASE_FAILED,    /* a call has returned the generation's failure */
    PHASE_FINISHED,  /* a recovery found that others have left after the job's final commit */
    PHASE_LEFT,      /* it has left cleanly */
    PHASE_RETIRED,   /* the daemon has let it go, at its own wish or for a drain */
    PHASE_GAVE_UP,   /* it has left with a cause */
    PHASE_DISMISSED, /* the daemon has refused or evicted it, or the job has ended */
    WORKER_PHASES
};

/* What the shell must do, in this order. */
enum worker_action {
    ACTION_LINK = 1 << 0,        /* keep the reply's placement, and make its links */
    ACTION_TELL_TREE = 1 << 1,   /* send machine_generation_cause to the neighbours in every group's tree */
    ACTION_RAISE_ALARM = 1 << 2, /* end every wait that belongs to the generation */
    ACTION_STOP = 1 << 3,        /* end every other wait too: the worker will enter no generation again */
    ACTION_BEAT = 1 << 4,        /* send machine_join and machine_heartbeat now */
    ACTION_SEND_LEAVE = 1 << 5,  /* send machine_leave_request; if the program's call caused it, before that returns */
};

/* What the worker was doing when something failed. */
enum worker_activity {
    WHILE_WORKING,
    WHILE_LINKING,
    WHILE_COMMITTING,
    WHILE_RECOVERING
};

/* The pointers must outlive the machine. */
struct machine_config {
    uint64_t job_id; /* 0 if the job is named */
    const char *job_name;
    const Wire__Identity *identity;
    int rank, size;            /* -1 and 0 if unset */
    const Wire__JobSpec *spec; /* the worker's job options, or NULL */
};

/* The last generation in which the worker was placed. A placement replaces it whole. */
struct machine_generation {
    uint32_t number; /* 0 before the first */
    int rank;
    struct cause cause;  /* why it ended; while it lasts, what the worker suspects, if anything */
    int64_t suspect_end; /* when the suspected cause ends it, unless a better one has come */
    bool regroup_agreed; /* its last commit returned COORD_ERR_REGROUP */
    size_t unreachable_count;
    uint32_t unreachable[MOST_UNREACHABLE];
};

/* What the daemon last said of the job. */
struct machine_job {
    uint64_t id, created_ms; /* 0 until it has answered */
    Wire__Policy policy;
    bool grows;
    bool wants_files, wants_regroup;
    bool finished;
    uint64_t final_commit;
    bool forgotten; /* the daemon has lost its state or closed the job as unknown, so the worker computes on alone */
    struct cause why_forgotten;
};

/* The shell may read the fields, but changes them only through the functions below. */
struct machine {
    struct machine_config config;
    enum worker_phase phase;
    struct machine_job job;
    struct machine_generation generation;
    struct {
        const Wire__Endpoint *endpoint;
        int64_t deadline;
        bool sent;
    } request; /* for a place, while WAITING */
    struct {
        bool held;
        uint64_t number;
    } commit; /* the last that it knows to hold on all ranks */
    enum {
        RETIREMENT_NONE,
        RETIREMENT_WANTED,
        RETIREMENT_VOTED /* it has asked for one regroup, and leaves the next to the daemon */
    } retirement;
    struct cause departure;       /* why it has retired, given up or been dismissed, as its own calls return it */
    coord_status code_for_others; /* in place of departure.code, once it has given up */
    unsigned actions;
};

void machine_init(struct machine *machine, const struct machine_config *config);

/* The actions that events have called for since the last call. */
unsigned machine_take_actions(struct machine *machine);

/* ---- Events from outside ---- */

/* News from the daemon, or its answer to a Join. */
void machine_reply(struct machine *machine, const Wire__Reply *reply);

/* A sure cause: a neighbour's notice, a neighbour's death, or a link that has long been silent. */
void machine_hear(struct machine *machine, const struct cause *cause);

/* A link broke (COORD_ERR_LINK). It becomes the cause unless a death or an abort is reported within the grace. */
void machine_suspect(struct machine *machine, const struct cause *cause, int64_t now);

/* Acts on a deadline that has passed. `connected`, here and below, says whether the daemon is. */
void machine_tick(struct machine *machine, int64_t now, bool connected);

/* When machine_tick is next due; INT64_MAX if it is not. */
int64_t machine_deadline(const struct machine *machine);

/* ---- Events from the program's calls ---- */

/* Asks for a place, in phase IDLE. `endpoint` must last while the phase is WAITING. */
void machine_ask(struct machine *machine, const Wire__Endpoint *endpoint, int64_t deadline);

/* The shell could not listen, send the files or understand its placement, so the worker gives up. */
void machine_cannot_enter(struct machine *machine, coord_status code, const char *message);

/* True once each time that the daemon asks for the list of the input's files. */
bool machine_take_files_request(struct machine *machine);

/* Begins a subgroup's links. */
void machine_link_subgroup(struct machine *machine);

/* Every link has been made or has failed. `unreachable` has the job's ranks of those that failed. */
void machine_linked(struct machine *machine, const uint32_t *unreachable, size_t count);

/* Something failed in this worker, after which the ranks would be out of step. A broken link or a timeout is only
 * suspected at first. A worker that lacks memory or descriptors to link, commit or recover gives up. */
void machine_fail(struct machine *machine, enum worker_activity activity, coord_status code, const char *message,
                  int64_t now, bool connected);

/* For each call that needs the peers: NULL while the generation lasts, and then what the call returns. */
const struct cause *machine_check(struct machine *machine);

/* This worker's vote in a commit that begins now. */
bool machine_votes_regroup(const struct machine *machine, bool connected);

/* All ranks hold this commit, after coord_commit or coord_recover. `regroup`: some rank voted for that. */
void machine_committed(struct machine *machine, uint64_t number, bool regroup);

/* Why a commit returns COORD_ERR_REGROUP. */
const char *machine_regroup_reason(const struct machine *machine);

/* Ends the generation if it lasts, and decides whether to ask for another: then the phase is IDLE. */
void machine_recover(struct machine *machine, const char *last_error);

/* The part of machine_recover that ends the generation, if it lasts. */
void machine_roll_back(struct machine *machine, const char *last_error);

void machine_retire(struct machine *machine);

/* The worker's own calls return `own_code` and the others' `code`, with "rank 2 (host h, pid 9) WHAT: MESSAGE". */
void machine_give_up(struct machine *machine, coord_status own_code, coord_status code, const char *what,
                     const char *message);

void machine_leave(struct machine *machine);

/* ---- Questions ---- */

bool machine_generation_lasts(const struct machine *machine);

/* Why the last generation ended; NULL while it lasts. */
const struct cause *machine_generation_cause(const struct machine *machine);

/* Why the worker gets no further generation; NULL if it may, or is FINISHED. */
const struct cause *machine_refusal(const struct machine *machine);

/* Whether leaving now, or having left, harms nobody. Only then may the worker say goodbye to its peers. */
bool machine_departs_cleanly(const struct machine *machine);

/* False, with the cause, if a request to the daemon is pointless because it no longer has the job. */
bool machine_has_daemon(const struct machine *machine, struct cause *why_not);

const char *machine_phase_name(enum worker_phase phase);

/* ---- Messages ----
 *
 * Each returns NULL if there is nothing to send. The request borrows from `message` and from the machine. */

struct machine_message {
    Wire__Request request;
    Wire__JobRef job;
    Wire__Cause cause;
    Wire__Join join;
    Wire__Heartbeat heartbeat;
    Wire__Leave leave;
};

/* Call it first on each new connection, and before each heartbeat. */
Wire__Request *machine_join(struct machine *machine, bool new_connection, int64_t now, struct machine_message *message);

/* The shell adds the progress of its groups and readers. */
Wire__Request *machine_heartbeat(const struct machine *machine, struct machine_message *message);

/* `by_launcher` adds the job and the token, for a launcher to pass the request on. */
Wire__Request *machine_leave_request(const struct machine *machine, bool by_launcher, struct machine_message *message);

#endif
