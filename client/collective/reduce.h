/* Combines buffers element by element. The result depends on the inputs and their order, and on nothing else. */
#ifndef CLIENT_COLLECTIVE_REDUCE_H
#define CLIENT_COLLECTIVE_REDUCE_H

#include "client/collective/team.h"

enum {
    REDUCE_LARGEST_UNIT = 4096, /* bytes, as coordclient.h promises */
    REDUCE_TYPES = COORD_BFLOAT16 + 1,
    REDUCE_OPS = COORD_LOGICAL_XOR + 1
};

typedef void reduce_kernel(char *out, char *copy, const char *const *inputs, int count, size_t bytes);
typedef void weighing_kernel(char *out, char *copy, const char *sum, const char *in, double factor, size_t bytes);

/* NULL for COORD_CUSTOM, and where the type lacks the operation. */
struct kernels {
    reduce_kernel *reduce[REDUCE_TYPES][REDUCE_OPS];
    weighing_kernel *weigh[REDUCE_TYPES];
};

/* The same kernels for several kinds of processor. A build has the first, and those of its own architecture. */
extern const struct kernels kernels_plain, kernels_avx2, kernels_avx512, kernels_neon;

enum {
    MOST_USABLE_KERNELS = 3
};

/* Lists those that this processor can run, from the slowest to the fastest, and returns their number. */
int kernels_usable(const struct kernels *usable[MOST_USABLE_KERNELS]);

struct reduction {
    reduce_kernel *kernel; /* NULL for the caller's function */
    coord_reducer *reducer;
    void *context;
    size_t element;         /* bytes */
    bool widens;            /* it is more precise when it folds all inputs at once */
    size_t unit;            /* bytes; buffers are cut only at its multiples */
    weighing_kernel *weigh; /* NULL unless the call has a factor */
    double factor;
};

/* The call's arguments must be valid. */
void reduction_choose(struct reduction *reduction, const struct collective *call);

/* Folds `count` inputs, from the first to the last, into `out` and, unless it is NULL, into `copy` too. Either may
 * overlap an input if it starts no later. */
void reduce(const struct reduction *reduction, char *out, char *copy, const char *const *inputs, int count,
            size_t bytes);

/* For a call with a factor: `out`, and `copy` unless it is NULL, become this rank's input `in` times the factor, plus
 * `sum` unless that is NULL. Each may be the same as an input. */
void reduce_weighted(const struct reduction *reduction, char *out, char *copy, const char *sum, const char *in,
                     size_t bytes);

/* Returns the input as it is to be reduced: `in`, or `out` once that holds it times the call's factor. */
static inline const char *reduction_apply_factor(const struct reduction *reduction, const char *in, char *out,
                                                 size_t bytes)
{
    if (!reduction->weigh)
        return in;
    reduce_weighted(reduction, out, NULL, NULL, in, bytes);
    return out;
}

#endif
