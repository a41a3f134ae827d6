#include "daemon/core/job/budget.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    OWN_MEMORY = 32 << 20, /* the program, its libraries, SQLite's cache, and the request being served */
    SMALL = 256 << 10,     /* a charge up to this may use the reserve: enough for all that a short job holds */
    RESERVE_PART = 8,      /* of each budget and share, so that small jobs run while large ones are refused */
    HISTORY_PART = 4,      /* of each budget, that ended jobs may hold */
    ROW_DISK = 64,         /* a row's key, in the table and in its index */
    HALF_PAGE = 2048,      /* the most of SQLite's page that one row leaves unusable */
};

#define UNLIMITED (UINT64_MAX / 128)

static void replace_cost(struct cost *sum, struct cost old, struct cost new)
{
    sum->memory += new.memory - old.memory;
    sum->disk += new.disk - old.disk;
    sum->jobs += new.jobs - old.jobs;
    sum->workers += new.workers - old.workers;
    sum->connections += new.connections - old.connections;
}

void charge_set(struct charge *charge, struct cost cost)
{
    struct usage *own = &charge->account->used, *total = &charge->account->budget->total;
    replace_cost(charge->is_of_ended_job ? &own->ended : &own->open, charge->cost, cost);
    replace_cost(charge->is_of_ended_job ? &total->ended : &total->open, charge->cost, cost);
    charge->cost = cost;
}

void charge_clear(struct charge *charge)
{
    charge_set(charge, (struct cost){0});
}

struct cost charge_plus(const struct charge *charge, uint64_t memory, uint64_t disk)
{
    struct cost cost = charge->cost;
    cost.memory += memory;
    cost.disk += disk;
    return cost;
}

uint64_t record_disk(size_t size)
{
    return size + MIN(size, HALF_PAGE) + ROW_DISK;
}

/* ---- Use and limits ---- */

struct cost budget_use(const struct budget *budget)
{
    struct cost use = budget->total.open;
    use.memory += budget->total.ended.memory + OWN_MEMORY;
    use.disk += budget->total.ended.disk;
    return use;
}

static uint64_t or_unlimited(uint64_t setting)
{
    return setting ? MIN(setting, UNLIMITED) : UNLIMITED;
}

static struct cost total_limits(const struct budget *budget)
{
    const struct core_settings *settings = budget->settings;
    return (struct cost){.memory = or_unlimited(settings->memory_budget),
                         .disk = or_unlimited(settings->disk_budget),
                         .jobs = settings->max_open_jobs,
                         .connections = or_unlimited(settings->descriptors)};
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
    return limit > used ? limit - used : 0;
}

/* What shares, the reserve and the room for ended jobs are parts of. */
static struct cost limits_for_jobs(const struct budget *budget)
{
    struct cost limits = total_limits(budget);
    limits.memory = left_of(limits.memory, OWN_MEMORY);
    return limits;
}

struct cost account_use(const struct account *account)
{
    return *account->user ? account->used.open : budget_use(account->budget);
}

struct cost account_limits(const struct account *account)
{
    if (!*account->user)
        return total_limits(account->budget);
    struct cost total = limits_for_jobs(account->budget);
    uint64_t percent = account->budget->settings->user_share;
    return (struct cost){.memory = total.memory * percent / 100,
                         .disk = total.disk * percent / 100,
                         .jobs = howmany(total.jobs * percent, 100),
                         .connections = howmany(total.connections * percent, 100)};
}

uint64_t account_room(const struct account *account)
{
    return MIN(left_of(account_limits(account).memory, account_use(account).memory),
               left_of(total_limits(account->budget).memory, budget_use(account->budget).memory));
}

/* ---- Checks ---- */

/* One charge's growth in memory or on disk, against a total or a share. */
struct growth {
    const char *resource; /* "memory" or "disk" */
    uint64_t from, to;
    uint64_t used, limit;
};

static double in_mib(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

/* `user` is empty for a total. */
static bool growth_fits(struct growth growth, const char *user, char why[LIMIT_MESSAGE])
{
    uint64_t own = !*user && !strcmp(growth.resource, "memory") ? OWN_MEMORY : 0;
    uint64_t reserve = growth.to > SMALL ? left_of(growth.limit, own) / RESERVE_PART : 0;
    uint64_t more = left_of(growth.to, growth.from);
    if (more <= left_of(growth.limit - reserve, growth.used))
        return true;
    char limit[LIMIT_USER + 128];
    if (*user)
        snprintf(limit, sizeof limit, "user %s's share of the daemon's %s (user_share of %s_budget)", user,
                 growth.resource, growth.resource);
    else
        snprintf(limit, sizeof limit, "the daemon's %s budget (%s_budget)", growth.resource, growth.resource);
    snprintf(why, LIMIT_MESSAGE, "%s has no room for %" PRIu64 " KiB more: %.1f of %.1f MiB are in use%s", limit,
             howmany(more, 1024), in_mib(growth.used), in_mib(growth.limit),
             reserve ? ", and the last eighth is kept for small jobs" : "");
    return false;
}

static bool bytes_fit(struct cost from, struct cost to, struct cost used, struct cost limits, const char *user,
                      char why[LIMIT_MESSAGE])
{
    return growth_fits((struct growth){"memory", from.memory, to.memory, used.memory, limits.memory}, user, why) &&
           growth_fits((struct growth){"disk", from.disk, to.disk, used.disk, limits.disk}, user, why);
}

static bool fits_share(const struct charge *charge, struct cost cost, char why[LIMIT_MESSAGE])
{
    const struct account *account = charge->account;
    struct cost used = account_use(account), limits = account_limits(account);
    if (cost.jobs > charge->cost.jobs && used.jobs >= limits.jobs)
        snprintf(why, LIMIT_MESSAGE, "user %s is at their share of %" PRIu64 " open jobs (user_share of max_open_jobs)",
                 account->user, limits.jobs);
    else if (cost.connections > charge->cost.connections && used.connections >= limits.connections)
        snprintf(why, LIMIT_MESSAGE,
                 "user %s is at their share of %" PRIu64 " connections (user_share of the daemon's descriptors)",
                 account->user, limits.connections);
    else
        return bytes_fit(charge->cost, cost, used, limits, account->user, why);
    return false;
}

static bool fits_total(const struct charge *charge, struct cost cost, char why[LIMIT_MESSAGE])
{
    const struct budget *budget = charge->account->budget;
    struct cost used = budget_use(budget), limits = total_limits(budget);
    if (cost.jobs > charge->cost.jobs && used.jobs >= limits.jobs) {
        snprintf(why, LIMIT_MESSAGE, "the daemon is at its limit of %" PRIu64 " open jobs (max_open_jobs)",
                 limits.jobs);
        return false;
    }
    return bytes_fit(charge->cost, cost, used, limits, "", why);
}

/* Other programs may have filled the file system, however little of the budget is in use. */
static bool fits_file_system(const struct charge *charge, struct cost cost, char why[LIMIT_MESSAGE])
{
    const struct core_io *io = charge->account->budget->io;
    if (cost.disk <= charge->cost.disk || cost.disk - charge->cost.disk <= io->room(io->context))
        return true;
    snprintf(why, LIMIT_MESSAGE, "the daemon's disk is full (state_dir), and what is left is kept for jobs to end");
    return false;
}

bool budget_disk_is_full(const struct budget *budget)
{
    return budget->io->room(budget->io->context) < SMALL;
}

bool charge_fits(const struct charge *charge, struct cost cost, char why[LIMIT_MESSAGE])
{
    bool has_share = *charge->account->user;
    return (!has_share || fits_share(charge, cost, why)) && fits_total(charge, cost, why) &&
           fits_file_system(charge, cost, why);
}

/* ---- Ended jobs ---- */

/* Ended jobs are limited in number, memory and disk. Finds the first of those limits that all of them together exceed,
 * and returns how much this account's ended jobs count towards it; 0 if none is exceeded. */
static uint64_t part_in_excess(const struct account *account)
{
    const struct budget *budget = account->budget;
    struct cost ended = budget->total.ended, limits = limits_for_jobs(budget);
    if (ended.jobs > budget->settings->max_ended_jobs)
        return account->used.ended.jobs;
    if (ended.memory > limits.memory / HISTORY_PART)
        return account->used.ended.memory;
    return ended.disk > limits.disk / HISTORY_PART ? account->used.ended.disk : 0;
}

const struct account *budget_find_excess_history(const struct budget *budget)
{
    const struct account *largest = budget->accounts;
    if (!largest)
        return NULL;
    for (const struct account *account = largest->hh.next; account; account = account->hh.next)
        if (part_in_excess(account) > part_in_excess(largest))
            largest = account;
    return part_in_excess(largest) ? largest : NULL;
}
