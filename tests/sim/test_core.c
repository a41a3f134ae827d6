/* The daemon's real core among model workers: random joins, deaths, freezes, delays, cancellations and restarts, with
 * the invariants checked at every message. SIM_SEED=N replays one run, with the daemon's log. */
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "tests/sim/disk.h"
#include "tests/support/check_main.h"

#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

enum {
    SEEDS = 3000,
    WORKERS = 24,
    JOBS = WORKERS + 1, /* only a worker makes one */
    NAMES = 2,
    RANKS = 6,
    GENERATIONS = 64,
    COMMITS = 8, /* a job's work */
    STEP_MS = 50,
    HEARTBEAT_MS = 200,
    DEAD_MS = 2000,
    PATIENCE_MS = 4000,
    TROUBLE_MS = 5000, /* how long faults go on */
    CALM_MS = 30000,   /* after which everything must have ended */
};

struct letter {
    void *message;
    struct letter *prev, *next;
};

struct worker {
    enum {
        UNBORN,
        WAITING,
        RUNNING,
        LEAVING,
        GONE
    } phase;
    uint8_t token[TOKEN_SIZE];
    int name, asked, rank;
    uint64_t job;
    uint32_t generation;
    Wire__Cause ended;
    bool blameless, was_reset, linking, done;
    core_time deadline, frozen_until, next_beat;
    struct core_client *client;
    struct letter *outgoing, *incoming;
};

/* What workers have been told of a job. */
struct job {
    struct {
        uint32_t size;
        uint8_t secret[SECRET_SIZE];
        struct worker *ranks[RANKS];
    } generations[GENERATIONS];
    int name;
    uint32_t newest, last_at_work; /* generations */
    uint64_t commit;
    bool known, finished;
    char *outcome;
};

static struct {
    unsigned seed, random;
    core_time now;
    struct disk *disk;
    struct core *core; /* NULL while the daemon is down */
    Wire__JobSpec specs[NAMES];
    struct worker workers[WORKERS];
    struct job jobs[JOBS];
    int born;
    bool troubled; /* whether this run has faults at all */
} sim;

static struct {
    int succeeded, failed, recovered;
} totals;

static bool verbose;

#define REQUIRE(holds) \
    ((holds) ? (void)0 : (void)ck_abort_msg("seed %u, at %lld ms: %s", sim.seed, (long long)sim.now, #holds))

static unsigned draw(unsigned below)
{
    return rand_r(&sim.random) / 16 % below;
}

static void post(struct letter **queue, const void *message)
{
    struct letter *letter = calloc(1, sizeof *letter);
    letter->message = frame_copy(message);
    DL_APPEND(*queue, letter);
}

static void *take(struct letter **queue)
{
    struct letter *letter = *queue;
    void *message = letter->message;
    DL_DELETE(*queue, letter);
    free(letter);
    return message;
}

/* ---- The daemon's shell ---- */

static void send_reply(void *connection, const Wire__Reply *reply)
{
    struct worker *worker = connection;
    REQUIRE(worker->client);
    post(&worker->incoming, reply);
}

static void write_log(void *context, int priority, uint64_t job, const char *name, int rank, const char *text)
{
    (void)context, (void)priority, (void)name, (void)rank;
    if (verbose)
        printf("%6lld job %llu: %s\n", (long long)sim.now, (unsigned long long)job, text);
}

static void fill_random(void *context, void *bytes, size_t size)
{
    (void)context;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = draw(256);
}

static void start_daemon(void)
{
    static const Wire__DaemonStatus status = WIRE__DAEMON_STATUS__INIT;
    struct core_settings settings = {HEARTBEAT_MS, DEAD_MS / 2, DEAD_MS, 100, 100, "network", &status};
    struct core_io io = disk_io(sim.disk);
    io.log = write_log;
    io.random = fill_random;
    write_log(NULL, 0, 0, "", -1, "the daemon starts");
    sim.core = core_new(&settings, &io, sim.now);
    REQUIRE(sim.core);
}

static void hang_up(struct worker *worker)
{
    if (sim.core && worker->client)
        core_disconnect(sim.core, worker->client, sim.now);
    worker->client = NULL;
    while (worker->outgoing)
        frame_free(take(&worker->outgoing));
    while (worker->incoming)
        frame_free(take(&worker->incoming));
}

static void crash_daemon(void)
{
    write_log(NULL, 0, 0, "", -1, "the daemon crashes");
    core_free(sim.core);
    sim.core = NULL;
    disk_crash(sim.disk);
    for (int i = 0; i < sim.born; i++)
        hang_up(&sim.workers[i]);
}

static void check_summary(void *connection, const Wire__Reply *reply)
{
    int *open = connection;
    for (size_t i = 0; reply->body_case == WIRE__REPLY__BODY_STATUS && i < reply->status->n_jobs; i++) {
        const Wire__JobStatus *status = reply->status->jobs[i];
        struct job *job = &sim.jobs[status->id];
        char outcome[LIMIT_MESSAGE + 32];
        snprintf(outcome, sizeof outcome, "%s: %s", status->state, status->cause ? status->cause->message : "");
        REQUIRE(!job->outcome || !strcmp(job->outcome, outcome));
        REQUIRE(status->generation >= job->newest && status->joined <= status->size);
        REQUIRE(strcmp(status->state, "succeeded") != 0 || job->finished);
        REQUIRE(strcmp(status->state, "failed") != 0 || (status->cause && sim.troubled));
        if (status->ended && !job->outcome)
            job->outcome = strdup(outcome);
        *open += !status->ended;
    }
}

/* An operator's visit, on state that is on disk. Returns the number of open jobs. */
static int inspect(void)
{
    int open = 0;
    struct core_client *client = core_connect(sim.core, CORE_VW, check_summary, &open);
    Wire__StatusRequest all = WIRE__STATUS_REQUEST__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = 1;
    request.body_case = WIRE__REQUEST__BODY_STATUS;
    request.status = &all;
    core_request(sim.core, client, &request, sim.now);
    all.id = draw(4) + 1;
    core_request(sim.core, client, &request, sim.now);
    core_disconnect(sim.core, client, sim.now);
    return open;
}

/* ---- Workers ---- */

#define POST(worker, KIND, field, body) \
    post(&(worker)->outgoing, &(Wire__Request){PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor), .id = 1, \
                                               .body_case = WIRE__REQUEST__BODY_##KIND, .field = (body)})

static void post_standing(struct worker *worker)
{
    Wire__JobSpec *spec = &sim.specs[worker->name];
    Wire__JobRef job = {PROTOBUF_C_MESSAGE_INIT(&wire__job_ref__descriptor), worker->job, spec->name};
    Wire__Identity identity = WIRE__IDENTITY__INIT;
    identity.token = (ProtobufCBinaryData){TOKEN_SIZE, worker->token};
    identity.host = identity.domain = (char *[]){"a", "b", "c"}[worker->token[0] % 3];
    identity.pid = worker->token[0];
    Wire__Endpoint endpoint = {PROTOBUF_C_MESSAGE_INIT(&wire__endpoint__descriptor), "192.0.2.1", 1, "socket"};
    Wire__Join join = WIRE__JOIN__INIT;
    join.job = &job;
    join.identity = &identity;
    join.rank = worker->asked;
    join.size = spec->size;
    join.spec = spec;
    join.generation = worker->generation;
    join.endpoint = worker->phase == WAITING ? &endpoint : NULL;
    join.timeout_ms = worker->deadline > sim.now ? worker->deadline - sim.now : 0;
    join.cause = worker->ended.code ? &worker->ended : NULL;
    join.commit = worker->generation ? sim.jobs[worker->job].commit : 0;
    if (!worker->client)
        return;
    POST(worker, JOIN, join, &join);
    Wire__Leave leave = WIRE__LEAVE__INIT;
    leave.cause = worker->done ? NULL : &worker->ended;
    leave.committed = true;
    leave.commit = join.commit;
    if (worker->phase == LEAVING)
        POST(worker, LEAVE, leave, &leave);
}

static void end_generation(struct worker *worker, uint32_t code, int rank)
{
    bool recovers = code == CODE_REGROUP || sim.specs[worker->name].on_failure != WIRE__POLICY__POLICY_FAIL;
    worker->ended = (Wire__Cause){PROTOBUF_C_MESSAGE_INIT(&wire__cause__descriptor), code, "trouble", rank};
    worker->phase = recovers ? WAITING : LEAVING;
    worker->deadline = sim.now + PATIENCE_MS;
    post_standing(worker);
}

static void finish(struct worker *worker)
{
    sim.jobs[worker->job].finished = worker->done = true;
    worker->phase = LEAVING;
    post_standing(worker);
}

static void end_worker(struct worker *worker)
{
    worker->phase = GONE;
    hang_up(worker);
}

static void take_place(struct worker *worker, uint32_t number, const Wire__Placement *placement)
{
    const Wire__JobSpec *spec = &sim.specs[worker->name];
    struct job *job = &sim.jobs[worker->job];
    REQUIRE(number < GENERATIONS && placement->rank < placement->size && placement->secret.len == SECRET_SIZE);
    REQUIRE(placement->size >= spec->min_size && placement->size <= (spec->max_size ? spec->max_size : spec->size));
    /* Nobody comes back from the dead, though a sleeper may wake to old news. */
    REQUIRE(!worker->generation || worker->generation >= job->last_at_work || number < job->last_at_work);
    if (spec->on_failure != WIRE__POLICY__POLICY_SHRINK)
        REQUIRE(placement->size >= spec->size && (!worker->generation || (int)placement->rank == worker->rank));
    if (number == 1 && worker->asked >= 0)
        REQUIRE((int)placement->rank == worker->asked);
    __typeof__(*job->generations) *generation = &job->generations[number];
    REQUIRE(!generation->ranks[placement->rank]);
    REQUIRE(!generation->size ||
            (generation->size == placement->size && !memcmp(generation->secret, placement->secret.data, SECRET_SIZE)));
    REQUIRE(memcmp(generation[-1].secret, placement->secret.data, SECRET_SIZE) != 0);
    generation->size = placement->size;
    generation->ranks[placement->rank] = worker;
    memcpy(generation->secret, placement->secret.data, SECRET_SIZE);
    job->newest = number > job->newest ? number : job->newest;
    worker->generation = number;
    worker->rank = (int)placement->rank;
    worker->phase = RUNNING;
    worker->ended.code = 0;
}

static void receive(struct worker *worker, const Wire__Reply *reply)
{
    const Wire__Standing *standing = reply->body_case == WIRE__REPLY__BODY_STANDING ? reply->standing : NULL;
    const Wire__Cause *cause = standing ? standing->cause : reply->error;
    if (standing && !worker->job) {
        REQUIRE(standing->job < JOBS);
        struct job *job = &sim.jobs[worker->job = standing->job];
        REQUIRE(!job->known || job->name == worker->name);
        job->known = true;
        job->name = worker->name;
    }
    REQUIRE(!standing || standing->job == worker->job);
    if (standing && cause && worker->blameless && standing->generation == worker->generation)
        REQUIRE(cause->code != CODE_LOST || cause->rank != worker->rank || !worker->generation);
    if (reply->error || (standing && standing->over) || (worker->phase == LEAVING && !reply->body_case))
        end_worker(worker);
    else if (!standing)
        return;
    else if (standing->placement && worker->phase == WAITING && standing->generation > worker->generation)
        take_place(worker, standing->generation, standing->placement);
    else if (standing->finished && worker->phase == WAITING && worker->generation)
        finish(worker);
    else if (worker->phase == RUNNING && cause && standing->generation == worker->generation)
        end_generation(worker, cause->code, cause->rank);
    else if (worker->phase == RUNNING && standing->regroup)
        end_generation(worker, CODE_REGROUP, -1);
}

/* Commits if all its peers are at work, or notices one that has died. */
static void compute(struct worker *worker)
{
    struct job *job = &sim.jobs[worker->job];
    bool whole = true;
    worker->linking = false;
    for (uint32_t rank = 0; rank < job->generations[worker->generation].size; rank++) {
        const struct worker *peer = job->generations[worker->generation].ranks[rank];
        if (peer && peer->phase == GONE && !peer->done && !peer->blameless && !draw(3)) {
            end_generation(worker, CODE_LOST, (int)rank);
            return;
        }
        worker->linking |= !peer; /* and only the daemon can say whether that one will ever come */
        whole &=
            peer && peer->phase == RUNNING && peer->generation == worker->generation && peer->frozen_until <= sim.now;
    }
    /* Only one side of a partition goes on. A closed connection, though, cannot be told from a death. */
    REQUIRE(!whole || worker->generation == job->newest || worker->was_reset);
    job->last_at_work = whole ? worker->generation : job->last_at_work;
    job->commit += whole && !worker->rank && job->commit < COMMITS && !draw(6);
    if (job->commit == COMMITS && (whole || job->finished))
        finish(worker);
}

static void act(struct worker *worker)
{
    if (!worker->client && sim.core && !draw(2)) {
        worker->client = core_connect(sim.core, CORE_NATIVE, send_reply, worker);
        POST(worker, HELLO, hello, (&(Wire__Hello){PROTOBUF_C_MESSAGE_INIT(&wire__hello__descriptor), 1}));
        post_standing(worker);
    }
    while (worker->incoming && draw(4)) {
        Wire__Reply *reply = take(&worker->incoming);
        receive(worker, reply);
        frame_free(reply);
    }
    if (worker->phase == RUNNING)
        compute(worker);
    if (worker->client && worker->phase != LEAVING && sim.now >= worker->next_beat) {
        Wire__Heartbeat heartbeat = WIRE__HEARTBEAT__INIT;
        heartbeat.generation = worker->generation;
        heartbeat.groups = &(Wire__Progress *){&(Wire__Progress)WIRE__PROGRESS__INIT};
        heartbeat.n_groups = !worker->linking;
        post(&worker->outgoing, &(Wire__Request){PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor),
                                                 .body_case = WIRE__REQUEST__BODY_HEARTBEAT, .heartbeat = &heartbeat});
        worker->next_beat = sim.now + HEARTBEAT_MS;
    }
}

static void spawn(int name, int asked)
{
    if (sim.born == WORKERS)
        return;
    struct worker *worker = &sim.workers[sim.born++];
    *worker = (struct worker){.phase = WAITING, .token = {sim.born}, .name = name, .asked = asked, .blameless = true};
    worker->deadline = sim.now + PATIENCE_MS;
}

/* ---- The run ---- */

static void make_trouble(void)
{
    struct worker *worker = &sim.workers[draw(sim.born)];
    unsigned event = draw(100);
    if (event < 5 && worker->phase != GONE) {
        worker->blameless = false;
        if (verbose)
            printf("%6lld pid %d: trouble %u\n", (long long)sim.now, worker->token[0], event);
    }
    if (event < 3 && worker->phase != GONE) {
        end_worker(worker);
        if (draw(4))
            spawn(worker->name, draw(2) ? worker->asked : -1);
    } else if (event == 3) {
        worker->frozen_until = sim.now + draw(2 * DEAD_MS);
    } else if (event == 4) {
        worker->was_reset = true;
        hang_up(worker);
    } else if (event == 5) {
        spawn((int)draw(NAMES), (int)draw(RANKS) - 1);
    } else if (event == 6 && worker->client && worker->job && !draw(8)) {
        Wire__JobRef job = {PROTOBUF_C_MESSAGE_INIT(&wire__job_ref__descriptor), worker->job, ""};
        POST(worker, CANCEL, cancel, (&(Wire__Cancel){PROTOBUF_C_MESSAGE_INIT(&wire__cancel__descriptor), &job, ""}));
    }
}

static void step(bool trouble)
{
    sim.now += STEP_MS;
    if (!sim.core && !draw(8))
        start_daemon();
    if (trouble)
        make_trouble();
    for (int i = 0; sim.core && i < sim.born; i++)
        for (struct worker *worker = &sim.workers[i]; worker->outgoing && draw(4);) {
            Wire__Request *request = take(&worker->outgoing);
            REQUIRE(core_request(sim.core, worker->client, request, sim.now));
            frame_free(request);
        }
    if (sim.core)
        core_tick(sim.core, sim.now);
    if (sim.core && trouble && !draw(50))
        crash_daemon();
    disk_flush(sim.disk);
    if (sim.core && !draw(4))
        inspect();
    for (int i = 0; i < sim.born; i++)
        if (sim.workers[i].phase != GONE && sim.workers[i].frozen_until <= sim.now)
            act(&sim.workers[i]);
}

static bool is_over(void)
{
    for (int i = 0; i < sim.born; i++)
        if (sim.workers[i].phase != GONE)
            return false;
    if (!sim.core)
        return false;
    disk_flush(sim.disk);
    return !inspect();
}

static void run(unsigned seed)
{
    memset(&sim, 0, sizeof sim);
    sim.seed = sim.random = seed;
    sim.troubled = seed % 10;
    sim.disk = disk_new();
    for (int name = 0; name < NAMES; name++) {
        Wire__JobSpec *spec = &sim.specs[name];
        wire__job_spec__init(spec);
        spec->name = name ? "second" : "first";
        spec->size = 1 + draw(4);
        spec->on_failure = draw(3);
        spec->max_restarts = draw(5);
        spec->min_size = 1 + draw(spec->size) / 2;
        spec->max_size = draw(3) ? 0 : spec->size + draw(3);
        for (int rank = 0; rank < (int)spec->size; rank++)
            spawn(name, seed & 1 ? rank : -1);
    }
    while (!is_over()) {
        REQUIRE(sim.now < TROUBLE_MS + CALM_MS);
        step(sim.troubled && sim.now < TROUBLE_MS);
    }
    crash_daemon();
    start_daemon();
    REQUIRE(!inspect());
    for (struct job *job = sim.jobs; job < sim.jobs + JOBS; job++) {
        REQUIRE(!job->known || job->outcome);
        bool succeeded = job->outcome && !strcmp(job->outcome, "succeeded: ");
        totals.succeeded += succeeded;
        totals.recovered += succeeded && job->newest > 1;
        totals.failed += job->outcome && !succeeded;
        free(job->outcome);
    }
    core_free(sim.core);
    disk_free(sim.disk);
}

START_TEST(invariants_hold_under_every_seed)
{
    const char *only = getenv("SIM_SEED");
    if ((verbose = only)) {
        setlinebuf(stdout);
        run(strtoul(only, NULL, 10));
        return;
    }
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        _mark_point("seed", (int)seed); /* so that a crash names its seed too */
        run(seed);
    }
    ck_assert_int_gt(totals.succeeded, SEEDS / 2);
    ck_assert_int_gt(totals.recovered, SEEDS / 10);
    ck_assert_int_gt(totals.failed, SEEDS / 10);
}
END_TEST

Suite *suite(void)
{
    Suite *all = suite_create("core simulation");
    TCase *seeds = tcase_create("seeds");
    tcase_add_test(seeds, invariants_hold_under_every_seed);
    suite_add_tcase(all, seeds);
    return all;
}
