/* A worker for the tests of messages and subgroups. It reads commands, and answers each with "ok RESULT" or "error CODE
 * MESSAGE". Messages are of int32, and element i of one with seed S is S + i.
 *
 *     join | leave | commit | recover      the last answers as the first, with "RANK SIZE JOB"
 *     subgroup RANK...                     of the present group, which it then replaces; answers "RANK SIZE"
 *     up | drop                            goes back to the job's group; `drop` leaves the subgroup
 *     sum                                  an allreduce of the ranks in the job
 *     send RANK TAG COUNT SEED [TYPE]
 *     receive RANK TAG COUNT               answers "SENDER SEED"
 *     all COUNT [TYPE] | allv IN... OUT... all-to-all, even or with the counts of both buffers
 *     start COMMAND                        starts a send, receive or all-to-all, and answers with a number
 *     test NUMBER | wait NUMBER
 *     fork                                 makes a child that sleeps, and answers with its pid */
#include <coordclient.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_NUMBERS = 64,
    MOST_TASKS = 1024
};

struct task {
    coord_call call;
    coord_request *request;
    int32_t *in, *out;
    size_t counts[MOST_NUMBERS]; /* of an all-to-all: the input's, and then the output's */
    int rank, size;
};

static coord_group *job, *group;
static struct task tasks[MOST_TASKS];
static int task_count, numbers[MOST_NUMBERS], number_count;
static char result[256];

static void fill(int32_t *block, size_t count, int seed)
{
    for (size_t i = 0; i < count; i++)
        block[i] = seed + (int32_t)i;
}

static void check(const int32_t *block, size_t count, int seed)
{
    for (size_t i = 0; i < count; i++)
        if (block[i] != seed + (int32_t)i) {
            fprintf(stderr, "element %zu is %d, with seed %d\n", i, block[i], seed);
            exit(1);
        }
}

static int pair_seed(int from, int to)
{
    return 1000003 * from + 1009 * to;
}

static void prepare_all_to_all(struct task *task, bool even)
{
    size_t total = 1;
    for (int i = 0; i < 2 * task->size; i++)
        total += task->counts[i] = numbers[even ? 0 : i];
    int32_t *block = task->in = calloc(total, sizeof *block);
    task->out = calloc(total, sizeof *block);
    for (int rank = 0; rank < task->size; block += task->counts[rank++])
        fill(block, task->counts[rank], pair_seed(task->rank, rank));
    task->call.kind = COORD_CALL_ALL_TO_ALL;
    task->call.count = numbers[0];
    task->call.in_counts = even ? NULL : task->counts;
    task->call.out_counts = even ? NULL : task->counts + task->size;
    if (even)
        task->call.type = (coord_type)numbers[1];
}

static struct task *prepare(const char *name)
{
    struct task *task = &tasks[task_count++ % MOST_TASKS];
    *task = (struct task){.call = COORD_CALL_INIT, .rank = coord_rank(group), .size = coord_size(group)};
    task->call.type = COORD_INT32;
    if (!strncmp(name, "all", 3)) {
        prepare_all_to_all(task, !strcmp(name, "all"));
    } else {
        task->call.kind = strcmp(name, "send") ? COORD_CALL_RECEIVE : COORD_CALL_SEND;
        task->call.rank = numbers[0];
        task->call.tag = numbers[1];
        task->call.count = numbers[2];
        task->call.type = (coord_type)numbers[4];
        task->in = calloc(numbers[2] + 1, sizeof *task->in);
        task->out = calloc(numbers[2] + 1, sizeof *task->out);
        fill(task->in, numbers[2], numbers[3]);
    }
    task->call.in = task->in;
    task->call.out = task->out;
    return task;
}

static coord_status finish(struct task *task, coord_status status, int sender)
{
    if (!status && task->call.kind == COORD_CALL_RECEIVE) {
        check(task->out, task->call.count, task->out[0]);
        snprintf(result, sizeof result, "%d %d", sender, task->out[0]);
    } else if (!status && task->call.kind == COORD_CALL_ALL_TO_ALL) {
        const size_t *counts = task->counts + task->size;
        const int32_t *block = task->out;
        for (int rank = 0; rank < task->size; block += counts[rank++])
            check(block, counts[rank], pair_seed(rank, task->rank));
    }
    free(task->in);
    free(task->out);
    return status;
}

static coord_status start(const char *name)
{
    snprintf(result, sizeof result, "%d", task_count % MOST_TASKS);
    struct task *task = prepare(name);
    coord_status status = coord_start(group, &task->call, &task->request);
    return status ? finish(task, status, -1) : COORD_OK;
}

static coord_status tell_place(coord_status status)
{
    group = job;
    snprintf(result, sizeof result, "%d %d %" PRIu64, coord_rank(job), coord_size(job), coord_job_id(job));
    return status;
}

static coord_status enter_subgroup(void)
{
    coord_group *made;
    coord_status status = coord_subgroup(group, numbers, number_count, &made);
    group = status ? group : made;
    snprintf(result, sizeof result, "%d %d", coord_rank(group), coord_size(group));
    return status;
}

static coord_status obey(const char *name)
{
    coord_status status = COORD_OK;
    int value = coord_rank(job);
    if (!strcmp(name, "join")) {
        status = tell_place(coord_join(NULL, &job));
    } else if (!strcmp(name, "recover")) {
        status = tell_place(coord_recover(job, &value, sizeof value));
    } else if (!strcmp(name, "commit")) {
        status = coord_commit(job, &value, sizeof value);
    } else if (!strcmp(name, "leave")) {
        status = coord_leave(job);
        job = group = NULL;
    } else if (!strcmp(name, "subgroup")) {
        status = enter_subgroup();
    } else if (!strcmp(name, "up") || !strcmp(name, "drop")) {
        status = strcmp(name, "up") ? coord_leave(group) : COORD_OK;
        group = job;
    } else if (!strcmp(name, "sum")) {
        status = coord_allreduce(group, &value, &value, 1, COORD_INT32, COORD_SUM);
        snprintf(result, sizeof result, "%d", value);
    } else if (!strcmp(name, "test")) {
        snprintf(result, sizeof result, "%d", coord_test(tasks[numbers[0]].request) != 0);
    } else if (!strcmp(name, "wait")) {
        status = coord_wait(tasks[numbers[0]].request, &value);
        finish(&tasks[numbers[0]], status, value);
    } else if (!strcmp(name, "fork")) {
        pid_t child = fork();
        if (!child)
            _exit(getchar() == EOF);
        snprintf(result, sizeof result, "%d", child);
    } else {
        struct task *task = prepare(name);
        status = finish(task, coord_run(group, &task->call), task->call.rank);
    }
    return status;
}

int main(void)
{
    for (char line[1024]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        const char *name = strtok(line, " \n");
        bool starts = !strcmp(name, "start");
        if (starts)
            name = strtok(NULL, " \n");
        memset(numbers, 0, sizeof numbers);
        number_count = 0;
        for (const char *word; (word = strtok(NULL, " \n"));)
            numbers[number_count++] = (int)strtol(word, NULL, 10);
        *result = 0;
        coord_status status = starts ? start(name) : obey(name);
        if (status)
            printf("error %d %s\n", status, coord_last_error());
        else
            printf("ok %s\n", result);
    }
    return coord_leave(job);
}
