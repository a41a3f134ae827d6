/* A team runs collectives among a fixed set of ranks: shared memory within each node, TCP between the nodes' leaders.
 *
 * Every collective starts with an exchange that carries each rank's description of its call. So ranks that
 * disagree always meet and notice, and no rank returns before all have entered. Leaving is one more such call. */
#ifndef CLIENT_COLLECTIVE_TEAM_H
#define CLIENT_COLLECTIVE_TEAM_H

#include "client/base/timeline.h"
#include "client/link/link.h"

struct team;

/* Local ranks follow rank order, and local rank 0 leads its node. A node's ranks need not be consecutive. */
struct team_shape {
    int rank, size;
    int node, nodes;
    int local_rank, local_size;
    int job_rank;              /* errors name ranks as the job numbers them */
    bool narrows;              /* the wire format is bfloat16; see narrow.h */
    int64_t timeout_ms;        /* for one collective */
    struct timeline *timeline; /* counts the collectives' time; may be NULL */
};

/* A member has one local link, to its leader. A leader has a local link to each member, and a TCP link to the leader
 * of each node at a distance of a power of two, either way round the ring of nodes. */
struct team_link {
    const struct link_peer *peer;
    int index; /* the peer's local rank if the link is local, else its node */
};

enum collective_kind {
    COLLECTIVE_BARRIER = COORD_CALL_BARRIER,
    COLLECTIVE_ALLREDUCE = COORD_CALL_ALLREDUCE,
    COLLECTIVE_BROADCAST = COORD_CALL_BROADCAST,
    COLLECTIVE_ALLGATHER = COORD_CALL_ALLGATHER,
    COLLECTIVE_REDUCE_SCATTER = COORD_CALL_REDUCE_SCATTER,
    COLLECTIVE_REDUCE = COORD_CALL_REDUCE,
    COLLECTIVE_GATHER = COORD_CALL_GATHER,
    COLLECTIVE_SCATTER = COORD_CALL_SCATTER,
    COLLECTIVE_ALL_TO_ALL = COORD_CALL_ALL_TO_ALL /* only if team_largest_traded is not 0 */
};

static inline bool collective_reduces(enum collective_kind kind)
{
    return kind == COLLECTIVE_ALLREDUCE || kind == COLLECTIVE_REDUCE_SCATTER || kind == COLLECTIVE_REDUCE;
}

/* Whether the output has a block for each rank. */
static inline bool collective_gathers(enum collective_kind kind)
{
    return kind == COLLECTIVE_ALLGATHER || kind == COLLECTIVE_GATHER;
}

/* Whether the input has a block for each rank. */
static inline bool collective_scatters(enum collective_kind kind)
{
    return kind == COLLECTIVE_REDUCE_SCATTER || kind == COLLECTIVE_SCATTER;
}

/* An all-to-all's buffers, which the caller has checked, and where each rank's block starts and the last one ends. */
struct trade {
    const char *in;
    char *out;
    size_t *in_cuts, *out_cuts;
    /* The call replaces it with the sum of all ranks', and the output is undefined unless that is 0. */
    uint64_t balance;
};

#define COLLECTIVE_LEAST_FACTOR 0x1p-64 /* what float32 rounds off it is still a normal float32 */

/* One call, with the meaning that coordclient.h gives it. */
struct collective {
    enum collective_kind kind;
    /* What the library is doing, if the call is its own: a static string of up to 15 bytes, such as "commit". It must
     * match like the rest, and errors and progress show it in place of the kind. NULL for a user's call. */
    const char *purpose;
    /* Unless NULL, the later call that this one prepares for, which ranks compare and errors show in its place. */
    const struct collective *prepares;
    const void *in;
    void *out; /* a broadcast's buffer */
    size_t count;
    const size_t *counts; /* for uneven blocks, in place of count */
    coord_type type;
    coord_op op;
    int root;
    /* For an allreduce that sums float32 or float64, this rank's input counts times this: from COLLECTIVE_LEAST_FACTOR
     * to 1, or 0 for no factor. */
    double factor;
    struct trade *trade;    /* an all-to-all's, in place of all the above */
    coord_reducer *reducer; /* these three for COORD_CUSTOM */
    size_t unit;
    void *context;
    /* NULL for a blocking call. While it is false the program is computing, and the call's waits spare the core. */
    const atomic_bool *awaited;
};

struct team_progress {
    uint64_t operations; /* entered, so the first is operation 1 */
    uint64_t bytes;      /* of their data */
    const char *call;    /* the last one's name; static */
    int64_t waiting_ms;  /* 0 unless the rank is inside it and has had to sleep */
};

/* Made by all ranks; it fails as team_run does. Owns the peers' links from now on, also if it fails. */
coord_status team_open(const struct team_shape *shape, const struct team_link *links, size_t count, struct alarm *alarm,
                       int64_t deadline, struct team **team);

/* team_run's check of the arguments alone, for rank `rank` of `size`. */
coord_status team_check(const struct collective *call, int rank, int size);

/* Checks the arguments (COORD_ERR_ARGUMENT, which leaves the team usable) and runs the call. Any other failure is
 * final. What this rank saw for itself comes with a message: COORD_ERR_MISMATCH, COORD_ERR_LEFT, COORD_ERR_LINK,
 * COORD_ERR_TIMEOUT. COORD_ERR_INTERRUPTED means that the alarm is raised, and its raiser knows why. */
coord_status team_run(struct team *team, const struct collective *call);

/* The bytes of the largest block that a COLLECTIVE_ALL_TO_ALL moves. It leaves the larger ones to its caller. */
size_t team_largest_traded(const struct team *team);

/* Any thread may call this while the team is open. */
void team_progress(const struct team *team, struct team_progress *progress);

/* A link for which link_is_silent holds, or NULL. Any thread may call this while the team is open. */
const struct link *team_silent_link(const struct team *team);

/* The local link to `local_rank`, which collectives leave idle, for link_send_fd; NULL if there is none. */
struct link *team_local_link(const struct team *team, int local_rank);

/* With `goodbye`, what we sent still arrives, and a peer that goes on to another collective gets COORD_ERR_LEFT.
 * Waits for no peer's call. Accepts NULL. */
void team_close(struct team *team, bool goodbye);

/* Says how a float32 sum of `bytes` would travel, as in "shared memory (sliced) + tcp (ring)". Returns `out`. */
char *team_route(const struct team *team, size_t bytes, char *out, size_t size);

/* 0 for an unknown type. */
static inline size_t team_type_size(coord_type type)
{
    static const uint8_t sizes[] = {
        [COORD_INT8] = 1,   [COORD_UINT8] = 1,   [COORD_FLOAT16] = 2, [COORD_BFLOAT16] = 2, [COORD_INT32] = 4,
        [COORD_UINT32] = 4, [COORD_FLOAT32] = 4, [COORD_INT64] = 8,   [COORD_UINT64] = 8,   [COORD_FLOAT64] = 8};
    return (unsigned)type < sizeof sizes ? sizes[type] : 0;
}

const char *team_type_name(coord_type type);

#endif
