/* The plan in force is stored, and changes only when a later generation has other workers. Previews and plans for
 * unread input are not stored: they follow from the request, so the last one is merely kept for its further pages.
 *
 * A small plan is made at once. A large one is a task, of which an input has one at a time:
 *
 *     queued    the shell takes it           running
 *     running   the shell gives it back      made
 *     made      its last page is stored      the input's plan; the requests that waited are served again
 *
 * A task that is no longer wanted is abandoned, and its plan thrown away. */
#include "daemon/core/plan/planning.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/postponed.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/task.h"
#include "daemon/core/plan/input_state.h"
#include "daemon/core/plan/spec.h"
#include "proto/base/text.h"
#include "proto/codes.h"

#include <sys/param.h>
#include <syslog.h>
#include <utlist.h>

enum {
    TASKS_OF_ONE_USER = 4 /* that run at once, so that one long plan holds up no other, and many take few cores */
};

enum task_state {
    TASK_QUEUED,
    TASK_RUNNING,
    TASK_MADE
};

/* While it runs, its thread alone writes `plan`, and nobody changes the roster or the input's files. */
struct core_task {
    struct core *core;
    struct input *input;
    struct job *job; /* NULL in a dry run */
    enum task_state state;
    bool is_for_force;   /* its plan is to be stored and put in force */
    bool outlives_input; /* input_free has left the input to it */
    atomic_bool abandoned;
    struct spans unread; /* empty to plan everything */
    struct plan plan;
    size_t stored_spans;
    struct core_task *prev, *next;
};

struct plan_query job_query(struct job *job)
{
    uint32_t size = job->generation ? job->size : job->spec->size;
    return (struct plan_query){
        .core = job->core, .job = job, .input = job->input, .spec = job->spec->input, .size = size};
}

/* ---- Costs ---- */

static struct plan_extent extent_of(const struct plan_query *query)
{
    const struct files *files = &query->input->files;
    struct plan_extent extent = {.pieces = files->count, .placements = files->placements, .bytes = files->bytes};
    if (query->spec) {
        uint64_t size = query->job ? MAX(query->job->spec->size, query->job->spec->max_size) : query->size;
        extent.splits = size * tasks_of(query->spec);
        extent.shuffles = query->spec->shuffle;
    }
    return extent;
}

/* A list pays for its plans in advance, so that a job which has been accepted can always form and recover. */
static struct cost input_cost(const struct plan_query *query, struct plan_extent extent)
{
    struct cost cost = plan_cost(extent);
    cost.memory += query->input->files.memory;
    cost.disk = query->job ? cost.disk + query->input->files_disk : 0;
    return cost;
}

struct cost input_cost_with(const struct plan_query *query, const Wire__FilePage *page)
{
    struct plan_extent extent = extent_of(query);
    extent.pieces += page->n_pieces;
    for (size_t i = 0; i < page->n_pieces; i++) {
        extent.placements += page->pieces[i]->n_hosts;
        extent.bytes += page->pieces[i]->length;
    }
    struct cost cost = input_cost(query, extent);
    cost.memory += files_page_memory(&query->input->files, page);
    if (query->job)
        cost.disk += record_disk(protobuf_c_message_get_packed_size(&page->base));
    return cost;
}

void input_update_charge(const struct plan_query *query)
{
    charge_set(&query->input->charge, input_cost(query, extent_of(query)));
}

/* ---- Plans ---- */

static void plan_clear(struct plan *plan)
{
    for (uint32_t rank = 0; rank < plan->roster.size; rank++)
        free(plan->roster.hosts[rank]);
    free(plan->roster.hosts);
    free(plan->spans.at); /* NOLINT(clang-analyzer-unix.Malloc): it misses that a cleared plan is zeroed */
    *plan = (struct plan){0};
}

/* The caller fills in the hosts. */
static struct roster roster_new(uint32_t size, const Wire__InputSpec *spec)
{
    return (struct roster){.size = size,
                           .tasks = tasks_of(spec),
                           .hosts = must(calloc(size, sizeof(char *))),
                           .shuffles = spec->shuffle,
                           .seed = spec->seed};
}

static void append_spans(struct spans *spans, struct spans more)
{
    if (!more.count)
        return;
    spans->at = must(reallocarray(spans->at, spans->count + more.count, sizeof *spans->at));
    memcpy(spans->at + spans->count, more.at, more.count * sizeof *more.at);
    spans->count += more.count;
}

static uint64_t digest_of(struct spans unread)
{
    return text_hash(TEXT_HASH_START, unread.at, unread.count * sizeof *unread.at);
}

static void assess(const struct files *files, struct plan *plan)
{
    char warning[LIMIT_MESSAGE];
    plan_assess(files, plan->spans, &plan->roster, &plan->status, warning, sizeof warning);
    text_printable(plan->warning, sizeof plan->warning, warning, strlen(warning));
}

static const char *host_of(const struct plan_query *query, uint32_t rank)
{
    const char *joined = query->job ? job_host(query->job, rank) : NULL;
    const Wire__InputSpec *spec = query->spec;
    return joined ? joined : spec->n_hosts ? spec->hosts[rank * spec->n_hosts / query->size] : "";
}

static bool roster_fits(const struct plan_query *query, const struct roster *roster)
{
    bool fits = roster->size == query->size && roster->tasks == tasks_of(query->spec) &&
                roster->shuffles == query->spec->shuffle && roster->seed == query->spec->seed;
    for (uint32_t rank = 0; fits && rank < query->size; rank++)
        fits = !strcmp(roster->hosts[rank], host_of(query, rank));
    return fits;
}

/* ---- Storage: a plan is pages of spans, of which the last has the hosts. Without that one there is no plan. ---- */

/* True if that was the last page. */
static bool store_page(struct core_task *task)
{
    const struct plan *plan = &task->plan;
    size_t first = task->stored_spans, count = MIN(plan->spans.count - first, PAGE_SPANS);
    bool is_last = first + count == plan->spans.count;
    Wire__Plan stored = WIRE__PLAN__INIT;
    stored.spans = (uint64_t *)(plan->spans.at + first);
    stored.n_spans = count * SPAN_NUMBERS;
    stored.hosts = plan->roster.hosts;
    stored.n_hosts = is_last ? plan->roster.size : 0;
    if (!first)
        core_erase(task->core, task->job->id, RECORD_PLAN, CORE_ALL);
    core_store(task->core, task->job->id, RECORD_PLAN, first, &stored);
    task->stored_spans += count;
    return is_last;
}

bool plan_load_page(struct job *job, const Wire__Plan *stored)
{
    const struct files *files = &job->input->files;
    struct plan *plan = &job->input->in_force;
    if (!files->complete || plan->roster.size)
        return false;
    append_spans(&plan->spans, spans_view(stored->spans, stored->n_spans));
    if (!stored->n_hosts)
        return plan->spans.count > 0;
    uint64_t splits = stored->n_hosts * tasks_of(job->spec->input);
    if (!plan->spans.count || splits > LIMIT_SPLITS || !spans_valid(plan->spans, splits, files->bytes))
        return false;
    plan->roster = roster_new((uint32_t)stored->n_hosts, job->spec->input);
    for (size_t rank = 0; rank < stored->n_hosts; rank++)
        plan->roster.hosts[rank] = must(strdup(stored->hosts[rank]));
    assess(files, plan);
    return true;
}

/* ---- Tasks ---- */

void core_task_run(struct core_task *task)
{
    const struct files *files = &task->input->files;
    struct plan *plan = &task->plan;
    struct span all = {.end = files->bytes};
    struct spans work = task->unread.count ? task->unread : (struct spans){&all, 1};
    struct roster roster = plan->roster;
    roster.abandoned = &task->abandoned;
    plan->failed = !plan_make(files, work, &roster, &plan->spans, plan->warning, sizeof plan->warning);
    if (!plan->failed && !task->unread.count && !task->abandoned)
        assess(files, plan);
}

void core_task_abandon(struct core_task *task)
{
    task->abandoned = true;
}

static void task_free(struct core_task *task)
{
    task->input->task = NULL;
    postponed_release(&task->input->waiting);
    DL_DELETE(task->core->tasks, task);
    plan_clear(&task->plan);
    free(task->unread.at);
    free(task);
}

/* A failure is kept like a preview, for the requests that waited. */
static void keep_plan(struct core_task *task)
{
    struct plan *plan = task->is_for_force && !task->plan.failed ? &task->input->in_force : &task->input->unstored;
    plan_clear(plan);
    *plan = task->plan;
    task->plan = (struct plan){0};
    if (task->is_for_force && plan->failed && task->job->generation)
        job_note_fatal(task->job, cause_new(CODE_INPUT, -1, "%s", plan->warning));
    else if (task->is_for_force && !plan->failed && *plan->warning)
        core_log(task->core, LOG_WARNING, task->job, -1, "%s", plan->warning);
}

/* One step for a task that is made. True if it was the last, and the task is gone. */
static bool task_conclude(struct core_task *task)
{
    if (!task->abandoned && task->is_for_force && !task->plan.failed && !store_page(task))
        return false;
    if (!task->abandoned)
        keep_plan(task);
    task_free(task);
    return true;
}

/* Plans `unread`, or everything if that is empty, for an input that has no task. Returns 0, or a code with a sentence
 * in `why` if it may not begin. */
static uint32_t begin_plan(const struct plan_query *query, struct spans unread, bool is_for_force,
                           char why[LIMIT_MESSAGE])
{
    struct input *input = query->input;
    struct plan_extent extent = extent_of(query);
    uint32_t code = input_check_spec(query->spec, query->size, why, LIMIT_MESSAGE);
    if (code)
        return code;
    if (!charge_fits(&input->charge, input_cost(query, extent), why)) {
        query->core->totals.budget_refusals++;
        return CODE_LIMIT;
    }
    input_update_charge(query);
    plan_clear(&input->unstored);

    struct core_task *task = input->task = must(calloc(1, sizeof *task));
    *task = (struct core_task){.core = query->core, .input = input, .job = query->job, .is_for_force = is_for_force};
    DL_APPEND(query->core->tasks, task);
    append_spans(&task->unread, unread);
    task->plan.work = digest_of(unread);
    task->plan.roster = roster_new(query->size, query->spec);
    for (uint32_t rank = 0; rank < query->size; rank++)
        task->plan.roster.hosts[rank] = must(strdup(host_of(query, rank)));

    bool is_small = plan_items(extent) + extent.placements + unread.count <= query->core->settings.small_plan;
    if (is_small)
        core_task_run(task);
    while (is_small && !task_conclude(task))
        continue;
    return 0;
}

struct core_task *core_task_take(struct core *core)
{
    struct core_task *task;
    DL_FOREACH (core->tasks, task) {
        struct account *account = task->input->charge.account;
        if (task->state == TASK_QUEUED && account->running_tasks < TASKS_OF_ONE_USER) {
            task->state = TASK_RUNNING;
            account->running_tasks++;
            break;
        }
    }
    return task;
}

void core_task_give_back(struct core_task *task)
{
    task->state = TASK_MADE;
    task->input->charge.account->running_tasks--;
    if (task->outlives_input)
        input_free(task->input);
}

bool planning_advance(struct core *core)
{
    bool has_more = false;
    struct core_task *task, *next;
    DL_FOREACH_SAFE (core->tasks, task, next) {
        if (task->state != TASK_MADE)
            continue;
        struct job *job = task->job;
        /* An input has one task at a time, so this one may have kept a formed job from beginning its own plan. */
        bool was_in_the_way = task->abandoned || !task->is_for_force;
        if (!task_conclude(task))
            has_more = true;
        else if (was_in_the_way && job && job->generation && !job->input->in_force.roster.size)
            input_formed(job);
    }
    return has_more;
}

/* ---- Inputs ---- */

struct input *input_new(struct account *account)
{
    struct input *input = must(calloc(1, sizeof *input));
    input->charge.account = account;
    return input;
}

void input_free(struct input *input)
{
    if (!input)
        return;
    postponed_release(&input->waiting);
    if (input->task && input->task->state == TASK_RUNNING) {
        input->task->outlives_input = true;
        input->task->abandoned = true;
        return;
    }
    if (input->task)
        task_free(input->task);
    charge_clear(&input->charge);
    files_clear(&input->files);
    plan_clear(&input->in_force);
    plan_clear(&input->unstored);
    free(input);
}

static bool suits_generation(const struct plan_query *query, const struct roster *roster)
{
    bool is_taken = query->job->generation <= 1 && roster->size == query->size; /* by ranks that read without joining */
    return is_taken || roster_fits(query, roster);
}

void input_formed(struct job *job)
{
    struct input *input = job->input;
    if (!input)
        return;
    struct plan_query query = job_query(job);
    if (suits_generation(&query, &input->in_force.roster))
        return;
    if (input->in_force.roster.size)
        core_erase(job->core, job->id, RECORD_PLAN, CORE_ALL);
    plan_clear(&input->in_force);
    struct core_task *task = input->task;
    if (task && (!task->is_for_force || !suits_generation(&query, &task->plan.roster)))
        task->abandoned = true;
    char why[LIMIT_MESSAGE];
    uint32_t code = task ? 0 : begin_plan(&query, (struct spans){0}, true, why);
    if (code)
        job_note_fatal(job, cause_new(code, -1, "%s", why));
}

/* The plan or the failure that answers a request, if it is there. */
static const struct plan *plan_at_hand(const struct plan_query *query, struct spans unread, bool is_for_force)
{
    const struct plan *in_force = &query->input->in_force, *unstored = &query->input->unstored;
    if (!unread.count && in_force->roster.size)
        return in_force;
    bool fits = roster_fits(query, &unstored->roster) && unstored->work == digest_of(unread);
    return fits && (unstored->failed || !is_for_force) ? unstored : NULL;
}

/* By the job's id, since its name may pass to another meanwhile. */
static void wait_for_task(const struct plan_query *query)
{
    Wire__Request request = *query->request;
    Wire__InputRequest ask = *request.input;
    ask.job = query->job ? query->job->id : 0;
    request.input = &ask;
    postpone(&query->input->waiting, query->client, &request);
}

const struct plan *plan_find(const struct plan_query *query, struct spans unread, bool preview)
{
    bool is_for_force = query->job && !preview && !unread.count;
    const struct plan *plan = plan_at_hand(query, unread, is_for_force);
    if (!plan && !query->input->task) {
        char why[LIMIT_MESSAGE];
        uint32_t code = begin_plan(query, unread, is_for_force, why);
        if (code) {
            core_refuse(query->client, query->request, code, "%s", why);
            return NULL;
        }
        plan = plan_at_hand(query, unread, is_for_force);
    }
    if (!plan)
        wait_for_task(query);
    else if (plan->failed)
        core_refuse(query->client, query->request, CODE_INPUT, "%s", plan->warning);
    return plan && !plan->failed ? plan : NULL;
}
