/* The kernels for 64-bit Arm processors, all of which have NEON and convert float16 themselves. */
#if defined(__aarch64__)
#define VECTOR 16
#define TARGET
#define KERNELS kernels_neon
#define MULTIPLY_ADD(a, b, c) ((f32)vfmaq_f32((float32x4_t)(c), (float32x4_t)(a), (float32x4_t)(b)))
#include <arm_neon.h>

#include "client/collective/kernels.h"

INLINE f32 widen_f16(half a)
{
    return (f32)vcvt_f32_f16((float16x4_t)a);
}

/* Rounds as the floating-point mode says, which `reduce` sets to the nearest, and a tie to even. */
INLINE half narrow_f16(f32 a)
{
    return (half)vcvt_f16_f32((float32x4_t)settle_f32(a));
}
#endif
