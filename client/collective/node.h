/* The ranks that share memory, and how they keep in step.
 *
 * They advance in numbered steps. In each, a rank fills its box, posts, and reads others' boxes once they have posted.
 * Nobody finishes a step before all have posted it, so two boxes for each rank, used in turn, are enough: a box may be
 * read until its reader posts the next step. Every post carries the operation's signature, and every reader checks it.
 *
 * A step is node_sync, node_pass, or node_arrive and then node_release, between which the leader acts for the node. */
#ifndef CLIENT_COLLECTIVE_NODE_H
#define CLIENT_COLLECTIVE_NODE_H

#include "client/collective/operation.h"

struct node {
    struct operation *operation;
    int rank, size;
    bool is_whole_team;
    uint64_t step;       /* the last one finished */
    int side;            /* which of the two sets of boxes that step used */
    int shifts[2];       /* how many ranks along each set has been handed */
    size_t box_size;     /* bytes */
    bool has_core_each;  /* all ranks can run at once */
    struct link **links; /* by local rank; NULL where there is none */
    const char **inputs; /* room for a pointer to each rank's box */
    size_t *cuts;        /* room for where each rank's slice starts, and where the last one ends */
    char *memory;        /* NULL if the node is one rank */
    size_t stride;       /* between ranks' parts of it */
};

/* Shares the memory. `rank`, `size`, `links` and `operation`, with its deadline, must be set. */
coord_status node_open(struct node *node, const struct team_link *links, size_t count);
void node_close(struct node *node);

/* A rank's box in the last step or the next. Its writer and readers must give the same `bytes`: a few travel with the
 * post itself. */
char *node_box(const struct node *node, int rank, uint64_t step, size_t bytes);

coord_status node_sync(struct node *node);

/* A step without fresh boxes. Before it each rank may write in the next rank's box, which after it is its own. */
coord_status node_pass(struct node *node);

/* After node_arrive the leader may read all boxes. After node_release all may read the leader's. */
coord_status node_arrive(struct node *node);
coord_status node_release(struct node *node);

/* Posts the next step and waits for nobody. */
void node_post(struct node *node);

#endif
