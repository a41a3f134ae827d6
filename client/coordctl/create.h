/* The steps of ctl_create that a launcher of a part takes too. */
#ifndef CLIENT_COORDCTL_CREATE_H
#define CLIENT_COORDCTL_CREATE_H

#include "client/coordctl/coordctl.h"
#include "client/input/listing.h"

/* Checks the input of invocation->spec and, unless a worker must do so, lists it. *listing starts as NULL. */
coord_status ctl_list_input(struct invocation *invocation, struct listing **listing);

void ctl_refer_to(const Wire__Standing *standing, Wire__JobRef *job);

/* Cancels the job if it fails. */
coord_status ctl_send_listing(struct invocation *invocation, const struct listing *listing, Wire__JobRef *job);

/* Prints what is amiss with the plan, once the ranks' hosts are known. A plan that cannot be made fails the job later.
 */
void ctl_warn_of_plan(struct invocation *invocation, uint64_t job);

#endif
