/* Which part of a generation's times a finding is drawn from: the recent past while the job runs, and all of its steady
 * work once that is over. */
#ifndef DAEMON_CORE_TIMING_WINDOW_H
#define DAEMON_CORE_TIMING_WINDOW_H

#include "daemon/core/job/job.h"

struct rank_window {
    Wire__Times times; /* in the present generation */
    struct time_marks *marks;
};

enum window_kind {
    WINDOW_RECENT,
    WINDOW_ALL_WORK
};

/* Moves the marks on, if that is due. Those of all ranks move together, so that their counts can be compared. */
void window_advance(const struct rank_window *ranks, uint32_t size);

/* Leaves the newest part of the window out for good, as one in which a rank has stood still. */
void window_skip_stall(const struct rank_window *ranks, uint32_t size);

/* Cuts each rank's times down to the window. A job with too little work after its set-up keeps them all. */
void window_cut(struct rank_window *ranks, uint32_t size, enum window_kind kind);

#endif
