/* What coordctl says of nodes of Vowpal Wabbit, and of their input, before they join. None of it is stored. */
#ifndef DAEMON_CORE_VW_NODE_H
#define DAEMON_CORE_VW_NODE_H

#include "daemon/core/job/output.h"

request_handler handle_feed, handle_vw_node;

#endif
