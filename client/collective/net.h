/* A leader's TCP links, on which it carries out schedules. A message is a signature and then the payload. */
#ifndef CLIENT_COLLECTIVE_NET_H
#define CLIENT_COLLECTIVE_NET_H

#include "client/collective/operation.h"
#include "client/collective/schedule.h"

/* Memory that grows to the largest size asked of it. */
struct scratch {
    char *data;
    size_t size;
};

/* Makes room for `size` bytes, without keeping the content. */
coord_status scratch_reserve(struct scratch *scratch, size_t size);

struct net_link {
    int node;
    struct link *link;
};

struct net {
    struct operation *operation;
    struct net_link *links;
    int count;
    struct scratch arrivals;
    struct scratch narrowed; /* a step's two messages in bfloat16 */
};

/* Runs `schedule`, whose `take` and `context` it sets. The result is in `buffer`, which may be the `input`. */
coord_status net_run(struct net *net, struct schedule *schedule, const char *input, char *buffer);

/* One message to or from a linked node, for what follows an operation's first schedule. */
coord_status net_send(struct net *net, int to, const char *data, size_t bytes);
coord_status net_receive(struct net *net, int from, char *data, size_t bytes);

/* Takes a step whose messages each start with their own size, as a uint64_t, and ignores its extents. If a message
 * begins to arrive, this sets *arrival, which the caller frees also after a failure, and *size. */
coord_status net_trade(struct net *net, const struct step *step, const char *message, char **arrival, size_t *size);

/* Sends the operation's signature on every link that will take it, and ends the links. */
void net_say_goodbye(struct net *net);

#endif
