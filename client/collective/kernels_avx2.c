/* The kernels for x86-64 processors with AVX2. */
#if defined(__x86_64__)
#define VECTOR 32
#define TARGET __attribute__((target("avx2,f16c,fma")))
#define KERNELS kernels_avx2
#define MULTIPLY_ADD _mm256_fmadd_ps
#include <immintrin.h>

#include "client/collective/kernels.h"

INLINE f32 widen_f16(half a)
{
    return _mm256_cvtph_ps((__m128i)a);
}

INLINE half narrow_f16(f32 a)
{
    return (half)_mm256_cvtps_ph(settle_f32(a), _MM_FROUND_TO_NEAREST_INT);
}
#endif
