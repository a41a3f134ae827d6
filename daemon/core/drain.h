/* Requests to drain a host. */
#ifndef DAEMON_CORE_DRAIN_H
#define DAEMON_CORE_DRAIN_H

#include "daemon/core/job/output.h"

request_handler handle_drain, handle_drain_job;

#endif
