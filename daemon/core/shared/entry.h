/* What every kind of shared state has: a name, workers that wait, records, and a part of the job's allowance. */
#ifndef DAEMON_CORE_SHARED_ENTRY_H
#define DAEMON_CORE_SHARED_ENTRY_H

#include "daemon/core/job/output.h"
#include "daemon/core/job/seat.h"

enum {
    ENTRY_COST = 512, /* these cover the structs and the allocator's overhead */
    WAITER_COST = 128
};

/* A job's entries. */
struct shared {
    struct entry *entries, *swept;
    struct entry *newest_rounds;
    uint32_t generation; /* of the entries that end with theirs */
    uint64_t last_record;
    struct charge charge; /* its memory is what counts towards LIMIT_SHARED */
};

/* A request that has passed the checks common to all kinds. */
struct call {
    struct core *core;
    struct core_client *client;
    const Wire__Request *request;
    const Wire__SharedRequest *asked;
    uint32_t rank; /* in the job */
};

/* A request whose reply is held back. A rank has at most one for each entry. */
struct waiter {
    uint32_t rank;
    uint64_t request;
    uint64_t detail; /* the kind's own */
    UT_hash_handle hh;
};

struct entry {
    struct job *job;
    const struct entry_kind *kind;
    void *state; /* the kind's own, zeroed at first */
    struct waiter *waiters;
    size_t charged;
    size_t records_disk; /* what its records take beyond `charged` */
    UT_hash_handle hh;
    struct entry *prev, *next; /* among the swept; prev is NULL if it is not */
    uint64_t group;
    char *name;                /* the end of the key */
    char key[LIMIT_NAME + 32]; /* kind, group and name, as text */
};

struct entry_kind {
    size_t state_size;
    /* For the job's own group. Those kept as RECORD_SHARED, and all of a subgroup's, end with their generation. */
    enum record_kind record;
    void (*serve)(struct entry *entry, const struct call *call);
    bool (*load)(struct entry *entry, const Wire__StoredShared *stored, uint64_t record);
    /* Runs at each sweep from entry_watch on, until it returns false. */
    bool (*sweep)(struct core *core, struct entry *entry);
    void (*free)(void *state);
};

extern const struct entry_kind value_kind, latch_kind, ids_kind, rounds_kind;

/* Takes `bytes` of the job's allowance and of the budgets, or else refuses the call. With no call, as in loading, it
 * always succeeds. */
bool entry_charge(struct entry *entry, const struct call *call, size_t bytes);
void entry_refund(struct entry *entry, size_t bytes);
void entry_refund_all(struct entry *entry);

/* Counts what one more record of this size takes on disk besides its content. */
void entry_charge_record(struct entry *entry, size_t size);

/* Stores `stored`, of which the caller has set the body, as *record; if that is 0, as a new record. */
void entry_store(struct core *core, struct entry *entry, Wire__StoredShared *stored, uint64_t *record);

enum record_kind entry_record_kind(const struct entry *entry);

void entry_watch(struct entry *entry);
void entry_unwatch(struct entry *entry);

/* Holds back the call's reply, and watches the entry. NULL if the call was refused instead. */
struct waiter *entry_wait(struct entry *entry, const struct call *call, uint64_t detail);

/* Ends a wait with a reply or an error, or with neither. */
void entry_release(struct entry *entry, struct waiter *waiter, Wire__SharedReply *shared, Wire__Cause *error);

/* Ends all its waits without a reply, and stops watching it. */
void entry_forget_waiters(struct entry *entry);

void call_reply(const struct call *call, Wire__SharedReply *shared);
void call_malformed(const struct call *call);

/* rounds.c */
Wire__RoundsStatus *rounds_status(const struct entry *entry);

#endif
