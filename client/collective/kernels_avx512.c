/* The kernels for x86-64 processors with AVX-512, whose vector is a whole cache line. */
#if defined(__x86_64__)
#define VECTOR 64
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define KERNELS kernels_avx512
#define MULTIPLY_ADD _mm512_fmadd_ps
#include <immintrin.h>

#include "client/collective/kernels.h"

INLINE f32 widen_f16(half a)
{
    return _mm512_cvtph_ps((__m256i)a);
}

INLINE half narrow_f16(f32 a)
{
    return (half)_mm512_cvtps_ph(settle_f32(a), _MM_FROUND_TO_NEAREST_INT);
}
#endif
