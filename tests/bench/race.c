/* Races the library against its peers in one program, started by mpirun: race ROUNDS CALL:BYTES...
 *
 * A shared machine changes speed from one moment to the next, so contenders take turns in short blocks and only times
 * of the same round are compared. For each heat, rank 0 prints a line of JSON with each contender's microseconds for
 * one call, round by round. */
#include "tests/bench/race.h"

#include "client/base/clock.h"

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

static const char *const CALL_NAMES[CALLS] = {"allreduce", "broadcast", "allgather", "reduce_scatter", "barrier"};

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

static void run_ours(const struct heat *heat)
{
    float *buffer = heat->buffer;
    coord_group *group = heat->group;
    coord_status status;
    if (heat->call == ALLREDUCE)
        status = coord_allreduce(group, buffer, buffer, heat->count, COORD_FLOAT32, COORD_SUM);
    else if (heat->call == BROADCAST)
        status = coord_broadcast(group, buffer, heat->count, COORD_FLOAT32, heat->root);
    else if (heat->call == ALLGATHER)
        status = coord_allgather(group, buffer + heat->rank * heat->block, buffer, heat->block, COORD_FLOAT32);
    else if (heat->call == REDUCE_SCATTER)
        status = coord_reduce_scatter(group, buffer, buffer, heat->block, COORD_FLOAT32, COORD_SUM);
    else
        status = coord_barrier(group);
    insist(status == COORD_OK, "our collective");
}

static float input(int rank, size_t index)
{
    return (float)(index % 1021 * (rank + 1));
}

static float expected(const struct heat *heat, size_t index)
{
    int all = heat->size * (heat->size + 1) / 2 - 1; /* the rank whose input would equal the sum */
    if (heat->call == REDUCE_SCATTER)
        return input(all, heat->rank * heat->block + index);
    if (heat->call == ALLGATHER)
        return input((int)(index / heat->block), index);
    return input(heat->call == ALLREDUCE ? all : heat->root, index);
}

/* Leaves zeros, which sum to themselves however often. */
static void check_result(const struct contender *contender, const struct heat *heat)
{
    for (size_t i = 0; i < heat->count; i++)
        heat->buffer[i] = input(heat->rank, i);
    insist(!coord_barrier(heat->group), "a barrier");
    contender->run(heat);
    size_t count = heat->call == BARRIER ? 0 : heat->call == REDUCE_SCATTER ? heat->block : heat->count, wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += heat->buffer[i] != expected(heat, i);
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
    for (lane->calls = 1;; lane->calls *= 4) {
        lane->estimate = time_block(lane, heat);
        if (lane->estimate * (double)lane->calls > BLOCK_US / 4.0 && (lane->calls > 1 || lane->estimate > BLOCK_US))
            break;
    }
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

static void run_heat(struct heat *heat, size_t bytes, int rounds)
{
    static const struct contender ours[] = {{.name = "ours", .run = run_ours}, {0}};
    heat->count = bytes / sizeof(float);
    heat->block = (heat->count + heat->size - 1) / heat->size;
    if (heat->call == ALLGATHER || heat->call == REDUCE_SCATTER)
        heat->count = heat->block * heat->size;
    heat->buffer = malloc(heat->count * sizeof(float) + 1);
    insist(heat->buffer, "allocating the buffer");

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
    free(heat->buffer);
}

int main(int argc, char **argv)
{
    int rounds = argc > 1 ? atoi(argv[1]) : 0;
    insist(rounds > 0 && rounds <= MOST_ROUNDS, "usage: race ROUNDS CALL:BYTES...");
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
