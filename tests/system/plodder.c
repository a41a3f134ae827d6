/* Trains for a time, as a user's program would, with costs that the test plants: plodder [NAME=NUMBER]...
 *
 * Each pass reads the rank's input, if the job has any, and each step computes and then meets the other ranks. Prints
 * the numbers of its steps and records. URLs of the form slow://PATH are the local PATH. */
#include <coordclient.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LOCAL(path) ((path) + strlen("slow://"))

enum meeting {
    BY_ALLREDUCE,
    BY_STARTED_ALLREDUCE, /* it goes on while the step computes */
    BY_SCHEDULE,
    BY_COMMIT,
    BY_MESSAGES
};

static char **settings;

static double setting(const char *name, double otherwise)
{
    size_t length = strlen(name);
    for (char **word = settings; *word; word++)
        if (!strncmp(*word, name, length) && (*word)[length] == '=')
            otherwise = strtod(*word + length + 1, NULL);
    return otherwise;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void pause_ms(double ms)
{
    if (ms > 0)
        usleep((useconds_t)(1000 * ms));
}

static void check(coord_status status)
{
    if (status > COORD_END) {
        fprintf(stderr, "%s\n", coord_last_error());
        exit(1);
    }
}

/* ---- A source whose reads take read_ms each ---- */

static coord_status list(void *context, const char *path, coord_add_entry *add, void *listing, char *error)
{
    (void)context;
    struct stat facts;
    if (stat(LOCAL(path), &facts)) {
        snprintf(error, COORD_SOURCE_ERROR, "%m");
        return COORD_ERR_INPUT;
    }
    add(listing, &(coord_entry){"", "only", (uint64_t)facts.st_size, 0});
    return COORD_OK;
}

static coord_status open_object(void *context, const char *path, uint64_t size, const char *version, void **object,
                                char *error)
{
    (void)context, (void)size, (void)version;
    if (!(*object = fopen(LOCAL(path), "re")))
        snprintf(error, COORD_SOURCE_ERROR, "%m");
    return *object ? COORD_OK : COORD_ERR_INPUT;
}

static coord_status read_object(void *context, void *object, uint64_t offset, void *out, size_t size, size_t *got,
                                char *error)
{
    (void)context;
    pause_ms(setting("read_ms", 0));
    ssize_t bytes = pread(fileno(object), out, size, (off_t)offset);
    if (bytes < 0)
        snprintf(error, COORD_SOURCE_ERROR, "%m");
    *got = (size_t)bytes;
    return bytes < 0 ? COORD_ERR_INPUT : COORD_OK;
}

static void close_object(void *context, void *object)
{
    (void)context;
    fclose(object);
}

/* ---- Steps ---- */

static unsigned long read_pass(coord_reader *reader)
{
    unsigned long records = 0;
    const char *record;
    size_t length;
    coord_status status;
    while (!(status = coord_reader_next(reader, &record, &length)))
        records++;
    check(status);
    pause_ms(setting("record_ms", 0) * (double)records);
    check(coord_reader_rewind(reader));
    return records;
}

static coord_status average(coord_group *group, const coord_sync *sync, void *context)
{
    return coord_average(group, context, 1, COORD_FLOAT32, (double)sync->rows);
}

/* Rank 0 hears from all, and then answers all. */
static void exchange_messages(coord_group *group)
{
    char byte = 0;
    coord_call call = COORD_CALL_INIT;
    call.in = call.out = &byte, call.count = 1, call.type = COORD_UINT8;
    for (int turn = 0; turn < 2; turn++) {
        int is_root = coord_rank(group) == 0;
        call.kind = is_root == turn ? COORD_CALL_SEND : COORD_CALL_RECEIVE;
        for (call.rank = is_root; call.rank < (is_root ? coord_size(group) : 1); call.rank++)
            check(coord_run(group, &call));
    }
}

static void step(coord_group *group, float *model, size_t count)
{
    enum meeting meeting = (enum meeting)setting("meeting", BY_ALLREDUCE);
    coord_request *request = NULL;
    coord_schedule *schedule = NULL;
    coord_call call = COORD_CALL_INIT;
    call.kind = COORD_CALL_ALLREDUCE, call.in = call.out = model, call.count = count;
    call.type = COORD_FLOAT32, call.op = COORD_SUM;
    if (meeting == BY_STARTED_ALLREDUCE)
        check(coord_start(group, &call, &request));
    if (meeting == BY_SCHEDULE)
        check(coord_schedule_begin(group, COORD_SYNC_AT_END, 1, 0, average, model, &schedule));
    pause_ms(setting("compute_ms", 0));
    if (meeting == BY_STARTED_ALLREDUCE)
        check(coord_wait(request, NULL));
    else if (meeting == BY_SCHEDULE)
        check(coord_schedule_end(schedule));
    else if (meeting == BY_COMMIT)
        check(coord_commit(group, model, count * sizeof *model));
    else if (meeting == BY_MESSAGES)
        exchange_messages(group);
    else
        check(coord_run(group, &call));
}

/* The ranks stop together, once the time of one is up. */
static int is_time_up(coord_group *group, double end)
{
    int32_t is_up = now() >= end;
    check(coord_allreduce(group, &is_up, &is_up, 1, COORD_INT32, COORD_MAX));
    return is_up;
}

int main(int argc, char **argv)
{
    (void)argc;
    settings = argv + 1;
    coord_source source = {sizeof source, NULL, list, open_object, read_object, close_object, NULL};
    coord_options options = COORD_OPTIONS_INIT;
    options.source = &source;
    coord_group *group;
    coord_reader *reader = NULL;
    size_t count = (size_t)setting("floats", 1);
    check(coord_join(&options, &group));
    float *model = calloc(count, sizeof *model);
    if (setting("meeting", BY_ALLREDUCE) == BY_COMMIT)
        check(coord_recover(group, model, count * sizeof *model));
    if (coord_split_count(group))
        check(coord_reader_open(group, &reader));
    unsigned long steps = 0, records = 0, steps_in_pass = (unsigned long)setting("steps_in_pass", 5);
    double end = now() + setting("seconds", 2.3);
    do {
        records += reader ? read_pass(reader) : 0;
        for (unsigned long i = 0; i < steps_in_pass; i++, steps++)
            step(group, model, count);
    } while (!is_time_up(group, end));
    printf("%lu %lu\n", steps, records);
    free(model);
    coord_reader_close(reader);
    return coord_leave(group);
}
