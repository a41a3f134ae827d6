#include "client/collective/parcels.h"

#include "client/base/error.h"
#include "client/collective/tuning.h"

#include <stdlib.h>

enum {
    MOST_ARRIVALS = SCHEDULE_MOST_LEVELS + 1, /* the levels, and one fold */
    HELD_FOR_EACH_RANK = 4                    /* a node of the core stands for up to two senders and two receivers */
};

/* A message is a head, and then a label and the data for each parcel. Nothing in it is aligned. */
struct head {
    uint64_t size; /* see net_trade */
    uint64_t balance;
};

struct label {
    uint32_t sender, receiver; /* ranks */
    uint32_t bytes;
};

struct parcel {
    struct label label;
    const char *data; /* in the caller's input, or in an arrival */
};

/* One node's part in the call. */
struct depot {
    struct team *team;
    struct trade *trade;
    struct parcel *held;
    size_t count, room;
    char *arrivals[MOST_ARRIVALS];
    int arrived;
};

/* A parcel crosses half of the levels, and all parcels together must not hold up the messages that carry them. */
size_t parcels_largest(int nodes)
{
    size_t levels = schedule_levels(nodes);
    return TUNING.parcel_up_to / (levels * levels);
}

static bool goes_in(const struct depot *depot, const struct step *step, const struct parcel *parcel)
{
    bool is_fold = step->from == NOBODY;
    int node = depot->team->shape.node, level = node ^ step->to;
    return is_fold || (depot->team->node_of[parcel->label.receiver] ^ node) & level;
}

/* Makes the step's message in the stage, of parcels that are then no longer held. */
static coord_status pack(struct depot *depot, const struct step *step)
{
    struct head head = {.size = sizeof head, .balance = depot->trade->balance};
    for (const struct parcel *parcel = depot->held; parcel < depot->held + depot->count; parcel++)
        if (goes_in(depot, step, parcel))
            head.size += sizeof parcel->label + parcel->label.bytes;
    coord_status status = scratch_reserve(&depot->team->stage, head.size);
    if (status != COORD_OK)
        return status;
    char *next = mempcpy(depot->team->stage.data, &head, sizeof head);
    size_t kept = 0;
    for (const struct parcel *parcel = depot->held; parcel < depot->held + depot->count; parcel++) {
        if (goes_in(depot, step, parcel))
            next = mempcpy(mempcpy(next, &parcel->label, sizeof parcel->label), parcel->data, parcel->label.bytes);
        else
            depot->held[kept++] = *parcel;
    }
    depot->count = kept;
    return COORD_OK;
}

/* A parcel of another size than its receiver expects is dropped: the balance tells all ranks of that. */
static void deliver(const struct trade *trade, const struct parcel *parcel)
{
    const size_t *cut = &trade->out_cuts[parcel->label.sender];
    if (cut[1] - cut[0] == parcel->label.bytes)
        memcpy(trade->out + cut[0], parcel->data, parcel->label.bytes);
}

/* False if the message is malformed. */
static bool unpack(struct depot *depot, const struct step *step, const char *message, size_t size)
{
    const struct team_shape *shape = &depot->team->shape;
    struct head head;
    if (size < sizeof head)
        return false;
    memcpy(&head, message, sizeof head);
    bool is_final_sum = step->to == NOBODY && step->from < shape->node;
    depot->trade->balance = is_final_sum ? head.balance : depot->trade->balance + head.balance;
    for (size_t at = sizeof head; at < size;) {
        struct parcel parcel;
        if (size - at < sizeof parcel.label)
            return false;
        memcpy(&parcel.label, message + at, sizeof parcel.label);
        parcel.data = message + at + sizeof parcel.label;
        at += sizeof parcel.label + parcel.label.bytes;
        if (at > size || parcel.label.sender >= (uint32_t)shape->size || parcel.label.receiver >= (uint32_t)shape->size)
            return false;
        if (parcel.label.receiver == (uint32_t)shape->rank)
            deliver(depot->trade, &parcel);
        else if (depot->count < depot->room)
            depot->held[depot->count++] = parcel;
        else
            return false;
    }
    return true;
}

static coord_status take_step(void *context, const struct step *step)
{
    struct depot *depot = context;
    struct team *team = depot->team;
    char *arrival = NULL;
    size_t size = 0;
    coord_status status = step->to == NOBODY ? COORD_OK : pack(depot, step);
    if (status == COORD_OK)
        status = net_trade(&team->net, step, team->stage.data, &arrival, &size);
    if (!arrival)
        return status;
    depot->arrivals[depot->arrived++] = arrival;
    if (status == COORD_OK && !unpack(depot, step, arrival, size))
        return fail(COORD_ERR_PROTOCOL, "rank %d got a malformed all_to_all", team->shape.job_rank);
    return status;
}

coord_status parcels_trade(struct team *team, struct trade *trade)
{
    const struct team_shape *shape = &team->shape;
    struct depot depot = {.team = team, .trade = trade, .room = HELD_FOR_EACH_RANK * (size_t)shape->size};
    depot.held = malloc(depot.room * sizeof *depot.held);
    if (!depot.held)
        return fail_memory();
    size_t largest = parcels_largest(shape->nodes);
    for (int rank = 0; rank < shape->size; rank++) {
        size_t bytes = trade->in_cuts[rank + 1] - trade->in_cuts[rank];
        if (rank != shape->rank && bytes > 0 && bytes <= largest)
            depot.held[depot.count++] = (struct parcel){{shape->rank, rank, bytes}, trade->in + trade->in_cuts[rank]};
    }
    struct schedule opening = {
        .kind = COLLECTIVE_BARRIER, .node = shape->node, .nodes = shape->nodes, .take = take_step, .context = &depot};
    coord_status status = schedule_run(&opening);
    while (depot.arrived > 0)
        free(depot.arrivals[--depot.arrived]);
    free(depot.held);
    return status;
}
