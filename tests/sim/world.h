/* All that exists in one run of the simulation: the clock, the random numbers, the daemon, the jobs and the workers. */
#ifndef TESTS_SIM_WORLD_H
#define TESTS_SIM_WORLD_H

#include "tests/sim/launcher.h"
#include "tests/sim/seen.h"
#include "tests/sim/worker.h"

#include <sys/param.h>

enum {
    HOSTS = 4,
    DAEMON_HOST = HOSTS,
    SCENARIOS = 2,
    WORKERS = 40,
    JOBS = WORKERS + SCENARIOS, /* only a worker or a launcher makes one */
    GENERATIONS = 32,
    KEYS = 8, /* in the table of ids */

    STEP_MS = 50,
    HEARTBEAT_MS = 200,
    DEAD_MS = 2000,
    LINK_SILENCE_MS = 2 * DEAD_MS,
    TIMEOUT_MS = 8000,       /* COORD_TIMEOUT */
    JOIN_TIMEOUT_MS = 14000, /* COORD_JOIN_TIMEOUT */
    RUN_MS = 200000,         /* by when everything must have ended */
};

/* What a user's program does besides reducing. */
struct program {
    bool commits;
    bool checks_only_commits;
    bool splits, shares, plays_rounds;
    bool exits_without_leaving; /* after an error */
    core_time step_ms;          /* the longest that a step computes */
    core_time epilogue_ms;      /* how long it goes on after leaving */
};

/* A job as its user starts it. */
struct scenario {
    Wire__JobSpec spec;
    Wire__InputSpec input;
    struct program program;
    bool launched, gives_ranks, replaces_workers;
    struct launcher launcher;
    struct commit checkpoint;
    bool has_checkpoint;
    int replacements, faults;
    bool must_compute_on; /* the daemon lost its state when the job had no more need of it */
    struct sim_job *job;  /* the first of its name; workers that come too late make others */
    const char *excuse;   /* why it may fail although its policy covers the workers that it has lost */
};

struct sim_generation {
    uint32_t size;
    uint8_t secret[SECRET_SIZE];
    struct place places[RANKS];
    int winner; /* of the election, plus 1 */
};

/* What clients have been told of one of the daemon's jobs, and what its workers have really done. */
struct sim_job {
    uint64_t id, created_ms;
    struct scenario *scenario;
    struct sim_generation *generations[GENERATIONS];
    uint32_t newest, last_at_work; /* generations */
    uint32_t key_ids[KEYS];        /* plus 1 */
    uint64_t commit;               /* the newest that any worker has seen succeed */
    bool work_done;
    int link_faults;
    char *state, *cause; /* once it has ended */
};

struct world {
    unsigned seed, random;
    core_time now;
    bool verbose;

    struct disk *disk;
    core_time state_lost_at; /* 0 if the daemon has kept its state */
    struct core *core;       /* NULL while the daemon is down */
    core_time next_tick, daemon_returns, store_fails_until;
    core_time crash_in_turn; /* the length of an outage that starts before this turn's changes are on disk */
    struct core_task *task;  /* one runs at a time */
    core_time task_ends;
    bool had_outage;
    int open_jobs; /* at the last look */
    bool drained[HOSTS];

    struct connection *connections;
    core_time blocked_until[HOSTS + 1][HOSTS + 1]; /* from, to */
    bool was_parted[HOSTS][HOSTS];
    int partitions;

    struct scenario scenarios[SCENARIOS];
    struct sim_job jobs[JOBS];
    struct sim_worker workers[WORKERS];
    int scenario_count, job_count, worker_count;
};

extern struct world world;

#define EACH_WORKER(worker) \
    for (struct sim_worker * (worker) = world.workers; (worker) < world.workers + world.worker_count; (worker)++)

/* Fails the test, and names the seed. */
void violation(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
#define REQUIRE(holds) ((holds) ? (void)0 : violation("%s:%d: %s", __FILE__, __LINE__, #holds))

/* A line of the log that SIM_SEED shows. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

unsigned draw(unsigned below);
bool one_in(unsigned cases);

char *host_name(int host);

/* Finds the job, or adds it. */
struct sim_job *sim_job_note(uint64_t id, uint64_t created_ms, struct scenario *scenario);
bool sim_job_is_forgotten(const struct sim_job *job);

#endif
