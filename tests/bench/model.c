/* The cost model's time for a call and, as a worker of a job with one rank a host, the time that it takes.
 *
 *     model predict HOSTS BYTES_A_SECOND LATENCY_SECONDS CALL ALGORITHM BYTES
 *     model measure ROUNDS [CALL ALGORITHM BYTES]...
 *
 * Each prints a line of seconds for a call. ALGORITHM may be "chosen" in a prediction, which also prints its name. */
#include "tests/support/walk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char *const CALLS[] = {[COLLECTIVE_BARRIER] = "barrier",
                                    [COLLECTIVE_ALLREDUCE] = "allreduce",
                                    [COLLECTIVE_BROADCAST] = "broadcast",
                                    [COLLECTIVE_ALLGATHER] = "allgather",
                                    [COLLECTIVE_REDUCE_SCATTER] = "reduce_scatter",
                                    NULL};
static const char *const ALGORITHMS[] = {[ALGORITHM_BUTTERFLY] = "butterfly", [ALGORITHM_RING] = "ring", NULL};

static bool is_forced;
static enum algorithm forced;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
enum algorithm __real_cost_choose(enum collective_kind kind, int nodes, size_t bytes);
enum algorithm __wrap_cost_choose(enum collective_kind kind, int nodes, size_t bytes);

enum algorithm __wrap_cost_choose(enum collective_kind kind, int nodes, size_t bytes)
{
    return is_forced ? forced : __real_cost_choose(kind, nodes, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static _Noreturn void give_up(const char *why)
{
    fprintf(stderr, "model: %s\n", why);
    exit(1);
}

static void check(coord_status status)
{
    if (status)
        give_up(coord_last_error());
}

static int index_of(const char *name, const char *const *names)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(name, names[i]) == 0)
            return i;
    give_up("no such call or algorithm");
}

static void predict(char **words)
{
    int hosts = (int)strtol(words[0], NULL, 10);
    double rate = strtod(words[1], NULL), latency = strtod(words[2], NULL);
    enum collective_kind kind = index_of(words[3], CALLS);
    size_t bytes = strtoull(words[5], NULL, 10);
    bool is_chosen = strcmp(words[4], "chosen") == 0;
    enum algorithm algorithm =
        is_chosen ? cost_choose(kind, hosts, bytes) : (enum algorithm)index_of(words[4], ALGORITHMS);
    printf("%g %s\n", walk_cost(kind, algorithm, hosts, bytes, latency * rate) / rate, ALGORITHMS[algorithm]);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* From the last rank's start to the last rank's end. The hosts are namespaces of one machine, and share its clock. */
static double time_call(coord_group *group, const coord_call *call)
{
    check(coord_barrier(group));
    double times[2] = {now()};
    is_forced = true;
    check(coord_run(group, call));
    is_forced = false;
    times[1] = now();
    check(coord_allreduce(group, times, times, 2, COORD_FLOAT64, COORD_MAX));
    return times[1] - times[0];
}

static void measure(coord_group *group, long rounds, char **words)
{
    enum collective_kind kind = index_of(words[0], CALLS);
    forced = index_of(words[1], ALGORITHMS);
    size_t count = strtoull(words[2], NULL, 10) / sizeof(float);
    float *buffer = calloc(count, sizeof *buffer);
    if (!buffer)
        give_up("out of memory");
    coord_call call = COORD_CALL_INIT;
    call.kind = (coord_call_kind)kind;
    call.in = call.out = buffer;
    call.count = collective_gathers(kind) || collective_scatters(kind) ? count / coord_size(group) : count;
    for (long round = 1; round <= rounds; round++) {
        double time = time_call(group, &call);
        if (coord_rank(group) == 0)
            printf("%g%c", time, round < rounds ? ' ' : '\n');
    }
    fflush(stdout);
    free(buffer);
}

int main(int argc, char **argv)
{
    if (argc == 8 && strcmp(argv[1], "predict") == 0) {
        predict(argv + 2);
        return 0;
    }
    if (argc < 3 || argc % 3 != 0 || strcmp(argv[1], "measure") != 0)
        give_up("see the usage atop tests/bench/model.c");
    coord_group *group;
    check(coord_join(NULL, &group));
    for (int i = 3; i < argc; i += 3)
        measure(group, strtol(argv[2], NULL, 10), argv + i);
    check(coord_leave(group));
    return 0;
}
