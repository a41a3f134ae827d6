/* Picks a kernel, and runs it or the caller's function. */
#include "client/collective/reduce.h"

#include <string.h>
#include <sys/param.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

/* A program may have told one thread to flush tiny numbers to zero, or to round another way. */
enum {
    FLOAT_MODE_DEFAULT = 0x1f80,
    FLOAT_MODE_FLAGS = 0x3f /* these record exceptions and change no result */
};
#define float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#elif defined(__aarch64__)
#include <fpu_control.h>

enum {
    FLOAT_MODE_DEFAULT = _FPU_DEFAULT,
    FLOAT_MODE_FLAGS = 0
};
static unsigned float_mode(void)
{
    fpu_control_t mode;
    _FPU_GETCW(mode);
    return mode;
}
#define set_float_mode(mode) _FPU_SETCW(mode)
#else
enum {
    FLOAT_MODE_DEFAULT,
    FLOAT_MODE_FLAGS = 0
};
#define float_mode() 0
#define set_float_mode(mode) (void)(mode)
#endif

enum {
    AVX512_FROM = 1024,                    /* bytes; below this, padding the last vector costs more than it saves */
    CUSTOM_BLOCK = 4 * REDUCE_LARGEST_UNIT /* stays in the first cache, and fits on any thread's stack */
};

int kernels_usable(const struct kernels *usable[MOST_USABLE_KERNELS])
{
    int count = 0;
    usable[count++] = &kernels_plain;
#if defined(__x86_64__)
    /* F16C is older, and every processor with AVX2 has it. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        usable[count++] = &kernels_avx2;
    /* Those from before VBMI2 lower their clock for AVX-512, which would slow the whole program. */
    if (__builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        usable[count++] = &kernels_avx512;
#elif defined(__aarch64__)
    usable[count++] = &kernels_neon;
#endif
    return count;
}

void reduction_choose(struct reduction *reduction, const struct collective *call)
{
    size_t element = team_type_size(call->type);
    *reduction = (struct reduction){.element = element, .unit = element};
    if (call->op == COORD_CUSTOM) {
        reduction->reducer = call->reducer;
        reduction->context = call->context;
        reduction->unit *= call->unit;
        return;
    }
    reduction->widens = call->type == COORD_FLOAT16 || call->type == COORD_BFLOAT16;
    const struct kernels *usable[MOST_USABLE_KERNELS];
    int count = kernels_usable(usable);
    bool has_avx512 = count == MOST_USABLE_KERNELS;
    if (has_avx512 && call->count * element < AVX512_FROM)
        count--;
    const struct kernels *fastest = usable[count - 1];
    reduction->kernel = fastest->reduce[call->type][call->op];
    reduction->weigh = call->factor != 0 ? fastest->weigh[call->type] : NULL;
    reduction->factor = call->factor;
}

static void reduce_custom(const struct reduction *reduction, char *out, const char *const *inputs, int count,
                          size_t bytes)
{
    _Alignas(64) char spare[CUSTOM_BLOCK];
    bool in_place = out == inputs[0];
    size_t block = in_place ? bytes : sizeof spare - sizeof spare % reduction->unit;
    for (size_t at = 0; at < bytes; at += block) {
        size_t size = MIN(block, bytes - at);
        char *accumulator = in_place ? out : memcpy(spare, inputs[0] + at, size);
        for (int i = 1; i < count; i++)
            reduction->reducer(accumulator, inputs[i] + at, size / reduction->element, reduction->context);
        if (!in_place)
            memcpy(out + at, spare, size);
    }
}

static bool is_unusual(unsigned mode)
{
    return (mode & ~FLOAT_MODE_FLAGS) != FLOAT_MODE_DEFAULT;
}

/* Returns the program's mode, for restore_float_mode. */
static unsigned use_default_float_mode(void)
{
    unsigned mode = float_mode();
    if (is_unusual(mode))
        set_float_mode(FLOAT_MODE_DEFAULT);
    return mode;
}

static void restore_float_mode(unsigned mode)
{
    if (is_unusual(mode))
        set_float_mode(mode);
}

void reduce(const struct reduction *reduction, char *out, char *copy, const char *const *inputs, int count,
            size_t bytes)
{
    if (bytes == 0)
        return;
    if (!reduction->kernel) {
        reduce_custom(reduction, out, inputs, count, bytes);
        if (copy)
            memcpy(copy, out, bytes);
        return;
    }
    unsigned mode = use_default_float_mode();
    reduction->kernel(out, copy, inputs, count, bytes);
    restore_float_mode(mode);
}

void reduce_weighted(const struct reduction *reduction, char *out, char *copy, const char *sum, const char *in,
                     size_t bytes)
{
    unsigned mode = use_default_float_mode();
    reduction->weigh(out, copy, sum, in, reduction->factor, bytes);
    restore_float_mode(mode);
}
