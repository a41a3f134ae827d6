/* coordctl bench: the latency and bandwidth of allreduce among the operator's own hosts. */
#include "client/base/clock.h"
#include "client/coordctl/coordctl.h"
#include "client/coordctl/table.h"
#include "client/group/group.h"
#include "proto/limits.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    OPTION_SIZE,
    OPTION_FROM,
    OPTION_TO
};

enum {
    BLOCK_US = 20000, /* long enough that reading the clock and starting together cost nothing */
    BLOCKS = 5,       /* their median passes over a disturbance or two */
    GROWTH = 4,
    DEFAULT_FROM = 16,
    DEFAULT_TO = 64 << 20
};

/* The slowest rank's microseconds for one call. */
static coord_status time_block(coord_group *group, float *buffer, size_t count, long calls, double *time)
{
    coord_status status = coord_barrier(group);
    int64_t start = clock_ns();
    for (long i = 0; i < calls && !status; i++)
        status = coord_allreduce(group, buffer, buffer, count, COORD_FLOAT32, COORD_SUM);
    *time = (double)(clock_ns() - start + 1) / 1e3 / (double)calls;
    return status ? status : coord_allreduce(group, time, time, 1, COORD_FLOAT64, COORD_MAX);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* What one rank adds to an element. The sums are small whole numbers, which are exact in every wire format. */
static float term(size_t element, int rank, int size)
{
    bool is_first = element % size == (size_t)rank, is_second = (element + 1) % size == (size_t)rank;
    return (float)(is_first * (element % 251) + is_second);
}

/* The first call has its result checked. The timed ones sum zeros, which stay finite. */
static coord_status measure(coord_group *group, float *buffer, size_t count, double *median)
{
    for (size_t i = 0; i < count; i++)
        buffer[i] = term(i, coord_rank(group), coord_size(group));
    double times[BLOCKS], time;
    coord_status status = time_block(group, buffer, count, 1, &time);
    for (size_t i = 0; i < count && !status; i++)
        if (buffer[i] != (float)(i % 251 + 1))
            status = fail(COORD_ERR_LINK, "element %zu of a sum of %zu is wrong: suspect memory or network", i, count);
    memset(buffer, 0, count * sizeof *buffer);
    for (int i = 0; i < BLOCKS && !status; i++) {
        status = time_block(group, buffer, count, (long)(BLOCK_US / time) + 1, &time);
        times[i] = time;
    }
    if (status)
        return status;
    qsort(times, BLOCKS, sizeof *times, by_value);
    *median = times[BLOCKS / 2];
    return COORD_OK;
}

/* Rows appear as they are measured, since a slow network takes minutes over them all. */
static coord_status measure_sizes(coord_group *group, float *buffer, uint64_t from, uint64_t to)
{
    int size = coord_size(group);
    bool prints = coord_rank(group) == 0;
    if (prints)
        printf("Allreduce of float32 by %d rank%s, job %ju\n%10s %12s %10s %10s  ROUTE\n", size, size > 1 ? "s" : "",
               (uintmax_t)coord_job_id(group), "SIZE", "MICROSECONDS", "MB/S", "BUS MB/S");
    for (uint64_t bytes = from;; bytes = MIN(bytes * GROWTH, to)) {
        double time;
        char route[80];
        size_t count = bytes / sizeof *buffer;
        coord_status status = measure(group, buffer, count, &time);
        if (status)
            return status;
        double rate = (double)(count * sizeof *buffer) / time;
        if (prints)
            printf("%10s %12.2f %10.1f %10.1f  %s\n", short_size(count * sizeof *buffer).text, time, rate,
                   rate * 2 * (size - 1) / size, team_route(group->links.team, bytes, route, sizeof route));
        if (fflush(stdout))
            return fail(COORD_ERR_SYSTEM, "cannot write the results: %m");
        if (bytes == to)
            return COORD_OK;
    }
}

static coord_status run_bench(struct invocation *invocation)
{
    const char *const *values = invocation->values;
    uint64_t size = 0, from = DEFAULT_FROM, to = DEFAULT_TO, most = UINT64_C(1) << 40;
    coord_status status = COORD_OK;
    if (values[OPTION_SIZE])
        status = ctl_parse_number("size", values[OPTION_SIZE], 1, LIMIT_WORKERS, &size);
    if (!status && values[OPTION_FROM])
        status = ctl_parse_number("from", values[OPTION_FROM], sizeof(float), most, &from);
    if (!status && values[OPTION_TO])
        status = ctl_parse_number("to", values[OPTION_TO], values[OPTION_FROM] ? from : sizeof(float), most, &to);
    if (status)
        return status;
    to = values[OPTION_TO] ? to : MAX(from, to);
    float *buffer = malloc(to);
    if (!buffer)
        return fail(COORD_ERR_MEMORY, "there is no memory for a buffer of %s; lower --to", short_size(to).text);

    coord_options options = COORD_OPTIONS_INIT;
    options.size = (int)size;
    options.job = invocation->operands[0];
    options.address = invocation->address ? invocation->address : SYSTEM_SOCKET;
    options.key_file = invocation->key_file;
    coord_group *group;
    status = coord_join(&options, &group);
    if (!status && (status = measure_sizes(group, buffer, MIN(from, to), to)))
        status = group_fail(group, status);
    coord_status left = coord_leave(group);
    free(buffer);
    return status ? status : left;
}

const struct command bench_command = {
    .name = "bench",
    .usage = "[JOB] [--size N] [--from BYTES] [--to BYTES]",
    .summary = "measure allreduce among your hosts",
    .description = "Joins the job as one worker and times allreduce by size. Start it once for each\n"
                   "rank, on the hosts to measure; rank 0 prints the results.\n"
                   "\n"
                   "  coordctl bench trial --size 4 --address head:26540     on each of 4 hosts\n"
                   "  coordctl run -n 4 -- coordctl bench                    on this host alone\n"
                   "\n"
                   "MB/S is the buffer over the time. BUS MB/S is that times 2(N-1)/N: with one\n"
                   "rank on each host, compare it with the speed of a link. ROUTE is rank 0's\n"
                   "transport and algorithm. Set COORD_WIRE_FORMAT=bfloat16 on all ranks to time\n"
                   "that format.\n",
    .options = {[OPTION_SIZE] = {"size", "N", "the number of workers (default: COORD_SIZE, or the job's)", 0},
                [OPTION_FROM] = {"from", "BYTES", "the smallest buffer (default: 16)", 0},
                [OPTION_TO] = {"to", "BYTES", "the largest buffer (default: 67108864)", 0}},
    .max_operands = 1,
    .run = run_bench,
};
