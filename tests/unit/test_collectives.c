/* Every collective against a serial reference, over shared memory, TCP and both. */
#include "proto/base/text.h"
#include "tests/support/check_team.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>

enum {
    TYPES = COORD_BFLOAT16 + 1,
    GUARD = 0xa5,
    PERIOD = 251, /* inputs repeat after this many elements, which keeps large cases quick; no cut is a multiple */
    UNIT = 3      /* of the custom operation */
};

/* clang-format off */
static const char *const LAYOUTS[] = {
    "a", "aa", "aaa", "aaaa", "aaaaa", "aaaaaa", "aaaaaaa", "aaaaaaaa", "aaaaaaaaa", "aaaaaaaaaaaaaaaa",
    "ab", "abc", "abcd", "abcde", "abcdef", "abcdefg", "abcdefgh", "abcdefghi", "abcdefghijklmnop",
    "aab", "abab", "abbca", "aabbcc", "abcdbbe", "aabbccdd", "abcabcaaa", "abcdeabcdeabcaaf"};
/* clang-format on */
/* One of each kind, for the large cases. */
static const char *const FEW_LAYOUTS[] = {"aa", "aaa", "ab", "abc", "abcd", "abba", "aabcc", "abcdb"};

static bool is_float(coord_type type)
{
    return type == COORD_FLOAT16 || type == COORD_BFLOAT16 || type == COORD_FLOAT32 || type == COORD_FLOAT64;
}

/* `value` is a small integer or a power of two, so every type holds it exactly. */
static uint64_t float_bits(coord_type type, double value)
{
    uint64_t wide;
    uint32_t bits;
    memcpy(&wide, &value, sizeof wide);
    memcpy(&bits, &(float){(float)value}, sizeof bits);
    if (type == COORD_FLOAT16)
        return (bits >> 16 & 0x8000) | (value == 0 ? 0 : ((bits & 0x7fffffff) >> 13) - (112 << 10));
    return type == COORD_FLOAT64 ? wide : type == COORD_FLOAT32 ? bits : bits >> 16;
}

static bool has_blocks(enum collective_kind kind)
{
    return collective_gathers(kind) || collective_scatters(kind);
}

static int type_bits(coord_type type)
{
    int bits = 8 * (int)team_type_size(type);
    assert(bits > 0);
    return bits;
}

/* For the bitwise and logical operations. A third of the inputs are 0, and a third have one bit, anywhere. */
static uint64_t bit_input(coord_type type, int rank, size_t index)
{
    uint64_t random = scramble(index * TRIAL_RANKS + rank), width = type_bits(type);
    return random % 3 == 0 ? 0 : random % 3 == 1 ? UINT64_C(1) << random / 3 % width : random | 1;
}

static uint64_t bit_reference(coord_type type, coord_op op, int first, int last, size_t index)
{
    uint64_t all = UINT64_MAX, any = 0, odd = 0;
    for (int rank = first; rank <= last; rank++) {
        uint64_t bits = bit_input(type, rank, index);
        if (op >= COORD_LOGICAL_AND)
            bits = bits != 0;
        all &= bits;
        any |= bits;
        odd ^= bits;
    }
    if (op == COORD_BIT_AND || op == COORD_LOGICAL_AND)
        return all;
    return op == COORD_BIT_OR || op == COORD_LOGICAL_OR ? any : odd;
}

/* Folds ranks `first` to `last` of one element. Floats are chosen so that no order of folding rounds. */
static uint64_t reference(coord_type type, coord_op op, int first, int last, size_t index)
{
    if (op >= COORD_BIT_AND)
        return bit_reference(type, op, first, last, index);
    int unused = 64 - type_bits(type);
    uint64_t sign = type == COORD_INT8 || type == COORD_INT32 || type == COORD_INT64 ? UINT64_C(1) << 63 : 0, bits = 0;
    double real = 0;
    for (int rank = first; rank <= last; rank++) {
        uint64_t random = scramble(index * TRIAL_RANKS + rank), next = random | (op == COORD_PRODUCT);
        double value = op == COORD_PRODUCT ? (const double[]){1, -1, 2, -0.5}[random % 4] : (double)(random % 15) - 7;
        bool less = (next << unused ^ sign) < (bits << unused ^ sign);
        if (rank == first || (op == COORD_MIN && less) || (op == COORD_MAX && !less))
            bits = next;
        else if (op != COORD_MIN && op != COORD_MAX)
            bits = op == COORD_SUM ? bits + next : op == COORD_PRODUCT ? bits * next : bits ^ next;
        real = rank == first     ? value
               : op == COORD_SUM ? real + value
               : op == COORD_MIN ? fmin(real, value)
               : op == COORD_MAX ? fmax(real, value)
                                 : real * value;
    }
    return is_float(type) && op != COORD_CUSTOM ? float_bits(type, real) : bits;
}

static void fill(char *buffer, const struct collective *call, int first, int last, size_t start, size_t count)
{
    size_t element = team_type_size(call->type), done = 0;
    for (; done < count && done < PERIOD; done++) {
        uint64_t bits = reference(call->type, call->op, first, last, (start + done) % PERIOD);
        memcpy(buffer + done * element, &bits, element);
    }
    for (; done < count; done *= 2)
        memcpy(buffer + done * element, buffer, MIN(done, count - done) * element);
}

/* A logical operation's inputs are not just 0 and 1, as its results are; they are those of the bitwise ones. */
static void fill_input(char *buffer, const struct collective *call, int rank, size_t count)
{
    struct collective raw = {.type = call->type, .op = call->op >= COORD_LOGICAL_AND ? COORD_BIT_OR : call->op};
    fill(buffer, &raw, rank, rank, 0, count);
}

static void exclusive_or(void *accumulator, const void *in, size_t count, void *context)
{
    const struct collective *call = context;
    require(count > 0 && count % call->unit == 0, "the reducer got %zu elements", count);
    for (size_t i = 0, bytes = count * team_type_size(call->type); i < bytes; i++)
        ((uint8_t *)accumulator)[i] ^= ((const uint8_t *)in)[i];
}

/* Uneven blocks: a third are empty, and the rest up to twice `count`. */
static void deal(struct collective *call, size_t *counts, int size, uint64_t seed)
{
    for (int rank = 0; rank < size; rank++) {
        uint64_t random = scramble(seed + rank);
        counts[rank] = random % 3 ? random / 3 % (2 * call->count + 1) / call->unit * call->unit : 0;
    }
    call->counts = counts;
}

/* Fills in the input and what the output should become. Returns the latter's count. */
static size_t prepare(const struct member *member, const struct collective *call, char *in, char *expected)
{
    size_t element = team_type_size(call->type), start = 0, own = 0;
    int me = member->rank, last = member->size - 1;
    int first_source = collective_reduces(call->kind) ? 0 : call->root;
    int last_source = collective_reduces(call->kind) ? last : call->root;
    if (!has_blocks(call->kind)) {
        fill_input(in, call, me, call->count);
        fill(expected, call, first_source, last_source, 0, call->count);
        return call->count;
    }
    bool gather = collective_gathers(call->kind);
    for (int rank = 0; rank <= last; rank++) {
        size_t count = call->counts ? call->counts[rank] : call->count;
        if (gather)
            fill(expected + start * element, call, rank, rank, 0, count);
        if (rank == me && gather)
            fill_input(in, call, me, count);
        else if (rank == me)
            fill(expected, call, first_source, last_source, start, own = count);
        start += count;
    }
    if (!gather)
        fill_input(in, call, me, start);
    return gather ? start : own;
}

/* The seed picks the root and the blocks for all ranks; and for each, the alignment and whether it works in place. */
static void check(struct member *member, struct collective call, bool uneven, uint64_t seed)
{
    size_t counts[TRIAL_RANKS], element = team_type_size(call.type), total = 0;
    call.unit = call.op != COORD_CUSTOM ? 1 : call.unit ? call.unit : UNIT;
    call.count -= call.count % call.unit;
    call.root = (int)(scramble(seed) % member->size);
    call.reducer = exclusive_or;
    call.context = &call;
    if (uneven)
        deal(&call, counts, member->size, seed);
    for (int rank = 0; rank < (has_blocks(call.kind) ? member->size : 1); rank++)
        total += uneven ? counts[rank] : call.count;

    uint64_t random = scramble(~seed - member->rank);
    size_t room = total * element + 16;
    char *memory = malloc(4 * room), *out = memory + room + random % 8, *expected = memory + 2 * room;
    bool in_place = call.kind == COLLECTIVE_BROADCAST || random / 64 % 2;
    char *in = in_place ? out : memory + random / 8 % 8, *input_before = memory + 3 * room;
    memset(memory, GUARD, 2 * room);
    call.in = in;
    call.out = out;
    size_t bytes = prepare(member, &call, in, expected) * element, kept = in_place ? 0 : room;
    memcpy(input_before, memory, kept);
    if (member->rank != call.root && call.kind == COLLECTIVE_SCATTER)
        call.in = NULL;
    if (member->rank != call.root && (call.kind == COLLECTIVE_REDUCE || call.kind == COLLECTIVE_GATHER)) {
        call.out = random / 128 % 2 ? out : NULL;
        memcpy(expected, out, bytes); /* it must stay as it is */
    }

    require_ok(team_run(member->team, &call));
    require(memcmp(out, expected, bytes) == 0, "rank %d of %d is wrong: kind %d, %zu x type %d, op %d, uneven %d",
            member->rank, member->size, call.kind, call.count, call.type, call.op, uneven);
    require((uint8_t)out[in_place ? total * element : bytes] == GUARD, "kind %d wrote past its output", call.kind);
    require(memcmp(input_before, memory, kept) == 0, "kind %d changed its input", call.kind);
    free(memory);
}

/* `count` is that of the whole buffer. */
static void check_kinds(struct member *member, coord_type type, coord_op op, size_t count)
{
    uint64_t seed = count * 1000 + (uint64_t)type * 100 + (uint64_t)op * 10;
    for (int kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
        if (op != COORD_SUM && !collective_reduces(kind))
            continue;
        bool blocks = has_blocks(kind);
        struct collective call = {.kind = kind, .type = type, .op = op};
        call.count = blocks ? howmany(count, member->size) : count;
        check(member, call, false, seed + kind);
        if (blocks)
            check(member, call, true, seed + kind + 5);
    }
}

static void every_type_and_operation(struct member *member)
{
    for (int type = 0; type < TYPES; type++)
        for (int op = 0; op <= (is_float(type) ? COORD_CUSTOM : COORD_LOGICAL_XOR); op++)
            check_kinds(member, type, op, 40 + 17 * type + op);
    for (size_t count = 0; count <= 5; count++)
        check_kinds(member, COORD_INT32, COORD_SUM, count);
    check_kinds(member, COORD_FLOAT16, COORD_SUM, 50001);
    check_kinds(member, COORD_FLOAT64, COORD_CUSTOM, 20001);
    require_ok(team_run(member->team, &(struct collective){.kind = COLLECTIVE_BARRIER}));
}

static void run(const char *layout, void (*body)(struct member *), bool processes)
{
    struct trial *trial = trial_new(layout, body);
    trial->processes = processes;
    trial_run(trial);
    free(trial);
}

START_TEST(matches_the_reference)
{
    run(LAYOUTS[_i], every_type_and_operation, _i % 2);
}
END_TEST

/* Most thresholds are powers of two. */
static void around_thresholds(struct member *member)
{
    for (size_t power = 4; power <= 256 << 10; power *= 2)
        for (size_t count = power - (power < 64 << 10); count <= power + 1; count++)
            check_kinds(member, COORD_UINT32, COORD_SUM, count);
    check_kinds(member, COORD_UINT32, COORD_SUM, 900001);
    check_kinds(member, COORD_BFLOAT16, COORD_SUM, 500001);
    struct collective wide = {.type = COORD_INT64, .op = COORD_CUSTOM, .unit = 511, .count = 50000};
    wide.kind = COLLECTIVE_ALLREDUCE;
    check(member, wide, false, 1);
    wide.kind = COLLECTIVE_REDUCE_SCATTER;
    check(member, wide, true, 1);
}

START_TEST(holds_at_every_size)
{
    run(FEW_LAYOUTS[_i], around_thresholds, false);
}
END_TEST

/* Random bits, so there are NaNs with payloads, infinities and sums that round. Each run shifts the buffers anew. */
static void digest_results(struct member *member)
{
    static const coord_type types[] = {COORD_FLOAT16, COORD_BFLOAT16, COORD_FLOAT32, COORD_FLOAT64};
    uint64_t *digests = member->trial->context, *digest = &digests[member->rank];
    size_t shift = (*digest + member->rank) % 8;
    *digest = 0;
    for (size_t bytes = 1000; bytes <= 100000; bytes *= 100) {
        char *memory = malloc(bytes + 8), *buffer = memory + shift;
        for (int i = 0; i < 16; i++) {
            for (size_t at = 0; at < bytes; at += 8)
                memcpy(buffer + at, &(uint64_t){scramble(at * 64 + member->rank)}, 8);
            struct collective call = {.kind = COLLECTIVE_ALLREDUCE, .in = buffer, .out = buffer, .op = i % 4};
            call.type = types[i / 4];
            call.count = bytes / team_type_size(call.type);
            require_ok(team_run(member->team, &call));
            *digest = text_hash(*digest, buffer, bytes);
        }
        free(memory);
    }
}

START_TEST(all_ranks_and_reruns_get_the_same_bits)
{
    uint64_t digests[TRIAL_RANKS] = {0};
    struct trial *trial = trial_new(FEW_LAYOUTS[_i], digest_results);
    trial->context = digests;
    trial_run(trial);
    uint64_t first = digests[0];
    for (int rank = 0; rank < trial->size; rank++) {
        ck_assert_uint_eq(digests[rank], first);
        digests[rank] = 3;
    }
    trial_run(trial);
    for (int rank = 0; rank < trial->size; rank++)
        ck_assert_uint_eq(digests[rank], first);
    free(trial);
}
END_TEST

/* Rank 0 has no factor, and the others' are powers of two, so nothing rounds. */
static double factor_of(int rank)
{
    return ldexp(1, -rank);
}

static void sum_with_factors(struct member *member)
{
    for (size_t count = 3; count < 1000000; count = count * 8 + 1) {
        float *floats = malloc(count * sizeof *floats);
        double *doubles = malloc(count * sizeof *doubles), per_index = 0;
        for (size_t i = 0; i < count; i++)
            doubles[i] = floats[i] = (float)(i % PERIOD * (member->rank + 1));
        struct collective call = {.kind = COLLECTIVE_ALLREDUCE, .count = count};
        call.factor = member->rank ? factor_of(member->rank) : 0;
        call.type = COORD_FLOAT32, call.in = call.out = floats;
        require_ok(team_run(member->team, &call));
        call.type = COORD_FLOAT64, call.in = call.out = doubles;
        require_ok(team_run(member->team, &call));
        for (int rank = 0; rank < member->size; rank++)
            per_index += factor_of(rank) * (rank + 1);
        for (size_t i = 0; i < count; i++)
            require(floats[i] == per_index * (double)(i % PERIOD) && doubles[i] == floats[i], "%zu of %zu", i, count);
        free(floats);
        free(doubles);
    }
}

START_TEST(each_input_counts_times_its_factor)
{
    run(FEW_LAYOUTS[_i], sum_with_factors, false);
}
END_TEST

static void broadcast_constants(struct member *member)
{
    size_t size = 300000;
    for (int root = 0; root < member->size; root++) {
        char *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memset(buffer, member->rank + 1, size);
        if (member->rank == root)
            mprotect(buffer, size, PROT_READ);
        struct collective call = {
            .kind = COLLECTIVE_BROADCAST, .out = buffer, .count = size, .type = COORD_UINT8, .root = root};
        require_ok(team_run(member->team, &call));
        require(buffer[0] == root + 1 && memcmp(buffer, buffer + 1, size - 1) == 0, "wrong data from root %d", root);
        munmap(buffer, size);
    }
}

START_TEST(a_root_is_only_read)
{
    run(FEW_LAYOUTS[_i], broadcast_constants, false);
}
END_TEST

/* Past the last thresholds: relays among many ranks, and butterflies in many segments. */
static void reduce_much(struct member *member)
{
    struct collective call = {.kind = COLLECTIVE_ALLREDUCE, .type = COORD_FLOAT32, .count = 2200001 / member->size * 4};
    check(member, call, false, 1);
    call.kind = COLLECTIVE_REDUCE_SCATTER;
    call.count /= member->size;
    check(member, call, true, 2);
}

/* Enough in all for the outputs to be written past the caches. */
static void copy_much(struct member *member)
{
    check(member, (struct collective){.kind = COLLECTIVE_BROADCAST, .type = COORD_INT8, .count = 4200001}, false, 1);
    check(member, (struct collective){.kind = COLLECTIVE_ALLGATHER, .type = COORD_INT8, .count = 530001}, false, 1);
}

START_TEST(holds_for_large_buffers)
{
    run((const char *[]){"abcd", "aaaaaaa", "aaaaaaaaaaaaaaaa"}[_i], reduce_much, false);
}
END_TEST

START_TEST(large_outputs_arrive_whole)
{
    run("aaaaaaaa", copy_much, false);
}
END_TEST

#ifdef __SANITIZE_THREAD__
#define MOST_GROWTH_KIB (40 << 10) /* it keeps four bytes for each of ours */
#else
#define MOST_GROWTH_KIB (8 << 10)
#endif

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void watch_memory(struct member *member)
{
    size_t size = 24 << 20;
    char *buffer = memset(malloc(size), 1, size);
    long before = peak_kib();
    for (int kind = COLLECTIVE_ALLREDUCE; kind <= COLLECTIVE_SCATTER; kind++) {
        struct collective call = {.kind = kind, .in = buffer, .out = buffer, .type = COORD_UINT8};
        call.count = has_blocks(kind) ? size / member->size : size;
        require_ok(team_run(member->team, &call));
    }
    require(peak_kib() - before < MOST_GROWTH_KIB, "rank %d grew by %ld KiB", member->rank, peak_kib() - before);
    free(buffer);
}

START_TEST(extra_memory_is_bounded)
{
    run(_i ? "aba" : "aa", watch_memory, true);
}
END_TEST

static void crowd(struct member *member)
{
    check_kinds(member, COORD_INT64, COORD_SUM, 5000);
    struct collective wide = {.type = COORD_INT64, .op = COORD_CUSTOM, .unit = 20, .count = 20};
    wide.kind = COLLECTIVE_REDUCE_SCATTER; /* one unit for each rank is more than a box holds */
    check(member, wide, false, 1);
}

START_TEST(works_with_256_ranks)
{
    int before = open_descriptors();
    struct trial *trial = trial_new("", crowd);
    trial->size = TRIAL_RANKS;
    for (int rank = 0; rank < TRIAL_RANKS; rank++)
        trial->node_of[rank] = rank % (_i ? 23 : 1);
    trial_run(trial);
    free(trial);
    ck_assert_int_eq(open_descriptors(), before);
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("collectives");
    TCase *results = tcase_create("results"), *sizes = tcase_create("sizes"), *many = tcase_create("many");
    tcase_add_loop_test(results, matches_the_reference, 0, COUNT(LAYOUTS));
    tcase_add_loop_test(results, all_ranks_and_reruns_get_the_same_bits, 0, COUNT(FEW_LAYOUTS));
    tcase_add_loop_test(results, a_root_is_only_read, 0, COUNT(FEW_LAYOUTS));
    tcase_add_loop_test(sizes, each_input_counts_times_its_factor, 0, COUNT(FEW_LAYOUTS));
    tcase_add_loop_test(sizes, holds_at_every_size, 0, COUNT(FEW_LAYOUTS));
    tcase_add_loop_test(sizes, holds_for_large_buffers, 0, 3);
    tcase_add_test(sizes, large_outputs_arrive_whole);
    tcase_add_loop_test(sizes, extra_memory_is_bounded, 0, 2);
    tcase_add_loop_test(many, works_with_256_ranks, 0, 2);
    tcase_set_tags(many, "native"); /* too slow under an emulator */
    suite_add_tcase(suite, results);
    suite_add_tcase(suite, sizes);
    suite_add_tcase(suite, many);
    return suite;
}
