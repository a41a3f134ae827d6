/* How a launcher that runs only some of a job's workers takes its part of the job, and keeps it. */
#ifndef CLIENT_COORDCTL_PART_H
#define CLIENT_COORDCTL_PART_H

#include "client/coordctl/coordctl.h"
#include "client/worker/options.h"

struct offer {
    Wire__Part part; /* borrows from the other fields */
    uint8_t token[TOKEN_SIZE];
    struct settings settings;
    char address[LINK_ADDRESS];
};

/* Offers to run `count` workers of the job that invocation->spec names, which is made if no host has done so yet.
 * `port` is free on this host. It needs invocation->session. The ranks come later, in a Standing. */
coord_status part_take(struct invocation *invocation, uint32_t count, uint32_t port, struct offer *offer,
                       Wire__JobRef *job);

/* Tells the daemon that we are still here. The answer goes to the session's `received` hook. */
void part_keep(struct session *session, struct offer *offer, Wire__JobRef *job);

#endif
