/* Makes every use of threads that the public header allows, in four jobs whose ranks are threads of this process.
 * Prints nothing and exits with 0 if all went as the header says. */
#include <coordclient.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    RANKS = 4,
    ROUNDS = 20,
    LONGEST = 40000 /* values; enough for the algorithms of large buffers */
};

#define REQUIRE(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "line %d: %s; last error: %s\n", __LINE__, #condition, coord_last_error()); \
            _exit(1); \
        } \
    } while (0)

static pthread_t start(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, NULL, function, argument));
    return thread;
}

static coord_group *join(const char *job)
{
    coord_options options = COORD_OPTIONS_INIT;
    options.job = job;
    options.size = RANKS;
    coord_group *group;
    REQUIRE(!coord_join(&options, &group));
    return group;
}

static void *add_up(void *group)
{
    int32_t *values = calloc(LONGEST, sizeof *values), size = coord_size(group);
    REQUIRE(values);
    for (int32_t round = 0; round < ROUNDS; round++) {
        int32_t count = round % 10 ? round : LONGEST;
        for (int32_t i = 0; i < count; i++)
            values[i] = coord_rank(group) + i;
        REQUIRE(!coord_allreduce(group, values, values, count, COORD_INT32, COORD_SUM));
        for (int32_t i = 0; i < count; i++)
            REQUIRE(values[i] == size * (size - 1) / 2 + size * i);
    }
    free(values);
    return NULL;
}

/* The threads of a rank share its links for messages, which whichever blocks first borrows. */
static void *pass_round(void *group)
{
    int rank = coord_rank(group), size = coord_size(group);
    int32_t *sent = calloc(LONGEST, sizeof *sent), *received = calloc(LONGEST, sizeof *received);
    REQUIRE(sent && received);
    coord_call send = COORD_CALL_INIT, receive = COORD_CALL_INIT;
    send.kind = COORD_CALL_SEND, send.in = sent, send.rank = (rank + 1) % size;
    receive.kind = COORD_CALL_RECEIVE, receive.out = received, receive.rank = (rank + size - 1) % size;
    send.type = receive.type = COORD_INT32;
    for (int32_t round = 0; round < ROUNDS; round++) {
        int32_t count = round % 5 ? round : LONGEST;
        for (int32_t i = 0; i < count; i++)
            sent[i] = rank + round + i;
        send.count = receive.count = count;
        coord_request *started;
        REQUIRE(!coord_start(group, round % 2 ? &send : &receive, &started));
        REQUIRE(!coord_run(group, round % 2 ? &receive : &send) && !coord_wait(started, NULL));
        for (int32_t i = 0; i < count; i++)
            REQUIRE(received[i] == receive.rank + round + i);
    }
    free(sent);
    free(received);
    return NULL;
}

static void use_subgroups_at_once(coord_group *group, void *(*work)(void *))
{
    coord_group *row, *column;
    REQUIRE(!coord_split(group, coord_rank(group) / 2, &row) && !coord_split(group, coord_rank(group) % 2, &column));
    pthread_t threads[] = {start(work, row), start(work, column)};
    work(group);
    pthread_join(threads[0], NULL);
    REQUIRE(!coord_leave(row));
    pthread_join(threads[1], NULL);
    REQUIRE(!coord_leave(group));
}

static void *interrupt(void *group)
{
    coord_interrupt(group);
    return NULL;
}

static void *give_up(void *group)
{
    coord_abort(group, "enough");
    return NULL;
}

/* A second thread of rank 0 stops the job while all are in collectives. */
static void be_stopped(coord_group *group, void *(*stop)(void *), coord_status own_status, const char *cause)
{
    int rank = coord_rank(group);
    pthread_t stopper = rank ? pthread_self() : start(stop, group);
    coord_status status;
    while (!(status = coord_barrier(group)))
        continue;
    REQUIRE(status == (rank ? COORD_ERR_ABORTED : own_status) && strstr(coord_last_error(), cause));
    if (!rank)
        pthread_join(stopper, NULL);
    REQUIRE(!coord_leave(group));
}

/* Stopping a job whose other ranks are still linking would fail their coord_join instead. */
static coord_group *join_with_all(const char *job, pthread_barrier_t *all)
{
    coord_group *group = join(job);
    pthread_barrier_wait(all);
    return group;
}

static void *be_a_rank(void *all)
{
    use_subgroups_at_once(join("subgroups"), add_up);
    use_subgroups_at_once(join("messages"), pass_round);
    be_stopped(join_with_all("interrupt", all), interrupt, COORD_ERR_INTERRUPTED, "was interrupted");
    be_stopped(join_with_all("abort", all), give_up, COORD_ERR_ABORTED, "aborted: enough");
    return NULL;
}

int main(void)
{
    pthread_barrier_t all;
    pthread_barrier_init(&all, NULL, RANKS);
    pthread_t ranks[RANKS];
    for (int i = 0; i < RANKS; i++)
        ranks[i] = start(be_a_rank, &all);
    for (int i = 0; i < RANKS; i++)
        pthread_join(ranks[i], NULL);
    REQUIRE(!*coord_last_error()); /* errors are each thread's own */
    return 0;
}
