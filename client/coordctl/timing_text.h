/* A job's progress and times in words, for status and for the line that `run` keeps on a terminal. */
#ifndef CLIENT_COORDCTL_TIMING_TEXT_H
#define CLIENT_COORDCTL_TIMING_TEXT_H

#include "client/coordctl/table.h"
#include "proto/status.pb-c.h"

struct phrase {
    char text[160];
};

/* As in "22s, after 29s of start-up". The job must have a timing. */
struct phrase duration_text(const Wire__JobStatus *job);

/* Each of the rest is empty if there is nothing to say, and accepts NULL. */

/* As in "48% of pass 2". */
struct short_text progress_text(const Wire__InputProgress *input);

/* As in "1.5 MiB/s, 20400 records/s, 12.0 collectives/s". */
struct phrase rate_text(const Wire__Timing *timing);

/* As in "3m05s". */
struct short_text time_left_text(const Wire__Timing *timing);

/* As in "computing 31%, waiting 64%, moving 5%". */
struct phrase shares_text(const Wire__Times *times);

#endif
