#include "proto/topology.h"

#include <stdlib.h>
#include <string.h>

/* Two for each bit of a node's number, which has at most 16, and the three neighbours in the tree. */
enum {
    MOST_DISTANT_PEERS = 2 * 16 + 3
};

struct entry {
    const Wire__Identity *identity;
    int rank;
    int host_first, node_first; /* the lowest rank of its host, and of its node */
};

struct topology *topology_new(int size)
{
    struct topology *topology = calloc(1, sizeof *topology);
    if (!topology)
        return NULL;
    topology->size = size;
    topology->members = calloc(size, sizeof *topology->members);
    topology->leaders = calloc(size, sizeof *topology->leaders);
    if (topology->members && topology->leaders)
        return topology;
    topology_free(topology);
    return NULL;
}

void topology_free(struct topology *topology)
{
    if (!topology)
        return;
    free(topology->members);
    free(topology->leaders);
    free(topology);
}

static const char *domain_of(const Wire__Identity *identity)
{
    return identity->tcp_only ? "" : identity->domain;
}

bool topology_share_memory(const Wire__Identity *a, const Wire__Identity *b)
{
    return *domain_of(a) && !strcmp(domain_of(a), domain_of(b)) && !strcmp(a->host, b->host);
}

static int by_names(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    int order = strcmp(a->identity->host, b->identity->host);
    if (!order)
        order = strcmp(domain_of(a->identity), domain_of(b->identity));
    return order ? order : a->rank - b->rank;
}

static int by_first_ranks(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->host_first != b->host_first)
        return a->host_first - b->host_first;
    return a->node_first != b->node_first ? a->node_first - b->node_first : a->rank - b->rank;
}

/* Orders the ranks so that each host and each node is one run, and runs follow their lowest ranks. */
static void sort_into_runs(struct entry *entries, int size)
{
    qsort(entries, size, sizeof *entries, by_names);
    for (int start = 0, end; start < size; start = end) {
        int lowest = entries[start].rank;
        for (end = start; end < size && !strcmp(entries[end].identity->host, entries[start].identity->host); end++) {
            bool continues = end > start && topology_share_memory(entries[end].identity, entries[end - 1].identity);
            entries[end].node_first = continues ? entries[end - 1].node_first : entries[end].rank;
            lowest = entries[end].rank < lowest ? entries[end].rank : lowest;
        }
        for (int i = start; i < end; i++)
            entries[i].host_first = lowest;
    }
    qsort(entries, size, sizeof *entries, by_first_ranks);
}

static void build_nodes(struct topology *topology, const struct entry *entries)
{
    topology->nodes = 0;
    for (int start = 0, end; start < topology->size; start = end) {
        for (end = start; end < topology->size && entries[end].node_first == entries[start].node_first;)
            end++;
        for (int i = start; i < end; i++) {
            struct topology_member *member = &topology->members[entries[i].rank];
            member->node = topology->nodes;
            member->local_rank = i - start;
            member->local_size = end - start;
            member->next_local = i + 1 < end ? entries[i + 1].rank : -1;
            member->parent = member->children[0] = member->children[1] = -1;
        }
        topology->leaders[topology->nodes++] = entries[start].rank;
    }
}

static void adopt(struct topology *topology, int parent, int child)
{
    int *children = topology->members[parent].children;
    children[children[0] >= 0] = child;
    topology->members[child].parent = parent;
}

static void build_heap(struct topology *topology, const struct entry *entries, int count)
{
    for (int i = 1; i < count; i++)
        adopt(topology, entries[(i - 1) / 2].rank, entries[i].rank);
}

/* Hosts form a heap. One with hosts beneath it gives them to a gateway directly under its top rank, and its other
 * ranks form a heap beside that, so the depth is at most 2 log(hosts) + log(ranks of a host). */
static void build_tree(struct topology *topology, const struct entry *entries, int *gateways)
{
    int hosts = 0;
    for (int i = 0; i < topology->size; i++)
        hosts += entries[i].rank == entries[i].host_first;
    for (int host = 0, start = 0, end; host < hosts; host++, start = end) {
        for (end = start; end < topology->size && entries[end].host_first == entries[start].host_first;)
            end++;
        int top = entries[start].rank;
        if (host)
            adopt(topology, gateways[(host - 1) / 2], top);
        gateways[host] = entries[end - 1].rank;
        if (2 * host + 1 >= hosts) {
            build_heap(topology, entries + start, end - start);
            continue;
        }
        if (end - start > 1)
            adopt(topology, top, gateways[host]);
        if (end - start > 2)
            adopt(topology, top, entries[start + 1].rank);
        build_heap(topology, entries + start + 1, end - start - 2);
    }
}

bool topology_build(struct topology *topology)
{
    struct entry *entries = calloc(topology->size, sizeof *entries);
    int *gateways = calloc(topology->size, sizeof *gateways);
    bool built = entries && gateways;
    if (built) {
        for (int rank = 0; rank < topology->size; rank++)
            entries[rank] = (struct entry){.identity = topology->members[rank].identity, .rank = rank};
        sort_into_runs(entries, topology->size);
        build_nodes(topology, entries);
        build_tree(topology, entries, gateways);
    }
    free(entries);
    free(gateways);
    return built;
}

static bool on_loopback(const Wire__Endpoint *endpoint)
{
    return !strncmp(endpoint->address, "127.", 4) || !strcmp(endpoint->address, "::1");
}

/* A worker on loopback dials out, so it need listen no more widely and no remote peer ever dials its address. */
bool topology_dials(int rank, const Wire__Endpoint *own, int other_rank, const Wire__Endpoint *other, bool local)
{
    bool lopsided = !local && on_loopback(own) != on_loopback(other);
    return lopsided ? on_loopback(own) : rank > other_rank;
}

static void add_peer(const struct topology *topology, Wire__Placement *placement, Wire__Peer *peers,
                     Wire__Peer__Role role, int index, int rank)
{
    if (rank < 0)
        return;
    const struct topology_member *self = &topology->members[placement->rank], *other = &topology->members[rank];
    Wire__Peer *peer = &peers[placement->n_peers];
    placement->peers[placement->n_peers++] = peer;
    wire__peer__init(peer);
    peer->role = role;
    peer->index = index;
    peer->rank = rank;
    peer->host = other->identity->host;
    peer->pid = other->identity->pid;
    peer->local = self->node == other->node;
    if (topology_dials((int)placement->rank, self->endpoint, rank, other->endpoint, peer->local))
        peer->endpoint = (Wire__Endpoint *)other->endpoint;
}

static void add_leaders(const struct topology *topology, Wire__Placement *placement, Wire__Peer *peers)
{
    int nodes = topology->nodes;
    for (int distance = 1; distance < nodes; distance *= 2) {
        int ahead = ((int)placement->node + distance) % nodes;
        int behind = ((int)placement->node + nodes - distance) % nodes;
        add_peer(topology, placement, peers, WIRE__PEER__ROLE__NODE, ahead, topology->leaders[ahead]);
        bool also_ahead = ((nodes - distance) & (nodes - distance - 1)) == 0;
        if (!also_ahead)
            add_peer(topology, placement, peers, WIRE__PEER__ROLE__NODE, behind, topology->leaders[behind]);
    }
}

Wire__Placement *topology_place(const struct topology *topology, int rank)
{
    const struct topology_member *self = &topology->members[rank];
    size_t most = MOST_DISTANT_PEERS + (self->local_rank ? 1 : self->local_size);
    Wire__Placement *placement = malloc(sizeof *placement + most * (sizeof(Wire__Peer) + sizeof(Wire__Peer *)));
    if (!placement)
        return NULL;
    Wire__Peer *peers = (Wire__Peer *)(placement + 1);
    wire__placement__init(placement);
    placement->peers = (Wire__Peer **)(peers + most);
    placement->rank = rank;
    placement->size = topology->size;
    placement->node = self->node;
    placement->nodes = topology->nodes;
    placement->local_rank = self->local_rank;
    placement->local_size = self->local_size;

    add_peer(topology, placement, peers, WIRE__PEER__ROLE__PARENT, 0, self->parent);
    for (int i = 0; i < 2; i++)
        add_peer(topology, placement, peers, WIRE__PEER__ROLE__CHILD, i, self->children[i]);
    if (self->local_rank) {
        add_peer(topology, placement, peers, WIRE__PEER__ROLE__LOCAL, 0, topology->leaders[self->node]);
        return placement;
    }
    for (int local = self->next_local; local >= 0; local = topology->members[local].next_local)
        add_peer(topology, placement, peers, WIRE__PEER__ROLE__LOCAL, topology->members[local].local_rank, local);
    add_leaders(topology, placement, peers);
    return placement;
}
