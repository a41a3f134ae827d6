/* coordinatord --restore and --reset: puts another state in the place of a stopped daemon's. */
#ifndef DAEMON_RESTORE_H
#define DAEMON_RESTORE_H

#include "daemon/base/config.h"

/* The new state is the back-up's or, if that is NULL, has no jobs. Logs what it did, or why it did nothing. */
bool restore_run(const struct flags *flags, const char *backup);

#endif
