/* Runs one pass of a sync schedule: pacer RULE AMOUNT STOP ROWS..., with one ROWS for each rank. ROWS is a number or,
 * for windows, a list such as "w3,3,7". The last rank stops the pass in sync number STOP, or with -STOP fails in it.
 * Prints "sync NUMBER WINDOW LAST OWN-ROWS MEAN" for each sync, where MEAN averages the ranks, and "end STATUS". */
#include <coordclient.h>

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static long stop;

static coord_status on_sync(coord_group *group, const coord_sync *sync, void *context)
{
    (void)context;
    float mean = sync->rows ? (float)coord_rank(group) : NAN;
    coord_status status = coord_average(group, &mean, 1, COORD_FLOAT32, (double)sync->rows);
    if (status)
        return status;
    printf("sync %" PRIu64 " %" PRId64 " %d %" PRIu64 " %g\n", sync->number, sync->last ? 0 : sync->window, sync->last,
           sync->rows, mean);
    if (coord_rank(group) < coord_size(group) - 1 || sync->number != (uint64_t)labs(stop))
        return COORD_OK;
    return stop > 0 ? COORD_END : COORD_ERR_INPUT;
}

int main(int argc, char **argv)
{
    coord_group *group;
    coord_schedule *schedule;
    if (coord_join(NULL, &group) || argc != 4 + coord_size(group))
        return 2;
    stop = strtol(argv[3], NULL, 10);
    char *rows = argv[4 + coord_rank(group)];
    uint64_t count = strtoull(rows, NULL, 10);
    coord_status status =
        coord_schedule_begin(group, strtol(argv[1], NULL, 10), strtod(argv[2], NULL), count, on_sync, NULL, &schedule);
    while (!status && count--)
        status = coord_schedule_row(schedule);
    while (!status && (*rows == 'w' || *rows == ','))
        if (!(status = coord_schedule_window(schedule, strtoll(rows + 1, &rows, 10))))
            status = coord_schedule_row(schedule);
    status = schedule ? coord_schedule_end(schedule) : status;
    printf("end %d %s\n", status, status > COORD_END ? coord_last_error() : "");
    return coord_leave(group);
}
