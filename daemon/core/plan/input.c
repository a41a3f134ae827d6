/* Requests about input: pages of a file list in, and pages of plans, pieces and splits out. */
#include "daemon/core/plan/input.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/table.h"
#include "daemon/core/plan/input_state.h"
#include "daemon/core/plan/planning.h"
#include "daemon/core/plan/spec.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/url.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

enum {
    PAGE_SPLITS = 2048, /* under 6 MiB even with eleven of the longest host names each */
};

bool input_load(struct job *job, const struct core_record *record)
{
    bool is_plan = record->kind == RECORD_PLAN;
    void *message =
        frame_unpack(is_plan ? &wire__plan__descriptor : &wire__file_page__descriptor, record->data, record->size);
    char why[LIMIT_MESSAGE];
    bool sound = message && job->input &&
                 (is_plan ? plan_load_page(job, message) : !files_add(&job->input->files, message, why, sizeof why));
    frame_free(message);
    if (sound && !is_plan) {
        struct plan_query query = job_query(job);
        job->input->files_disk += record_disk(record->size);
        input_update_charge(&query);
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

/* Puts a new input in its place, since a task may be reading the old one. */
static void drop_list(struct plan_query *query)
{
    if (query->job && query->input->files.count)
        core_erase(query->core, query->job->id, RECORD_FILES, CORE_ALL);
    struct input **place = query->job ? &query->job->input : &query->client->draft;
    *place = input_new(query->input->charge.account);
    input_free(query->input);
    query->input = *place;
}

/* False if it has refused the request instead. */
static bool add_page(struct plan_query *query, const Wire__FilePage *page)
{
    struct input *input = query->input;
    if (refuse_if_past_budget(query->client, query->request, &input->charge, input_cost_with(query, page))) {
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
    input_update_charge(query);
    return true;
}

static void take_page(struct plan_query *query, const Wire__FilePage *page)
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
    if (job && !repeated && input_is_listed(query->input)) {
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
    const struct plan *plan = check_spans(query, unread) ? plan_find(query, unread, ask->preview) : NULL;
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
        piece->path = (ProtobufCBinaryData){strlen(at.piece->path), (uint8_t *)at.piece->path};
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
    const struct plan *plan = plan_find(query, (struct spans){0}, true);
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
    reply.n_splits =
        plan_describe(&query->input->files, plan->spans, &plan->roster, first, MIN(left, PAGE_SPLITS), splits, names);
    for (size_t i = 0; i < reply.n_splits; i++)
        pointers[i] = &splits[i];
    plan_status(&query->input->files, plan, &status);
    order_status(query->spec, &status);
    answer(query, &reply);
    free(names);
    free(splits);
}

static void refuse_for_ended_job(struct core_client *client, const Wire__Request *request, const struct job *job)
{
    const Wire__Cause *cause = job->record->cause;
    core_refuse(client, request, CODE_REFUSED,
                "job %" PRIu64 " has ended (%s%s%s), so its file list is no longer kept; create a new job to read "
                "the input again",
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
