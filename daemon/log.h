/* The daemon's log: the journal, with fields, if standard error leads there; else lines on standard error. */
#ifndef DAEMON_LOG_H
#define DAEMON_LOG_H

#include "daemon/core/core.h"

#include <syslog.h>

/* Drops lines less urgent than `least`, one of syslog's priorities. */
void log_open(int least);

/* For core_io. The context is not used. */
void log_job(void *context, int priority, uint64_t job, const char *name, int rank, const char *text);

/* These make their text printable. */
void log_say(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For what can happen without end: at most one line in ten seconds for each *next, which starts as 0. */
void log_seldom(core_time *next, int priority, const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
