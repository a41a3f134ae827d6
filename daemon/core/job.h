/* The core's own view of jobs, workers and clients, shared by its files. */
#ifndef DAEMON_CORE_JOB_H
#define DAEMON_CORE_JOB_H

#include "daemon/core/core.h"
#include "proto/limits.h"

#include <uthash.h>

/* The kinds of stored record. The numbers are on disk. */
enum record_kind {
    RECORD_COUNTER = 1, /* under job 0: the last job id */
    RECORD_JOB = 2,
    RECORD_WORKER = 3,
    RECORD_FILES = 4,
    RECORD_PLAN = 5,
    RECORD_SHARED = 6,
    RECORD_ROUND = 7,
    RECORD_VW = 8,
};

/* The numbers are on disk. */
enum job_state {
    JOB_FORMING,
    JOB_RUNNING,
    JOB_RECOVERING,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_UNKNOWN,
    JOB_RELEASED,
    JOB_STATES
};

struct core_client {
    enum core_protocol protocol;
    core_sender *send;
    void *connection;
    bool greeted;
    struct member *member; /* if it has joined a job that is still open */
    struct input *draft;   /* a file list that belongs to no job, for a dry run */
    struct core_client *prev, *next;
};

struct job {
    uint64_t id;
    Wire__JobSpec *spec;
    enum job_state state;
    uint32_t generation;   /* 0 until it has formed */
    uint32_t size;         /* of the present generation */
    struct member **ranks; /* the present generation's workers; NULL until it has formed */
    struct input *input;   /* NULL if the job has none */
};

/* The host of a rank in the present generation; NULL if the job has not formed. */
const char *job_host(const struct job *job, uint32_t rank);

/* The job with its workers and input in memory, valid until the next event; an ended job's are loaded on demand. If
 * there is none it refuses the request and returns NULL. */
struct job *job_find(struct core *core, struct core_client *client, const Wire__Request *request, uint64_t id,
                     const char *name);

/* Ends an open job as failed. */
void job_fail(struct core *core, struct job *job, uint32_t code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* To be called when a job's file list has become complete. */
void job_listed(struct core *core, struct job *job);

/* Answer a request; `reply` may be NULL for a bare acknowledgement. Codes are those of proto/codes.h. */
void core_reply(struct core_client *client, const Wire__Request *request, Wire__Reply *reply);
void core_refuse(struct core_client *client, const Wire__Request *request, uint32_t code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

void core_store(struct core *core, uint64_t job, enum record_kind kind, uint64_t key, const void *message);
void core_erase(struct core *core, uint64_t job, uint32_t kind, uint64_t key);
void core_log(struct core *core, int priority, const struct job *job, int rank, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

/* Returns its argument, or ends the process if that is NULL for want of memory. */
void *must(void *allocated) __attribute__((returns_nonnull));

#endif
