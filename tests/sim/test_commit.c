/* Commit and recover, checked exhaustively. The real client/recovery/commit.c runs in coroutines, on a model of the
 * group, the input and the daemon. At every collective, every rank may die, before or after it has seen success, and
 * the collective may then succeed on any subset of the others. Every such history is tried, for jobs with
 * and without input, and for programs that check every call or only coord_commit. */
#include "client/base/error.h"
#include "client/reader/share.h"
#include "tests/support/check_main.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum {
    MOST = 8, /* workers in one history */
    RECORDS = 5,
    NONE = 0xff,
    STACK = 32 << 10,
    DEPTH = 256
};

static const struct scenario {
    int size, deaths;
    bool replaces, grows;
    bool no_input;           /* each rank picks its records by their numbers */
    bool checks_only_commit; /* the program takes no notice of a collective's failure */
} SCENARIOS[] = {
    {.size = 1, .deaths = 2, .replaces = true},
    {.size = 2, .deaths = 2, .replaces = true},
    {.size = 2, .deaths = 1, .grows = true},
    {.size = 3, .deaths = 2},
    {.size = 3, .deaths = 1, .replaces = true, .grows = true},
    {.size = 4, .deaths = 1, .replaces = true},
    {.size = 4, .deaths = 1},
    {.size = 2, .deaths = 2, .grows = true},
    {.size = 3, .deaths = 1, .checks_only_commit = true},
    {.size = 3, .deaths = 2, .no_input = true, .checks_only_commit = true},
    {.size = 2, .deaths = 2, .replaces = true, .no_input = true, .checks_only_commit = true},
};

struct state {
    uint8_t counts[RECORDS], steps, done;
};

/* A plan is a set of records for each rank, and a cursor the set that it has read. */
struct share {
    uint8_t own, read;
};

struct worker {
    coord_group group;
    const struct attachment_kind *commits_kind;
    void *commits;
    struct share share;
    enum {
        RUNNABLE,
        IN_COLLECTIVE,
        WAITING,
        LEFT,
        DEAD
    } phase;
    const struct collective *call;
    coord_status result;
    uint64_t commit;
    bool failed, regroups;
    bool holds; /* it has seen a commit or a recovery succeed */
    ucontext_t context;
};

static struct {
    struct scenario scenario;
    struct worker workers[MOST], *ranks[MOST], *running;
    int count, size, deaths;
    bool ended, grown;
    int safe_steps; /* some rank has seen the commit of this step succeed */
    int restored;   /* the step that this generation's recovery gave, or -1 */
} world;

static ucontext_t scheduler;
static char stacks[MOST][STACK];
static struct {
    int taken, of;
} choices[DEPTH];
static int depth, known;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    char history[4 * DEPTH] = "";
    for (int i = 0, at = 0; i < depth; i++)
        at += snprintf(history + at, sizeof history - at, " %d", choices[i].taken);
    ck_abort_msg("%s, after the choices%s", what, history);
}

static int choose(int of)
{
    require(depth < DEPTH, "the job does not end");
    if (depth == known)
        choices[known++].taken = 0;
    choices[depth].of = of;
    return choices[depth++].taken;
}

static bool next_history(void)
{
    while (known && ++choices[known - 1].taken == choices[known - 1].of)
        known--;
    depth = 0;
    return known;
}

static coord_status block(struct worker *worker, int phase)
{
    worker->phase = phase;
    swapcontext(&worker->context, &scheduler);
    return worker->result;
}

/* ---- What commit.c calls ---- */

coord_status worker_run(struct worker *worker, struct group_links *links, uint32_t generation,
                        const struct collective *call, enum worker_activity activity)
{
    (void)links, (void)generation, (void)activity;
    worker->call = call;
    return world.ended ? COORD_ERR_LOST : block(worker, IN_COLLECTIVE);
}

/* A worker learns of a failure from its own calls only, which is the latest that it can. */
coord_status worker_check(struct worker *worker, uint32_t generation)
{
    (void)generation;
    return worker->failed ? COORD_ERR_LOST : COORD_OK;
}

coord_status worker_fail(struct worker *worker, enum worker_activity activity, coord_status status,
                         struct group_links *waited_in)
{
    (void)activity, (void)waited_in;
    require(world.ended && status == COORD_ERR_LOST, coord_last_error());
    worker->failed = true;
    return status;
}

void queue_drain(coord_group *group)
{
    (void)group;
    ck_abort_msg("no collective was started");
}

coord_status group_recover(coord_group *group, uint64_t *final_commit)
{
    require(world.ended || group->worker->regroups, "a whole generation was given up");
    world.ended = true;
    coord_status status = block(group->worker, WAITING);
    group->worker->failed = false;
    for (int rank = 0; rank < world.size; rank++)
        if (world.ranks[rank]->phase == LEFT)
            *final_commit = world.ranks[rank]->commit;
    return status;
}

coord_status worker_note_commit(struct worker *worker, uint64_t number, bool regroup)
{
    worker->commit = number;
    worker->regroups = regroup;
    return regroup ? COORD_ERR_REGROUP : COORD_OK;
}

bool worker_votes_regroup(struct worker *worker)
{
    return world.scenario.grows && !world.grown && worker->group.rank == world.size - 1;
}

coord_status worker_attachment(struct worker *worker, const struct attachment_kind *kind, void *context,
                               void **attachment)
{
    worker->commits_kind = kind;
    *attachment = worker->commits = worker->commits ? worker->commits : kind->make(context);
    return COORD_OK;
}

coord_status share_of(coord_group *group, struct share **share)
{
    *share = world.scenario.no_input ? NULL : &group->worker->share;
    return COORD_OK;
}

const Wire__JobSpec *worker_spec(const struct worker *worker)
{
    static const Wire__JobSpec spec = WIRE__JOB_SPEC__INIT;
    (void)worker;
    return &spec;
}

size_t share_cursors_size(const struct share *share)
{
    return sizeof share->read;
}

coord_status share_save_cursors(struct share *share, void *cursors)
{
    *(uint8_t *)cursors = share->read;
    return COORD_OK;
}

coord_status share_digest(struct share *share, uint64_t *digest, uint64_t *content_digest, uint64_t *sample_digest)
{
    *digest = share->own;
    *content_digest = 0;
    *sample_digest = 0;
    return COORD_OK;
}

coord_status share_make_plan(struct share *share, const ProtobufCBinaryData *old, const ProtobufCBinaryData *cursors,
                             ProtobufCBinaryData *plan)
{
    (void)share;
    size_t size = world.running->group.size;
    unsigned unread = old->len ? 0 : ~0U;
    require(old->len == cursors->len, "the cursors are not those of the plan");
    for (size_t rank = 0; rank < old->len; rank++)
        unread |= old->data[rank] & ~cursors->data[rank];
    *plan = (ProtobufCBinaryData){size, calloc(size, 1)};
    for (size_t record = 0, next = 0; record < RECORDS; record++)
        if (unread >> record & 1)
            plan->data[next++ % size] |= 1 << record;
    return COORD_OK;
}

coord_status share_restore(struct share *share, const ProtobufCBinaryData *plan, const void *cursors)
{
    require(plan->len == (size_t)world.running->group.size, "the plan is for another generation");
    *share = (struct share){plan->data[world.running->group.rank], *(const uint8_t *)cursors};
    return COORD_OK;
}

coord_status share_rebalance(struct share *share, const void *cursors, ProtobufCBinaryData *plan)
{
    (void)share, (void)cursors, (void)plan;
    return COORD_OK;
}

coord_status share_adapt_checkpoint(struct share *share, ProtobufCBinaryData *plan, ProtobufCBinaryData *cursors,
                                    bool *fits)
{
    (void)share, (void)plan, (void)cursors;
    *fits = true;
    return COORD_OK;
}

/* ---- A worker's program ---- */

static uint8_t next_record(struct worker *worker, const struct state *state)
{
    if (world.scenario.no_input) {
        int record = worker->group.rank;
        for (int counted = 0; counted < RECORDS; counted++)
            record += state->counts[counted];
        return record < RECORDS ? record : NONE;
    }
    unsigned unread = worker->share.own & ~worker->share.read;
    worker->share.read |= unread & -unread;
    return unread ? __builtin_ctz(unread) : NONE;
}

static coord_status step(struct worker *worker, struct state *state)
{
    uint8_t records[MOST], own = next_record(worker, state);
    state->steps++;
    coord_status status = group_run(
        &worker->group, &(struct collective){.kind = COLLECTIVE_ALLGATHER, .in = &own, .out = records, .count = 1});
    worker->failed = status;
    state->done = true; /* so a state from after a failure, if it were ever restored, would end the job too early */
    for (int rank = 0; !status && rank < worker->group.size; rank++)
        if (records[rank] != NONE) {
            state->counts[records[rank]]++;
            state->done = false;
        }
    return status;
}

static void recover(struct worker *worker, struct state *state)
{
    require(!coord_recover(&worker->group, state, sizeof *state), "a recovery failed");
    require(state->steps >= world.safe_steps, "a commit that some rank had seen succeed was lost");
    require(state->done || world.restored < 0 || world.restored == state->steps, "ranks recovered different commits");
    world.restored = world.safe_steps = state->steps;
    worker->holds = true;
}

static void work(void)
{
    struct worker *worker = world.running;
    struct state state = {0};
    recover(worker, &state);
    while (!state.done) {
        coord_status status = step(worker, &state);
        if (!status || world.scenario.checks_only_commit)
            status = coord_commit(&worker->group, &state, sizeof state);
        if (!status || status == COORD_ERR_REGROUP)
            world.safe_steps = state.steps;
        if (status)
            recover(worker, &state);
    }
    for (int record = 0; record < RECORDS; record++)
        require(state.counts[record] == 1, "a record was lost or counted twice");
    block(worker, LEFT);
}

/* ---- The world ---- */

static struct worker *start_worker(void)
{
    require(world.count < MOST, "too many workers");
    struct worker *worker = &world.workers[world.count];
    worker->group.worker = worker;
    worker->group.job = &worker->group;
    getcontext(&worker->context);
    worker->context.uc_stack = (stack_t){.ss_sp = stacks[world.count++], .ss_size = STACK};
    makecontext(&worker->context, work, 0);
    return worker;
}

static void resume(struct worker *worker, coord_status result)
{
    worker->result = result;
    worker->phase = RUNNABLE;
    world.running = worker;
    swapcontext(&scheduler, &worker->context);
}

static void form_generation(void)
{
    int size = 0;
    bool any_holds = false;
    for (int rank = 0; rank < world.size; rank++) {
        struct worker *worker = world.ranks[rank];
        any_holds |= worker && worker->phase != DEAD && worker->holds;
        if (worker && worker->phase != DEAD)
            world.ranks[size++] = worker;
        else if (!worker || world.scenario.replaces)
            world.ranks[size++] = start_worker();
    }
    if (world.scenario.grows && !world.grown && world.ended) {
        world.ranks[size++] = start_worker();
        world.grown = true;
    }
    world.safe_steps *= any_holds; /* with no holder left, the job starts anew */
    world.size = size;
    world.ended = false;
    world.restored = -1;
    for (int rank = 0; rank < size; rank++) {
        world.ranks[rank]->group.rank = rank;
        world.ranks[rank]->group.size = size;
        world.ranks[rank]->group.layout = size;
    }
    for (int rank = 0; rank < size; rank++)
        resume(world.ranks[rank], COORD_OK);
}

/* Writes every rank's output: the result, or rubbish where the collective fails. */
static void deliver(unsigned succeeds)
{
    const struct collective *first = world.ranks[0]->call;
    uint64_t result[MOST];
    memset(result, 0xff, sizeof result);
    size_t size = first->kind == COLLECTIVE_ALLREDUCE   ? first->count * sizeof *result
                  : first->kind == COLLECTIVE_ALLGATHER ? first->count * world.size
                                                        : first->count;
    for (int rank = 0; rank < world.size; rank++) {
        const struct collective *call = world.ranks[rank]->call;
        require(call->kind == first->kind && call->count == first->count && call->root == first->root,
                "ranks made different calls");
        for (size_t i = 0; call->kind == COLLECTIVE_ALLREDUCE && i < call->count; i++)
            result[i] = ((uint64_t *)call->in)[i] < result[i] ? ((uint64_t *)call->in)[i] : result[i];
        if (call->kind == COLLECTIVE_ALLGATHER)
            memcpy((char *)result + rank * call->count, call->in, call->count);
        if (call->kind == COLLECTIVE_BROADCAST && rank == call->root)
            memcpy(result, call->out, size);
    }
    for (int rank = 0; size && rank < world.size; rank++) {
        const struct collective *call = world.ranks[rank]->call;
        if (succeeds >> rank & 1)
            memcpy(call->out, result, size);
        else if (call->kind != COLLECTIVE_BROADCAST || rank != call->root)
            memset(call->out, 0x5a, size);
    }
}

static void finish_collective(void)
{
    int size = world.size;
    bool mortal = world.deaths < world.scenario.deaths && (size > 1 || world.scenario.replaces);
    int fault = mortal ? choose(1 + (size << size)) : 0;
    int victim = fault ? (fault - 1) >> size : -1;
    unsigned succeeds = (unsigned)fault - 1;
    deliver(succeeds);
    world.deaths += fault != 0;
    world.ended = fault;
    for (int rank = 0; rank < size; rank++) {
        if (rank != victim || succeeds >> rank & 1)
            resume(world.ranks[rank], succeeds >> rank & 1 ? COORD_OK : COORD_ERR_LOST);
        if (rank == victim && world.ranks[rank]->phase != LEFT)
            world.ranks[rank]->phase = DEAD;
    }
}

static int count_in(unsigned phase)
{
    int count = 0;
    for (int rank = 0; rank < world.size; rank++)
        count += world.ranks[rank]->phase == phase;
    return count;
}

static void run_history(struct scenario scenario)
{
    memset(&world, 0, sizeof world);
    world.scenario = scenario;
    world.size = scenario.size;
    form_generation();
    while (!count_in(LEFT)) {
        if (count_in(IN_COLLECTIVE) == world.size)
            finish_collective();
        else if (!count_in(IN_COLLECTIVE))
            form_generation();
        else
            require(false, "ranks wait for each other");
    }
    for (int rank = 0; rank < world.size; rank++)
        if (world.ranks[rank]->phase == WAITING)
            resume(world.ranks[rank], COORD_END);
    require(count_in(LEFT) + count_in(DEAD) == world.size, "a survivor did not finish");
    for (int i = 0; i < world.count; i++)
        world.workers[i].commits_kind->free(world.workers[i].commits);
}

START_TEST(every_history_counts_each_record_once)
{
    int histories = 0;
    do {
        run_history(SCENARIOS[_i]);
        histories++;
    } while (next_history());
    ck_assert_int_gt(histories, 100);
}
END_TEST

Suite *suite(void)
{
    Suite *all = suite_create("commit protocol");
    TCase *histories = tcase_create("histories");
    tcase_add_loop_test(histories, every_history_counts_each_record_once, 0, sizeof SCENARIOS / sizeof *SCENARIOS);
    suite_add_tcase(all, histories);
    return all;
}
