#include "daemon/core/timing/timing.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/progress.h"
#include "daemon/core/job/table.h"
#include "daemon/core/plan/input.h"
#include "daemon/core/timing/bands.h"
#include "daemon/core/timing/times.h"
#include "daemon/core/timing/window.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    MOST_MOMENTS = 64,      /* they stay in memory with every ended job */
    MOMENT_DISK = 64,       /* bytes */
    MOST_THINNINGS = 32,    /* by then moments are years apart */
    RATE_WINDOW_MS = 10000, /* rates are of the last one or two of these */
    MARKS_A_HEARTBEAT = 4,  /* how often the finding's window is looked at */
    SAVE_EVERY_MS = 30000,  /* so much of the history may be lost with the daemon */
};

/* ---- Reports ---- */

static void set_times(Wire__Times **field, const Wire__Times *times)
{
    Wire__Times known_fields = times_since(times, NULL);
    frame_free(*field);
    *field = must(frame_copy(&known_fields));
}

static void count_in_totals(struct core_totals *totals, Wire__Times more)
{
    totals->worker_seconds.computing += more.computing;
    totals->worker_seconds.reading += more.reading;
    totals->worker_seconds.waiting += more.waiting;
    totals->worker_seconds.moving += more.moving;
    totals->worker_seconds.committing += more.committing;
    totals->worker_seconds.recovering += more.recovering;
    totals->bytes_read += more.bytes_read;
    totals->records_read += more.records_read;
    totals->bytes_moved += more.bytes_moved;
}

void timing_note_report(struct seat *seat, const Wire__Times *times)
{
    if (!times || !times_are_sound(times))
        return;
    struct core *core = seat->job->core;
    count_in_totals(&core->totals, times_since(times, seat->record->times));
    set_times(&seat->record->times, times);
    seat->job->pace.reported_at = core->now;
}

void timing_note_gone(const struct seat *seat)
{
    Wire__StoredTiming *stored = seat->job->record->timing;
    if (!stored || !seat->record->times)
        return;
    Wire__Times sum = times_since(stored->gone, NULL);
    times_add(&sum, seat->record->times);
    set_times(&stored->gone, &sum);
}

/* ---- The work done so far ---- */

static Wire__Times in_this_generation(const struct seat *seat)
{
    return times_since(seat->record->times, seat->record->times_at_forming);
}

/* False if no worker has reported. This and the next two need the stored timing, which a job has once formed. */
static bool add_up(const struct job *job, Wire__Times *total)
{
    bool any = job->record->timing->gone;
    *total = times_since(job->record->timing->gone, NULL);
    for (uint32_t rank = 0; rank < job->size; rank++) {
        any = any || job->ranks[rank]->record->times;
        times_add(total, job->ranks[rank]->record->times);
    }
    return any;
}

static uint64_t count_operations(const struct job *job)
{
    uint64_t most = 0;
    for (uint32_t rank = 0; rank < job->size; rank++)
        most = MAX(most, in_this_generation(job->ranks[rank]).operations);
    return job->record->timing->operations_at_forming + most;
}

/* It is dated by the last report, unless the workers have fallen silent. */
static struct job_work work_so_far(const struct job *job)
{
    const struct core *core = job->core;
    Wire__Times total;
    add_up(job, &total);
    core_time at = MAX(job->pace.reported_at, core->now - core->settings.heartbeat_ms);
    return (struct job_work){at, total.bytes_read, total.records_read, count_operations(job)};
}

static bool has_timing(const struct job *job)
{
    Wire__Times total;
    return job->record->timing && job->ranks && add_up(job, &total);
}

/* The job stays open until its launcher has seen their processes exit, which can take long. */
static bool all_have_left(const struct job *job)
{
    return job->count[SEAT_LEFT] && !job->count[SEAT_RUNNING] && !job->count[SEAT_READY];
}

/* Now, or when the last worker left. */
static core_time end_of_work(const struct job *job)
{
    return all_have_left(job) && job->pace.reported_at ? job->pace.reported_at : job->core->now;
}

/* ---- The finding ---- */

static bool has_unresponsive_rank(const struct job *job)
{
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (seat_is_live(job->ranks[rank]) && job->ranks[rank]->unresponsive)
            return true;
    return false;
}

/* For free. */
static struct rank_window *list_windows(const struct job *job)
{
    struct rank_window *ranks = must(calloc(job->size, sizeof *ranks));
    for (uint32_t rank = 0; rank < job->size; rank++)
        ranks[rank] = (struct rank_window){in_this_generation(job->ranks[rank]), &job->ranks[rank]->marks};
    return ranks;
}

static void move_window(struct job *job)
{
    struct job_pace *pace = &job->pace;
    if (pace->has_stalled && has_unresponsive_rank(job))
        return;
    if (!pace->has_stalled && job->core->now - pace->marked_at < job->core->settings.heartbeat_ms / MARKS_A_HEARTBEAT)
        return;
    struct rank_window *ranks = list_windows(job);
    if (pace->has_stalled)
        window_skip_stall(ranks, job->size);
    else
        window_advance(ranks, job->size);
    free(ranks);
    pace->has_stalled = false;
    pace->marked_at = job->core->now;
}

static bool has_uneven_plan(const struct job *job)
{
    Wire__InputStatus status = WIRE__INPUT_STATUS__INIT;
    if (job->input)
        input_status(job->input, job->spec->input, &status);
    return *status.warning;
}

/* The last report of an unresponsive rank says nothing of it now, and its peers' waiting would make it seem slow. */
static bool judge(const struct job *job, enum window_kind kind, struct finding *finding)
{
    if (job->pace.has_stalled)
        return false;
    struct rank_window *windows = list_windows(job);
    window_cut(windows, job->size, kind);
    struct rank_times *ranks = must(calloc(job->size, sizeof *ranks));
    for (uint32_t rank = 0; rank < job->size; rank++)
        ranks[rank] = (struct rank_times){windows[rank].times, job->ranks[rank]->record->identity->host};
    free(windows);
    struct finding_facts facts = {.ranks = ranks,
                                  .size = job->size,
                                  .balances = job->spec->input && job->spec->input->balance,
                                  .has_moved_input = job->record->moved_bytes > 0,
                                  .has_uneven_plan = has_uneven_plan(job),
                                  .writes_checkpoints = job->spec->checkpoint_dir.len > 0};
    bool found = finding_make(&facts, finding);
    free(ranks);
    return found;
}

bool timing_find(const struct job *job, struct finding *finding)
{
    return has_timing(job) && !all_have_left(job) && judge(job, WINDOW_RECENT, finding);
}

static void set_finding(Wire__Timing *timing, const struct job *job, enum window_kind kind)
{
    frame_free(timing->finding);
    timing->finding = NULL;
    struct finding finding;
    if (!judge(job, kind, &finding))
        return;
    Wire__Finding shown = WIRE__FINDING__INIT;
    shown.kind = (char *)finding_kind_name(finding.kind);
    shown.message = finding.message;
    shown.rank = finding.rank;
    timing->finding = must(frame_copy(&shown));
}

/* ---- The history ---- */

static const Wire__InputProgress *input_progress(const struct job *job)
{
    return job->input ? progress_update(job, input_bytes(job->input)) : NULL;
}

static const Wire__Moment *last_moment(const Wire__StoredTiming *stored)
{
    static const Wire__Moment none = WIRE__MOMENT__INIT;
    return stored->n_history ? stored->history[stored->n_history - 1] : &none;
}

/* The daemon's restart may have taken a worker's last report with it, but counts never fall. */
static Wire__Moment *present_moment(const struct job *job)
{
    const Wire__Moment *last = last_moment(job->record->timing);
    const Wire__InputProgress *progress = input_progress(job);
    struct job_work work = work_so_far(job);
    Wire__Moment moment = WIRE__MOMENT__INIT;
    moment.at_ms = MAX((uint64_t)end_of_work(job), last->at_ms);
    moment.generation = job->generation;
    if (progress && progress->bytes_total)
        moment.passes = (double)(progress->pass - 1) + (double)progress->bytes_read / (double)progress->bytes_total;
    moment.bytes_read = MAX(work.bytes_read, last->bytes_read);
    moment.records_read = MAX(work.records_read, last->records_read);
    moment.operations = MAX(work.operations, last->operations);
    return must(frame_copy(&moment));
}

static void thin_out(Wire__StoredTiming *stored)
{
    size_t kept = 0;
    for (size_t i = 0; i < stored->n_history; i++) {
        if (i % 2)
            frame_free(stored->history[i]);
        else
            stored->history[kept++] = stored->history[i];
    }
    stored->n_history = kept;
    stored->thinnings++;
}

static void add_moment(Wire__StoredTiming *stored, Wire__Moment *moment)
{
    if (stored->n_history >= MOST_MOMENTS)
        thin_out(stored);
    stored->history = must(reallocarray(stored->history, stored->n_history + 1, sizeof *stored->history));
    stored->history[stored->n_history++] = moment;
}

static void begin_history(struct job *job)
{
    Wire__StoredTiming stored = WIRE__STORED_TIMING__INIT;
    Wire__Moment start = WIRE__MOMENT__INIT;
    /* A job that an older daemon formed has no better date than that of its making. */
    stored.started_ms = start.at_ms = job->generation ? job->record->created_ms : (uint64_t)job->core->now;
    start.generation = 1;
    job->record->timing = must(frame_copy(&stored));
    add_moment(job->record->timing, must(frame_copy(&start)));
    job->pace.saved_at = job->core->now;
    if (!job->generation)
        job->pace.older = job->pace.newer = (struct job_work){.at = job->core->now};
}

void timing_open_generation(struct job *job)
{
    if (!job->record->timing)
        begin_history(job);
    Wire__StoredTiming *stored = job->record->timing;
    stored->generation_started_ms = (uint64_t)job->core->now;
    job->pace.has_stalled = false;
    if (!job->ranks)
        return;
    stored->operations_at_forming = count_operations(job);
    for (uint32_t rank = 0; rank < job->size; rank++) {
        Wire__StoredWorker *record = job->ranks[rank]->record;
        job->ranks[rank]->marks = (struct time_marks){0};
        if (record->times)
            set_times(&record->times_at_forming, record->times);
    }
}

/* After a restart, the stored times of those that are not back yet may be far behind. */
static bool all_are_back(const struct job *job)
{
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (seat_is_live(job->ranks[rank]) && job->ranks[rank]->contact == CONTACT_UNSEEN)
            return false;
    return true;
}

/* A job must not be disturbed by a write that a full disk would refuse. */
static void save_if_there_is_room(struct job *job)
{
    char why[LIMIT_MESSAGE];
    job->pace.saved_at = job->core->now;
    if (charge_fits(&job->charge, charge_plus(&job->charge, 0, MOST_MOMENTS * MOMENT_DISK), why))
        job_save(job);
}

void timing_sweep(struct job *job)
{
    struct job_pace *pace = &job->pace;
    core_time now = job->core->now;
    if (!pace->reported_at || all_have_left(job))
        return;
    if (all_are_back(job))
        move_window(job);
    if (!job->record->timing)
        begin_history(job);
    Wire__StoredTiming *stored = job->record->timing;
    core_time interval = (core_time)job->core->settings.heartbeat_ms << MIN(stored->thinnings, MOST_THINNINGS);
    bool is_moment_due = now - (core_time)last_moment(stored)->at_ms >= interval;
    bool is_window_over = now - pace->newer.at >= RATE_WINDOW_MS;
    if (!(is_moment_due || is_window_over) || !all_are_back(job))
        return;
    if (is_window_over) {
        struct job_work work = work_so_far(job);
        pace->older = pace->newer.at ? pace->newer : work;
        pace->newer = work;
    }
    if (is_moment_due)
        add_moment(stored, present_moment(job));
    if (is_moment_due && now - pace->saved_at >= SAVE_EVERY_MS)
        save_if_there_is_room(job);
}

/* ---- Status ---- */

static double rate(uint64_t now, uint64_t before, core_time ms)
{
    return ms > 0 && now > before ? 1000 * (double)(now - before) / (double)ms : 0;
}

static void set_rates(Wire__Timing *timing, struct job_work before, struct job_work now)
{
    core_time ms = before.at ? now.at - before.at : 0;
    timing->bytes_per_second = rate(now.bytes_read, before.bytes_read, ms);
    timing->records_per_second = rate(now.records_read, before.records_read, ms);
    timing->operations_per_second = rate(now.operations, before.operations, ms);
}

/* A pass lasts until its slowest rank has read its share, unless --balance has them all end together. */
static double seconds_left(const struct job *job)
{
    const Wire__InputProgress *of_job = input_progress(job);
    if (!of_job || !job_is_at_work(job) || has_unresponsive_rank(job))
        return 0;
    double longest = 0, all_unread = 0, all_rates = 0;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        const struct seat *seat = job->ranks[rank];
        Wire__InputProgress own;
        if (!seat_is_live(seat) || !progress_of_worker(seat->record->progress, &own) || own.pass > of_job->pass)
            continue;
        Wire__Times times = in_this_generation(seat);
        double seconds = times_seconds(&times) - times.recovering;
        double unread = (double)(own.bytes_total - (own.pass == of_job->pass ? own.bytes_read : 0));
        if (unread > 0 && !(times.bytes_read && seconds > 0))
            return 0;
        double own_rate = seconds > 0 ? (double)times.bytes_read / seconds : 0;
        longest = unread > 0 ? MAX(longest, unread / own_rate) : longest;
        all_unread += unread;
        all_rates += own_rate;
    }
    return job->record->could_balance && all_rates > 0 ? all_unread / all_rates : longest;
}

static void describe_whole_job(Wire__Timing *timing, const struct job *job)
{
    struct job_work all = work_so_far(job);
    all.at = end_of_work(job);
    set_rates(timing, (struct job_work){.at = (core_time)timing->started_ms}, all);
    timing->seconds_left = 0;
    set_finding(timing, job, WINDOW_ALL_WORK);
}

static void describe_present(Wire__Timing *timing, const struct job *job)
{
    set_rates(timing, job->pace.older, work_so_far(job));
    timing->seconds_left = seconds_left(job);
    set_finding(timing, job, WINDOW_RECENT);
}

Wire__Timing *timing_summarise(const struct job *job)
{
    if (!has_timing(job))
        return NULL;
    const Wire__StoredTiming *stored = job->record->timing;
    Wire__Timing timing = WIRE__TIMING__INIT;
    Wire__Times total;
    add_up(job, &total);
    timing.total = &total;
    timing.started_ms = stored->started_ms;
    timing.generation_started_ms = stored->generation_started_ms;
    timing.seconds = (double)MAX(end_of_work(job) - (core_time)stored->started_ms, 0) / 1000;
    Wire__Timing *summary = must(frame_copy(&timing));
    if (all_have_left(job))
        describe_whole_job(summary, job);
    else
        describe_present(summary, job);
    return summary;
}

void timing_end(struct job *job, Wire__Timing *summary)
{
    if (!summary)
        return;
    add_moment(job->record->timing, present_moment(job));
    describe_whole_job(summary, job);
}

void timing_add_detail(const struct job *job, Wire__Timing *timing)
{
    const Wire__StoredTiming *stored = job->record->timing;
    if (!timing || !stored || !job->ranks)
        return;
    bands_add(job, timing);
    timing->history = must(calloc(stored->n_history + 1, sizeof *timing->history));
    for (; timing->n_history < stored->n_history; timing->n_history++)
        timing->history[timing->n_history] = must(frame_copy(stored->history[timing->n_history]));
    if (job_is_open(job))
        timing->history[timing->n_history++] = present_moment(job);
}
