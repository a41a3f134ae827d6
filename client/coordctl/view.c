/* What has nothing to say is left out, so that what is wrong stands out. */
#include "client/coordctl/view.h"

#include "client/coordctl/table.h"
#include "client/coordctl/timing_text.h"
#include "proto/base/text.h"
#include "proto/limits.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

static struct short_text time_between(uint64_t start_ms, uint64_t end_ms)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (!end_ms)
        end_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    return short_time(end_ms > start_ms ? end_ms - start_ms : 0);
}

static struct short_text date(uint64_t ms)
{
    struct short_text out = {""};
    struct tm local;
    if (localtime_r(&(time_t){(time_t)(ms / 1000)}, &local))
        strftime(out.text, sizeof out.text, "%F %T", &local);
    return out;
}

static struct short_text number(bool shown, uint64_t value)
{
    struct short_text out = {""};
    if (shown)
        snprintf(out.text, sizeof out.text, "%" PRIu64, value);
    return out;
}

static struct short_text size_unless_zero(uint64_t bytes)
{
    return bytes ? short_size(bytes) : (struct short_text){""};
}

static struct short_text rate(const struct view *view, const Wire__JobStatus *job)
{
    struct short_text out = {""};
    for (size_t i = 0; view->earlier && !job->ended && i < view->earlier->n_jobs; i++) {
        const Wire__JobStatus *then = view->earlier->jobs[i];
        if (then->id != job->id)
            continue;
        if (then->generation == job->generation && then->operations <= job->operations && job->operations) {
            double value = 1000.0 * (double)(job->operations - then->operations) / (double)view->earlier_ms;
            snprintf(out.text, sizeof out.text, "%.*f", value < 100, value);
        }
        break;
    }
    return out;
}

static void view_daemon(FILE *out, const Wire__DaemonStatus *daemon)
{
    const char *const listeners[][2] = {{"socket", daemon->socket},
                                        {"workers", daemon->listen},
                                        {"vw", daemon->vw_listen},
                                        {"http", daemon->http_listen}};
    char places[LIMIT_MESSAGE] = "";
    for (size_t i = 0; i < sizeof listeners / sizeof *listeners; i++)
        if (*listeners[i][1])
            text_append(places, sizeof places, "%s%s %s", *places ? ", " : "", listeners[i][0], listeners[i][1]);
    print_line(out, "coordinatord %s, pid %" PRIu32 ", up %s", daemon->version, daemon->pid,
               time_between(daemon->started_ms, 0).text);
    print_line(out, "Listening: %s", places);
}

static void view_usage(FILE *out, const Wire__Usage *usage)
{
    print_line(out,
               "%s%s: memory %s of %s, disk %s of %s, open jobs %" PRIu64 " of %" PRIu64 ", connections %" PRIu64
               " of %" PRIu64,
               *usage->user ? "Share of " : "Budget", usage->user, short_size(usage->memory).text,
               short_size(usage->memory_limit).text, short_size(usage->disk).text, short_size(usage->disk_limit).text,
               usage->open_jobs, usage->open_jobs_limit, usage->connections, usage->connections_limit);
}

coord_status view_jobs(const struct view *view, const Wire__Status *status)
{
    if (status->daemon)
        view_daemon(view->out, status->daemon);
    if (status->total)
        view_usage(view->out, status->total);
    for (size_t i = 0; i < status->n_shares; i++)
        view_usage(view->out, status->shares[i]);
    if (status->disk_full)
        print_line(view->out, "The daemon's disk is full (state_dir): it refuses new jobs, workers and shared state.");
    if (status->daemon)
        fputc('\n', view->out);
    if (!status->n_jobs)
        print_line(view->out, "No jobs.");
    struct table table = {0};
    table_head(&table, (const char *[]){"ID", "NAME", "OWNER", "STATE", "WORKERS", "LOST", "TIME", "OPS/S", "INPUT",
                                        "DETAIL", NULL});
    for (size_t i = 0; i < status->n_jobs; i++) {
        const Wire__JobStatus *job = status->jobs[i];
        table_cell(&table, "%" PRIu64, job->id);
        table_cell(&table, "%s", *job->name ? job->name : "-");
        table_cell(&table, "%s", job->owner);
        table_cell(&table, "%s", job->state);
        table_cell(&table, "%" PRIu32 "/%" PRIu32, job->joined, job->size);
        table_cell(&table, "%s", number(job->workers_lost, job->workers_lost).text);
        table_cell(&table, "%s", time_between(job->created_ms, job->ended_ms).text);
        table_cell(&table, "%s", rate(view, job).text);
        table_cell(&table, "%s", progress_text(job->progress).text);
        if (job->cause)
            table_cell(&table, "%s", job->cause->message);
        else if (*job->missing)
            table_cell(&table, "waiting for %s", job->missing);
        else
            table_cell(&table, "%s", job->late);
    }
    coord_status result = table_print(&table, view->out);
    if (*status->user) {
        fputc('\n', view->out);
        print_line(view->out, "You are user %s.", status->user);
    }
    if (status->n_drained_hosts)
        fputc('\n', view->out);
    for (size_t i = 0; i < status->n_drained_hosts; i++)
        print_line(view->out, "Drained host: %s", status->drained_hosts[i]);
    if (status->daemon && *status->daemon->vw_refusal) {
        fputc('\n', view->out);
        print_line(view->out, "Last refused Vowpal Wabbit node: %s", status->daemon->vw_refusal);
    }
    return result;
}

void view_title(FILE *out, const Wire__JobStatus *job)
{
    print_line(out, "Job %" PRIu64 "%s%s%s: %s, %" PRIu32 "/%" PRIu32 " workers", job->id, *job->name ? " (" : "",
               job->name, *job->name ? ")" : "", job->state, job->joined, job->size);
}

static void view_fact(FILE *out, const char *label, const char *text)
{
    if (*text)
        print_line(out, "  %-12s %s", label, text);
}

void view_passed_over(const Wire__PassedOver *passed, char *text, size_t size)
{
    *text = '\0';
    if (!passed)
        return;
    if (passed->empty)
        text_append(text, size, "%" PRIu64 " without records", passed->empty);
    if (passed->repeated)
        text_append(text, size, "%s%" PRIu64 " listed already", *text ? ", " : "", passed->repeated);
    if (passed->hidden)
        text_append(text, size, "%s%" PRIu64 " hidden", *text ? ", " : "", passed->hidden);
    if (passed->hidden_example.len)
        text_append(text, size, ", such as %.*s", (int)passed->hidden_example.len, passed->hidden_example.data);
}

static void view_input(FILE *out, const Wire__JobStatus *job)
{
    const Wire__InputStatus *input = job->input;
    char text[LIMIT_NAME] = "";
    text_append(text, sizeof text, "%" PRIu64 " file%s, %s", input->files, input->files == 1 ? "" : "s",
                short_size(input->bytes).text);
    if (input->hosted_bytes && input->splits)
        text_append(text, sizeof text, ", %.1f%% read locally",
                    100 * (double)input->local_bytes / (double)input->bytes);
    view_fact(out, "Input:", text);
    char passed_over[LIMIT_MESSAGE];
    view_passed_over(input->passed_over, passed_over, sizeof passed_over);
    view_fact(out, "Passed over:", passed_over);
    view_fact(out, "Progress:", progress_text(job->progress).text);
    if (input->shuffle_window)
        print_line(out, "  Shuffle:     seed %" PRIu64 ", window %s", input->shuffle_seed,
                   short_size(input->shuffle_window).text);
    view_fact(out, "Balance:", input->balance ? "on" : "");
    if (input->moved_bytes)
        print_line(out, "  Moved:       %s, from slower workers to faster ones", short_size(input->moved_bytes).text);
    view_fact(out, "Warning:", input->warning);
}

static void view_rounds(FILE *out, const Wire__RoundsStatus *rounds)
{
    char text[LIMIT_MESSAGE] = "";
    text_append(text, sizeof text, "%" PRIu64 " of \"%s\"", rounds->round, rounds->name);
    if (rounds->finished)
        text_append(text, sizeof text, ", the last");
    if (rounds->conductor >= 0)
        text_append(text, sizeof text, ", conducted by rank %" PRId32, rounds->conductor);
    view_fact(out, "Round:", text);
    view_fact(out, "Reported:", rounds->reported);
    view_fact(out, "Not yet:", rounds->missing);
    if (rounds->late || rounds->repeated)
        print_line(out, "  Dropped:     %" PRIu64 " late and %" PRIu64 " repeated results", rounds->late,
                   rounds->repeated);
    view_fact(out, "Answer:", rounds->answer);
}

static void view_timing(FILE *out, const Wire__JobStatus *job)
{
    const Wire__Timing *timing = job->timing;
    view_fact(out, "Duration:", duration_text(job).text);
    view_fact(out, "Rate:", rate_text(timing).text);
    if (timing->seconds_left > 0)
        print_line(out, "  Time left:   %s in this pass", time_left_text(timing).text);
    view_fact(out, "Time spent:", shares_text(timing->total).text);
    view_fact(out, "Finding:", timing->finding ? timing->finding->message : "");
}

static void view_facts(const struct view *view, const Wire__JobStatus *job)
{
    FILE *out = view->out;
    view_fact(out, "First cause:", job->cause ? job->cause->message : "");
    view_fact(out, "Missing:", job->missing);
    view_fact(out, "Held up:", job->late);
    view_fact(out, "Last refusal:", job->refusal);
    print_line(out, "  Created:     %s, %s %s", date(job->created_ms).text, job->ended ? "ended after" : "open for",
               time_between(job->created_ms, job->ended_ms).text);
    if (job->input)
        view_input(out, job);
    if (job->timing)
        view_timing(out, job);
    struct short_text speed = rate(view, job);
    if (job->operations)
        print_line(out, "  Operations:  %" PRIu64 "%s%s%s", job->operations, *speed.text ? ", " : "", speed.text,
                   *speed.text ? " a second" : "");
    view_fact(out, "Protocol:", strcmp(job->protocol, "coord") ? job->protocol : "");
    view_fact(out, "On failure:", strcmp(job->on_failure, "fail") ? job->on_failure : "");
    view_fact(out, "Generation:", number(job->generation > 1, job->generation).text);
    view_fact(out, "Last commit:", number(job->commit, job->commit).text);
    if (job->rounds)
        view_rounds(out, job->rounds);
}

static coord_status view_generations(FILE *out, const Wire__JobStatus *job)
{
    if (!job->n_generations || (job->ended && job->generation <= 1))
        return COORD_OK;
    struct table table = {0};
    table_head(&table, (const char *[]){"GENERATION", "SIZE", "ENDED", "LOST", "RETIRED", "THEN", "CAUSE", NULL});
    for (size_t i = 0; i < job->n_generations; i++) {
        const Wire__GenerationStatus *generation = job->generations[i];
        table_cell(&table, "%" PRIu32, generation->generation);
        table_cell(&table, "%" PRIu32, generation->size);
        table_cell(&table, "%s", date(generation->ended_ms).text);
        table_cell(&table, "%s", generation->lost);
        table_cell(&table, "%s", generation->retired);
        table_cell(&table, "%s", generation->renumbered);
        table_cell(&table, "%s", generation->cause ? generation->cause->message : "");
    }
    fputc('\n', out);
    return table_print(&table, out);
}

static coord_status view_bands(FILE *out, const Wire__Timing *timing)
{
    if (!timing || timing->n_bands < 2)
        return COORD_OK;
    struct table table = {0};
    table_head(&table, (const char *[]){"RANKS", "TIME SPENT", "READ", "SLOWEST", NULL});
    for (size_t i = 0; i < timing->n_bands; i++) {
        const Wire__RankBand *band = timing->bands[i];
        bool is_one_rank = band->first_rank == band->last_rank;
        table_cell(&table, "%" PRIu32 "%s%s", band->first_rank, is_one_rank ? "" : "-",
                   number(!is_one_rank, band->last_rank).text);
        table_cell(&table, "%s", shares_text(band->mean).text);
        table_cell(&table, "%s", size_unless_zero(band->mean ? band->mean->bytes_read : 0).text);
        table_cell(&table, "%s", number(band->slowest && !is_one_rank, band->slowest_rank).text);
    }
    fputc('\n', out);
    return table_print(&table, out);
}

/* A worker's row already has its rank, host and pid. */
static const char *detail_without_label(const Wire__WorkerStatus *worker)
{
    char label[TEXT_LABEL];
    size_t length = strlen(text_label(label, "rank", worker->rank, worker->host, worker->pid));
    bool starts_with_label = !strncmp(worker->detail, label, length) && worker->detail[length] == ' ';
    return starts_with_label ? worker->detail + length + 1 : worker->detail;
}

static void add_worker(struct table *table, Wire__WorkerStatus *worker)
{
    table_cell(table, "%s", worker->rank < 0 ? "-" : number(true, (uint64_t)worker->rank).text);
    table_cell(table, "%s", worker->host);
    table_cell(table, "%s", number(worker->pid, worker->pid).text);
    if (!strcmp(worker->state, "unresponsive"))
        table_cell(table, "%s %s", worker->state, short_time(worker->silent_ms).text);
    else if (worker->late_ms)
        table_cell(table, "%s %s", worker->state, short_time(worker->late_ms).text);
    else
        table_cell(table, "%s", worker->state);
    table_cell(table, "%s", number(worker->operations, worker->operations).text);
    table_cell(table, "%s", worker->call);
    table_cell(table, "%s", worker->waiting_ms ? short_time(worker->waiting_ms).text : "");
    table_cell(table, "%s", progress_text(worker->progress).text);
    table_cell(table, "%s", size_unless_zero(worker->bytes_given).text);
    table_cell(table, "%s", size_unless_zero(worker->bytes_taken).text);
    table_cell(table, "%s", worker->retiring);
    table_cell(table, "%s", detail_without_label(worker));
}

coord_status view_job(const struct view *view, const Wire__JobStatus *job)
{
    view_title(view->out, job);
    view_fact(view->out, "Owner:", job->owner);
    view_facts(view, job);
    for (size_t i = 0; i < job->n_drained_hosts; i++)
        view_fact(view->out, "Drained off:", job->drained_hosts[i]);
    if (job->outline)
        print_line(view->out, "Only its owner and administrators see more of it.");
    struct table table = {0};
    table_head(&table, (const char *[]){"RANK", "HOST", "PID", "STATE", "OPS", "LAST CALL", "WAITING", "INPUT", "GAVE",
                                        "TOOK", "RETIRING", "DETAIL", NULL});
    for (size_t i = 0; i < job->n_workers; i++)
        add_worker(&table, job->workers[i]);
    if (job->n_workers)
        fputc('\n', view->out);
    coord_status status = table_print(&table, view->out);
    if (!status)
        status = view_generations(view->out, job);
    return status ? status : view_bands(view->out, job->timing);
}
