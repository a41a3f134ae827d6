/* Requests about input, and the life of a job's plan.
 *
 * The plan in force is stored, and changes only when a later generation has other workers. Previews and plans for
 * unread input are not stored: they follow from the request, so the last one is merely kept for its further pages. */
#include "daemon/core/plan/input.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "daemon/core/plan/plan.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/url.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <syslog.h>

enum {
    QUOTED = 512,       /* as much of a path as a message shows */
    PAGE_SPLITS = 2048, /* under 6 MiB even with eleven of the longest host names each */
};

struct plan {
    struct roster roster; /* of size 0 while there is no plan */
    struct spans spans;
    Wire__InputStatus status;
    char warning[LIMIT_MESSAGE];
};

struct input {
    struct charge charge;
    struct files files;
    uint64_t files_disk;
    struct plan in_force, unstored;
    uint64_t unstored_key; /* a digest of the work that the unstored plan shares out */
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

/* ---- Specs ---- */

static uint32_t tasks_of(const Wire__InputSpec *spec)
{
    return spec->tasks ? spec->tasks : 1;
}

uint32_t input_check_spec(const Wire__InputSpec *spec, uint32_t size, char *why, size_t why_size)
{
    for (size_t i = 0; i < spec->n_hosts; i++) {
        if (!spec->hosts[i][0] || strlen(spec->hosts[i]) > LIMIT_HOST) {
            snprintf(why, why_size, "each name in --hosts must have 1 to %d bytes", LIMIT_HOST);
            return CODE_ARGUMENT;
        }
    }
    if (spec->tasks > LIMIT_TASKS)
        snprintf(why, why_size, "--tasks %u is past the limit of %d", spec->tasks, LIMIT_TASKS);
    else if ((uint64_t)size * tasks_of(spec) > LIMIT_SPLITS)
        snprintf(why, why_size, "%u workers with %u tasks each are past the limit of %d splits", size, spec->tasks,
                 LIMIT_SPLITS);
    else
        return 0;
    return CODE_LIMIT;
}

static ProtobufCBinaryData bytes_of(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

/* Each tells whether an option is the same on both sides, and if not writes both values to `why`. */
static bool same_bytes(const char *option, ProtobufCBinaryData job, ProtobufCBinaryData worker, char *why, size_t size)
{
    if (job.len == worker.len && (!job.len || !memcmp(job.data, worker.data, job.len)))
        return true;
    char ours[QUOTED], theirs[QUOTED];
    snprintf(why, size, "this worker's %s differs from the job's: '%s', not '%s'", option,
             text_printable(theirs, sizeof theirs, worker.len ? (char *)worker.data : "", worker.len),
             text_printable(ours, sizeof ours, job.len ? (char *)job.data : "", job.len));
    return false;
}

static bool same_number(const char *option, uint64_t job, uint64_t worker, char *why, size_t size)
{
    if (job != worker)
        snprintf(why, size, "this worker's %s differs from the job's: %" PRIu64 ", not %" PRIu64, option, worker, job);
    return job == worker;
}

static bool same_flag(const char *option, bool job, bool worker, char *why, size_t size)
{
    return same_bytes(option, bytes_of(job ? "on" : "off"), bytes_of(worker ? "on" : "off"), why, size);
}

static ProtobufCBinaryData path_of(const Wire__InputSpec *spec, size_t index)
{
    return index < spec->n_paths ? spec->paths[index] : bytes_of("");
}

static ProtobufCBinaryData delimiter_of(const Wire__InputSpec *spec)
{
    return bytes_of(spec->delimiter[0] ? spec->delimiter : ",");
}

bool input_same_spec(const Wire__InputSpec *job, const Wire__InputSpec *worker, char *why, size_t size)
{
    if (!job) {
        snprintf(why, size, "this worker has --input or --manifest, but the job has no input");
        return false;
    }
    for (size_t i = 0; i < job->n_paths || i < worker->n_paths; i++)
        if (!same_bytes("--input", path_of(job, i), path_of(worker, i), why, size))
            return false;
    return same_bytes("--manifest", job->manifest, worker->manifest, why, size) &&
           same_bytes("--format", bytes_of(job->format), bytes_of(worker->format), why, size) &&
           same_bytes("--delimiter", delimiter_of(job), delimiter_of(worker), why, size) &&
           same_bytes("--escape", bytes_of(job->escape), bytes_of(worker->escape), why, size) &&
           same_flag("--header", job->header, worker->header, why, size) &&
           same_flag("--shuffle", job->shuffle, worker->shuffle, why, size) &&
           same_number("--shuffle", job->seed, worker->seed, why, size) &&
           same_number("--shuffle-window", job->shuffle_window, worker->shuffle_window, why, size) &&
           same_flag("--balance", job->balance, worker->balance, why, size) &&
           same_number("--skip-lines", job->skip_lines, worker->skip_lines, why, size) &&
           same_number("--tasks", tasks_of(job), tasks_of(worker), why, size) &&
           same_number("--max-record", job->max_record, worker->max_record, why, size);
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

static struct cost cost_with_page(const struct plan_query *query, const Wire__FilePage *page)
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

static void update_charge(const struct plan_query *query)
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

static void plan_begin(struct plan *plan, uint32_t size, const Wire__InputSpec *spec)
{
    plan_clear(plan);
    plan->roster = (struct roster){size, tasks_of(spec), must(calloc(size, sizeof *plan->roster.hosts)), spec->shuffle,
                                   spec->seed};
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

static bool plan_fits(const struct plan_query *query, const struct plan *plan)
{
    bool fits = plan->roster.size == query->size && plan->roster.tasks == tasks_of(query->spec) &&
                plan->roster.shuffles == query->spec->shuffle && plan->roster.seed == query->spec->seed;
    for (uint32_t rank = 0; fits && rank < query->size; rank++)
        fits = !strcmp(plan->roster.hosts[rank], host_of(query, rank));
    return fits;
}

/* Plans `unread`, or everything if that is empty. Returns 0, or a code with a sentence in `why`. */
static uint32_t make_plan(const struct plan_query *query, struct spans unread, struct plan *plan,
                          char why[LIMIT_MESSAGE])
{
    const struct files *files = &query->input->files;
    uint32_t code = input_check_spec(query->spec, query->size, why, LIMIT_MESSAGE);
    if (code)
        return code;
    if (!charge_fits(&query->input->charge, input_cost(query, extent_of(query)), why))
        return CODE_LIMIT;
    update_charge(query);
    plan_begin(plan, query->size, query->spec);
    for (uint32_t rank = 0; rank < query->size; rank++)
        plan->roster.hosts[rank] = must(strdup(host_of(query, rank)));
    struct span all = {.end = files->bytes};
    struct spans work = unread.count ? unread : (struct spans){&all, 1};
    if (!plan_make(files, work, &plan->roster, &plan->spans, why, LIMIT_MESSAGE)) {
        plan_clear(plan);
        return CODE_INPUT;
    }
    if (!unread.count)
        assess(files, plan);
    return 0;
}

static uint32_t put_plan_in_force(const struct plan_query *query, char why[LIMIT_MESSAGE])
{
    struct plan *plan = &query->input->in_force;
    uint32_t code = make_plan(query, (struct spans){0}, plan, why);
    if (code)
        return code;
    Wire__Plan stored = WIRE__PLAN__INIT;
    stored.hosts = plan->roster.hosts;
    stored.n_hosts = plan->roster.size;
    stored.spans = (uint64_t *)plan->spans.at;
    stored.n_spans = plan->spans.count * SPAN_NUMBERS;
    core_store(query->core, query->job->id, RECORD_PLAN, 0, &stored);
    if (plan->warning[0])
        core_log(query->core, LOG_WARNING, query->job, -1, "%s", plan->warning);
    return 0;
}

static struct plan_query job_query(struct job *job)
{
    uint32_t size = job->generation ? job->size : job->spec->size;
    return (struct plan_query){
        .core = job->core, .job = job, .input = job->input, .spec = job->spec->input, .size = size};
}

void input_formed(struct job *job)
{
    if (!job->input)
        return;
    struct plan_query query = job_query(job);
    const struct plan *plan = &job->input->in_force;
    bool taken = job->generation <= 1 && plan->roster.size == query.size; /* by ranks that read without joining */
    char why[LIMIT_MESSAGE];
    uint32_t code = taken || plan_fits(&query, plan) ? 0 : put_plan_in_force(&query, why);
    if (code)
        job_note_fatal(job, cause_new(code, -1, "%s", why));
}

/* The plan that a request asks about. If there can be none it refuses the request and returns NULL. */
static const struct plan *find_plan(const struct plan_query *query, struct spans unread, bool preview)
{
    struct input *input = query->input;
    struct plan *plan = &input->in_force;
    char why[LIMIT_MESSAGE];
    uint32_t code = 0;
    if (unread.count || (!plan->roster.size && (preview || !query->job))) {
        uint64_t key = text_hash(TEXT_HASH_START, unread.at, unread.count * sizeof *unread.at);
        plan = &input->unstored;
        if (key != input->unstored_key || !plan_fits(query, plan))
            code = make_plan(query, unread, plan, why);
        input->unstored_key = code ? 0 : key;
    } else if (!plan->roster.size) {
        code = put_plan_in_force(query, why);
    }
    if (code)
        core_refuse(query->client, query->request, code, "%s", why);
    return code ? NULL : plan;
}

/* ---- Life and storage ---- */

struct input *input_new(struct account *account)
{
    struct input *input = must(calloc(1, sizeof *input));
    input->charge.account = account;
    return input;
}

static void input_clear(struct input *input)
{
    charge_clear(&input->charge);
    files_clear(&input->files);
    input->files_disk = 0;
    plan_clear(&input->in_force);
    plan_clear(&input->unstored);
}

void input_free(struct input *input)
{
    if (input)
        input_clear(input);
    free(input);
}

static bool load_plan(struct job *job, const Wire__Plan *stored)
{
    const struct files *files = &job->input->files;
    struct spans spans = spans_view(stored->spans, stored->n_spans);
    uint64_t splits = stored->n_hosts * tasks_of(job->spec->input);
    if (!files->complete || !spans.count || splits > LIMIT_SPLITS || !spans_valid(spans, splits, files->bytes))
        return false;
    struct plan *plan = &job->input->in_force;
    plan_begin(plan, (uint32_t)stored->n_hosts, job->spec->input);
    for (size_t rank = 0; rank < stored->n_hosts; rank++)
        plan->roster.hosts[rank] = must(strdup(stored->hosts[rank]));
    plan->spans = (struct spans){must(calloc(spans.count, sizeof *spans.at)), spans.count};
    memcpy(plan->spans.at, spans.at, spans.count * sizeof *spans.at);
    assess(files, plan);
    return true;
}

bool input_load(struct job *job, const struct core_record *record)
{
    bool is_plan = record->kind == RECORD_PLAN;
    void *message =
        frame_unpack(is_plan ? &wire__plan__descriptor : &wire__file_page__descriptor, record->data, record->size);
    char why[LIMIT_MESSAGE];
    bool sound = message && job->input &&
                 (is_plan ? load_plan(job, message) : !files_add(&job->input->files, message, why, sizeof why));
    frame_free(message);
    if (sound && !is_plan) {
        struct plan_query query = job_query(job);
        job->input->files_disk += record_disk(record->size);
        update_charge(&query);
    }
    return sound;
}

bool input_is_listed(const struct input *input)
{
    return input->files.complete;
}

bool input_is_bound_to(const struct input *input, const char *host)
{
    return files_are_bound_to(&input->files, host);
}

static void plan_status(const struct files *files, const struct plan *plan, Wire__InputStatus *status)
{
    wire__input_status__init(status);
    status->files = files->file_count;
    status->bytes = files->bytes;
    status->hosted_bytes = files->hosted_bytes;
    status->passed_over = files->passed_over;
    status->splits = plan->status.splits;
    status->imbalance = plan->status.imbalance;
    status->local_bytes = plan->status.local_bytes;
    status->warning = (char *)plan->warning;
}

static void order_status(const Wire__InputSpec *spec, Wire__InputStatus *status)
{
    status->balance = spec->balance;
    if (!spec->shuffle)
        return;
    status->shuffle_seed = spec->seed;
    status->shuffle_window = spec->shuffle_window ? spec->shuffle_window : DEFAULT_SHUFFLE_WINDOW;
}

uint64_t input_bytes(const struct input *input)
{
    return input ? input->files.bytes : 0;
}

void input_status(const struct input *input, const Wire__InputSpec *spec, Wire__InputStatus *status)
{
    plan_status(&input->files, &input->in_force, status);
    order_status(spec, status);
}

/* ---- Requests ---- */

static void answer(const struct plan_query *query, Wire__InputReply *body)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_INPUT;
    reply.input = body;
    body->generation = query->job ? query->job->generation : 0;
    core_reply(query->client, query->request, &reply);
}

static void drop_list(const struct plan_query *query)
{
    if (query->job && query->input->files.count)
        core_erase(query->core, query->job->id, RECORD_FILES, CORE_ALL);
    input_clear(query->input);
}

/* False if it has refused the request instead. */
static bool add_page(const struct plan_query *query, const Wire__FilePage *page)
{
    struct input *input = query->input;
    if (refuse_if_past_budget(query->client, query->request, &input->charge, cost_with_page(query, page))) {
        drop_list(query);
        return false;
    }
    char why[LIMIT_MESSAGE];
    uint32_t code = files_add(&input->files, page, why, sizeof why);
    if (code) {
        core_refuse(query->client, query->request, code, "%s", why);
        return false;
    }
    if (query->job) {
        core_store(query->core, query->job->id, RECORD_FILES, page->first, page);
        input->files_disk += record_disk(protobuf_c_message_get_packed_size(&page->base));
    }
    update_charge(query);
    return true;
}

static void take_page(const struct plan_query *query, const Wire__FilePage *page)
{
    const struct files *files = &query->input->files;
    struct job *job = query->job;
    bool same_list = files->count && page->digest == files->digest;
    bool repeated = job && (files->complete || (same_list && page->first < files->count));
    if (!repeated && page->first && !same_list) {
        core_refuse(query->client, query->request, CODE_REFUSED,
                    "the file list was begun anew, or its connection was lost; try again");
        return;
    }
    if (!repeated && !page->first)
        drop_list(query);
    if (!repeated && !add_page(query, page))
        return;
    answer(query, &(Wire__InputReply)WIRE__INPUT_REPLY__INIT);
    if (job && !repeated && files->complete) {
        job->needs_files = false;
        job->lister = NULL;
        job_mark_changed(job);
    }
}

static void send_summary(const struct plan_query *query)
{
    Wire__InputSpec spec = *query->spec;
    spec.n_paths = spec.n_hosts = 0;
    spec.tasks = tasks_of(&spec);
    Wire__InputSummary summary = WIRE__INPUT_SUMMARY__INIT;
    summary.spec = &spec;
    summary.size = query->size;
    summary.header = query->input->files.header;
    summary.bytes = query->input->files.bytes;
    summary.digest = query->input->files.digest;
    summary.content_digest = query->input->files.content_digest;
    summary.sample_digest = query->input->files.sample_digest;
    Wire__InputReply reply = WIRE__INPUT_REPLY__INIT;
    reply.summary = &summary;
    answer(query, &reply);
}

/* Refuses the request unless its spans lie in order within the input. */
static bool check_spans(const struct plan_query *query, struct spans spans)
{
    bool valid = spans.count <= PAGE_SPANS && spans_valid(spans, 1, query->input->files.bytes);
    if (!valid)
        core_refuse(query->client, query->request, CODE_PROTOCOL, "the spans asked about are not of this input");
    return valid;
}

static void send_plan(const struct plan_query *query, const Wire__PlanRequest *ask)
{
    if (ask->rank < -1 || ask->rank >= (int64_t)query->size) {
        core_refuse(query->client, query->request, CODE_ARGUMENT, "there is no rank %d: the job has ranks 0 to %u",
                    ask->rank, query->size - 1);
        return;
    }
    struct spans unread = spans_view(ask->unread, ask->n_unread);
    const struct plan *plan = check_spans(query, unread) ? find_plan(query, unread, ask->preview) : NULL;
    if (!plan)
        return;
    uint64_t tasks = plan->roster.tasks;
    struct spans spans = ask->rank < 0 ? plan->spans : spans_of(plan->spans, (uint64_t)ask->rank * tasks, tasks);
    Wire__InputReply reply = WIRE__INPUT_REPLY__INIT;
    if (ask->first < spans.count) {
        reply.more = spans.count - ask->first > PAGE_SPANS;
        reply.spans = (uint64_t *)(spans.at + ask->first);
        reply.n_spans = (reply.more ? PAGE_SPANS : spans.count - ask->first) * SPAN_NUMBERS;
    }
    answer(query, &reply);
}

static void send_pieces(const struct plan_query *query, const Wire__Spans *ask)
{
    struct overlap at = {.files = &query->input->files, .spans = spans_view(ask->spans, ask->n_spans)};
    if (!check_spans(query, at.spans))
        return;
    size_t most = MIN(PAGE_BYTES / PIECE_OVERHEAD, at.files->count) + 1;
    size_t most_hosts = MIN(PAGE_BYTES / 2 + LIMIT_PIECE_HOSTS, most * LIMIT_PIECE_HOSTS);
    Wire__Piece *pieces = must(reallocarray(NULL, most, sizeof *pieces));
    Wire__InputReply reply = WIRE__INPUT_REPLY__INIT;
    reply.pieces = must(reallocarray(NULL, most, sizeof *reply.pieces));
    char **all_hosts = must(reallocarray(NULL, most_hosts, sizeof *all_hosts));
    char **hosts = all_hosts;
    const struct listed_piece *last = NULL;
    for (size_t bytes = 0; bytes < PAGE_BYTES && overlap_next(&at); last = at.piece) {
        if (at.piece == last)
            continue;
        Wire__Piece *piece = &pieces[reply.n_pieces];
        reply.pieces[reply.n_pieces++] = piece;
        wire__piece__init(piece);
        piece->path = bytes_of(at.piece->path);
        piece->version = (char *)at.piece->version;
        piece->size = at.piece->size;
        piece->modified_ns = at.piece->modified_ns;
        piece->checksum = at.piece->checksum;
        piece->sampled_ns = at.piece->sampled_ns;
        piece->spread_checksum = at.piece->spread_checksum;
        piece->spread_blocks = at.piece->spread_blocks;
        piece->offset = at.piece->offset;
        piece->length = at.piece->length;
        piece->rows = at.piece->rows;
        piece->row_size = at.piece->row_size;
        piece->whole = at.piece->whole;
        piece->only = at.piece->only;
        piece->continues = at.piece->continues;
        piece->aligned = at.piece->aligned;
        piece->position = at.piece->position;
        bytes += piece->path.len + strlen(piece->version) + PIECE_OVERHEAD;
        piece->hosts = hosts;
        for (; query->spec->balance && piece->n_hosts < at.piece->host_count; piece->n_hosts++) {
            *hosts = (char *)at.files->host_names[at.piece->hosts[piece->n_hosts]];
            bytes += strlen(*hosts++) + 2;
        }
    }
    answer(query, &reply);
    free(all_hosts);
    free(reply.pieces);
    free(pieces);
}

static void send_splits(const struct plan_query *query, uint32_t first)
{
    const struct plan *plan = find_plan(query, (struct spans){0}, true);
    if (!plan)
        return;
    uint32_t left = first < plan->status.splits ? plan->status.splits - first : 0;
    Wire__SplitStatus *splits = must(calloc(PAGE_SPLITS, sizeof *splits));
    char **names = must(calloc(PAGE_SPLITS, PREFERRED_HOSTS * sizeof *names));
    Wire__SplitStatus *pointers[PAGE_SPLITS];
    Wire__InputStatus status;
    Wire__InputReply reply = WIRE__INPUT_REPLY__INIT;
    reply.status = &status;
    reply.splits = pointers;
    reply.n_splits = left < PAGE_SPLITS ? left : PAGE_SPLITS;
    for (size_t i = 0; i < reply.n_splits; i++)
        pointers[i] = &splits[i];
    plan_status(&query->input->files, plan, &status);
    order_status(query->spec, &status);
    plan_describe(&query->input->files, plan->spans, &plan->roster, first, (uint32_t)reply.n_splits, splits, names);
    answer(query, &reply);
    free(names);
    free(splits);
}

static void refuse_for_ended_job(struct core_client *client, const Wire__Request *request, const struct job *job)
{
    const Wire__Cause *cause = job->record->cause;
    core_refuse(client, request, CODE_REFUSED, "job %" PRIu64 " has ended (%s%s%s), so its file list is no longer kept",
                job->id, job_state_name(job), cause ? ": " : "", cause ? cause->message : "");
}

/* Finds what a request is about, or refuses it. */
static bool open_query(struct core *core, struct core_client *client, const Wire__Request *request, struct job *job,
                       struct plan_query *query)
{
    const Wire__InputRequest *ask = request->input;
    bool is_page = ask->ask_case == WIRE__INPUT_REQUEST__ASK_FILES;
    if (job) {
        *query = job_query(job);
    } else {
        if (!client->draft)
            client->draft = input_new(client->connection_charge.account);
        *query =
            (struct plan_query){.core = core, .input = client->draft, .spec = ask->dry_spec, .size = ask->dry_size};
    }
    query->client = client;
    query->request = request;
    if (job && !job_is_open(job) && query->spec)
        refuse_for_ended_job(client, request, job);
    else if (job && !query->input)
        core_refuse(client, request, CODE_REFUSED, "job %" PRIu64 " has no input; create it with --input", job->id);
    else if (job && ask->generation && ask->generation != job->generation)
        core_refuse(client, request, CODE_LOST, "generation %u of job %" PRIu64 " is over", ask->generation, job->id);
    else if (!is_page && !query->input->files.complete && input_is_listed_by_worker(query->spec))
        core_refuse(client, request, CODE_REFUSED,
                    "the input has not been listed: URLs and Parquet are listed and read by workers that join the job, "
                    "in Python or, with coord_options.source, in C");
    else if (!is_page && !query->input->files.complete)
        core_refuse(client, request, CODE_REFUSED, "the daemon does not have the whole file list; try again");
    else if (!is_page && (!query->spec || !query->size || query->size > LIMIT_WORKERS))
        core_refuse(client, request, CODE_LIMIT, "a plan needs input and 1 to %d workers", LIMIT_WORKERS);
    else
        return true;
    return false;
}

void input_request(struct core *core, struct core_client *client, const Wire__Request *request, struct job *job)
{
    const Wire__InputRequest *ask = request->input;
    struct plan_query query;
    if (!open_query(core, client, request, job, &query))
        return;
    switch (ask->ask_case) {
    case WIRE__INPUT_REQUEST__ASK_FILES:
        take_page(&query, ask->files);
        break;
    case WIRE__INPUT_REQUEST__ASK_SUMMARY:
        send_summary(&query);
        break;
    case WIRE__INPUT_REQUEST__ASK_PLAN:
        send_plan(&query, ask->plan);
        break;
    case WIRE__INPUT_REQUEST__ASK_PIECES:
        send_pieces(&query, ask->pieces);
        break;
    case WIRE__INPUT_REQUEST__ASK_SPLITS:
        send_splits(&query, ask->splits);
        break;
    default:
        core_refuse(client, request, CODE_PROTOCOL, "this daemon does not know that request about input");
    }
}
