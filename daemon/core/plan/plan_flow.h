/* Maximum flow from items to the hosts that hold them: as many bytes as the hosts have room for. */
#ifndef DAEMON_CORE_PLAN_PLAN_FLOW_H
#define DAEMON_CORE_PLAN_PLAN_FLOW_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct grant {
    uint64_t bytes;
    uint32_t item, host;
};

struct flow {
    uint32_t items, hosts;
    uint64_t *left;               /* of each item: bytes that no host has yet */
    uint64_t *room;               /* of each host; the caller may add to it between runs */
    uint32_t *first;              /* item i's grants run from first[i] to first[i + 1] */
    struct grant *grants;         /* one for each host that may take the item */
    const atomic_bool *abandoned; /* once it is set, flow_run gives up and returns 0; may be NULL */
    /* The rest is the algorithm's own. */
    uint32_t *movable, *first_movable; /* by host, its grants of items that have other hosts too */
    uint32_t *next_movable, *distance;
};

void flow_init(struct flow *flow, uint32_t max_items, uint32_t max_grants, uint32_t hosts);
void flow_free(struct flow *flow);

/* Adds an item, and then each of its hosts. All come before the first run. */
void flow_add_item(struct flow *flow, uint64_t bytes);
void flow_add_host(struct flow *flow, uint32_t host);

/* Grants what it can, moving earlier grants aside, and returns the bytes left. Stops early at `enough` or fewer. */
uint64_t flow_run(struct flow *flow, uint64_t enough);

/* After a run that left more than enough: whether the host is full, and so are all to which it could pass bytes. */
bool flow_is_stuck(const struct flow *flow, uint32_t host);

#endif
