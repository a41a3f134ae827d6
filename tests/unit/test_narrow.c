/* The bfloat16 wire format on real teams: its error, its repeatable bits, and what it leaves exact. */
#include "client/collective/cost.h"
#include "client/collective/tuning.h"
#include "tests/support/check_team.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    LEAST_COUNT = 4096, /* that is narrowed, as the manual says */
    PERIOD = 1009       /* inputs repeat after this many elements, which keeps large cases quick */
};

static const char *const LAYOUTS[] = {"ab", "abc", "abcd", "abcde", "abcdefg", "abcdefgh", "abab", "abbca", "aabbccdd"};

static int hosts_of(const struct trial *trial)
{
    int hosts = 0;
    for (int rank = 0; rank < trial->size; rank++)
        hosts = MAX(hosts, trial->node_of[rank] + 1);
    return hosts;
}

static void run_narrowing(struct trial *trial)
{
    trial->narrows = true;
    trial_run(trial);
    free(trial);
}

/* Of either sign, with all 24 bits in use, and of magnitudes that differ by element and by rank. */
static float input(int rank, size_t index)
{
    uint64_t random = scramble(index % PERIOD * TRIAL_RANKS + rank);
    return ldexpf((float)(int32_t)random, (int)(index % PERIOD % 120) - 90 + (int)(random >> 62));
}

static float *inputs(int rank, size_t count)
{
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = i < PERIOD ? input(rank, i) : values[i - PERIOD];
    return values;
}

static struct collective sum_of(enum collective_kind kind, const void *in, void *out, size_t count)
{
    return (struct collective){.kind = kind, .in = in, .out = out, .count = count, .type = COORD_FLOAT32};
}

static void make(struct member *member, struct collective call)
{
    require(trial_call(member, &call), "%s", member->error);
}

/* The largest error among the sums from element `first` on, as a share of the sum of its terms' magnitudes. */
static double worst_error(const struct member *member, const float *sums, size_t first, size_t count)
{
    double exact[PERIOD] = {0}, magnitudes[PERIOD] = {0}, worst = 0;
    for (int i = 0; i < PERIOD; i++)
        for (int rank = 0; rank < member->size; rank++) {
            exact[i] += input(rank, i);
            magnitudes[i] += fabsf(input(rank, i));
        }
    for (size_t i = 0; i < count; i++) {
        require(isfinite(sums[i]), "element %zu is not finite", i);
        worst = MAX(worst, fabs(sums[i] - exact[(first + i) % PERIOD]) / magnitudes[(first + i) % PERIOD]);
    }
    return worst;
}

static double float32_bound(const struct member *member)
{
    return member->size * (double)FLT_EPSILON;
}

static void require_narrowed(const struct member *member, const float *sums, size_t first, size_t count)
{
    double error = worst_error(member, sums, first, count), bound = MIN(hosts_of(member->trial), 32) / 240.0;
    require(error <= bound, "an error of %g is past the manual's bound of %g", error, bound);
    require(error > float32_bound(member), "%zu sums were not narrowed", count);
}

static void require_same_as_root(struct member *member, const float *sums, size_t count)
{
    float *roots = memcpy(malloc(count * sizeof *sums), sums, count * sizeof *sums);
    make(member, sum_of(COLLECTIVE_BROADCAST, NULL, roots, count));
    require(memcmp((char *)roots, (char *)sums, count * sizeof *sums) == 0, "rank %d has other bits", member->rank);
    free(roots);
}

static void sum_in_every_way(struct member *member)
{
    static const size_t COUNTS[] = {LEAST_COUNT, 10007, 70001, 700001};
    for (int i = 0; i < COUNT(COUNTS); i++) {
        size_t count = COUNTS[i], bytes = count * sizeof(float);
        float *in = inputs(member->rank, count), *sums = malloc(bytes);
        make(member, sum_of(COLLECTIVE_ALLREDUCE, in, sums, count));
        require_narrowed(member, sums, 0, count);
        require_same_as_root(member, sums, count);

        char *memory = malloc(bytes + 1), *unaligned = memory + 1;
        memcpy(unaligned, in, bytes);
        make(member, sum_of(COLLECTIVE_ALLREDUCE, unaligned, unaligned, count));
        require(memcmp(unaligned, (char *)sums, bytes) == 0, "a rerun in place has other bits");

        struct collective to_last = sum_of(COLLECTIVE_REDUCE, in, memset(unaligned, 0, bytes), count);
        to_last.root = member->size - 1;
        make(member, to_last);
        require(member->rank != to_last.root || memcmp(unaligned, (char *)sums, bytes) == 0, "a reduce has other bits");

        size_t block = count / member->size;
        make(member, sum_of(COLLECTIVE_REDUCE_SCATTER, in, sums, block));
        if (block * member->size >= LEAST_COUNT)
            require_narrowed(member, sums, member->rank * block, block);
        free(memory);
        free(sums);
        free(in);
    }
}

START_TEST(sums_are_within_the_bound_and_the_same_everywhere)
{
    run_narrowing(trial_new(LAYOUTS[_i], sum_in_every_way));
}
END_TEST

static void sum_exactly(struct member *member)
{
    float *in = inputs(member->rank, LEAST_COUNT), out[LEAST_COUNT];
    size_t count = hosts_of(member->trial) == 1 ? LEAST_COUNT : LEAST_COUNT - 1;
    make(member, sum_of(COLLECTIVE_ALLREDUCE, in, out, count));
    require(worst_error(member, out, 0, count) <= float32_bound(member), "a small or local sum was narrowed");

    struct collective call = sum_of(COLLECTIVE_ALLREDUCE, in, out, LEAST_COUNT);
    call.purpose = "commit";
    make(member, call);
    require(worst_error(member, out, 0, LEAST_COUNT) <= float32_bound(member), "the library's own sum was narrowed");

    call.purpose = NULL;
    call.op = COORD_MAX;
    make(member, call);
    for (int i = 0; i < LEAST_COUNT; i++) {
        float greatest = -INFINITY;
        for (int rank = 0; rank < member->size; rank++)
            greatest = MAX(greatest, input(rank, i));
        require(out[i] == greatest, "a maximum was narrowed");
    }
    free(in);
}

START_TEST(other_calls_stay_exact)
{
    static const char *const FEW_LAYOUTS[] = {"aaa", "abc", "abab"};
    run_narrowing(trial_new(FEW_LAYOUTS[_i], sum_exactly));
}
END_TEST

/* One rank has `one`, the next has `other`, and the rest have -0, which changes no sum. */
static const struct {
    uint32_t one, other, sum;
} SPECIAL[] = {
    {0x7f800000, 0x3f800000, 0x7f800000}, /* infinity + 1 */
    {0xff800000, 0x7f7fffff, 0xff800000}, /* -infinity + the largest float32 */
    {0x7f800000, 0xff800000, 0x7fc00000}, /* infinity - infinity */
    {0x7f800001, 0x80000000, 0x7fc00000}, /* a NaN whose upper half is that of infinity */
    {0xffffffff, 0x80000000, 0x7fc00000}, /* a NaN that rounding would carry into zero */
    {0x7f7fffff, 0x80000000, 0x7f7f0000}, /* the largest float32 stays finite */
    {0xff7f8000, 0x80000000, 0xff7f0000}, /* and so does the first that would round to infinity */
    {0x7f7fffff, 0x7f7fffff, 0x7f800000}, /* a sum that overflows in float32 too */
    {0x80000000, 0x80000000, 0x80000000}, /* -0 */
    {0x00010000, 0x00010000, 0x00020000}, /* subnormal numbers */
    {0x3f808000, 0x80000000, 0x3f800000}, /* a tie goes down to even */
    {0x3f818000, 0x80000000, 0x3f820000}, /* or up to even */
    {0x3f808001, 0x80000000, 0x3f810000}, /* just past a tie */
};

static void sum_special_values(struct member *member)
{
    for (size_t count = LEAST_COUNT + 3; count < 500000; count *= 100) {
        uint32_t *bits = malloc(count * sizeof *bits);
        for (size_t i = 0; i < count; i++) {
            size_t turn = (i / COUNT(SPECIAL) + member->rank) % member->size, kind = i % COUNT(SPECIAL);
            bits[i] = turn == 0 ? SPECIAL[kind].one : turn == 1 ? SPECIAL[kind].other : 0x80000000;
        }
        make(member, sum_of(COLLECTIVE_ALLREDUCE, bits, bits, count));
        for (size_t i = 0; i < count; i++)
            require(bits[i] == SPECIAL[i % COUNT(SPECIAL)].sum, "case %zu gives %#x", i % COUNT(SPECIAL), bits[i]);
        free(bits);
    }
}

START_TEST(special_values_keep_their_meaning)
{
    run_narrowing(trial_new(LAYOUTS[_i], sum_special_values));
}
END_TEST

static void sum_round_a_long_ring(struct member *member)
{
    size_t count = 1 << 16;
    while (cost_choose(COLLECTIVE_ALLREDUCE, member->size, count * sizeof(float)) != ALGORITHM_RING)
        count += count / 4;
    float *sums = inputs(member->rank, count);
    make(member, sum_of(COLLECTIVE_ALLREDUCE, sums, sums, count));
    require_narrowed(member, sums, 0, count);
    require(worst_error(member, sums, 0, count) <= 1.0 / 256 + float32_bound(member), "it rounded more than once");
    require_same_as_root(member, sums, count);
    free(sums);
}

START_TEST(a_long_ring_rounds_once)
{
    struct trial *trial = trial_new("", sum_round_a_long_ring);
    for (; (uint64_t)trial->size <= TUNING.narrow_ring_nodes; trial->size++)
        trial->node_of[trial->size] = trial->size;
    run_narrowing(trial);
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("narrow");
    TCase *sums = tcase_create("sums");
    tcase_set_timeout(sums, 120);
    tcase_add_loop_test(sums, sums_are_within_the_bound_and_the_same_everywhere, 0, COUNT(LAYOUTS));
    tcase_add_loop_test(sums, other_calls_stay_exact, 0, 3);
    tcase_add_loop_test(sums, special_values_keep_their_meaning, 0, COUNT(LAYOUTS));
    tcase_add_test(sums, a_long_ring_rounds_once);
    suite_add_tcase(suite, sums);
    return suite;
}
