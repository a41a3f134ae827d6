/* Dinic's method on the graph of hosts. Each round finds every host's distance from one with room, counted in moves of
 * a grant to another host of its item, and then makes room along shortest paths. */
#include "daemon/core/plan/plan_flow.h"

#include "daemon/core/job/output.h"

#define UNREACHED UINT32_MAX

enum {
    MAX_DISTANCE = 256, /* bounds the recursion; longer chains of moves arise only in contrived lists */
    MAX_ROUNDS = 32,    /* bounds the time that a plan takes */
};

void flow_init(struct flow *flow, uint32_t max_items, uint32_t max_grants, uint32_t hosts)
{
    *flow = (struct flow){
        .hosts = hosts,
        .left = must(calloc(max_items + 1, sizeof *flow->left)),
        .room = must(calloc(hosts, sizeof *flow->room)),
        .first = must(calloc(max_items + 1, sizeof *flow->first)),
        .grants = must(calloc(max_grants + 1, sizeof *flow->grants)),
        .first_movable = must(calloc(hosts + 1, sizeof *flow->first_movable)),
        .next_movable = must(calloc(hosts, sizeof *flow->next_movable)),
        .distance = must(calloc(hosts, sizeof *flow->distance)),
    };
}

void flow_free(struct flow *flow)
{
    free(flow->left);
    free(flow->room);
    free(flow->first);
    free(flow->grants);
    free(flow->movable);
    free(flow->first_movable);
    free(flow->next_movable);
    free(flow->distance);
}

void flow_add_item(struct flow *flow, uint64_t bytes)
{
    flow->left[flow->items++] = bytes;
    flow->first[flow->items] = flow->first[flow->items - 1];
}

void flow_add_host(struct flow *flow, uint32_t host)
{
    flow->grants[flow->first[flow->items]++] = (struct grant){.item = flow->items - 1, .host = host};
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static bool has_choice(const struct flow *flow, uint32_t item)
{
    return flow->first[item + 1] - flow->first[item] > 1;
}

static void index_movable(struct flow *flow)
{
    uint32_t grants = flow->first[flow->items];
    flow->movable = must(calloc(grants + 1, sizeof *flow->movable));
    for (uint32_t g = 0; g < grants; g++)
        flow->first_movable[flow->grants[g].host] += has_choice(flow, flow->grants[g].item);
    for (uint32_t host = 0; host < flow->hosts; host++)
        flow->first_movable[host + 1] += flow->first_movable[host];
    for (uint32_t g = grants; g--;)
        if (has_choice(flow, flow->grants[g].item))
            flow->movable[--flow->first_movable[flow->grants[g].host]] = g;
}

static void measure_distances(struct flow *flow)
{
    uint32_t *queue = must(calloc(flow->hosts, sizeof *queue));
    bool *seen = must(calloc(flow->items + 1, sizeof *seen));
    uint32_t queued = 0;
    for (uint32_t host = 0; host < flow->hosts; host++) {
        flow->next_movable[host] = flow->first_movable[host];
        flow->distance[host] = flow->room[host] ? 0 : UNREACHED;
        if (flow->room[host])
            queue[queued++] = host;
    }
    for (uint32_t done = 0; done < queued && flow->distance[queue[done]] < MAX_DISTANCE; done++) {
        uint32_t to = queue[done];
        for (uint32_t m = flow->first_movable[to]; m < flow->first_movable[to + 1]; m++) {
            uint32_t item = flow->grants[flow->movable[m]].item;
            for (uint32_t g = flow->first[item]; !seen[item] && g < flow->first[item + 1]; g++) {
                uint32_t from = flow->grants[g].host;
                if (flow->grants[g].bytes && flow->distance[from] == UNREACHED) {
                    flow->distance[from] = flow->distance[to] + 1;
                    queue[queued++] = from;
                }
            }
            seen[item] = true;
        }
    }
    free(seen);
    free(queue);
}

static uint64_t grant_item(struct flow *flow, uint32_t item, uint64_t bytes, uint32_t within);

/* Claims up to `bytes` of a host's room, making it if need be by passing the host's grants on. */
static uint64_t claim_room(struct flow *flow, uint32_t host, uint64_t bytes)
{
    uint64_t got = smaller(bytes, flow->room[host]);
    flow->room[host] -= got;
    while (got < bytes && flow->distance[host] && flow->next_movable[host] < flow->first_movable[host + 1]) {
        struct grant *grant = &flow->grants[flow->movable[flow->next_movable[host]]];
        uint64_t moved = grant_item(flow, grant->item, smaller(bytes - got, grant->bytes), flow->distance[host]);
        grant->bytes -= moved;
        got += moved;
        flow->next_movable[host] += got < bytes;
    }
    return got;
}

/* Grants up to `bytes` of an item to those of its hosts whose distance is below `within`. */
static uint64_t grant_item(struct flow *flow, uint32_t item, uint64_t bytes, uint32_t within)
{
    uint64_t got = 0;
    for (uint32_t g = flow->first[item]; got < bytes && g < flow->first[item + 1]; g++) {
        struct grant *grant = &flow->grants[g];
        uint64_t claimed = flow->distance[grant->host] < within ? claim_room(flow, grant->host, bytes - got) : 0;
        grant->bytes += claimed;
        got += claimed;
    }
    return got;
}

/* Gives each item to its host with the most room, which leaves little for the rounds to mend. */
static uint64_t grant_greedily(struct flow *flow)
{
    uint64_t left = 0;
    for (uint32_t item = 0; item < flow->items; item++) {
        struct grant *best = &flow->grants[flow->first[item]];
        for (uint32_t g = flow->first[item]; g < flow->first[item + 1]; g++)
            if (flow->room[flow->grants[g].host] > flow->room[best->host])
                best = &flow->grants[g];
        uint64_t bytes = smaller(flow->left[item], flow->room[best->host]);
        best->bytes += bytes;
        flow->room[best->host] -= bytes;
        flow->left[item] -= bytes;
        left += flow->left[item];
    }
    return left;
}

uint64_t flow_run(struct flow *flow, uint64_t enough)
{
    uint64_t left = grant_greedily(flow);
    for (uint64_t round = 0, before = UINT64_MAX; left > enough && left < before && round < MAX_ROUNDS; round++) {
        if (flow->abandoned && *flow->abandoned)
            return 0;
        before = left;
        if (!flow->movable)
            index_movable(flow);
        measure_distances(flow);
        for (uint32_t item = 0; item < flow->items; item++) {
            uint64_t got = grant_item(flow, item, flow->left[item], UNREACHED);
            flow->left[item] -= got;
            left -= got;
        }
    }
    return left;
}

bool flow_is_stuck(const struct flow *flow, uint32_t host)
{
    return flow->distance[host] == UNREACHED;
}
