/* The request by which a launcher takes a part of a job, and keeps it. */
#ifndef DAEMON_CORE_LAUNCH_H
#define DAEMON_CORE_LAUNCH_H

#include "daemon/core/job/output.h"

request_handler handle_launch;

#endif
