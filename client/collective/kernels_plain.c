/* The kernels for any processor, in whatever vectors the compiler has for it: SSE2 on x86-64. */
#define VECTOR 16
#define TARGET
#define KERNELS kernels_plain
#include "client/collective/kernels.h"

/* A float16's exponent has a bias of 15 and a float32's of 127, so moving the bits across scales by 2^-112. */
INLINE f32 widen_f16(half a)
{
    u32 bits = __builtin_convertvector(a, u32), magnitude = bits & 0x7fff;
    u32 scaled = BITS((f32)(magnitude << 13) * 0x1p112f);
    u32 not_finite = BITS(magnitude >= 0x7c00) & 0x7f800000;
    return (f32)(scaled | not_finite | (bits & 0x8000) << 16);
}

/* Rounds to the nearest, and a tie to even. Below 2^-14 the addition does that, as 0.5's last place is float16's. */
INLINE half narrow_f16(f32 a)
{
    u32 bits = BITS(settle_f32(a)), magnitude = bits & 0x7fffffff;
    u32 normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    u32 tiny = BITS((f32)magnitude + 0.5f) - 0x3f000000;
    u32 not_finite = 0x7c00 | (BITS(magnitude > 0x7f800000) & 0x200);
    u32 result = SELECT((f32)magnitude < 0x1p-14f, tiny, SELECT((f32)magnitude < 0x1p16f, normal, not_finite));
    return __builtin_convertvector(result | (bits >> 16 & 0x8000), half);
}
