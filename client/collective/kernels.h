/* The reduction kernels, written once for vectors of any width. The including file defines VECTOR (bytes), TARGET (the
 * functions' attributes) and KERNELS (the table's name), and after this file widen_f16 and narrow_f16. It may define
 * MULTIPLY_ADD, for float32 vectors and with one rounding.
 *
 * A kernel makes one pass over all its inputs. 16-bit floats accumulate in 32 bits. Processors differ in which NaN an
 * operation gives, so every NaN leaves as the same one. */
#include "client/collective/reduce.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline)) TARGET

typedef int8_t i8 __attribute__((vector_size(VECTOR)));
typedef uint8_t u8 __attribute__((vector_size(VECTOR)));
typedef int32_t i32 __attribute__((vector_size(VECTOR)));
typedef uint32_t u32 __attribute__((vector_size(VECTOR)));
typedef int64_t i64 __attribute__((vector_size(VECTOR)));
typedef uint64_t u64 __attribute__((vector_size(VECTOR)));
typedef float f32 __attribute__((vector_size(VECTOR)));
typedef double f64 __attribute__((vector_size(VECTOR)));
typedef uint16_t half __attribute__((vector_size(VECTOR / 2)));

/* A comparison gives a mask: all ones in each lane where it holds. */
#define BITS(a) ((u32)(a))
#define SELECT(mask, a, b) ((BITS(mask) & BITS(a)) | (~BITS(mask) & BITS(b)))

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#define LEAST(a, b) SELECT((a) < (b), a, b)
#define GREATEST(a, b) SELECT((a) < (b), b, a)
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
/* Where neither is less, their bits are merged, which keeps a NaN and makes -0 of -0 and +0. */
#define FLOAT_LEAST(a, b) ((__typeof__(a))((BITS(a) & ~BITS((b) < (a))) | (BITS(b) & ~BITS((a) < (b)))))
#define FLOAT_GREATEST(a, b) (-FLOAT_LEAST(-(a), -(b)))

#define SAME(a) (a)
#define TRUTH(a) ((__typeof__(a))((a) != 0) & 1)

INLINE f32 settle_f32(f32 a)
{
    return (f32)SELECT(a == a, a, (u32){0} + 0x7fc00000); /* NOLINT(misc-redundant-expression) */
}

INLINE f64 settle_f64(f64 a)
{
    return (f64)SELECT(a == a, a, (u64){0} + 0x7ff8000000000000); /* NOLINT(misc-redundant-expression) */
}

INLINE f32 widen_bf16(half a)
{
    return (f32)(__builtin_convertvector(a, u32) << 16);
}

/* Rounds to the nearest, and a tie to even. */
INLINE half narrow_bf16(f32 a)
{
    u32 bits = BITS(settle_f32(a));
    return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, half);
}

INLINE f32 widen_f16(half a);
INLINE half narrow_f16(f32 a);

/* Two vectors at a time, which on most processors is a whole cache line of each input. The last few bytes go through
 * the same arithmetic, padded with zeros. Two inputs, the usual number, have a loop that keeps them in registers. */
#define KERNEL(name, stored, widen, combine, narrow) \
    INLINE void name##_pair(char *out, char *copy, const char *const *inputs, int count, size_t at, size_t first, \
                            size_t second) \
    { \
        stored a = {0}, b = {0}; \
        memcpy(&a, inputs[0] + at, first); \
        memcpy(&b, inputs[0] + at + first, second); \
        __auto_type x = widen(a); \
        __auto_type y = widen(b); \
        for (int i = 1; i < count; i++) { \
            memcpy(&a, inputs[i] + at, first); \
            memcpy(&b, inputs[i] + at + first, second); \
            x = (__typeof__(x))combine(x, widen(a)); \
            y = (__typeof__(y))combine(y, widen(b)); \
        } \
        a = narrow(x); \
        b = narrow(y); \
        memcpy(out + at, &a, first); \
        memcpy(out + at + first, &b, second); \
        if (copy) { \
            memcpy(copy + at, &a, first); \
            memcpy(copy + at + first, &b, second); \
        } \
    } \
    static TARGET void name(char *out, char *copy, const char *const *inputs, int count, size_t bytes) \
    { \
        size_t at = 0; \
        const char *const two[] = {inputs[0], inputs[count - 1]}; \
        for (; count == 2 && bytes - at >= 2 * sizeof(stored); at += 2 * sizeof(stored)) \
            name##_pair(out, copy, two, 2, at, sizeof(stored), sizeof(stored)); \
        for (; bytes - at >= 2 * sizeof(stored); at += 2 * sizeof(stored)) \
            name##_pair(out, copy, inputs, count, at, sizeof(stored), sizeof(stored)); \
        for (; at < bytes; at += sizeof(stored)) \
            name##_pair(out, copy, inputs, count, at, bytes - at < sizeof(stored) ? bytes - at : sizeof(stored), 0); \
    }

/* Sums and products wrap around, so the unsigned kernels serve the signed types too. */
#define INTEGER_KERNELS(bits) \
    KERNEL(sum_u##bits, u##bits, SAME, SUM, SAME) \
    KERNEL(product_u##bits, u##bits, SAME, PRODUCT, SAME) \
    KERNEL(min_u##bits, u##bits, SAME, LEAST, SAME) \
    KERNEL(max_u##bits, u##bits, SAME, GREATEST, SAME) \
    KERNEL(min_i##bits, i##bits, SAME, LEAST, SAME) \
    KERNEL(max_i##bits, i##bits, SAME, GREATEST, SAME) \
    KERNEL(logical_and_u##bits, u##bits, TRUTH, AND, SAME) \
    KERNEL(logical_or_u##bits, u##bits, TRUTH, OR, SAME) \
    KERNEL(logical_xor_u##bits, u##bits, TRUTH, XOR, SAME)

#define FLOAT_KERNELS(type, stored, widen, narrow) \
    KERNEL(sum_##type, stored, widen, SUM, narrow) \
    KERNEL(product_##type, stored, widen, PRODUCT, narrow) \
    KERNEL(min_##type, stored, widen, FLOAT_LEAST, narrow) \
    KERNEL(max_##type, stored, widen, FLOAT_GREATEST, narrow)

KERNEL(bit_and, u8, SAME, AND, SAME)
KERNEL(bit_or, u8, SAME, OR, SAME)
KERNEL(bit_xor, u8, SAME, XOR, SAME)
INTEGER_KERNELS(8)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(f16, half, widen_f16, narrow_f16)
FLOAT_KERNELS(bf16, half, widen_bf16, narrow_bf16)
FLOAT_KERNELS(f32, f32, SAME, settle_f32)
FLOAT_KERNELS(f64, f64, SAME, settle_f64)

/* A factor such as 1/3, rounded to 32 bits, would make every product err the same way. So it is split in two, which is
 * several times faster than to widen the numbers. Both parts are above 0, or an infinity would give NaN. */
INLINE f32 scale_f32(f32 a, double factor)
{
#ifdef MULTIPLY_ADD
    float most = (float)(factor * (1 - 0x1p-23)), rest = (float)(factor - most);
#if defined(__x86_64__)
    __asm__("" : "+v"(a)); /* or the compiler loads it for each product, and a load across two cache lines is slow */
#endif
    return MULTIPLY_ADD(a, (f32){0} + most, a * rest);
#else
    typedef double wide __attribute__((vector_size(2 * VECTOR)));
    return __builtin_convertvector(__builtin_convertvector(a, wide) * factor, f32);
#endif
}

INLINE f64 scale_f64(f64 a, double factor)
{
    return a * factor;
}

/* Like KERNEL, it takes two vectors at a time, and has a loop of its own for each usual case. */
#define WEIGHING_KERNEL(type) \
    INLINE void weigh_##type##_pair(char *out, char *copy, const char *sum, const char *in, double factor, size_t at, \
                                    size_t first, size_t second) \
    { \
        type x = {0}, y = {0}, a = {0}, b = {0}; \
        memcpy(&x, in + at, first); \
        memcpy(&y, in + at + first, second); \
        x = scale_##type(x, factor); \
        y = scale_##type(y, factor); \
        if (sum) { \
            memcpy(&a, sum + at, first); \
            memcpy(&b, sum + at + first, second); \
            x = settle_##type(a + x); \
            y = settle_##type(b + y); \
        } \
        memcpy(out + at, &x, first); \
        memcpy(out + at + first, &y, second); \
        if (copy) { \
            memcpy(copy + at, &x, first); \
            memcpy(copy + at + first, &y, second); \
        } \
    } \
    static TARGET void weigh_##type(char *out, char *copy, const char *sum, const char *in, double factor, \
                                    size_t bytes) \
    { \
        size_t at = 0; \
        for (; !sum && !copy && bytes - at >= 2 * sizeof(type); at += 2 * sizeof(type)) \
            weigh_##type##_pair(out, NULL, NULL, in, factor, at, sizeof(type), sizeof(type)); \
        for (; sum && bytes - at >= 2 * sizeof(type); at += 2 * sizeof(type)) \
            weigh_##type##_pair(out, copy, sum, in, factor, at, sizeof(type), sizeof(type)); \
        for (; at < bytes; at += sizeof(type)) \
            weigh_##type##_pair(out, copy, sum, in, factor, at, bytes - at < sizeof(type) ? bytes - at : sizeof(type), \
                                0); \
    }

WEIGHING_KERNEL(f32)
WEIGHING_KERNEL(f64)

#define NUMERIC_OPS(arithmetic, order) \
    [COORD_SUM] = sum_##arithmetic, [COORD_PRODUCT] = product_##arithmetic, [COORD_MIN] = min_##order, \
    [COORD_MAX] = max_##order

#define INTEGER_OPS(bits, order) \
    NUMERIC_OPS(u##bits, order), [COORD_BIT_AND] = bit_and, [COORD_BIT_OR] = bit_or, [COORD_BIT_XOR] = bit_xor, \
                                 [COORD_LOGICAL_AND] = logical_and_u##bits, [COORD_LOGICAL_OR] = logical_or_u##bits, \
                                 [COORD_LOGICAL_XOR] = logical_xor_u##bits

const struct kernels KERNELS = {.reduce = {[COORD_INT8] = {INTEGER_OPS(8, i8)},
                                           [COORD_UINT8] = {INTEGER_OPS(8, u8)},
                                           [COORD_INT32] = {INTEGER_OPS(32, i32)},
                                           [COORD_UINT32] = {INTEGER_OPS(32, u32)},
                                           [COORD_INT64] = {INTEGER_OPS(64, i64)},
                                           [COORD_UINT64] = {INTEGER_OPS(64, u64)},
                                           [COORD_FLOAT16] = {NUMERIC_OPS(f16, f16)},
                                           [COORD_BFLOAT16] = {NUMERIC_OPS(bf16, bf16)},
                                           [COORD_FLOAT32] = {NUMERIC_OPS(f32, f32)},
                                           [COORD_FLOAT64] = {NUMERIC_OPS(f64, f64)}},
                                .weigh = {[COORD_FLOAT32] = weigh_f32, [COORD_FLOAT64] = weigh_f64}};
