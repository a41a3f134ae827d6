/* The spanning tree and the links of each rank, for random clusters. */
#include "proto/topology.h"
#include "tests/support/check_main.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct rank {
    char host[16];
    Wire__Identity identity;
    Wire__Endpoint endpoint;
    Wire__Placement *placement;
};

#define REQUIRE(holds) ((holds) ? (void)0 : (void)ck_abort_msg("seed %d: %s", _i, #holds))

static const Wire__Peer *find_peer(const Wire__Placement *placement, uint32_t rank, Wire__Peer__Role role)
{
    for (size_t i = 0; i < placement->n_peers; i++)
        if (placement->peers[i]->rank == rank && placement->peers[i]->role == role)
            return placement->peers[i];
    return NULL;
}

static void check_tree(int _i, const struct topology *topology, const struct rank *ranks, int hosts)
{
    int *upward = calloc(hosts, sizeof *upward);
    for (int r = 0; r < topology->size; r++) {
        int depth = 0, parent = topology->members[r].parent;
        for (int at = r; at; at = topology->members[at].parent)
            REQUIRE(at > 0 && ++depth <= 2 * log2(hosts) + log2(topology->size) + 1);
        if (!r || strcmp(ranks[r].host, ranks[parent].host) != 0)
            REQUIRE(!upward[strtol(ranks[r].host, NULL, 10)]++);
    }
    free(upward);
}

static void check_links(int _i, const struct rank *ranks, uint32_t r)
{
    static const Wire__Peer__Role opposite[] = {WIRE__PEER__ROLE__CHILD, WIRE__PEER__ROLE__PARENT,
                                                WIRE__PEER__ROLE__LOCAL, WIRE__PEER__ROLE__NODE};
    const Wire__Placement *own = ranks[r].placement;
    REQUIRE(own->n_peers <= 3 + own->local_size + 2 * ceil(log2(own->nodes)));
    for (size_t i = 0; i < own->n_peers; i++) {
        const Wire__Peer *peer = own->peers[i];
        const Wire__Peer *back = find_peer(ranks[peer->rank].placement, r, opposite[peer->role]);
        bool same_host = !strcmp(ranks[r].host, peer->host);
        REQUIRE(back && find_peer(own, peer->rank, peer->role) == peer);
        REQUIRE(!peer->endpoint != !back->endpoint); /* exactly one of them dials */
        REQUIRE(peer->local == (same_host && !ranks[r].identity.tcp_only && !ranks[peer->rank].identity.tcp_only));
        REQUIRE(same_host || !peer->endpoint || strcmp(peer->endpoint->address, "127.0.0.1") != 0);
    }
}

START_TEST(trees_are_shallow_and_links_are_mutual)
{
    unsigned random = _i;
    int size = _i ? 1 + rand_r(&random) % 70 : 10000, hosts = 1 + rand_r(&random) % size;
    struct topology *topology = topology_new(size);
    struct rank *ranks = calloc(size, sizeof *ranks);
    for (int r = 0; r < size; r++) {
        struct rank *rank = &ranks[r];
        int host = rand_r(&random) % hosts;
        snprintf(rank->host, sizeof rank->host, "%d", host);
        wire__identity__init(&rank->identity);
        rank->identity.host = rank->identity.domain = rank->host;
        rank->identity.tcp_only = rand_r(&random) % 5 == 0;
        wire__endpoint__init(&rank->endpoint);
        rank->endpoint.address = host ? "192.0.2.1" : "127.0.0.1";
        topology->members[r] = (struct topology_member){.identity = &rank->identity, .endpoint = &rank->endpoint};
    }
    ck_assert(topology_build(topology));
    check_tree(_i, topology, ranks, hosts);
    for (int r = 0; r < size; r++)
        ranks[r].placement = topology_place(topology, r);
    for (int r = 0; r < size; r++)
        check_links(_i, ranks, r);
    for (int r = 0; r < size; r++)
        free(ranks[r].placement);
    free(ranks);
    topology_free(topology);
}
END_TEST

Suite *suite(void)
{
    Suite *all = suite_create("topology");
    TCase *clusters = tcase_create("clusters");
    tcase_add_loop_test(clusters, trees_are_shallow_and_links_are_mutual, 0, 60);
    suite_add_tcase(all, clusters);
    return all;
}
