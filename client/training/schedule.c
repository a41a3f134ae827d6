/* Sync schedules and the weighted average.
 *
 * Every rule comes down to one step. The ranks vote on whether any has more to do, run the sync function, and vote on
 * whether to stop. A rule only decides when a rank comes to the next vote. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/reader/share.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_AMOUNT 1e9 /* of syncs, rows or seconds; in nanoseconds it still fits 63 bits */

struct coord_schedule {
    coord_group *group;
    struct share *share; /* NULL if the job has no input, or the group is a subgroup */
    uint32_t generation;
    coord_rule rule;
    int64_t amount; /* seconds are kept as nanoseconds */
    uint64_t rows, rows_seen;
    coord_sync_function *function;
    void *context;
    coord_sync sync; /* the next one */
    int64_t last_ns;
    bool has_window, in_window; /* the ranks have opened a window; this rank's rows go into it */
    bool is_ending, complete;
    coord_status status; /* COORD_END after an early stop */
};

/* Each field becomes the least of all ranks'. The complements then give the greatest. */
struct ballot {
    int64_t idle, window;
    int64_t rule, rule_complement, amount, amount_complement;
};

static coord_status vote(coord_group *group, const char *purpose, void *numbers, size_t size)
{
    return group_run(group, &(struct collective){.kind = COLLECTIVE_ALLREDUCE,
                                                 .purpose = purpose,
                                                 .in = numbers,
                                                 .out = numbers,
                                                 .count = size / sizeof(int64_t),
                                                 .type = COORD_INT64,
                                                 .op = COORD_MIN});
}

static coord_status run_function(coord_schedule *schedule)
{
    coord_group *group = schedule->group;
    if (group == group->job && schedule->rule == COORD_SYNC_WINDOWS && !schedule->sync.last)
        group->sync_place = SYNC_BEFORE_ROW;
    else if (group == group->job && !schedule->is_ending)
        group->sync_place = SYNC_AFTER_ROW;
    coord_status status = schedule->function(group, &schedule->sync, schedule->context);
    if (status == COORD_ERR_ARGUMENT && group->sync_place == SYNC_BEFORE_ROW)
        coord_abort_job(group, coord_last_error()); /* a commit here would be refused in every generation */
    if (group == group->job)
        group->sync_place = SYNC_NONE;
    if (status == COORD_ERR_REGROUP)
        return status; /* every rank has it from its own commit */
    if (status != COORD_OK && status != COORD_END)
        return group_fail(group, fail(status, "the sync function of rank %d failed with code %d%s%s", group->rank,
                                      status, *coord_last_error() ? ": " : "", coord_last_error()));
    int64_t goes_on = status == COORD_OK;
    status = vote(group, "end of sync", &goes_on, sizeof goes_on);
    schedule->sync.number++;
    schedule->sync.rows = 0;
    schedule->last_ns = clock_ns();
    return status ? status : goes_on ? COORD_OK : COORD_END;
}

/* `more` if this rank needs another sync after this one, and then `window` is where its next row belongs. */
static coord_status step(coord_schedule *schedule, bool more, int64_t window)
{
    coord_group *group = schedule->group;
    if (schedule->generation != group->generation)
        return fail(COORD_ERR_ARGUMENT, "this schedule ended with generation %u: begin another", schedule->generation);
    struct ballot ballot = {!more,
                            more ? window : INT64_MAX,
                            schedule->rule,
                            ~(int64_t)schedule->rule,
                            schedule->amount,
                            ~schedule->amount};
    coord_status status = vote(group, "sync", &ballot, sizeof ballot);
    if (status)
        return status;
    if (ballot.rule != ~ballot.rule_complement)
        return group_fail(group, fail(COORD_ERR_MISMATCH, "the ranks' sync schedules differ: rules from %d to %d",
                                      (int)ballot.rule, (int)~ballot.rule_complement));
    double unit = schedule->rule == COORD_SYNC_SECONDS ? 1e9 : 1;
    if (ballot.amount != ~ballot.amount_complement)
        return group_fail(group,
                          fail(COORD_ERR_MISMATCH, "the ranks' sync schedules differ: amounts from %.10g to %.10g",
                               (double)ballot.amount / unit, (double)~ballot.amount_complement / unit));
    schedule->complete = ballot.idle;
    schedule->sync.last = schedule->complete;
    if (schedule->rule != COORD_SYNC_WINDOWS)
        return run_function(schedule);
    status = schedule->has_window || schedule->complete ? run_function(schedule) : COORD_OK;
    schedule->has_window = true;
    schedule->in_window = more && window == ballot.window;
    schedule->sync.window = ballot.window;
    return status;
}

static bool is_due(const coord_schedule *schedule)
{
    switch (schedule->rule) {
    case COORD_SYNC_EVENLY: /* the last sync waits for the end, in case there are more rows than we were told */
        return schedule->sync.number < (uint64_t)schedule->amount &&
               (__uint128_t)schedule->rows_seen * schedule->amount >=
                   (__uint128_t)schedule->sync.number * schedule->rows;
    case COORD_SYNC_ROWS:
        return schedule->sync.rows >= (uint64_t)schedule->amount;
    case COORD_SYNC_SECONDS:
        return schedule->sync.rows && clock_ns() - schedule->last_ns >= schedule->amount;
    default:
        return false;
    }
}

coord_status coord_schedule_begin(coord_group *group, coord_rule rule, double amount, uint64_t rows,
                                  coord_sync_function *function, void *context, coord_schedule **schedule)
{
    if (schedule)
        *schedule = NULL;
    if (!group || !function || !schedule || (unsigned)rule > COORD_SYNC_WINDOWS)
        return fail(COORD_ERR_ARGUMENT, "coord_schedule_begin needs a group, a rule, a function and a place");
    bool timed = rule == COORD_SYNC_SECONDS;
    if (rule == COORD_SYNC_AT_END || rule == COORD_SYNC_WINDOWS)
        amount = 1;
    if (!(amount > 0 && amount <= LARGEST_AMOUNT) || (!timed && amount != floor(amount)))
        return fail(COORD_ERR_ARGUMENT, "a schedule's amount must be a %snumber above 0 and up to 1e9, not %g",
                    timed ? "" : "whole ", amount);
    struct share *share = NULL;
    coord_status status = group == group->job ? share_of(group, &share) : COORD_OK;
    if (status)
        return status;
    if (rule == COORD_SYNC_WINDOWS && share && share_unordering_option(share))
        return fail(COORD_ERR_ARGUMENT, "a schedule by windows needs the input in order, which %s gives up",
                    share_unordering_option(share));
    if (!(*schedule = malloc(sizeof **schedule)))
        return fail_memory();
    if (share)
        share_begin_counting(share);
    **schedule = (coord_schedule){.group = group,
                                  .share = share,
                                  .generation = group->generation,
                                  .rule = rule,
                                  .amount = (int64_t)(timed ? amount * 1e9 : amount),
                                  .rows = rows,
                                  .function = function,
                                  .context = context,
                                  .sync.number = 1,
                                  .last_ns = clock_ns()};
    return COORD_OK;
}

static coord_status count_rows(coord_schedule *schedule, uint64_t count, bool ends_batch)
{
    if (!schedule)
        return fail(COORD_ERR_ARGUMENT, "coord_schedule_row needs a schedule");
    if (!schedule->status && schedule->rule == COORD_SYNC_WINDOWS && !schedule->in_window)
        return fail(COORD_ERR_ARGUMENT, "under COORD_SYNC_WINDOWS, call coord_schedule_window before each row");
    if (schedule->share)
        share_note_rows(schedule->share, count, ends_batch);
    schedule->rows_seen += count;
    schedule->sync.rows += count;
    while (!schedule->status && is_due(schedule))
        schedule->status = step(schedule, true, 0);
    return schedule->status;
}

coord_status coord_schedule_row(coord_schedule *schedule)
{
    return count_rows(schedule, 1, false);
}

coord_status coord_schedule_rows(coord_schedule *schedule, uint64_t count)
{
    return count_rows(schedule, count, true);
}

coord_status coord_schedule_window(coord_schedule *schedule, int64_t window)
{
    if (!schedule)
        return fail(COORD_ERR_ARGUMENT, "coord_schedule_window needs a schedule");
    while (!schedule->status && schedule->rule == COORD_SYNC_WINDOWS &&
           !(schedule->in_window && window == schedule->sync.window))
        schedule->status = step(schedule, true, window);
    return schedule->status;
}

coord_status coord_schedule_end(coord_schedule *schedule)
{
    if (!schedule)
        return COORD_OK;
    coord_status status = schedule->status;
    schedule->is_ending = true;
    while (!status && !schedule->complete)
        status = step(schedule,
                      schedule->rule == COORD_SYNC_EVENLY && schedule->sync.number < (uint64_t)schedule->amount, 0);
    free(schedule);
    return status;
}

typedef float loose_float __attribute__((aligned(1)));
typedef double loose_double __attribute__((aligned(1)));

/* Without a weight the values become -0, which added to any number leaves it as it is. */
static void scale_values(void *values, size_t count, coord_type type, double weight, double share)
{
    for (size_t i = 0; type == COORD_FLOAT32 && i < count; i++)
        ((loose_float *)values)[i] = weight ? (float)(((loose_float *)values)[i] * share) : -0.0F;
    for (size_t i = 0; type == COORD_FLOAT64 && i < count; i++)
        ((loose_double *)values)[i] = weight ? ((loose_double *)values)[i] * share : -0.0;
}

coord_status coord_average(coord_group *group, void *values, size_t count, coord_type type, double weight)
{
    if (!group || (count && !values) || (type != COORD_FLOAT32 && type != COORD_FLOAT64))
        return fail(COORD_ERR_ARGUMENT, "coord_average needs a group, and values of COORD_FLOAT32 or COORD_FLOAT64");
    if (!(weight >= 0 && weight <= 1e300)) /* so that the sum over any number of ranks is finite */
        return fail(COORD_ERR_ARGUMENT, "coord_average needs a weight from 0 to 1e300, not %g", weight);
    double total;
    struct collective sum = {.kind = COLLECTIVE_ALLREDUCE, .purpose = "average", .op = COORD_SUM}, weights = sum;
    sum.in = sum.out = values, sum.count = count, sum.type = type;
    weights.in = &weight, weights.out = &total, weights.count = 1, weights.type = COORD_FLOAT64;
    weights.prepares = &sum;
    coord_status status = group_run(group, &weights);
    if (status || total == 0)
        return status;
    double share = weight / total;
    if (share < COLLECTIVE_LEAST_FACTOR)
        scale_values(values, count, type, weight, share);
    else if (share < 1)
        sum.factor = share;
    return group_run(group, &sum);
}
