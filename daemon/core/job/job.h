/* The core's view of jobs, their seats and the daemon's clients.
 *
 * A job's phase and a seat's loss or retirement are conclusions, which only job_decide draws. All else here is facts:
 * what clients have said, and what the clock has shown. */
#ifndef DAEMON_CORE_JOB_JOB_H
#define DAEMON_CORE_JOB_JOB_H

#include "daemon/core/job/budget.h"
#include "daemon/core/job/shell.h"
#include "proto/limits.h"
#include "proto/stored.pb-c.h"

#include <uthash.h>

enum {
    RANKS_SIZE = 512, /* a list of ranks in a message */
    /* A closed connection counts as a death after this long, which lets a client whose connection was merely reset come
     * back. Peers do not wait for it: they see a death on their own links. */
    RECONNECT_GRACE_MS = 500,
};

/* The kinds of stored record. The numbers are on disk. */
enum record_kind {
    RECORD_COUNTER = 1, /* under job 0: the last ids, and the drained hosts */
    RECORD_JOB = 2,
    RECORD_WORKER = 3,
    RECORD_FILES = 4,
    RECORD_PLAN = 5,
    RECORD_SHARED = 6,
    RECORD_ROUND = 7,
    RECORD_VW = 8,
    RECORD_IDS = 9,
};

enum job_phase {
    JOB_FORMING,
    JOB_RUNNING,
    JOB_RECOVERING,
    JOB_FINISHING, /* a worker has left after a commit, so there is no further generation */
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_UNKNOWN,
    JOB_RELEASED,
    JOB_PHASES
};

enum seat_state {
    SEAT_WAITING, /* for its first generation */
    SEAT_RUNNING, /* placed in the present one */
    SEAT_READY,   /* placed in the present one, and waits for the next */
    SEAT_LEFT,
    SEAT_RETIRED,
    SEAT_LOST,
    SEAT_STATES
};

/* Between a worker and the daemon. */
enum contact {
    CONTACT_UNSEEN,  /* since the daemon started */
    CONTACT_MISSING, /* unseen for dead_after: it may be frozen, or have left during the outage */
    CONTACT_CONNECTED,
    CONTACT_CLOSED
};

/* How a seat came to be lost. */
enum loss {
    LOSS_DIED,
    LOSS_GAVE_UP, /* it said so, or exited with an error of its own */
    LOSS_EVICTED, /* it was told to go, or its process has ended since it fell silent */
    LOSS_SILENT,  /* it may be working on without knowing */
};

/* Far beyond any real wait, and far from overflowing a deadline. */
#define LONGEST_WAIT_MS (UINT64_C(1) << 50)

/* What has become of a launcher's process. The numbers are on disk. */
enum process_state {
    PROCESS_RUNNING,
    PROCESS_SUCCEEDED,
    PROCESS_FAILED,
    PROCESS_EVICTED, /* it still runs, the job has gone on without it, and the launcher should kill it */
    PROCESS_RETIRED, /* it still runs, and how it ends does not matter */
};

/* A client's interest in a job's end. */
enum watch_kind {
    WATCH_WAIT,
    WATCH_LAUNCHER,
    WATCH_KINDS
};
struct watch {
    struct job *job; /* NULL if unused */
    struct core_client *client;
    uint64_t request;
    struct part *part; /* of a launcher that is one of several */
    struct watch *prev, *next;
};

/* The workers that one of several launchers runs, and our contact with that launcher. */
struct part {
    Wire__Part *record;         /* one of the job's record */
    struct core_client *client; /* NULL unless it is connected */
    bool seen;                  /* since the daemon started */
    core_time heard;            /* its last word, or the loss of its connection */
    core_time since;            /* when it came or was lost, from which its timeout runs */
    struct part *prev, *next;
};

struct core_client {
    struct core *core;
    enum core_protocol protocol;
    struct core_caller caller;
    bool is_revoked;
    core_sender *send;
    void *connection;
    bool greeted;
    bool is_spare;                         /* see spare.h */
    bool lists_or_cancels, keeps_revision; /* these and the next are from its Hello */
    uint64_t revision;
    struct charge connection_charge, buffers_charge;
    struct seat *seat;    /* if it has joined a job that is still open */
    struct input *draft;  /* a file list that belongs to no job, for a dry run */
    uint64_t foreign_job; /* an id by which it means a job of a state that was lost, and not ours of that id */
    struct watch watches[WATCH_KINDS];
    struct postponed *postponed;
    struct core_client *prev, *next;
};

/* What of a worker's times in the present generation its job's finding leaves out; see window.h. */
struct time_marks {
    Wire__Times set_up;       /* once the job has ended */
    Wire__Times older, newer; /* while it runs, the older */
    bool has_skipped;         /* the first two also hold a stall */
};

/* A worker's place in a job. */
struct seat {
    struct job *job;
    uint64_t key;
    Wire__StoredWorker *record; /* `state` and `loss` are read from it on loading, and written to it on saving */
    enum seat_state state;
    enum loss loss; /* of SEAT_LOST, or of `fault` */
    struct charge charge;

    enum contact contact;
    struct core_client *client; /* NULL unless CONTACT_CONNECTED */
    core_time heard;            /* its last word, or the loss of its connection */
    bool unresponsive;

    /* While it waits for a generation. */
    Wire__Endpoint *next_endpoint;
    core_time deadline;
    bool can_list; /* it named the job's input itself, or can take it from the spec */

    /* These are about the present generation. */
    Wire__Cause *fault;      /* why it cannot stay */
    Wire__Cause *accusation; /* a peer's word that it has died */
    uint32_t *unreachable;   /* the ranks that it could not link with */
    size_t unreachable_count;
    bool timed_out;     /* one of its collectives did */
    bool awaits_shared; /* the daemon held back its request for shared state, when it last looked */
    uint64_t late_ms;
    struct time_marks marks;

    bool asks_to_retire, host_is_drained;
    bool host_has_input; /* some of the input is bound to its host; looked up only if it is to retire */
    UT_hash_handle hh;
};

/* What all of a job's workers have been told, besides its phase. */
struct announcement {
    bool regroup; /* the next commit is to end the generation */
    bool probe;   /* send a heartbeat now */
};

/* What a job had done at some time. */
struct job_work {
    core_time at; /* 0 if unset */
    uint64_t bytes_read, records_read, operations;
};

/* For rates and the history; see timing.c. */
struct job_pace {
    core_time reported_at; /* when times last came from a worker */
    core_time saved_at, marked_at;
    bool has_stalled;             /* a rank has been unresponsive since the seats' marks last moved */
    struct job_work older, newer; /* rates are measured from the older */
};

struct job {
    struct core *core;
    uint64_t id;
    Wire__StoredJob *record; /* the next four fields are read from it on loading, and written to it on saving */
    Wire__JobSpec *spec;
    enum job_phase phase;
    uint32_t generation;  /* 0 until it has formed */
    uint32_t size;        /* of the present generation */
    char *full_name;      /* its key among the names: its owner's and its own */
    struct charge charge; /* for itself and its record, and once it has ended for its seats' records */
    uint64_t seats_disk;  /* those, once it has ended */

    /* An ended job has these only while `loaded`. */
    bool loaded;
    struct seat *seats; /* by token */
    uint32_t count[SEAT_STATES];
    uint64_t last_key;
    struct seat **ranks;       /* the present generation's seats; NULL until it has formed */
    struct seat **claims;      /* by rank: the waiting seats that brought one; NULL until there is one */
    struct topology *topology; /* of the present generation */
    uint64_t layout;
    struct input *input;   /* NULL if the job has none */
    struct shared *shared; /* NULL until a worker uses it, and once the job has ended */

    /* The rest matters only while it is open, and starts afresh with the daemon. */
    struct watch *watches[WATCH_KINDS];
    core_time heard; /* from its creator or launcher */
    bool launcher_seen;
    struct part *parts;         /* NULL unless it has several launchers */
    core_time last_arrival;     /* of a part */
    uint32_t launcher_restarts; /* those made, and the one that is wanted now; retirements do not count */
    core_time kill_at;          /* when to have the launcher kill processes that outlive their workers; 0 if none */
    bool needs_files;
    struct seat *lister; /* was asked for the file list */
    core_time opened_at; /* of the present generation */
    core_time deadline;  /* for forming, or for filling a vacancy */
    /* By node of Vowpal Wabbit: when it was last seen at work on its first pass, or 0. NULL until one has been. */
    core_time *worked_at;
    Wire__Feeding feeding;
    struct job_pace pace;

    /* What has gone wrong in the present generation. */
    Wire__Cause *failure;      /* the first */
    Wire__Cause *unsurvivable; /* the first that the job's policy does not outlive, unless a newcomer is to blame */
    Wire__Cause *fatal;        /* ends the job, whatever else is true */
    Wire__Cause *timeout;      /* came before any failure, and waits for the heartbeats that show who caused it */
    core_time timeout_at;
    bool contact_was_broken; /* so a worker may have been late to link through no fault of the workers' network */

    struct announcement announced;
    core_time late_logged;
    char *late, *refusal;

    bool changed; /* it has facts that job_decide has not seen */
    struct job *next_changed;
    UT_hash_handle hh, by_name, by_token;
    struct job *prev, *next; /* among the open or the ended */
    struct job *next_loaded;
    struct job *prev_untidy, *next_untidy; /* the first is NULL unless it is among the core's `untidy` */
};

struct core {
    struct core_settings settings;
    struct core_io io;
    core_time now, next_sweep;
    Wire__StoredCounters *counters;
    struct core_totals totals;
    struct budget budget;
    struct core_client *clients;
    struct job *jobs;     /* by id, and in order of id */
    struct job *names[2]; /* for each protocol, the newest job of each owner and name */
    struct job *tokens;
    struct job *open, *ended; /* oldest first */
    struct job *untidy;       /* ended jobs whose input or shared state may still be on disk */
    struct job *changed;
    struct core_task *tasks;    /* oldest first */
    struct postponed *released; /* requests to serve again */
    struct job *loaded;         /* ended jobs that are in memory, the last one used first */
};

static inline bool job_is_open(const struct job *job)
{
    return job->phase < JOB_SUCCEEDED;
}

/* Whether it has a generation that has not ended. */
static inline bool job_is_at_work(const struct job *job)
{
    return job_is_open(job) && job->generation && !job->record->cause;
}

/* Whether a `coordctl run` starts its workers. */
static inline bool job_is_launched(const struct job *job)
{
    return job->record->exits.len > 0;
}

/* Whether the launcher's last process for this rank has exited, and is not to be replaced. */
static inline bool process_has_ended(const struct job *job, uint32_t rank)
{
    enum process_state state = job->record->exits.data[rank];
    return state == PROCESS_SUCCEEDED || state == PROCESS_FAILED;
}

/* In the present generation, and not known to have gone. */
static inline bool seat_is_live(const struct seat *seat)
{
    return seat->state == SEAT_RUNNING || seat->state == SEAT_READY;
}

#endif
