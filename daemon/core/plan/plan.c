/* The planner. It knows no format: an item of work can be cut anywhere or not at all, and may have hosts.
 *
 * What must stay on its hosts is placed first, then the rest. Each time, large items that cannot be cut go one by one
 * to the lightest split, largest first. All others behave like a liquid: a maximum flow divides them among their hosts,
 * and they are poured into each host's splits up to a common level. What no host had room for is poured over all.
 * For a shuffle, the liquid is cut into stripes and those are mixed before it is poured. */
#include "daemon/core/plan/plan.h"

#include "daemon/core/job/output.h"
#include "daemon/core/plan/plan_flow.h"
#include "proto/base/random.h"

#include <stdio.h>
#include <sys/param.h>

enum {
    LARGE = 100,            /* an uncut item above 1/100 of a split could by itself spoil a balance of 1% */
    STRIPES = 256,          /* for each split: enough that every split gets a fair sample of a sorted input */
    MOST_STRIPES = 1 << 18, /* in a plan, which each worker holds */
    LEAST_STRIPE = 256,     /* bytes: a few short records */
    TOLERANCE = 1024        /* 1/1024 of the bytes, or of a split, is not worth another round of flow */
};

/* The bytes that each piece, split or stripe takes. */
enum {
    ITEM_MEMORY = 192,     /* in two lists of items, the flow, and three plans */
    PLACEMENT_MEMORY = 24, /* for each host of a piece: its grant in the flow */
    SPAN_DISK = 24,
};

struct item {
    uint64_t begin, end, skip;
    const struct listed_piece *piece;
};

struct items {
    struct item *at;
    size_t count, capacity;
};

struct slot {
    uint64_t load;
    uint32_t split;
    uint32_t turn; /* among equals, every rank's first task comes before any rank's second */
};

struct planner {
    uint32_t splits, hosts; /* the last host stands for all that the list does not name */
    struct slot *slots;     /* host h has those from first_slot[h] to first_slot[h + 1] */
    uint32_t *first_slot;
    uint32_t *lightest; /* a tournament tree over the slots */
    uint64_t unplaced, fair_share;
    uint64_t stripe; /* 0 unless the roster shuffles */
    uint64_t seed;
    const atomic_bool *abandoned;
    struct spans plan;
    size_t capacity;
};

bool overlap_next(struct overlap *overlap)
{
    if (overlap->piece && overlap->part.end < overlap->spans.at[overlap->index - 1].end) {
        overlap->piece++;
        overlap->part = overlap->spans.at[overlap->index - 1];
        overlap->part.begin = overlap->piece->position;
        overlap->part.skip = 0;
    } else if (overlap->index < overlap->spans.count) {
        overlap->part = overlap->spans.at[overlap->index++];
        overlap->piece = &overlap->files->pieces[files_find(overlap->files, overlap->part.begin)];
    } else {
        return false;
    }
    uint64_t edge = overlap->piece->position + overlap->piece->length;
    if (overlap->part.end > edge)
        overlap->part.end = edge;
    return true;
}

static uint64_t item_bytes(const struct item *item)
{
    return item->end - item->begin;
}

static void items_add(struct items *items, struct item item)
{
    if (items->count == items->capacity) {
        items->capacity = 2 * items->capacity + 16;
        items->at = must(reallocarray(items->at, items->capacity, sizeof item));
    }
    items->at[items->count++] = item;
}

/* Takes `bytes` off the front of an item. */
static struct item item_cut(struct item *item, uint64_t bytes)
{
    struct item front = *item;
    front.end = item->begin += bytes;
    item->skip = 0;
    return front;
}

static bool has_workers(const struct planner *planner, uint32_t host)
{
    return planner->first_slot[host] < planner->first_slot[host + 1];
}

static bool can_be_local(const struct planner *planner, const struct listed_piece *piece)
{
    for (size_t i = 0; i < piece->host_count; i++)
        if (has_workers(planner, piece->hosts[i]))
            return true;
    return false;
}

static void assign(struct planner *planner, struct slot *slot, struct item item)
{
    struct spans *plan = &planner->plan;
    slot->load += item_bytes(&item);
    planner->unplaced -= item_bytes(&item);
    struct span *last = plan->count ? &plan->at[plan->count - 1] : NULL;
    if (last && last->split == slot->split && last->end == item.begin && !item.skip) {
        last->end = item.end;
        return;
    }
    if (!plan->at || plan->count == planner->capacity) {
        planner->capacity = 2 * planner->capacity + planner->splits;
        plan->at = must(reallocarray(plan->at, planner->capacity, sizeof *plan->at));
    }
    plan->at[plan->count++] = (struct span){slot->split, item.begin, item.end, item.skip};
}

/* ---- Large items that cannot be cut ---- */

static uint32_t lighter(const struct planner *planner, uint32_t a, uint32_t b)
{
    const struct slot *x = &planner->slots[a], *y = &planner->slots[b];
    return x->load < y->load || (x->load == y->load && x->turn < y->turn) ? a : b;
}

static void play_match(struct planner *planner, size_t node)
{
    planner->lightest[node] = lighter(planner, planner->lightest[2 * node], planner->lightest[2 * node + 1]);
}

static uint32_t lightest_on(const struct planner *planner, uint32_t host)
{
    uint32_t best = planner->first_slot[host];
    uint32_t low = planner->splits + best, high = planner->splits + planner->first_slot[host + 1];
    for (; low < high; low /= 2, high /= 2) {
        if (low % 2)
            best = lighter(planner, best, planner->lightest[low++]);
        if (high % 2)
            best = lighter(planner, best, planner->lightest[--high]);
    }
    return best;
}

static uint32_t slot_for(const struct planner *planner, const struct item *item)
{
    uint32_t any = planner->lightest[1], local = UINT32_MAX;
    for (size_t i = 0; i < item->piece->host_count; i++) {
        if (!has_workers(planner, item->piece->hosts[i]))
            continue;
        uint32_t slot = lightest_on(planner, item->piece->hosts[i]);
        local = local == UINT32_MAX ? slot : lighter(planner, local, slot);
    }
    if (local == UINT32_MAX)
        return any;
    uint64_t load = planner->slots[local].load, slack = planner->fair_share / LARGE;
    bool balanced = load + item_bytes(item) <= planner->fair_share + slack || load <= planner->slots[any].load + slack;
    return item->piece->only || balanced ? local : any;
}

/* Those with the fewest hosts to choose from come first among equals, and those with none last. */
static int larger_first(const void *left, const void *right)
{
    const struct item *a = left, *b = right;
    if (item_bytes(a) != item_bytes(b))
        return item_bytes(a) > item_bytes(b) ? -1 : 1;
    if (a->piece->host_count != b->piece->host_count)
        return a->piece->host_count - 1U < b->piece->host_count - 1U ? -1 : 1;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static void place_large(struct planner *planner, struct items *items)
{
    if (!items->count)
        return;
    qsort(items->at, items->count, sizeof *items->at, larger_first);
    for (uint32_t slot = 0; slot < planner->splits; slot++)
        planner->lightest[planner->splits + slot] = slot;
    for (uint32_t node = planner->splits - 1; node; node--)
        play_match(planner, node);
    for (size_t i = 0; i < items->count; i++) {
        uint32_t slot = slot_for(planner, &items->at[i]);
        assign(planner, &planner->slots[slot], items->at[i]);
        for (uint32_t node = (planner->splits + slot) / 2; node; node /= 2)
            play_match(planner, node);
    }
}

/* ---- The liquid ---- */

/* The bytes that raise slots to a level, or some number above the limit of input. */
static uint64_t room_below(const struct slot *slots, uint32_t count, uint64_t level)
{
    uint64_t room = 0;
    for (uint32_t i = 0; i < count && room <= LIMIT_INPUT_BYTES; i++)
        room += level > slots[i].load ? level - slots[i].load : 0;
    return room;
}

/* The lowest level below which slots have room for `bytes`. */
static uint64_t level_for(const struct slot *slots, uint32_t count, uint64_t bytes)
{
    uint64_t low = 0;
    for (uint64_t high = slots[0].load + bytes; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (room_below(slots, count, middle) < bytes)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void mix_stripes(const struct planner *planner, struct items *items)
{
    for (size_t i = 0, count = items->count; i < count; i++)
        while (!items->at[i].piece->whole && item_bytes(&items->at[i]) >= 2 * planner->stripe)
            items_add(items, item_cut(&items->at[i], planner->stripe));
    random_permute(items->at, items->count, sizeof *items->at, planner->seed);
}

/* An item that cannot be cut goes where its middle falls, and the next slot makes up for the difference. */
static void pour(struct planner *planner, struct slot *slots, uint32_t count, struct items *items)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < items->count; i++)
        bytes += item_bytes(&items->at[i]);
    if (!bytes)
        return;
    if (planner->stripe)
        mix_stripes(planner, items);
    uint64_t level = level_for(slots, count, bytes) - 1;
    uint64_t odd_bytes = bytes - room_below(slots, count, level);
    int64_t due = 0;
    size_t next = 0;
    for (struct slot *slot = slots; slot < slots + count; slot++) {
        if (slot->load > level)
            continue;
        due += (int64_t)(level - slot->load + (odd_bytes > 0));
        odd_bytes -= odd_bytes > 0;
        while (due > 0 && next < items->count) {
            struct item *item = &items->at[next];
            uint64_t take = item_bytes(item);
            if (item->piece->whole && take > 2 * (uint64_t)due)
                break;
            if (!item->piece->whole && take > (uint64_t)due)
                take = (uint64_t)due;
            assign(planner, slot, item_cut(item, take));
            due -= (int64_t)take;
            next += !item_bytes(item);
        }
    }
}

static uint32_t slots_on(const struct planner *planner, uint32_t host)
{
    return planner->first_slot[host + 1] - planner->first_slot[host];
}

/* Fills the hosts up to the level of a perfect balance. Items that can go nowhere else push the level up, each time by
 * no more than they must. */
static void run_flow(const struct planner *planner, struct flow *flow, bool only)
{
    uint64_t level = level_for(planner->slots, planner->splits, planner->unplaced);
    for (uint64_t before = 0;;) {
        for (uint32_t host = 0; host < planner->hosts; host++) {
            const struct slot *slots = planner->slots + planner->first_slot[host];
            uint32_t count = slots_on(planner, host);
            flow->room[host] += room_below(slots, count, level) - room_below(slots, count, before);
        }
        uint64_t left = flow_run(flow, only ? 0 : planner->unplaced / TOLERANCE);
        if (!only || !left)
            return;
        uint32_t stuck = 0;
        for (uint32_t host = 0; host < planner->hosts; host++)
            stuck += flow_is_stuck(flow, host) ? slots_on(planner, host) : 0;
        before = level;
        level += left / (stuck ? stuck : planner->splits) + level / TOLERANCE + 1;
    }
}

/* Deals an item to its hosts as the flow says, and what remains to `rest`. If it cannot be cut, the most takes all. */
static void deal(const struct flow *flow, uint32_t index, struct item item, struct items *by_host, struct items *rest)
{
    struct items *winner = rest;
    uint64_t most = flow->left[index];
    for (uint32_t g = flow->first[index]; g < flow->first[index + 1]; g++) {
        const struct grant *grant = &flow->grants[g];
        if (!item.piece->whole && grant->bytes) {
            items_add(&by_host[grant->host], item_cut(&item, grant->bytes));
        } else if (grant->bytes > most) {
            most = grant->bytes;
            winner = &by_host[grant->host];
        }
    }
    if (item_bytes(&item))
        items_add(winner, item);
}

static void place_on_hosts(struct planner *planner, const struct items *items, bool only, struct items *rest)
{
    if (!items->count)
        return;
    uint32_t grants = 0;
    for (size_t i = 0; i < items->count; i++)
        grants += items->at[i].piece->host_count;
    struct flow flow;
    flow_init(&flow, (uint32_t)items->count, grants, planner->hosts);
    flow.abandoned = planner->abandoned;
    for (const struct item *item = items->at; item < items->at + items->count; item++) {
        flow_add_item(&flow, item_bytes(item));
        for (size_t i = 0; i < item->piece->host_count; i++)
            if (has_workers(planner, item->piece->hosts[i]))
                flow_add_host(&flow, item->piece->hosts[i]);
    }
    run_flow(planner, &flow, only);
    struct items *by_host = must(calloc(planner->hosts + 1, sizeof *by_host));
    for (uint32_t i = 0; i < flow.items; i++)
        deal(&flow, i, items->at[i], by_host, rest);
    flow_free(&flow);
    for (uint32_t host = 0; host < planner->hosts; host++) {
        pour(planner, planner->slots + planner->first_slot[host], slots_on(planner, host), &by_host[host]);
        free(by_host[host].at);
    }
    free(by_host);
}

/* ---- The whole ---- */

static void planner_init(struct planner *planner, const struct files *files, const struct roster *roster,
                         uint64_t bytes)
{
    uint32_t splits = roster->size * roster->tasks;
    *planner = (struct planner){
        .splits = splits,
        .hosts = files->host_count + 1,
        .slots = must(calloc(splits, sizeof *planner->slots)),
        .first_slot = must(calloc(files->host_count + 2, sizeof *planner->first_slot)),
        .lightest = must(calloc(2 * (size_t)splits, sizeof *planner->lightest)),
        .unplaced = bytes,
        .fair_share = bytes / splits,
        .seed = roster->seed,
        .abandoned = roster->abandoned,
    };
    if (roster->shuffles)
        planner->stripe = MAX(LEAST_STRIPE, MAX(planner->fair_share / STRIPES, bytes / MOST_STRIPES));
    for (uint32_t rank = 0; rank < roster->size; rank++)
        planner->first_slot[files_host(files, roster->hosts[rank])] += roster->tasks;
    for (uint32_t host = 0; host < planner->hosts; host++)
        planner->first_slot[host + 1] += planner->first_slot[host];
    for (uint32_t rank = roster->size; rank--;) {
        uint32_t *first = &planner->first_slot[files_host(files, roster->hosts[rank])];
        for (uint32_t task = roster->tasks; task--;)
            planner->slots[--*first] = (struct slot){0, rank * roster->tasks + task, task * roster->size + rank};
    }
}

/* Places the work whose `only` is as given. Returns a piece that no worker can read, if there is one. */
static const struct listed_piece *place(struct planner *planner, struct overlap work, bool only)
{
    struct items large = {0}, hosted = {0}, rest = {0};
    const struct listed_piece *stranded = NULL;
    while (!stranded && overlap_next(&work)) {
        struct item item = {work.part.begin, work.part.end, work.part.skip, work.piece};
        if (work.piece->only != only)
            continue;
        bool local = can_be_local(planner, work.piece);
        if (only && !local)
            stranded = work.piece;
        else if (work.piece->whole && item_bytes(&item) > planner->fair_share / LARGE)
            items_add(&large, item);
        else
            items_add(local ? &hosted : &rest, item);
    }
    if (!stranded) {
        place_large(planner, &large);
        place_on_hosts(planner, &hosted, only, &rest);
        pour(planner, planner->slots, planner->splits, &rest);
    }
    free(large.at);
    free(hosted.at);
    free(rest.at);
    return stranded;
}

uint64_t plan_items(struct plan_extent extent)
{
    uint64_t stripes = MIN(MIN(MOST_STRIPES, extent.splits * STRIPES), extent.bytes / LEAST_STRIPE);
    return extent.pieces + extent.splits + (extent.shuffles ? stripes : 0);
}

struct cost plan_cost(struct plan_extent extent)
{
    uint64_t items = plan_items(extent);
    return (struct cost){.memory = items * ITEM_MEMORY + extent.placements * PLACEMENT_MEMORY,
                         .disk = items * SPAN_DISK};
}

bool plan_make(const struct files *files, struct spans work, const struct roster *roster, struct spans *plan, char *why,
               size_t why_size)
{
    struct planner planner;
    planner_init(&planner, files, roster, spans_bytes(work));
    struct overlap parts = {.files = files, .spans = work};
    const struct listed_piece *stranded = place(&planner, parts, true);
    if (stranded)
        snprintf(why, why_size, "%s exists only on %s%s, %s", stranded->path, files->host_names[stranded->hosts[0]],
                 stranded->host_count > 1 ? " and other hosts" : "",
                 roster->hosts[0][0] ? "where the job has no worker; start one there, or correct the manifest"
                                     : "and the workers' hosts are not known; name them with --hosts");
    else
        place(&planner, parts, false);
    spans_tidy(&planner.plan);
    *plan = planner.plan;
    free(planner.slots);
    free(planner.first_slot);
    free(planner.lightest);
    return !stranded;
}
