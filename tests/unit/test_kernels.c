/* The reduction kernels against scalar arithmetic, on the values where floats are awkward. */
#include "client/collective/reduce.h"
#include "proto/base/text.h"
#include "tests/support/check_team.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    VALUES = 1 << 16 /* every 16-bit float */
};

static const struct format {
    coord_type type;
    int exponent_bits, fraction_bits;
} FORMATS[] = {{COORD_FLOAT16, 5, 10}, {COORD_BFLOAT16, 8, 7}, {COORD_FLOAT32, 8, 23}, {COORD_FLOAT64, 11, 52}};

#define BIT(n) (UINT64_C(1) << (n))

static double decode(const struct format *format, uint64_t bits)
{
    int top = (1 << format->exponent_bits) - 1, places = format->fraction_bits, exponent = (int)(bits >> places) & top;
    uint64_t fraction = bits % BIT(places);
    double value = exponent == top ? (fraction ? NAN : INFINITY)
                   : exponent == 0 ? ldexp((double)fraction, 1 - top / 2 - places)
                                   : ldexp((double)(fraction + BIT(places)), exponent - top / 2 - places);
    return bits & BIT(places + format->exponent_bits) ? -value : value;
}

static uint64_t encode(const struct format *format, double value)
{
    int top = (1 << format->exponent_bits) - 1, places = format->fraction_bits, lowest = 1 - top / 2;
    uint64_t infinity = top * BIT(places), sign = signbit(value) ? BIT(places + format->exponent_bits) : 0;
    if (isnan(value))
        return infinity | BIT(places - 1);
    if (isinf(value) || value == 0)
        return sign | (value == 0 ? 0 : infinity);
    int exponent = ilogb(value) < lowest ? lowest : ilogb(value);
    uint64_t bits = (exponent - lowest) * BIT(places) + (uint64_t)nearbyint(ldexp(fabs(value), places - exponent));
    return sign | (bits < infinity ? bits : infinity);
}

static double combine(const struct format *format, coord_op op, double a, double b)
{
    if (op == COORD_MIN || op == COORD_MAX) {
        bool a_is_less = a < b || (a == b && signbit(a));
        return isnan(a) || isnan(b) ? NAN : a_is_less == (op == COORD_MIN) ? a : b;
    }
    if (format->type == COORD_FLOAT64)
        return op == COORD_SUM ? a + b : a * b;
    return op == COORD_SUM ? (float)a + (float)b : (float)a * (float)b;
}

/* The first input runs through all patterns of the top 16 bits. The others are special values, or near or random. */
static uint64_t sample(const struct format *format, int input, uint64_t index)
{
    const double special[] = {0.0, -0.0, 1, INFINITY, -INFINITY, NAN};
    int width = 1 + format->exponent_bits + format->fraction_bits;
    uint64_t random = scramble(index * 4 + input), sweep = index << (width - 16);
    if (input == 0 || random % 4 == 0)
        return input ? sweep ^ (random >> 8) % BIT(format->fraction_bits + 2) : sweep;
    return random % 4 == 1 ? encode(format, special[random / 4 % COUNT(special)]) : random >> (64 - width);
}

static void check_kernel(const struct format *format, coord_op op, reduce_kernel *kernel, int count)
{
    size_t size = team_type_size(format->type), bytes = VALUES * size;
    char *memory = malloc(4 * bytes + 1), *first = memory + 1, *out = first + 3 * bytes;
    const char *inputs[] = {first, first + bytes, first + 2 * bytes};
    for (int input = 0; input < count; input++)
        for (size_t i = 0; i < VALUES; i++)
            memcpy(first + input * bytes + i * size, &(uint64_t){sample(format, input, i)}, size);
    fesetround(FE_UPWARD); /* the caller's mode must not matter */
    reduce(&(struct reduction){.kernel = kernel}, out, NULL, inputs, count, bytes);
    require(fegetround() == FE_UPWARD, "the caller's rounding mode was lost");
    fesetround(FE_TONEAREST);
    for (size_t i = 0; i < VALUES; i++) {
        double value = decode(format, sample(format, 0, i));
        for (int input = 1; input < count; input++)
            value = combine(format, op, value, decode(format, sample(format, input, i)));
        require(memcmp(out + i * size, &(uint64_t){encode(format, value)}, size) == 0,
                "type %d, op %d, %d inputs: element %zu is not %g", format->type, op, count, i, value);
    }
    free(memory);
}

/* Those under test: each that this processor can run, in turn. */
static const struct kernels *kernels_of(int turn)
{
    const struct kernels *usable[MOST_USABLE_KERNELS];
    int count = kernels_usable(usable);
    return usable[turn % count];
}

START_TEST(floats_match_scalar_arithmetic)
{
    const struct format *format = &FORMATS[_i];
    for (int op = 0; op < COORD_CUSTOM; op++)
        for (int turn = 0; turn < MOST_USABLE_KERNELS; turn++)
            check_kernel(format, op, kernels_of(turn)->reduce[format->type][op], 2 + (op + turn) % 2);
}
END_TEST

START_TEST(processors_agree_at_every_length)
{
    uint64_t random[3][24];
    for (int i = 0; i < 3 * 24; i++)
        random[i / 24][i % 24] = scramble(i);
    const char *inputs[] = {(char *)random[0], (char *)random[1], (char *)random[2]};
    for (int op = 0; op < REDUCE_OPS; op++) {
        if (!kernels_plain.reduce[_i][op])
            continue;
        char whole[sizeof random[0]];
        kernels_plain.reduce[_i][op](whole, NULL, inputs, 3, sizeof whole);
        for (size_t bytes = 0; bytes < sizeof whole; bytes += team_type_size(_i)) {
            char expected[sizeof whole] = {0};
            memcpy(expected, whole, bytes);
            for (int turn = 0; turn < MOST_USABLE_KERNELS; turn++) {
                char out[sizeof whole] = {0};
                kernels_of(turn)->reduce[_i][op](out, NULL, inputs, 3, bytes);
                require(memcmp(out, expected, sizeof out) == 0, "type %d, op %d, %zu bytes", _i, op, bytes);
            }
        }
    }
}
END_TEST

/* Within half a place of the exact product, and the least bit more; infinities and zeros keep their signs. */
START_TEST(a_weighted_float_is_rounded_once)
{
    weighing_kernel *weigh = kernels_of(_i)->weigh[COORD_FLOAT32];
    const double factors[] = {1.0 / 3, 0.5, 0.1, 1 - 0x1p-40, COLLECTIVE_LEAST_FACTOR};
    float in[1001] = {INFINITY, -INFINITY, -0.0F, 0, FLT_MAX}, out[COUNT(in)];
    for (int i = 5; i < COUNT(in); i++)
        in[i] = (float)(int32_t)scramble(i) / 1024;
    for (int f = 0; f < COUNT(factors); f++) {
        weigh((char *)out, NULL, NULL, (char *)in, factors[f], sizeof in);
        for (int i = 0; i < COUNT(in); i++) {
            double exact = in[i] * factors[f], least_error = fabs((float)exact - exact);
            bool is_right = out[i] == exact || fabs(out[i] - exact) <= least_error + fabs(exact) * 0x1p-44;
            require(is_right && !signbit(out[i]) == !signbit(exact), "%a times %a is not %a", in[i], factors[f],
                    out[i]);
        }
    }
}
END_TEST

/* Random bits, so there are NaNs with payloads, subnormal numbers and sums that round. The digests are x86-64's. */
START_TEST(every_architecture_gives_the_same_bits)
{
    static uint64_t random[3][VALUES], out[VALUES];
    for (int i = 0; i < 3 * VALUES; i++)
        random[i / VALUES][i % VALUES] = scramble(i);
    const char *inputs[] = {(char *)random[0], (char *)random[1], (char *)random[2]};
    uint64_t folded = TEXT_HASH_START, weighted = TEXT_HASH_START;
    for (int type = 0; type < REDUCE_TYPES; type++)
        for (int op = 0; op < REDUCE_OPS; op++)
            for (int count = 2; count <= 3 && kernels_plain.reduce[type][op]; count++) {
                kernels_of(_i)->reduce[type][op]((char *)out, NULL, inputs, count, sizeof out);
                folded = text_hash(folded, out, sizeof out);
            }
    ck_assert_uint_eq(folded, UINT64_C(0x69862d402e894bdc));

    for (int i = 0; i < 2; i++) {
        kernels_of(_i)->weigh[i ? COORD_FLOAT32 : COORD_FLOAT64]((char *)out, NULL, inputs[0], inputs[1], 1.0 / 3,
                                                                 sizeof out);
        weighted = text_hash(weighted, out, sizeof out);
    }
    bool has_multiply_add = kernels_of(_i) != &kernels_plain;
    ck_assert_uint_eq(weighted, has_multiply_add ? UINT64_C(0x01ceec01ec0a72a3) : UINT64_C(0xfb378f15cded6a15));
}
END_TEST

Suite *suite(void)
{
    Suite *suite = suite_create("kernels");
    TCase *kernels = tcase_create("kernels");
    tcase_add_loop_test(kernels, floats_match_scalar_arithmetic, 0, COUNT(FORMATS));
    tcase_add_loop_test(kernels, processors_agree_at_every_length, 0, REDUCE_TYPES);
    tcase_add_loop_test(kernels, a_weighted_float_is_rounded_once, 0, MOST_USABLE_KERNELS);
    tcase_add_loop_test(kernels, every_architecture_gives_the_same_bits, 0, MOST_USABLE_KERNELS);
    suite_add_tcase(suite, kernels);
    return suite;
}
