/* Who sends which bytes to whom between nodes, computed without sockets.
 *
 * Every schedule starts with a butterfly, whatever its call. With P the largest power of two not above the
 * number of nodes, node r >= P first tells node r - P, and hears from it last. In between, each node r < P trades with
 * r ^ 1, r ^ 2, r ^ 4 and so on. Each message carries a signature, so a node that is through knows that all agree.
 *
 * A call of few bytes may have hubs: a smaller P, onto each of which up to three nodes fold. That takes no more hops
 * and far fewer messages. Nodes whose calls differ may disagree on whether there are hubs, and then wait on different
 * links. But at least one message always goes between the two camps, and its receiver finds it by looking at all its
 * links (look_around in net.c). tests/unit/test_between_nodes.c tries every division of up to 12 nodes. */
#ifndef CLIENT_COLLECTIVE_SCHEDULE_H
#define CLIENT_COLLECTIVE_SCHEDULE_H

#include "client/collective/team.h"

enum algorithm {
    ALGORITHM_BUTTERFLY, /* the payload rides on the opening butterfly */
    ALGORITHM_RING       /* the payload follows it, from each node to the next */
};

enum {
    NOBODY = -1,
    SCHEDULE_MOST_LEVELS = 16 /* of a butterfly among 65,536 nodes */
};

struct extent {
    size_t start, end;
};

/* A node sends and receives at the same time. The extents are bytes of its buffer. */
struct step {
    int to, from;
    struct extent send, receive;
    bool reduce;       /* what arrives is folded with our bytes, the lower node's first, rather than replacing them */
    bool send_input;   /* the bytes to send are still in the input, not yet in the buffer */
    bool reduce_input; /* and so are those to fold with */
};

struct schedule {
    enum collective_kind kind;
    enum algorithm algorithm;
    int node, nodes;
    int root;    /* a node */
    bool hubs;   /* see schedule_has_hubs */
    bool opened; /* an earlier schedule of this operation has been through the butterfly */
    size_t bytes, unit;
    const size_t *cuts; /* if there are blocks: where each place starts, and where the last one ends */
    coord_status (*take)(void *context, const struct step *step);
    void *context;
};

/* Whether the butterfly of a call on a whole buffer of `bytes` should have hubs. */
bool schedule_has_hubs(int nodes, size_t bytes);

/* The levels of a butterfly without hubs, whose core is the largest power of two of the nodes. */
static inline int schedule_levels(int nodes)
{
    return 31 - __builtin_clz(nodes);
}

/* How much of a large buffer one allreduce or broadcast should cover; a multiple of `unit`. */
size_t schedule_segment(enum algorithm algorithm, int nodes, size_t unit);

/* The buffer of a call with a block for each rank is a row of places, in the order that keeps each message in one
 * piece. A place holds one node's block; it is empty if its node is past the last. */
int schedule_places(const struct schedule *schedule);
int schedule_node_at(const struct schedule *schedule, int place);

/* Calls `take` for each of this node's steps, until one fails. There must be two nodes or more. */
coord_status schedule_run(const struct schedule *schedule);

#endif
