/* Races the library against its peers in one program, started by mpirun: race ROUNDS CALL:BYTES...
 *
 * A shared machine changes speed from one moment to the next, so contenders take turns in short blocks and only times
 * of the same round are compared. For each heat, rank 0 prints a line of JSON with each contender's microseconds for
 * one call, round by round. */
#include "tests/bench/race.h"

#include "client/base/clock.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_US = 20000,
    MOST_ROUNDS = 99,
    FEWEST_ROUNDS = 5, /* for calls that take longer than a block */
    MOST_LANES = 12,
    HOPELESS = 4 /* a peer this many times slower than another peer cannot be the fastest, and is not timed further */
};

static const char *const CALL_NAMES[CALLS] = {"allreduce", "broadcast", "allgather",  "reduce_scatter", "reduce",
                                              "gather",    "scatter",   "all_to_all", "send",           "barrier"};

struct lane {
    const struct contender *contender;
    bool is_peer, dropped;
    long calls; /* in a block */
    double estimate, times[MOST_ROUNDS];
};

void insist(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "race: failed: %s (last errors: %m; %s)\n", what, coord_last_error());
    exit(1);
}

static coord_status run_call(const struct heat *heat, coord_call_kind kind, int rank, const float *in, float *out,
                             size_t count)
{
    coord_call call = COORD_CALL_INIT;
    call.kind = kind;
    call.rank = rank;
    call.in = in;
    call.out = out;
    call.count = count;
    return coord_run(heat->group, &call);
}

static coord_status send_there_and_back(const struct heat *heat)
{
    int partner = heat->rank ^ 1;
    coord_status status = COORD_OK;
    for (int sender = 0; sender < 2 && partner < heat->size && status == COORD_OK; sender++)
        status = run_call(heat, heat->rank % 2 == sender ? COORD_CALL_SEND : COORD_CALL_RECEIVE, partner, heat->buffer,
                          heat->buffer, heat->count);
    return status;
}

static coord_status call_ours(const struct heat *heat)
{
    float *buffer = heat->buffer, *own = buffer + heat->rank * heat->block;
    switch (heat->call) {
    case ALLREDUCE:
        return coord_allreduce(heat->group, buffer, buffer, heat->count, COORD_FLOAT32, COORD_SUM);
    case BROADCAST:
        return coord_broadcast(heat->group, buffer, heat->count, COORD_FLOAT32, heat->root);
    case ALLGATHER:
        return coord_allgather(heat->group, own, buffer, heat->block, COORD_FLOAT32);
    case REDUCE_SCATTER:
        return coord_reduce_scatter(heat->group, buffer, buffer, heat->block, COORD_FLOAT32, COORD_SUM);
    case REDUCE:
        return run_call(heat, COORD_CALL_REDUCE, heat->root, buffer, buffer, heat->count);
    case GATHER:
        return run_call(heat, COORD_CALL_GATHER, heat->root, own, buffer, heat->block);
    case SCATTER:
        return run_call(heat, COORD_CALL_SCATTER, heat->root, buffer, own, heat->block);
    case ALL_TO_ALL:
        return run_call(heat, COORD_CALL_ALL_TO_ALL, 0, buffer, heat->output, heat->block);
    case SEND:
        return send_there_and_back(heat);
    default:
        return coord_barrier(heat->group);
    }
}

static void run_ours(const struct heat *heat)
{
    insist(call_ours(heat) == COORD_OK, "our collective");
}

static float input(int rank, size_t index)
{
    return (float)(int)(index % 1021 * (rank + 1));
}

/* How many of `count` elements of the output, from `at`, differ from the input of `rank` from `from`. */
static size_t differences(const struct heat *heat, size_t at, size_t count, int rank, size_t from)
{
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += heat->output[at + i] != input(rank, from + i);
    return wrong;
}

static size_t count_wrong(const struct heat *heat)
{
    int sum = heat->size * (heat->size + 1) / 2 - 1; /* the rank whose input would equal the sum */
    size_t block = heat->block, own = heat->rank * block, wrong = 0;
    if (heat->call == BARRIER || ((heat->call == REDUCE || heat->call == GATHER) && heat->rank != heat->root))
        return 0;
    switch (heat->call) {
    case ALLREDUCE:
    case REDUCE:
        return differences(heat, 0, heat->count, sum, 0);
    case BROADCAST:
        return differences(heat, 0, heat->count, heat->root, 0);
    case SEND:
        return differences(heat, 0, heat->count, heat->rank & ~1, 0);
    case REDUCE_SCATTER:
        return differences(heat, 0, block, sum, own);
    case SCATTER:
        return differences(heat, own, block, heat->root, own);
    default:
        for (int rank = 0; rank < heat->size; rank++)
            wrong += differences(heat, rank * block, block, rank, heat->call == ALL_TO_ALL ? own : rank * block);
        return wrong;
    }
}

/* The race has a network namespace to itself, so these are all its own. */
static size_t loopback_bytes(void)
{
    FILE *file = fopen("/proc/net/dev", "r");
    insist(file, "reading /proc/net/dev");
    size_t bytes = 0;
    for (char line[256]; fgets(line, sizeof line, file) && sscanf(line, " lo: %zu", &bytes) != 1;)
        ;
    fclose(file);
    return bytes;
}

/* Leaves zeros, which sum to themselves however often. */
static void check_result(const struct contender *contender, const struct heat *heat)
{
    for (size_t i = 0; i < heat->count; i++)
        heat->buffer[i] = input(heat->rank, i);
    insist(!coord_barrier(heat->group), "a barrier");
    contender->run(heat);
    size_t wrong = count_wrong(heat);
    insist(!coord_barrier(heat->group) && !wrong, contender->name);
    memset(heat->buffer, 0, heat->count * sizeof(float));
}

/* The slowest rank's microseconds for one call. The root moves on with each call, so that broadcasts do not overlap. */
static double time_block(const struct lane *lane, struct heat *heat)
{
    insist(!coord_barrier(heat->group), "a barrier");
    int64_t start = clock_ns();
    for (long i = 0; i < lane->calls; i++) {
        heat->root = heat->root + 1 < heat->size ? heat->root + 1 : 0;
        lane->contender->run(heat);
    }
    double time = (double)(clock_ns() - start) / 1e3 / (double)lane->calls;
    insist(!coord_allreduce(heat->group, &time, &time, 1, COORD_FLOAT64, COORD_MAX), "comparing times");
    return time;
}

/* Warms the contender up, and finds how many calls fill a block. */
static void calibrate(struct lane *lane, struct heat *heat)
{
    size_t bytes_before = loopback_bytes(), least_bytes = heat->count * sizeof(float) / 2;
    for (lane->calls = 1;; lane->calls *= 4) {
        lane->estimate = time_block(lane, heat);
        if (lane->estimate * (double)lane->calls > BLOCK_US / 4.0 && (lane->calls > 1 || lane->estimate > BLOCK_US))
            break;
    }
    insist(!race_is_tcp() || loopback_bytes() - bytes_before >= lane->calls * least_bytes,
           "a contender over TCP used shared memory");
    lane->calls = (long)(BLOCK_US / lane->estimate) + 1;
}

static int enter(const struct contender *list, struct heat *heat, struct lane *lanes)
{
    int count = 0;
    for (const struct contender *contender = list; contender->name; contender++) {
        if (contender->enter && !contender->enter(heat))
            continue;
        lanes[count] = (struct lane){.contender = contender, .is_peer = list == PEERS};
        if (list != FLOORS)
            check_result(contender, heat);
        calibrate(&lanes[count++], heat);
    }
    return count;
}

static void report(const struct heat *heat, size_t bytes, const struct lane *lanes, int count, int rounds)
{
    printf("{\"call\": \"%s\", \"bytes\": %zu, \"times\": {", CALL_NAMES[heat->call], bytes);
    for (int i = 0; i < count; i++)
        for (int round = 0; round < rounds && !lanes[i].dropped; round++) {
            if (round == 0)
                printf("%s\"%s\": [", i ? ", " : "", lanes[i].contender->name);
            printf("%.4f%s", lanes[i].times[round], round + 1 < rounds ? ", " : "]");
        }
    puts("}}");
    fflush(stdout);
}

static bool has_blocks(enum call call)
{
    return call == ALLGATHER || call == REDUCE_SCATTER || call == GATHER || call == SCATTER || call == ALL_TO_ALL;
}

static void run_heat(struct heat *heat, size_t bytes, int rounds)
{
    static const struct contender ours[] = {{.name = "ours", .run = run_ours}, {0}};
    heat->count = bytes / sizeof(float);
    heat->block = (heat->count + heat->size - 1) / heat->size;
    if (has_blocks(heat->call))
        heat->count = heat->block * heat->size;
    heat->buffer = malloc(heat->count * sizeof(float) + 1);
    heat->output = heat->call == ALL_TO_ALL ? malloc(heat->count * sizeof(float) + 1) : heat->buffer;
    insist(heat->buffer && heat->output, "allocating the buffer");

    struct lane lanes[MOST_LANES] = {0};
    int count = enter(ours, heat, lanes);
    count += enter(PEERS, heat, lanes + count);
    count += enter(FLOORS, heat, lanes + count);
    for (struct lane *lane = lanes; lane < lanes + count; lane++)
        for (const struct lane *other = lanes; other < lanes + count; other++)
            lane->dropped |= lane->is_peer && other->is_peer && lane->estimate > HOPELESS * other->estimate;
    if (lanes[0].calls == 1 && rounds > FEWEST_ROUNDS)
        rounds = FEWEST_ROUNDS;
    for (int round = 0; round < rounds; round++)
        for (int i = 0; i < count; i++) {
            struct lane *lane = &lanes[round % 2 ? count - 1 - i : i];
            lane->times[round] = lane->dropped ? 0 : time_block(lane, heat);
        }
    check_result(ours, heat);
    if (heat->rank == 0)
        report(heat, bytes, lanes, count, rounds);
    for (int i = 0; i < count; i++)
        if (lanes[i].contender->leave)
            lanes[i].contender->leave();
    if (heat->output != heat->buffer)
        free(heat->output);
    free(heat->buffer);
}

int main(int argc, char **argv)
{
    int rounds = argc > 1 ? atoi(argv[1]) : 0;
    insist(rounds > 0 && rounds <= MOST_ROUNDS, "usage: race ROUNDS CALL:BYTES...");
    /* Peers allocate a buffer in each large call, and would fault its pages in again if free gave them back. */
    insist(mallopt(M_MMAP_MAX, 0) && mallopt(M_TRIM_THRESHOLD, INT_MAX), "keeping freed memory");
    struct heat heat = {0};
    peers_start(&heat.rank, &heat.size);
    coord_options options = COORD_OPTIONS_INIT;
    options.rank = heat.rank;
    options.size = heat.size;
    insist(!coord_join(&options, &heat.group), "joining");
    floors_start(heat.group);
    for (int i = 2; i < argc; i++) {
        const char *name = strsep(&argv[i], ":");
        for (heat.call = 0; heat.call < CALLS && strcmp(name, CALL_NAMES[heat.call]) != 0;)
            heat.call++;
        insist(heat.call < CALLS && argv[i], "a heat is CALL:BYTES");
        run_heat(&heat, strtoull(argv[i], NULL, 10), rounds);
    }
    peers_stop();
    return coord_leave(heat.group);
}
