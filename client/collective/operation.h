/* The collective that a rank is in: its signature, which every message carries, and how it waits. */
#ifndef CLIENT_COLLECTIVE_OPERATION_H
#define CLIENT_COLLECTIVE_OPERATION_H

#include "client/base/yield.h"
#include "client/collective/reduce.h"
#include "client/collective/stopwatch.h"
#include "client/collective/team.h"

#include <string.h>

enum {
    SIGNATURE_LEAVE = 255 /* a kind beside those of enum collective_kind */
};

/* What ranks must agree on. It has no padding, and fields that mean nothing to a call are 0. */
struct signature {
    uint64_t number;
    uint64_t count; /* or a digest of the counts, if uneven */
    uint16_t unit, root;
    uint8_t kind, type, op, uneven;
    char purpose[16];
};

struct operation {
    struct signature signature;
    struct reduction reduction;
    bool narrows;               /* it crosses TCP links in bfloat16 */
    const atomic_bool *awaited; /* see struct collective */
    int job_rank;
    struct alarm *alarm;
    int64_t timeout_ms;
    int64_t deadline;              /* 0 until the first sleep, so that a quick operation reads no clock */
    _Atomic int64_t waiting_since; /* the time of that sleep, or 0 */
    bool all_have_come;            /* as far as this rank can tell; until then its waits are for peers */
    struct yield_pause yield_pause;
    struct stopwatch stopwatch;
};

/* One wait's progress from spinning through yielding to sleeping. Starts as zero, but for the first two fields. */
struct busy_wait {
    int spins;
    bool lacks_peer; /* it is for a peer to come to the call, and not for data */
    int64_t since;
};

/* The call's name, such as "allgatherv"; static. */
const char *signature_name(const struct signature *signature);

/* Checks the arguments and begins the operation. On failure nothing has changed. */
coord_status operation_begin(struct operation *operation, const struct collective *call, const struct team_shape *shape,
                             uint64_t number);

/* The error for a peer whose signature is not ours: it has left, or made another call. */
coord_status operation_conflict(const struct operation *operation, const struct signature *theirs, int job_rank);

static inline coord_status operation_agree(const struct operation *operation, const struct signature *theirs,
                                           int job_rank)
{
    bool same = memcmp(&operation->signature, theirs, sizeof *theirs) == 0;
    return same ? COORD_OK : operation_conflict(operation, theirs, job_rank);
}

/* A custom reducer that fails calls coord_abort, which raises the alarm. Its output is then wrong, and must reach
 * neither a peer nor the caller. */
static inline coord_status operation_check_folds(const struct operation *operation)
{
    return operation->reduction.reducer && alarm_is_raised(operation->alarm) ? alarm_interrupted() : COORD_OK;
}

/* Spins or yields the core once. False once it is time to sleep instead. */
bool operation_busy_wait(struct operation *operation, struct busy_wait *busy);

/* Call before each sleep, which may last until operation->deadline. COORD_ERR_TIMEOUT comes without a message: give it
 * one with operation_time_out. */
coord_status operation_may_sleep(struct operation *operation);
coord_status operation_time_out(const struct operation *operation, const char *awaited);

#endif
