/* The routes between nodes that only some calls take: hubs, the way to a reduce's root, direct blocks and parcels. */
#include "client/collective/schedule.h"
#include "client/collective/tuning.h"
#include "tests/support/check_team.h"

#include <stdlib.h>
#include <string.h>

static const char *const LAYOUTS[] = {"ab",      "abc",      "abcd",        "abcdef",
                                      "abcdefg", "abcdefgh", "abcdefghijk", "abcdefghijklmnop"};

static void run(const char *layout, void (*body)(struct member *))
{
    struct trial *trial = trial_new(layout, body);
    trial_run(trial);
    free(trial);
}

/* Sums of these depend on their order. */
static float *random_floats(size_t count, int rank)
{
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(int32_t)scramble(i * TRIAL_RANKS + rank) / 1000;
    return values;
}

static void compare_reduce_with_allreduce(struct member *member)
{
    size_t halving = TUNING.halve_from / sizeof(float);
    const size_t counts[] = {100, 3000, 2 * halving - 1, 4 * halving - 1, member->size <= 7 ? 1000003 : 100003};
    for (int i = 0; i < COUNT(counts); i++) {
        float *in = random_floats(counts[i], member->rank);
        float *all = malloc(counts[i] * sizeof *all), *own = malloc(counts[i] * sizeof *own);
        struct collective call = {
            .kind = COLLECTIVE_ALLREDUCE, .in = in, .out = all, .count = counts[i], .type = COORD_FLOAT32};
        require_ok(team_run(member->team, &call));
        call.kind = COLLECTIVE_REDUCE;
        call.out = own;
        for (call.root = 0; call.root < member->size; call.root++)
            require_ok(team_run(member->team, &call));
        require(memcmp((char *)own, (char *)all, counts[i] * sizeof *all) == 0, "root %d of %d differs in %zu floats",
                member->rank, member->size, counts[i]);
        free(in);
        free(all);
        free(own);
    }
}

START_TEST(a_reduce_gives_each_root_the_bits_of_an_allreduce)
{
    run(LAYOUTS[_i], compare_reduce_with_allreduce);
}
END_TEST

static void fill_block(char *block, size_t bytes, uint64_t seed)
{
    for (size_t at = 0; at < bytes; at++)
        block[at] = (char)(seed + at + at / 251);
}

/* One block is empty and one has several pieces. */
static void scatter_and_gather_large_blocks(struct member *member)
{
    size_t counts[TRIAL_RANKS] = {0}, total = 0, start = 0;
    for (int rank = 0; rank < member->size; rank++) {
        start = rank == member->rank ? total : start;
        total += counts[rank] = rank == 2 ? 0 : rank == 1 ? 2 * TUNING.ring_piece + 1 : TUNING.direct_from + rank;
    }
    char *whole = malloc(total + 1), *gathered = calloc(total + 1, 1), *block = malloc(counts[member->rank] + 1);
    fill_block(whole, total, 0);
    for (int root = 0; root < member->size; root++) {
        struct collective call = {
            .kind = COLLECTIVE_SCATTER, .in = whole, .out = block, .counts = counts, .type = COORD_UINT8, .root = root};
        memset(block, 0, counts[member->rank]);
        require_ok(team_run(member->team, &call));
        require(memcmp(block, whole + start, counts[member->rank]) == 0, "rank %d got a wrong block", member->rank);
        call.kind = COLLECTIVE_GATHER;
        call.in = block;
        call.out = gathered;
        require_ok(team_run(member->team, &call));
    }
    require(memcmp(gathered, whole, total) == 0, "root %d gathered wrong blocks", member->rank);
    free(whole);
    free(gathered);
    free(block);
}

START_TEST(large_blocks_reach_every_root)
{
    run(LAYOUTS[_i], scatter_and_gather_large_blocks);
}
END_TEST

static size_t block_between(int sender, int receiver, size_t largest)
{
    const size_t sizes[] = {0, 1, 77, largest, largest + 1};
    return sizes[scramble(sender * TRIAL_RANKS + receiver) % COUNT(sizes)];
}

static void trade_parcels(struct member *member)
{
    int me = member->rank, size = member->size;
    size_t largest = team_largest_traded(member->team), in_cuts[TRIAL_RANKS + 1] = {0}, out_cuts[TRIAL_RANKS + 1] = {0};
    size_t room = size * (largest + 1);
    char *in = malloc(room), *out = calloc(room, 1), *expected = calloc(room, 1);
    for (int rank = 0; rank < size; rank++) {
        size_t sent = block_between(me, rank, largest), received = block_between(rank, me, largest);
        in_cuts[rank + 1] = in_cuts[rank] + sent;
        out_cuts[rank + 1] = out_cuts[rank] + received;
        fill_block(in + in_cuts[rank], sent, me * size + rank);
        fill_block(expected + out_cuts[rank], received <= largest ? received : 0, rank * size + me);
    }
    struct trade trade = {in, out, in_cuts, out_cuts, .balance = me ? 1 : 1 - size};
    const struct collective call = {.kind = COLLECTIVE_ALL_TO_ALL, .trade = &trade};
    require_ok(team_run(member->team, &call));
    require(trade.balance == 0 && memcmp(out, expected, room) == 0, "rank %d of %d is wrong", me, size);

    /* Ranks that expect less than they are sent write nothing, and all get the sum of the balances. */
    memset(out_cuts, 0, sizeof out_cuts);
    trade.balance = 1;
    require_ok(team_run(member->team, &call));
    require(trade.balance == (uint64_t)size && memcmp(out, expected, room) == 0, "rank %d took an odd block", me);
    free(in);
    free(out);
    free(expected);
}

START_TEST(an_all_to_all_moves_the_small_blocks_and_no_others)
{
    run(LAYOUTS[_i], trade_parcels);
}
END_TEST

/* The context has a bit for each rank whose call is too large for hubs. */
static void disagree_on_hubs(struct member *member)
{
    bool is_large = *(const int *)member->trial->context >> member->rank & 1;
    size_t bytes = TUNING.hubs_up_to + is_large;
    char *buffer = calloc(bytes, 1);
    pthread_barrier_wait(&member->trial->together);
    trial_call(member,
               &(struct collective){.kind = COLLECTIVE_BROADCAST, .out = buffer, .count = bytes, .type = COORD_UINT8});
    free(buffer);
}

START_TEST(ranks_that_disagree_on_hubs_all_fail)
{
    int large_ranks[] = {0x08, 0xf0, 0xfc, 0x03}, mismatches = 0;
    struct trial *trial = trial_new("abcdefgh", disagree_on_hubs);
    trial->context = &large_ranks[_i];
    trial_run(trial);
    for (const struct member *member = trial->members; member < trial->members + trial->size; member++) {
        require(member->status == COORD_ERR_MISMATCH || member->status == COORD_ERR_INTERRUPTED, "rank %d got %d",
                member->rank, member->status);
        mismatches += member->status == COORD_ERR_MISMATCH;
    }
    ck_assert_int_gt(mismatches, 0);
    free(trial);
}
END_TEST

enum {
    MOST_NODES = 12
};

/* A barrier without sockets, in which the nodes whose bit is set in `with_hubs` use hubs. */
struct rehearsal {
    int with_hubs, node;
    bool sent[MOST_NODES][MOST_NODES], crossed;
};

/* Fails where the node would wait. */
static coord_status rehearse_step(void *context, const struct step *step)
{
    struct rehearsal *rehearsal = context;
    int node = rehearsal->node;
    if (step->to != NOBODY) {
        rehearsal->sent[node][step->to] = true;
        rehearsal->crossed |= (rehearsal->with_hubs >> node ^ rehearsal->with_hubs >> step->to) & 1;
    }
    return step->from == NOBODY || rehearsal->sent[step->from][node] ? COORD_OK : COORD_ERR_TIMEOUT;
}

START_TEST(a_message_crosses_between_nodes_with_and_without_hubs)
{
    int nodes = _i;
    ck_assert(schedule_has_hubs(nodes, 0) == (nodes != 7));
    for (int with_hubs = 1; schedule_has_hubs(nodes, 0) && with_hubs < (1 << nodes) - 1; with_hubs++) {
        struct rehearsal rehearsal = {.with_hubs = with_hubs};
        struct schedule schedule = {
            .kind = COLLECTIVE_BARRIER, .nodes = nodes, .take = rehearse_step, .context = &rehearsal};
        for (int turn = 0; turn < nodes * nodes && !rehearsal.crossed; turn++) {
            schedule.node = rehearsal.node = turn % nodes;
            schedule.hubs = with_hubs >> schedule.node & 1;
            schedule_run(&schedule);
        }
        require(rehearsal.crossed, "%d nodes wait for good when those of %#x use hubs", nodes, with_hubs);
    }
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("between nodes");
    TCase *routes = tcase_create("routes");
    tcase_add_loop_test(routes, a_reduce_gives_each_root_the_bits_of_an_allreduce, 0, COUNT(LAYOUTS));
    tcase_add_loop_test(routes, large_blocks_reach_every_root, 0, COUNT(LAYOUTS));
    tcase_add_loop_test(routes, an_all_to_all_moves_the_small_blocks_and_no_others, 0, COUNT(LAYOUTS));
    tcase_add_loop_test(routes, ranks_that_disagree_on_hubs_all_fail, 0, 4);
    tcase_add_loop_test(routes, a_message_crosses_between_nodes_with_and_without_hubs, 3, MOST_NODES + 1);
    suite_add_tcase(suite, routes);
    return suite;
}
