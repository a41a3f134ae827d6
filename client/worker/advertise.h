/* The address at which peers can reach this process. */
#ifndef CLIENT_WORKER_ADVERTISE_H
#define CLIENT_WORKER_ADVERTISE_H

#include "client/session/session.h"
#include "client/worker/options.h"

/* Numeric: that of the settings, or else one that follows from the session's connection. */
void advertise_choose(const struct settings *settings, struct session *session, char out[LINK_ADDRESS]);

#endif
