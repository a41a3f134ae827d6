/* A job's ranks in a bounded number of bands, so that a job of any size can be drawn. */
#ifndef DAEMON_CORE_TIMING_BANDS_H
#define DAEMON_CORE_TIMING_BANDS_H

#include "daemon/core/job/job.h"

/* Gives `timing` the bands of a job that has formed. */
void bands_add(const struct job *job, Wire__Timing *timing);

#endif
