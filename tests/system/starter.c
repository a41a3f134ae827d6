/* A worker that starts collectives. It takes commands and answers as puppet.c does.
 *
 *   join | leave | recover | commit | barrier | abort | interrupt | whole
 *   split COLOUR           later commands use the subgroup, until `whole` or `leave`
 *   start COUNT [custom]   starts a checked sum of COUNT int64 values, perhaps with a reducer of our own
 *   sum COUNT              the same sum, blocking
 *   test                   ok and, for each request from the oldest, 1 if it is done or 0
 *   wait                   for the oldest request, in a thread of its own
 *   watch                  begins that wait, and a later `wait` gives its result
 *   protect                makes any further use of the requests' buffers a crash
 *   compare COUNT          checks every kind of call, all started at once, against the blocking ones
 *   misuse | fork          checks what bad arguments give, or what a child may do with the oldest request */
#include <coordclient.h>

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_REQUESTS = 1024,
    MOST_RANKS = 16,
    TEXT = 4096
};

struct sum {
    coord_request *request;
    int64_t *values;
    size_t count;
    int ranks;
    bool is_watched;
    pthread_t waiter;
    coord_status status;
    char error[TEXT];
};

static coord_group *whole, *group;
static struct sum sums[MOST_REQUESTS];
static int oldest, started;
static char results[TEXT];
static const char *error; /* NULL for this thread's last */

#define require(condition) ((condition) ? (void)0 : (fprintf(stderr, "starter: not so: %s\n", #condition), _exit(2)))

static size_t mapped_size(const struct sum *sum)
{
    return (sum->count + 1) * sizeof *sum->values;
}

static coord_call begin_sum(struct sum *sum, size_t count)
{
    *sum = (struct sum){.count = count, .ranks = coord_size(group)};
    sum->values = mmap(NULL, mapped_size(sum), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(sum->values != MAP_FAILED);
    for (size_t i = 0; i < count; i++)
        sum->values[i] = (coord_rank(group) + 1) * (int64_t)(i + count);
    coord_call call = COORD_CALL_INIT;
    call.kind = COORD_CALL_ALLREDUCE;
    call.type = COORD_INT64;
    call.in = call.out = sum->values;
    call.count = count;
    return call;
}

static coord_status end_sum(struct sum *sum, coord_status status)
{
    mprotect(sum->values, mapped_size(sum), PROT_READ);
    for (size_t i = 0; !status && i < sum->count; i++)
        require(sum->values[i] == sum->ranks * (sum->ranks + 1) / 2 * (int64_t)(i + sum->count));
    munmap(sum->values, mapped_size(sum));
    return status;
}

static void add(void *accumulator, const void *in, size_t count, void *context)
{
    (void)context;
    for (size_t i = 0; i < count; i++)
        ((int64_t *)accumulator)[i] += ((const int64_t *)in)[i];
}

static void never_called(void *accumulator, const void *in, size_t count, void *context)
{
    (void)accumulator, (void)in, (void)count, (void)context;
    require(!"a started call keeps its reducer");
}

static coord_status start_sum(size_t count, bool custom)
{
    require(started < MOST_REQUESTS);
    struct sum *sum = &sums[started];
    coord_call call = begin_sum(sum, count);
    call.op = custom ? COORD_CUSTOM : COORD_SUM;
    coord_set_reducer(group, add, 1, NULL);
    coord_status status = coord_start(group, &call, &sum->request);
    coord_set_reducer(group, never_called, 1, NULL);
    if (status)
        return end_sum(sum, status);
    started++;
    return COORD_OK;
}

static coord_status blocking_sum(size_t count)
{
    struct sum sum;
    coord_call call = begin_sum(&sum, count);
    return end_sum(&sum, coord_run(group, &call));
}

static void *await_sum(void *argument)
{
    struct sum *sum = argument;
    sum->status = coord_wait(sum->request, NULL);
    snprintf(sum->error, sizeof sum->error, "%s", coord_last_error());
    return NULL;
}

static void watch_oldest(void)
{
    struct sum *sum = &sums[oldest];
    require(oldest < started);
    if (!sum->is_watched)
        require(!pthread_create(&sum->waiter, NULL, await_sum, sum));
    sum->is_watched = true;
}

static coord_status wait_for_oldest(void)
{
    watch_oldest();
    struct sum *sum = &sums[oldest++];
    pthread_join(sum->waiter, NULL);
    error = sum->error;
    return end_sum(sum, sum->status);
}

/* Each kind of collective, even and uneven, on floats whose sums round. `memory` gets the output of each. */
static void make_every_call(size_t count, bool blocking, const float *in, float *memory, size_t room)
{
    coord_request *requests[2 * (COORD_CALL_SCATTER + 1)];
    for (int i = 0; i < 2 * (COORD_CALL_SCATTER + 1); i++) {
        size_t counts[MOST_RANKS];
        for (int rank = 0; rank < coord_size(group); rank++)
            counts[rank] = count * (size_t)((rank + i) % 3) / 2;
        coord_call call = COORD_CALL_INIT;
        call.kind = (coord_call_kind)(i / 2);
        call.rank = i % coord_size(group);
        call.in = in;
        call.out = memcpy(memory + i * room, in, room * sizeof *in);
        call.count = count;
        call.in_counts = call.out_counts = i % 2 ? counts : NULL;
        require(!(blocking ? coord_run(group, &call) : coord_start(group, &call, &requests[i])));
        explicit_bzero(counts, sizeof counts);
    }
    for (int i = 2 * COORD_CALL_SCATTER + 1; i >= 0 && !blocking; i--)
        require(!coord_wait(requests[i], NULL));
}

static void compare(size_t count)
{
    require(count > 0 && coord_size(group) > 0 && coord_size(group) <= MOST_RANKS);
    size_t room = count * (size_t)coord_size(group), all = room * 2 * (COORD_CALL_SCATTER + 1);
    float *in = malloc((room + 2 * all + 1) * sizeof *in), *first = in + room, *second = first + all;
    require(in);
    for (size_t i = 0; i < room; i++)
        in[i] = 1 / (float)(i % 1000 + 7 * (size_t)coord_rank(group) + 3);
    /* Odd ranks go the other way round, so that started calls meet blocking ones. */
    make_every_call(count, coord_rank(group) % 2, in, first, room);
    make_every_call(count, !(coord_rank(group) % 2), in, second, room);
    require(!memcmp((char *)first, (char *)second, all * sizeof *in));
    const float *reduced = first + room * 2 * COORD_CALL_REDUCE, *allreduced = first + room * 2 * COORD_CALL_ALLREDUCE;
    bool is_root = coord_rank(group) == 2 * COORD_CALL_REDUCE % coord_size(group);
    require(!memcmp((const char *)reduced, (const char *)(is_root ? allreduced : in), count * sizeof *in));
    free(in);
}

static void require_refusal(coord_group *of, const coord_call *call, const char *text)
{
    coord_request *request = (coord_request *)sums;
    require(coord_start(of, call, &request) == COORD_ERR_ARGUMENT && !request && strstr(coord_last_error(), text));
    require(coord_run(of, call) == COORD_ERR_ARGUMENT && strstr(coord_last_error(), text));
}

static void misuse(void)
{
    const coord_call barrier = COORD_CALL_INIT;
    coord_call call = barrier;
    require_refusal(NULL, &call, "needs a group");
    require_refusal(group, NULL, "COORD_CALL_INIT");
    require_refusal(group, &(coord_call){0}, "COORD_CALL_INIT");
    call.kind = (coord_call_kind)99;
    require_refusal(group, &call, "99 is not a kind of call");
    call.kind = COORD_CALL_REDUCE;
    call.op = COORD_CUSTOM;
    require_refusal(group, &call, "coord_set_reducer");
    call.op = COORD_BIT_OR;
    require_refusal(group, &call, "needs an integer type");
    call.kind = COORD_CALL_GATHER;
    call.count = 1;
    require_refusal(group, &call, "gather: the input is NULL");
    call.rank = COORD_ANY_RANK;
    require_refusal(group, &call, "the root is not a rank");
    require(coord_start(group, &barrier, NULL) == COORD_ERR_ARGUMENT);
    require(coord_test(NULL) && coord_wait(NULL, NULL) == COORD_ERR_ARGUMENT);
}

static void use_in_child(void)
{
    pid_t child = fork();
    if (!child) {
        coord_request *request = sums[oldest].request;
        require(coord_test(request) && coord_wait(request, NULL) == COORD_ERR_ARGUMENT);
        require_refusal(group, &(coord_call)COORD_CALL_INIT, "does not survive fork");
        require(coord_recover(whole, &(char){0}, 1) == COORD_ERR_ARGUMENT && !coord_leave(whole));
        _exit(0);
    }
    int status;
    require(waitpid(child, &status, 0) == child && status == 0);
}

static coord_status change_group(const char *name, int colour)
{
    coord_status status = COORD_OK;
    if (!strcmp(name, "join")) {
        status = coord_join(NULL, &whole);
        group = whole;
    } else if (!strcmp(name, "recover")) {
        status = coord_recover(whole, &(char){0}, 1);
    } else if (!strcmp(name, "split")) {
        status = coord_split(group, colour, &group);
    } else if (!strcmp(name, "leave")) {
        coord_group *leaving = group;
        group = whole = group == whole ? NULL : whole;
        status = coord_leave(leaving);
    } else {
        require(!strcmp(name, "whole"));
        group = whole;
    }
    snprintf(results, sizeof results, " %d %d %d", coord_rank(group), coord_size(group), (int)coord_job_id(group));
    return status;
}

static coord_status obey(char *line)
{
    const char *name = strsep(&line, " \n");
    size_t number = line ? strtoul(line, &line, 10) : 0;
    if (!strcmp(name, "start"))
        return start_sum(number, line && strstr(line, "custom"));
    if (!strcmp(name, "sum"))
        return blocking_sum(number);
    if (!strcmp(name, "wait"))
        return wait_for_oldest();
    if (!strcmp(name, "barrier"))
        return coord_barrier(group);
    if (!strcmp(name, "commit"))
        return coord_commit(whole, &(char){0}, 1);
    if (!strcmp(name, "test")) {
        for (int i = oldest; i < started; i++)
            sprintf(results + strlen(results), " %d", !!coord_test(sums[i].request));
    } else if (!strcmp(name, "protect")) {
        for (int i = oldest; i < started; i++)
            require(!mprotect(sums[i].values, mapped_size(&sums[i]), PROT_NONE));
    } else if (!strcmp(name, "watch")) {
        watch_oldest();
    } else if (!strcmp(name, "abort")) {
        coord_abort(group, "enough");
    } else if (!strcmp(name, "interrupt")) {
        coord_interrupt(group);
    } else if (!strcmp(name, "compare")) {
        compare(number);
    } else if (!strcmp(name, "misuse")) {
        misuse();
    } else if (!strcmp(name, "fork")) {
        use_in_child();
    } else {
        return change_group(name, (int)number);
    }
    return COORD_OK;
}

int main(void)
{
    for (char line[TEXT]; fgets(line, sizeof line, stdin);) {
        *results = '\0';
        error = NULL;
        coord_status status = obey(line);
        if (status)
            printf("error %d %s\n", status, error ? error : coord_last_error());
        else
            printf("ok%s\n", results);
        fflush(stdout);
    }
    coord_leave(whole);
    while (oldest < started)
        wait_for_oldest();
    return 0;
}
