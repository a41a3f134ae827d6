/* What counting time costs: counting BEFORE.so AFTER.so JOB JOB, as each of two ranks.
 *
 * It loads two builds of the library, joins one job with each, and times the same allreduce in short alternating
 * blocks. Rank 0 prints, for each size, both times and the median of the blocks' ratios. */
#include "client/base/clock.h"

#include <coordclient.h>

#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PAIRS = 101,
    BLOCK_NS = 1000000,
    MOST_FLOATS = 1 << 16
};

struct build {
    __typeof__(coord_allreduce) *allreduce;
    __typeof__(coord_leave) *leave;
    coord_group *group;
    int rank;
};

static struct build join_with(const char *path, const char *job)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        errx(1, "%s", dlerror());
    struct build build = {.allreduce = dlsym(library, "coord_allreduce"), .leave = dlsym(library, "coord_leave")};
    __typeof__(coord_join) *join = dlsym(library, "coord_join");
    __typeof__(coord_rank) *rank = dlsym(library, "coord_rank");
    coord_options options = COORD_OPTIONS_INIT;
    options.job = job;
    if (join(&options, &build.group))
        errx(1, "cannot join job %s", job);
    build.rank = rank(build.group);
    return build;
}

static double time_block(const struct build *build, size_t floats, int64_t calls)
{
    static float numbers[MOST_FLOATS];
    int64_t start = 0;
    for (int64_t call = -1; call < calls; call++) { /* the first brings the ranks together */
        if (build->allreduce(build->group, numbers, numbers, floats, COORD_FLOAT32, COORD_SUM))
            errx(1, "an allreduce failed");
        start = call < 0 ? clock_ns() : start;
    }
    return (double)(clock_ns() - start) / (double)calls;
}

static int rising(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *values)
{
    qsort(values, PAIRS, sizeof *values, rising);
    return values[PAIRS / 2];
}

static void compare(const struct build builds[2], size_t floats)
{
    int64_t calls = (int64_t)(BLOCK_NS / time_block(builds, floats, 200)) + 1;
    builds->allreduce(builds->group, &calls, &calls, 1, COORD_INT64, COORD_MAX);
    double times[2][PAIRS], ratios[PAIRS];
    for (int pair = 0; pair < PAIRS; pair++) {
        for (int turn = 0; turn < 2; turn++) {
            int which = (pair + turn) % 2;
            times[which][pair] = time_block(&builds[which], floats, calls);
        }
        ratios[pair] = times[1][pair] / times[0][pair];
    }
    if (!builds->rank)
        printf("%zu %.1f %.1f %.4f\n", floats * sizeof(float), median(times[0]), median(times[1]), median(ratios));
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: counting BEFORE.so AFTER.so JOB JOB");
    struct build builds[2];
    for (int which = 0; which < 2; which++)
        builds[which] = join_with(argv[1 + which], argv[3 + which]);
    for (size_t floats = 1; floats <= MOST_FLOATS; floats *= 256)
        compare(builds, floats);
    return builds[0].leave(builds[0].group) || builds[1].leave(builds[1].group);
}
