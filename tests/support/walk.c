/* A node hands its message to the kernel when it comes to a step, and ends the step once the other message has arrived.
 * A connection carries its messages in order, and each arrives one latency after its last byte has left. Connections
 * that use the same direction of a node's link at the same time get equal shares of it, as TCP's do. */
#include "tests/support/walk.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    MOST_PEERS = 20, /* to which one node sends: one for each level, an outer node, and the next on the ring */
    SAME_MOMENT = 16 /* bytes; messages that end so close together end at once, which keeps a large walk quick */
};

struct move {
    int to, from;
    size_t bytes; /* sent */
};

/* The sender's moves are its queue. `head` is the one on its way, or else where the search for the next one resumes. */
struct connection {
    int to;
    size_t head, waiting; /* messages that have been handed over and have not left, the head among them */
    double left;          /* bytes of the head */
    size_t arrived;       /* messages that have left and that the receiver has not yet taken */
    double arrival;       /* of the last of them */
};

struct walker {
    const struct schedule *schedule;
    struct move *moves;
    size_t count, room, next;
    bool has_sent; /* the next move's message */
    struct connection connections[MOST_PEERS];
    int peers, sending, receiving; /* connections: all that it sends on, and those at work in each direction */
};

struct walk {
    struct walker *walkers;
    int nodes;
    double latency, now;
};

/* As on real links, an empty message is sent only in the opening butterfly. */
static coord_status record(void *context, const struct step *step)
{
    struct walker *walker = context;
    if (walker->count == walker->room) {
        walker->room = 2 * walker->room + 16;
        struct move *moves = realloc(walker->moves, walker->room * sizeof *moves);
        assert(moves);
        walker->moves = moves;
    }
    size_t sent = step->send.end - step->send.start, received = step->receive.end - step->receive.start;
    bool opens = !walker->schedule->opened;
    walker->moves[walker->count++] = (struct move){
        .to = sent || opens ? step->to : NOBODY, .from = received || opens ? step->from : NOBODY, .bytes = sent};
    return COORD_OK;
}

static struct connection *connection_to(struct walker *walker, int node)
{
    for (int i = 0; i < walker->peers; i++)
        if (walker->connections[i].to == node)
            return &walker->connections[i];
    assert(walker->peers < MOST_PEERS);
    walker->connections[walker->peers].to = node;
    return &walker->connections[walker->peers++];
}

static void start_head(const struct walker *walker, struct connection *connection)
{
    while (walker->moves[connection->head].to != connection->to)
        connection->head++;
    connection->left = (double)walker->moves[connection->head].bytes;
}

static void hand_over(struct walk *walk, struct walker *walker, int to)
{
    struct connection *connection = connection_to(walker, to);
    if (connection->waiting++ > 0)
        return;
    start_head(walker, connection);
    walker->sending++;
    walk->walkers[to].receiving++;
}

static void end_head(struct walk *walk, struct walker *walker, struct connection *connection)
{
    connection->head++;
    connection->arrived++;
    connection->arrival = walk->now + walk->latency;
    if (--connection->waiting > 0) {
        start_head(walker, connection);
        return;
    }
    walker->sending--;
    walk->walkers[connection->to].receiving--;
}

/* Takes all the steps that the node can take now. Returns when it can take the next, if that is known. */
static double take_steps(struct walk *walk, int node)
{
    struct walker *walker = &walk->walkers[node];
    for (; walker->next < walker->count; walker->next++, walker->has_sent = false) {
        const struct move *move = &walker->moves[walker->next];
        if (!walker->has_sent && move->to != NOBODY)
            hand_over(walk, walker, move->to);
        walker->has_sent = true;
        if (move->from == NOBODY)
            continue;
        struct connection *connection = connection_to(&walk->walkers[move->from], node);
        if (connection->arrived == 0)
            return INFINITY;
        if (connection->arrived == 1 && connection->arrival > walk->now + SAME_MOMENT)
            return connection->arrival;
        connection->arrived--;
    }
    return INFINITY;
}

/* How many connections share the busier of this one's two ends. */
static int sharers(const struct walk *walk, const struct walker *walker, const struct connection *connection)
{
    return MAX(walker->sending, walk->walkers[connection->to].receiving);
}

/* How long until the first of the node's messages has left. */
static double time_to_send(const struct walk *walk, const struct walker *walker)
{
    double time = INFINITY;
    for (const struct connection *each = walker->connections; each < walker->connections + walker->peers; each++)
        if (each->waiting > 0)
            time = fmin(time, each->left * sharers(walk, walker, each));
    return time;
}

static void send_for(const struct walk *walk, struct walker *walker, double time)
{
    for (struct connection *each = walker->connections; each < walker->connections + walker->peers; each++)
        if (each->waiting > 0)
            each->left -= time / sharers(walk, walker, each);
}

static void end_messages(struct walk *walk, struct walker *walker)
{
    for (struct connection *each = walker->connections; each < walker->connections + walker->peers; each++)
        if (each->waiting > 0 && each->left <= SAME_MOMENT)
            end_head(walk, walker, each);
}

/* Goes on to the next moment at which a message has left or has arrived. False if there is none. */
static bool pass_time(struct walk *walk)
{
    double next = INFINITY;
    for (int node = 0; node < walk->nodes; node++)
        next = fmin(next, take_steps(walk, node));
    for (int node = 0; node < walk->nodes; node++)
        next = fmin(next, walk->now + time_to_send(walk, &walk->walkers[node]));
    if (next == INFINITY)
        return false;
    for (int node = 0; node < walk->nodes; node++)
        send_for(walk, &walk->walkers[node], next - walk->now);
    walk->now = next;
    for (int node = 0; node < walk->nodes; node++)
        end_messages(walk, &walk->walkers[node]);
    return true;
}

/* Gives the nodes equal blocks, as far as the bytes divide. */
static void cut(const struct schedule *schedule, size_t *cuts)
{
    size_t nodes = schedule->nodes;
    for (int place = 0; place < schedule_places(schedule); place++) {
        size_t node = schedule_node_at(schedule, place);
        size_t block = node < nodes ? schedule->bytes * (node + 1) / nodes - schedule->bytes * node / nodes : 0;
        cuts[place + 1] = cuts[place] + block;
    }
}

double walk_cost(enum collective_kind kind, enum algorithm algorithm, int nodes, size_t bytes, double latency)
{
    struct walk walk = {.walkers = calloc(nodes, sizeof *walk.walkers), .nodes = nodes, .latency = latency};
    size_t *cuts = calloc(2 * (size_t)nodes + 1, sizeof *cuts), segment = cost_segment(kind, algorithm, nodes);
    assert(walk.walkers && cuts);
    struct schedule schedule = {
        .kind = kind, .algorithm = algorithm, .nodes = nodes, .unit = 1, .cuts = cuts, .take = record};
    schedule.hubs = schedule_has_hubs(nodes, bytes);
    for (size_t at = 0; at < bytes; at += segment) {
        schedule.bytes = MIN(segment, bytes - at);
        cut(&schedule, cuts);
        for (schedule.node = 0; schedule.node < nodes; schedule.node++) {
            walk.walkers[schedule.node].schedule = &schedule;
            schedule.context = &walk.walkers[schedule.node];
            schedule_run(&schedule);
        }
        schedule.opened = true;
    }
    while (pass_time(&walk))
        ;
    for (int node = 0; node < nodes; node++) {
        assert(walk.walkers[node].next == walk.walkers[node].count);
        free(walk.walkers[node].moves);
    }
    free(walk.walkers);
    free(cuts);
    return walk.now;
}
