/* What input.c, which serves requests, and planning.c, which makes and keeps plans, both know of an input. */
#ifndef DAEMON_CORE_PLAN_INPUT_STATE_H
#define DAEMON_CORE_PLAN_INPUT_STATE_H

#include "daemon/core/job/job.h"
#include "daemon/core/plan/plan.h"

struct plan {
    struct roster roster; /* of size 0 while there is no plan */
    uint64_t work;        /* a digest of the unread spans that it shares out */
    bool failed;
    struct spans spans;
    Wire__InputStatus status;
    char warning[LIMIT_MESSAGE]; /* or why it failed */
};

struct input {
    struct charge charge;
    struct files files;
    uint64_t files_disk;
    struct plan in_force, unstored;
    struct core_task *task;    /* the one plan that is being made or stored; NULL if none is */
    struct postponed *waiting; /* the requests to serve again after that */
};

/* A request, and the job or dry run that it is about. */
struct plan_query {
    struct core *core;
    struct core_client *client;
    const Wire__Request *request;
    struct job *job; /* NULL in a dry run */
    struct input *input;
    const Wire__InputSpec *spec;
    uint32_t size;
};

/* Without a request. */
struct plan_query job_query(struct job *job);

/* What the input would cost with one more page of files. */
struct cost input_cost_with(const struct plan_query *query, const Wire__FilePage *page);
void input_update_charge(const struct plan_query *query);

/* Takes the next stored page of the job's plan. False if it is damaged. */
bool plan_load_page(struct job *job, const Wire__Plan *stored);

/* The plan that a request asks about. NULL if it has refused the request, or postponed it until the plan is made. */
const struct plan *plan_find(const struct plan_query *query, struct spans unread, bool preview);

#endif
