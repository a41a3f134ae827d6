#include "daemon/core/timing/window.h"

#include "daemon/core/timing/finding.h"
#include "daemon/core/timing/times.h"

#include <math.h>
#include <sys/param.h>

#define STEP_SECONDS 5.0 /* the recent past is one or two steps long */

enum {
    SET_UP_COLLECTIVES = 5, /* frameworks compare and broadcast the model in the midst of their set-up */
    STEP_COLLECTIVES = 5,   /* within fewer, a rank that is merely in mid-step would seem slow */
};

enum mark {
    MARK_NONE,
    MARK_SET_UP,
    MARK_OLDER,
    MARK_NEWER
};

/* What all ranks have behind them since a mark. */
struct span {
    double seconds;       /* the least */
    uint64_t collectives; /* the most, since some ranks may have none to make */
};

static Wire__Times since(const struct rank_window *rank, enum mark mark)
{
    const struct time_marks *marks = rank->marks;
    const Wire__Times *const at[] = {
        [MARK_SET_UP] = &marks->set_up, [MARK_OLDER] = &marks->older, [MARK_NEWER] = &marks->newer};
    return times_since(&rank->times, at[mark]);
}

static struct span span_since(const struct rank_window *ranks, uint32_t size, enum mark mark)
{
    struct span span = {.seconds = INFINITY};
    for (uint32_t rank = 0; rank < size; rank++) {
        Wire__Times times = since(&ranks[rank], mark);
        span.seconds = MIN(span.seconds, times_seconds(&times));
        span.collectives = MAX(span.collectives, times.operations);
    }
    return span;
}

void window_advance(const struct rank_window *ranks, uint32_t size)
{
    bool is_setting_up = span_since(ranks, size, MARK_NONE).collectives <= SET_UP_COLLECTIVES;
    struct span step = span_since(ranks, size, MARK_NEWER);
    if (!is_setting_up && (step.seconds < STEP_SECONDS || step.collectives < STEP_COLLECTIVES))
        return;
    for (const struct rank_window *rank = ranks; rank < ranks + size; rank++) {
        if (is_setting_up)
            rank->marks->set_up = rank->marks->newer = rank->times;
        rank->marks->older = rank->marks->newer;
        rank->marks->newer = rank->times;
    }
}

void window_skip_stall(const struct rank_window *ranks, uint32_t size)
{
    for (const struct rank_window *rank = ranks; rank < ranks + size; rank++) {
        Wire__Times skipped = since(rank, MARK_NEWER);
        times_add(&rank->marks->set_up, &skipped);
        times_add(&rank->marks->older, &skipped);
        rank->marks->newer = rank->times;
        rank->marks->has_skipped = true;
    }
}

void window_cut(struct rank_window *ranks, uint32_t size, enum window_kind kind)
{
    enum mark mark = kind == WINDOW_RECENT ? MARK_OLDER : MARK_SET_UP;
    struct span span = span_since(ranks, size, mark);
    bool is_enough = span.seconds >= FINDING_LEAST_SECONDS && span.collectives >= STEP_COLLECTIVES;
    for (struct rank_window *rank = ranks; rank < ranks + size; rank++) {
        if (is_enough)
            rank->times = since(rank, mark);
        else if (rank->marks->has_skipped) /* all of its times would have the stall in them */
            rank->times = (Wire__Times)WIRE__TIMES__INIT;
    }
}
