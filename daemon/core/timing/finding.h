/* What holds a job back, judged from its ranks' times alone. It says nothing rather than guess. */
#ifndef DAEMON_CORE_TIMING_FINDING_H
#define DAEMON_CORE_TIMING_FINDING_H

#include "daemon/core/job/shell.h"
#include "proto/limits.h"
#include "proto/status.pb-c.h"

#define FINDING_LEAST_SECONDS 2.0 /* in less, chance outweighs a job's steady work */

struct rank_times {
    Wire__Times times; /* in the window that is judged */
    const char *host;
};

/* What the advice depends on, besides the times. */
struct finding_facts {
    const struct rank_times *ranks;
    uint32_t size;
    bool balances;           /* it has --balance */
    bool has_moved_input;    /* by that */
    bool has_uneven_plan;    /* some of its input cannot be cut or moved */
    bool writes_checkpoints; /* rank 0 does */
};

struct finding {
    enum finding_kind kind;
    int rank; /* or -1 */
    char message[LIMIT_MESSAGE];
};

/* False if nothing stands out. */
bool finding_make(const struct finding_facts *facts, struct finding *finding);

/* As in "slow_rank". */
const char *finding_kind_name(enum finding_kind kind);

#endif
