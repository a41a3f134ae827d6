/* What the core and the shell around it pass to each other: time, settings, records, replies and totals. */
#ifndef DAEMON_CORE_JOB_SHELL_H
#define DAEMON_CORE_JOB_SHELL_H

#include "proto/base/lengths.h"
#include "proto/coord.pb-c.h"

#include <stdbool.h>

/* Milliseconds that never step: the wall clock when the daemon started, plus the monotonic time since. */
typedef int64_t core_time;
#define CORE_NEVER INT64_MAX

struct core_settings {
    int64_t heartbeat_ms, unresponsive_ms, dead_ms;
    uint32_t max_open_jobs, max_ended_jobs;
    uint64_t memory_budget, disk_budget, descriptors; /* 0 for no limit */
    uint32_t user_share;              /* the percentage of those three, and of max_open_jobs, that one user may hold */
    uint32_t small_plan;              /* a plan of up to so many files, splits and the like is made without a task */
    bool has_key;                     /* for Welcome */
    const char *revoked_users;        /* each with a space before and after it; may be NULL */
    const char *network;              /* for Welcome */
    const Wire__DaemonStatus *daemon; /* for Status. All three are borrowed for the core's life */
};

/* The store holds opaque records, each under a job, a kind and a key. */
struct core_record {
    uint64_t job;
    uint32_t kind;
    uint64_t key;
    const uint8_t *data;
    size_t size;
};

#define CORE_ANY UINT32_MAX /* as a kind */
#define CORE_ALL UINT64_MAX /* as a job or a key */

/* Returns false if the record is damaged. */
typedef bool core_visitor(void *argument, const struct core_record *record);

struct core_io {
    void *context;
    void (*put)(void *context, const struct core_record *record);
    void (*erase)(void *context, uint64_t job, uint32_t kind, uint64_t key);
    /* Visits records in order of job, kind and key, those not yet on disk too. The visitor does not put or erase.
     * False if reading failed or the visitor said so. */
    bool (*load)(void *context, uint64_t job, uint32_t kind, core_visitor *visit, void *argument);
    /* `priority` is syslog's; `job` is 0, `name` empty and `rank` -1 where they do not apply. The text is printable. */
    void (*log)(void *context, int priority, uint64_t job, const char *name, int rank, const char *text);
    void (*random)(void *context, void *bytes, size_t size);
    /* How many more bytes of records the disk has room for. */
    uint64_t (*room)(void *context);
    /* Erases the last records of a kind, few enough to be quick and to fit a full disk. False if there were none. */
    bool (*erase_some)(void *context, uint64_t job, uint32_t kind);
};

enum {
    CORE_FREE_BUFFER = 4096 /* bytes that a connection may always buffer: a heartbeat, or any refusal */
};

/* A client's replies go to `send`, which must not keep the message. */
typedef void core_sender(void *connection, const Wire__Reply *reply);

/* A Vowpal Wabbit client meets only Vowpal Wabbit's jobs, needs no greeting and owes no heartbeats. */
enum core_protocol {
    CORE_NATIVE,
    CORE_VW
};

/* Who a client is. It owns the jobs that it creates, and names mean its own jobs. */
struct core_caller {
    char user[LIMIT_USER + 1];  /* empty for the cluster itself: administrators, HTTP and Vowpal Wabbit */
    bool is_admin;              /* it may use every job, and drain hosts */
    uint32_t connection_memory; /* what the shell holds for it while it is idle */
};

/* Totals for monitoring. The counters start from 0 with each core. */
/* The kinds of finding, which say what holds a job back. */
enum finding_kind {
    FINDING_SLOW_RANK,
    FINDING_UNEVEN_INPUT,
    FINDING_SLOW_INPUT,
    FINDING_SLOW_NETWORK,
    FINDING_SLOW_COMMITS,
    FINDING_KINDS
};

struct core_totals {
    /* What all workers have reported since the daemon started. */
    struct {
        double computing, reading, waiting, moving, committing, recovering;
    } worker_seconds;
    uint64_t bytes_read, records_read, bytes_moved;
    uint64_t jobs_with_finding[FINDING_KINDS]; /* of the open ones */
    uint64_t clients, workers, workers_late, workers_unresponsive;
    uint64_t jobs_forming, jobs_running, jobs_recovering;
    uint64_t jobs_created, jobs_succeeded, jobs_failed, jobs_cancelled, jobs_unknown, jobs_released;
    uint64_t generations, workers_lost, workers_retired, joins_refused, requests;
    uint64_t memory_used, disk_used, budget_refusals;
    bool disk_full;
};

#endif
