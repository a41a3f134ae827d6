/* What each user holds of the daemon, and whether there is room for more.
 *
 * Whatever holds memory or disk (a job, a seat, a job's shared state, a file list, a connection) has a charge on its
 * owner's account. Growth that a request asks for is checked with charge_fits first. What must not fail, such as
 * loading or ending a job, sets its charge unchecked. */
#ifndef DAEMON_CORE_JOB_BUDGET_H
#define DAEMON_CORE_JOB_BUDGET_H

#include "daemon/core/job/shell.h"
#include "proto/limits.h"

#include <uthash.h>

struct cost {
    uint64_t memory, disk; /* bytes */
    uint64_t jobs, workers, connections;
};

/* Ended jobs are apart: they count towards the totals but not towards a share, and they give way by themselves. */
struct usage {
    struct cost open, ended;
};

struct budget {
    const struct core_settings *settings;
    const struct core_io *io;
    struct usage total;
    struct account *accounts; /* by user */
};

struct account {
    struct budget *budget;
    char user[LIMIT_USER + 1]; /* empty for the cluster, which only the totals bound */
    struct usage used;
    uint32_t running_tasks, spare_connections;
    UT_hash_handle hh;
};

struct charge {
    struct account *account;
    bool is_of_ended_job;
    struct cost cost;
};

/* Whether the charge may become `cost`. If not, `why` names the budget and its setting. */
bool charge_fits(const struct charge *charge, struct cost cost, char why[LIMIT_MESSAGE]);

void charge_set(struct charge *charge, struct cost cost);
void charge_clear(struct charge *charge);

/* The charge's cost with so many bytes more. */
struct cost charge_plus(const struct charge *charge, uint64_t memory, uint64_t disk);

/* The most that a record of this size takes on disk. */
uint64_t record_disk(size_t size);

/* What counts against the totals. */
struct cost budget_use(const struct budget *budget);

/* Whether the state's file system has no room for even a small job. */
bool budget_disk_is_full(const struct budget *budget);

/* What counts against the limits of an account, and those limits. The cluster's are the totals. */
struct cost account_use(const struct account *account);
struct cost account_limits(const struct account *account);

/* How much more memory the account could take. */
uint64_t account_room(const struct account *account);

/* If ended jobs are past one of their limits, the account whose ended jobs hold the most of it; else NULL. */
const struct account *budget_find_excess_history(const struct budget *budget);

#endif
