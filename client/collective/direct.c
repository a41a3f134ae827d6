#include "client/collective/direct.h"

#include "client/collective/local.h"
#include "client/collective/tuning.h"

/* Nodes are linked at each distance of a power of two, either way round the ring. */
static int toward_root(int node, int root, int nodes)
{
    int ahead = (node - root + nodes) % nodes, behind = nodes - ahead;
    if (__builtin_popcount(ahead) == 1 || __builtin_popcount(behind) == 1)
        return root;
    int hop = ahead <= behind ? -(ahead & -ahead) : behind & -behind;
    return (node + hop + nodes) % nodes;
}

/* This node's neighbours on the route of `owner`'s block. Both are NOBODY if the block does not come this way. */
static struct step find_hops(const struct team *team, bool gathers, int owner, int root)
{
    int here = team->shape.node, end = team->node_of[root], outer = NOBODY;
    for (int node = team->node_of[owner]; node != here; node = toward_root(node, end, team->shape.nodes)) {
        if (node == end)
            return (struct step){.to = NOBODY, .from = NOBODY};
        outer = node;
    }
    int inner = here == end ? NOBODY : toward_root(here, end, team->shape.nodes);
    return gathers ? (struct step){.from = outer, .to = inner} : (struct step){.from = inner, .to = outer};
}

static coord_status move_piece(struct team *team, struct step hops, const char *in, char *out, size_t bytes)
{
    coord_status status = COORD_OK;
    if (hops.from != NOBODY && hops.to != NOBODY) {
        status = scratch_reserve(&team->stage, bytes);
        in = out = team->stage.data;
    }
    if (status == COORD_OK && hops.from != NOBODY)
        status = net_receive(&team->net, hops.from, out, bytes);
    if (status == COORD_OK && hops.to != NOBODY)
        status = net_send(&team->net, hops.to, in, bytes);
    return status;
}

/* All nodes take the pieces in the same order, so none waits for one that waits for it. */
coord_status direct_move(struct team *team, bool gathers, const char *in, char *out, int root)
{
    const size_t *blocks = team->blocks;
    size_t largest = largest_block(blocks, team->shape.size);
    bool is_root = team->shape.rank == root;
    coord_status status = COORD_OK;
    for (size_t at = 0; at < largest && status == COORD_OK; at += TUNING.ring_piece)
        for (int owner = 0; owner < team->shape.size && status == COORD_OK; owner++) {
            size_t bytes = stripe_part(blocks[owner + 1] - blocks[owner], at, TUNING.ring_piece);
            size_t offset = is_root ? blocks[owner] + at : at;
            struct step hops = find_hops(team, gathers, owner, root);
            bool starts_here = hops.from == NOBODY && hops.to != NOBODY;
            bool ends_here = hops.from != NOBODY && hops.to == NOBODY;
            if (bytes > 0)
                status =
                    move_piece(team, hops, starts_here ? in + offset : NULL, ends_here ? out + offset : NULL, bytes);
        }
    return status;
}
