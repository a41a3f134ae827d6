/* The commands' questions about a job's input. */
#ifndef CLIENT_COORDCTL_ENQUIRY_H
#define CLIENT_COORDCTL_ENQUIRY_H

#include "client/coordctl/coordctl.h"
#include "client/input/catalog.h"

/* ctl_call as a daemon_call. */
static inline coord_status ctl_call_any(void *invocation, const Wire__Request *request, Wire__Reply **reply)
{
    return ctl_call(invocation, request, WIRE__REPLY__BODY__NOT_SET, reply);
}

/* An enquiry over the invocation's session, which borrows the job's name. A reference to no job is the dry run. */
static inline struct enquiry ctl_enquiry(struct invocation *invocation, const Wire__JobRef *job)
{
    struct enquiry enquiry = {ctl_call_any, invocation, WIRE__INPUT_REQUEST__INIT};
    enquiry.subject.job = job->id;
    enquiry.subject.name = job->name;
    return enquiry;
}

#endif
