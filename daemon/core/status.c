#include "daemon/core/status.h"

#include "daemon/core/core.h"
#include "daemon/core/job/owner.h"
#include "daemon/core/job/progress.h"
#include "daemon/core/job/retirement.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/seating.h"
#include "daemon/core/job/spare.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "daemon/core/plan/input.h"
#include "daemon/core/search.h"
#include "daemon/core/shared/shared.h"
#include "daemon/core/timing/timing.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/topology.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

/* A page of the wordiest jobs or workers still fits a frame. */
enum {
    WORDIEST_JOB = 8 << 10,
    WORDIEST_WORKER = 3 << 10,
    PAGE_JOBS = 1000,
    PAGE_WORKERS = 2000,
    BRIEF_PAGE_WORKERS = 500 /* for those who ask again and again, since other jobs wait while a page is made */
};

static const Wire__Progress *own_progress(const struct seat *seat)
{
    const Wire__Heartbeat *heartbeat = seat->record->progress;
    return heartbeat && heartbeat->n_groups ? heartbeat->groups[0] : NULL;
}

static Wire__JobStatus *summarise_open(const struct job *job)
{
    static const char *const policies[] = {"fail", "replace", "shrink"};
    const uint32_t *count = job->count;
    char missing[RANKS_SIZE];
    Wire__InputStatus input = WIRE__INPUT_STATUS__INIT;
    Wire__JobStatus status = WIRE__JOB_STATUS__INIT;
    status.id = job->id;
    status.name = job->spec->name;
    status.protocol = job->record->protocol == CORE_VW ? "vw" : "coord";
    status.size = job->size;
    /* A job that grows may have more workers waiting than it starts with. */
    status.joined =
        job->generation ? job->size - count[SEAT_LOST] - count[SEAT_RETIRED] : MIN(count[SEAT_WAITING], job->size);
    bool launched_only = job_is_launched(job) && !job->seats; /* its commands need not join */
    bool waits = job->phase == JOB_FORMING || job->phase == JOB_RECOVERING;
    if (waits && !launched_only && seating_count_missing(job, missing))
        status.missing = missing;
    status.late = job->late ? job->late : "";
    status.refusal = job->refusal ? job->refusal : "";
    status.created_ms = job->record->created_ms;
    status.on_failure = (char *)policies[job->spec->on_failure];
    status.generation = job->generation;
    status.commit = job->record->commit;
    for (uint32_t rank = 0; job->ranks && rank < job->size; rank++) {
        const Wire__Progress *progress = own_progress(job->ranks[rank]);
        if (progress && progress->operations > status.operations)
            status.operations = progress->operations;
    }
    if (job->input) {
        input_status(job->input, job->spec->input, &input);
        input.moved_bytes = job->record->moved_bytes;
        status.input = &input;
        status.progress = progress_update(job, input.bytes);
    }
    Wire__JobStatus *summary = must(frame_copy(&status));
    summary->rounds = shared_status(job);
    summary->timing = timing_summarise(job);
    return summary;
}

Wire__JobStatus *job_summarise(const struct job *job)
{
    Wire__JobStatus *status = job_is_open(job) ? summarise_open(job) : must(frame_copy(job->record->summary));
    set_text(&status->state, job_state_name(job));
    set_text(&status->owner, job->record->owner);
    status->ended = !job_is_open(job);
    status->ended_ms = job->record->ended_ms;
    status->workers_lost = job->record->losses;
    if (status->ended && job->record->cause)
        status->cause = must(frame_copy(job->record->cause));
    return status;
}

/* Lists the fields that others may see, so that a new one is private unless it is added here. */
static Wire__JobStatus *summarise_for(const struct core_client *client, const struct job *job)
{
    Wire__JobStatus *whole = job_summarise(job);
    if (may_see_job(client, job))
        return whole;
    Wire__JobStatus outline = WIRE__JOB_STATUS__INIT;
    outline.outline = true;
    outline.id = whole->id;
    outline.name = whole->name;
    outline.owner = whole->owner;
    outline.state = whole->state;
    outline.ended = whole->ended;
    outline.protocol = whole->protocol;
    outline.size = whole->size;
    outline.joined = whole->joined;
    outline.created_ms = whole->created_ms;
    outline.ended_ms = whole->ended_ms;
    outline.on_failure = whole->on_failure;
    outline.generation = whole->generation;
    Wire__JobStatus *copy = must(frame_copy(&outline));
    frame_free(whole);
    return copy;
}

static bool is_present(const struct seat *seat)
{
    bool belongs = seat->state == SEAT_WAITING || seat_is_live(seat);
    return job_is_open(seat->job) && belongs && seat->contact != CONTACT_MISSING;
}

static const char *worker_state(const struct seat *seat)
{
    if (seat->state == SEAT_LEFT)
        return "left";
    if (seat->state == SEAT_RETIRED)
        return "retired";
    if (seat->state == SEAT_LOST)
        return "lost";
    if (seat->contact == CONTACT_MISSING)
        return "unknown";
    if (!job_is_open(seat->job))
        return "stopped";
    if (seat->unresponsive)
        return "unresponsive";
    if (seat->state != SEAT_RUNNING)
        return "waiting";
    return seat->late_ms ? "late" : "running";
}

static Wire__WorkerStatus *describe_worker(const struct core *core, const struct seat *seat,
                                           const struct retirement *retirements, bool is_brief)
{
    const Wire__StoredWorker *record = seat->record;
    const Wire__Endpoint *endpoint = record->endpoint ? record->endpoint : seat->next_endpoint;
    const Wire__Progress *progress = own_progress(seat);
    char address[LIMIT_HOST + 16] = "", call[32], retiring[LIMIT_MESSAGE] = "";
    Wire__WorkerStatus status = WIRE__WORKER_STATUS__INIT;
    status.rank = record->rank >= 0 ? record->rank : record->asked;
    status.host = record->identity->host;
    status.pid = record->identity->pid;
    if (endpoint && !endpoint->port)
        text_append(address, sizeof address, "%s", endpoint->address);
    else if (endpoint)
        text_append(address, sizeof address, strchr(endpoint->address, ':') ? "[%s]:%u" : "%s:%u", endpoint->address,
                    endpoint->port);
    status.address = address;
    status.state = (char *)worker_state(seat);
    status.detail = record->detail;
    status.parent = record->rank >= 0 ? seat->job->topology->members[record->rank].parent : -1;
    status.node = record->rank >= 0 ? seat->job->topology->members[record->rank].node : 0;
    bool present = is_present(seat);
    if (present) {
        status.late_ms = seat->late_ms;
        status.silent_ms = seat->job->record->protocol == CORE_VW ? 0 : core->now - seat->heard;
    }
    const struct retirement *retirement = retirements && record->rank >= 0 ? &retirements[record->rank] : NULL;
    if (retirement && retirement->obstacle)
        text_append(retiring, sizeof retiring, "cannot: %s", retirement->obstacle);
    status.retiring = retirement && retirement->granted ? "at the next commit" : retiring;
    status.times = is_brief ? NULL : record->times;
    if (progress) {
        status.operations = progress->operations;
        status.call = text_printable(call, sizeof call, progress->call, strlen(progress->call));
        status.waiting_ms = present ? progress->waiting_ms : 0;
        status.bytes_read = record->progress->bytes_read;
        status.bytes_total = record->progress->bytes_total;
        status.pass = record->progress->pass;
        status.bytes_given = record->progress->bytes_given;
        status.bytes_taken = record->progress->bytes_taken;
    }
    Wire__InputProgress share;
    if (progress_of_worker(record->progress, &share))
        status.progress = &share;
    return must(frame_copy(&status));
}

/* Workers come in order of rank, and then those that have none yet. Returns the next page, or 0. */
static uint64_t add_workers(const struct core_client *client, const struct job *job, const Wire__StatusRequest *asked,
                            Wire__JobStatus *status)
{
    size_t count = 0;
    const struct seat **order = must(calloc(HASH_COUNT(job->seats) + 1, sizeof *order));
    struct seat *const *ranked = job->ranks ? job->ranks : job->claims;
    for (uint32_t rank = 0; ranked && rank < job->size; rank++)
        if (ranked[rank])
            order[count++] = ranked[rank];
    for (const struct seat *seat = job->seats; seat && count < HASH_COUNT(job->seats); seat = seat->hh.next) {
        int rank = job->ranks ? seat->record->rank : seat->record->asked;
        if (!ranked || rank < 0 || rank >= (int)job->size || ranked[rank] != seat)
            order[count++] = seat;
    }
    size_t length = spare_page_length(client, asked->brief ? BRIEF_PAGE_WORKERS : PAGE_WORKERS, WORDIEST_WORKER);
    status->workers = must(calloc(length + 1, sizeof *status->workers));
    struct retirement *retirements = job_is_open(job) ? retirements_find(job) : NULL;
    uint64_t at = asked->page;
    for (; at < count && status->n_workers < length; at++)
        status->workers[status->n_workers++] = describe_worker(client->core, order[at], retirements, asked->brief);
    free(retirements);
    free(order);
    return at < count ? at : 0;
}

void status_note_departures(const struct job *job, Wire__GenerationStatus *generation)
{
    char ranks[RANKS_SIZE];
    set_text(&generation->lost, job_ranks_in(job, SEAT_LOST, ranks));
    set_text(&generation->retired, job_ranks_in(job, SEAT_RETIRED, ranks));
}

void status_note_new_ranks(struct seat *const *ranks, uint32_t size, Wire__GenerationStatus *generation)
{
    enum {
        ROOM_FOR_ONE = 64 /* a run of ranks, and the words that end a list which is cut short */
    };
    char text[RANKS_SIZE] = "";
    for (int first = 0, last; first < (int)size; first = last + 1) {
        int old = ranks[first]->record->rank;
        last = first;
        if (old < 0 || old == first)
            continue;
        while (last + 1 < (int)size && ranks[last + 1]->record->rank == old + last + 1 - first)
            last++;
        if (strlen(text) + ROOM_FOR_ONE > sizeof text) {
            text_append(text, sizeof text, ", and so on");
            break;
        }
        text_append(text, sizeof text, "%s", *text ? ", " : "");
        if (first == last)
            text_append(text, sizeof text, "rank %d became %d", old, first);
        else
            text_append(text, sizeof text, "ranks %d-%d became %d-%d", old, old + last - first, first, last);
    }
    set_text(&generation->renumbered, text);
}

/* A job that ended before release 0.3.0 has no progress in its summary, but its workers' last reports are stored. */
static void add_missing_progress(const struct job *job, Wire__JobStatus *status)
{
    const Wire__InputProgress *progress =
        status->input && !status->progress ? progress_update(job, status->input->bytes) : NULL;
    if (progress)
        status->progress = must(frame_copy(progress));
}

static void add_generations(const struct job *job, Wire__JobStatus *status)
{
    size_t count = job->record->n_history;
    status->generations = must(calloc(count + 1, sizeof *status->generations));
    for (; status->n_generations < count; status->n_generations++)
        status->generations[status->n_generations] = must(frame_copy(job->record->history[status->n_generations]));
    if (job_is_open(job) && count && !job_is_at_work(job))
        status_note_departures(job, status->generations[count - 1]);
}

static void add_drained_hosts(const struct job *job, Wire__JobStatus *status)
{
    size_t count = job->record->n_drained_hosts;
    status->drained_hosts = must(calloc(count + 1, sizeof *status->drained_hosts));
    for (; status->n_drained_hosts < count; status->n_drained_hosts++)
        status->drained_hosts[status->n_drained_hosts] =
            must(strdup(job->record->drained_hosts[status->n_drained_hosts]));
}

static Wire__JobStatus *describe_job(const struct core_client *client, const struct job *job,
                                     const Wire__StatusRequest *asked, uint64_t *next_page)
{
    if (!may_see_job(client, job))
        return summarise_for(client, job);
    Wire__JobStatus only_id = WIRE__JOB_STATUS__INIT;
    only_id.id = job->id;
    Wire__JobStatus *status = asked->brief && asked->page ? must(frame_copy(&only_id)) : job_summarise(job);
    *next_page = add_workers(client, job, asked, status);
    if (!asked->page) {
        add_missing_progress(job, status);
        add_generations(job, status);
        timing_add_detail(job, status->timing);
        add_drained_hosts(job, status);
    }
    return status;
}

static Wire__Usage *describe_use(const struct account *account)
{
    struct cost use = account_use(account), limits = account_limits(account);
    Wire__Usage usage = WIRE__USAGE__INIT;
    usage.user = (char *)account->user;
    usage.memory = use.memory;
    usage.memory_limit = limits.memory;
    usage.disk = use.disk;
    usage.disk_limit = limits.disk;
    usage.open_jobs = use.jobs;
    usage.open_jobs_limit = limits.jobs;
    usage.connections = use.connections;
    usage.connections_limit = limits.connections;
    return must(frame_copy(&usage));
}

static void add_usage(struct core *core, const struct core_client *client, Wire__Status *status)
{
    status->total = describe_use(account_of_user(core, ""));
    status->shares = must(calloc(HASH_COUNT(core->budget.accounts) + 1, sizeof *status->shares));
    for (const struct account *account = core->budget.accounts; account; account = account->hh.next) {
        bool may_see = client->caller.is_admin || account == client->connection_charge.account;
        if (may_see && *account->user && account->used.open.memory)
            status->shares[status->n_shares++] = describe_use(account);
    }
}

static void free_usage(Wire__Status *status)
{
    for (size_t i = 0; i < status->n_shares; i++)
        frame_free(status->shares[i]);
    free(status->shares);
    frame_free(status->total);
}

void handle_status(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__StatusRequest *asked = request->status;
    Wire__JobStatus *jobs[PAGE_JOBS];
    Wire__JobsFound found = WIRE__JOBS_FOUND__INIT;
    Wire__Status status = WIRE__STATUS__INIT;
    status.daemon = (Wire__DaemonStatus *)core->settings.daemon;
    status.jobs = jobs;
    status.disk_full = budget_disk_is_full(&core->budget);
    status.user = client->caller.user;
    status.drained_hosts = core->counters->drained_hosts;
    status.n_drained_hosts = core->counters->n_drained_hosts;
    if (asked->id || *asked->name) {
        const struct job *job = job_find_for_status(core, client, request);
        if (!job)
            return;
        jobs[status.n_jobs++] = describe_job(client, job, asked, &status.next_page);
    } else {
        if (refuse_if_bad_search(client, request))
            return;
        const struct job *page[PAGE_JOBS];
        add_usage(core, client, &status);
        status.found = &found;
        size_t length = spare_page_length(client, PAGE_JOBS, WORDIEST_JOB);
        status.n_jobs = search_jobs(core, asked, page, length, &found, &status.next_page);
        for (size_t i = 0; i < status.n_jobs; i++)
            jobs[i] = summarise_for(client, page[i]);
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_STATUS;
    reply.status = &status;
    core_reply(client, request, &reply);
    for (size_t i = 0; i < status.n_jobs; i++)
        frame_free(jobs[i]);
    free_usage(&status);
}

void core_totals(const struct core *core, struct core_totals *totals)
{
    *totals = core->totals;
    struct cost use = budget_use(&core->budget);
    totals->memory_used = use.memory;
    totals->disk_used = use.disk;
    totals->disk_full = budget_disk_is_full(&core->budget);
    const struct job *job;
    DL_FOREACH (core->open, job) {
        totals->jobs_forming += job->phase == JOB_FORMING;
        totals->jobs_running += job_is_at_work(job);
        struct finding finding;
        if (timing_find(job, &finding))
            totals->jobs_with_finding[finding.kind]++;
        totals->jobs_recovering += job->generation && !job_is_at_work(job);
        for (const struct seat *seat = job->seats; seat; seat = seat->hh.next) {
            bool present = is_present(seat);
            totals->workers += present;
            totals->workers_late += present && seat->late_ms;
            totals->workers_unresponsive += present && seat->unresponsive;
        }
    }
}
