/* Each rule below may make the decision, and the first that does so wins. */
#include "daemon/core/job/decide.h"

#include "daemon/core/job/admission.h"
#include "daemon/core/job/late.h"
#include "daemon/core/job/liveness.h"
#include "daemon/core/job/output.h"
#include "daemon/core/job/part.h"
#include "daemon/core/job/partition.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/retirement.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/seating.h"
#include "daemon/core/job/table.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/url.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    DIAGNOSIS_MS = 300, /* after a timeout, for the workers to say where they are; the frozen never will */
    MOST_STALLS = 3,    /* a fault that three fresh generations could not get past will not go away */
};

struct situation {
    const struct job *job;
    int64_t dead_ms;
    core_time now;
};

typedef void rule(const struct situation *situation, struct decision *decision);

/* ---- Helpers ---- */

typedef bool seat_test(const struct seat *seat);

/* The lowest rank of the present generation that passes the test, or NULL. */
static struct seat *find_rank(const struct job *job, seat_test *test)
{
    for (uint32_t rank = 0; job->ranks && rank < job->size; rank++)
        if (test(job->ranks[rank]))
            return job->ranks[rank];
    return NULL;
}

static char *name_ranks(const struct job *job, seat_test *test, char out[RANKS_SIZE])
{
    bool *chosen = must(calloc(job->size, sizeof *chosen));
    for (uint32_t rank = 0; rank < job->size; rank++)
        chosen[rank] = test(job->ranks[rank]);
    job_name_ranks(job, chosen, out);
    free(chosen);
    return out;
}

static bool is_live_newcomer(const struct seat *seat)
{
    return seat_is_on_trial(seat) && seat_is_live(seat);
}

static bool is_lost_newcomer(const struct seat *seat)
{
    return seat_is_on_trial(seat) && seat->state == SEAT_LOST;
}

static bool has_left(const struct seat *seat)
{
    return seat->state == SEAT_LEFT && !seat_is_on_trial(seat);
}

static bool is_lost(const struct seat *seat)
{
    return seat->state == SEAT_LOST && !seat_is_on_trial(seat);
}

static bool has_given_up(const struct seat *seat)
{
    return is_lost(seat) && seat->loss == LOSS_GAVE_UP;
}

static bool is_missing(const struct seat *seat)
{
    return seat_is_live(seat) && seat->contact == CONTACT_MISSING;
}

static bool is_present(const struct seat *seat)
{
    return seat_is_live(seat) && seat->contact != CONTACT_MISSING;
}

static bool is_computing(const struct seat *seat)
{
    return seat->state == SEAT_RUNNING && is_present(seat);
}

static bool is_reconnecting(const struct seat *seat)
{
    return seat_is_live(seat) && seat->contact != CONTACT_CONNECTED;
}

static bool is_known_to_have_stopped(const struct seat *seat)
{
    return seat->state != SEAT_LOST || seat->loss != LOSS_SILENT;
}

/* Fails a job that tried to go on. The first cause stays first, and what stopped the job follows it. */
__attribute__((format(printf, 3, 4))) static void give_up(const struct job *job, struct decision *decision,
                                                          const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    Wire__Cause *last = cause_from_list(CODE_LOST, -1, format, arguments);
    va_end(arguments);
    const Wire__Cause *first = job->record->cause;
    if (first && first->code != CODE_REGROUP) {
        bool adds_nothing = !strcmp(first->message, last->message);
        set_cause(&last, adds_nothing ? cause_copy(first)
                                      : cause_new(first->code, first->rank, "%s; %s", first->message, last->message));
    }
    decision_end_job(decision, JOB_FAILED, last);
}

/* Whether the job may get past any failure by going on without its newcomers. If they were not to blame, the failure
 * comes again without them. */
static bool may_blame_newcomers(const struct job *job)
{
    if (find_rank(job, has_given_up))
        return false;
    /* A job that has made its final commit cannot try again, so there only a newcomer's own loss is forgiven. */
    return find_rank(job, job->record->finished ? is_lost_newcomer : seat_is_on_trial);
}

/* ---- Rules for every phase ---- */

static void end_if_fatal(const struct situation *situation, struct decision *decision)
{
    const Wire__Cause *fatal = situation->job->fatal;
    if (fatal && fatal->code == CODE_NO_JOB) /* our copy of it is out of date, and it goes on without us */
        decision_end_job(decision, JOB_UNKNOWN, cause_copy(fatal));
    else if (fatal)
        decision_end_job(decision, fatal->code == CODE_CANCELLED ? JOB_CANCELLED : JOB_FAILED, cause_copy(fatal));
}

static void evict_late(const struct job *job, const struct lateness *late, struct decision *decision)
{
    char label[TEXT_LABEL];
    for (uint32_t rank = 0; late && rank < job->size; rank++) {
        struct seat *seat = job->ranks[rank];
        /* What we know of one that is not connected may be old, and liveness will deal with it. */
        bool is_stuck = is_late(&late[rank]) && !late[rank].waits_itself;
        if (is_stuck && seat->state == SEAT_RUNNING && seat->contact == CONTACT_CONNECTED)
            decision_dismiss(decision, seat, LOSS_EVICTED,
                             cause_new(CODE_TIMEOUT, (int)rank, "%s held the others up past their timeout",
                                       seat_label(seat, label)));
    }
}

/* A worker that times out knows only whom it waited for. All workers' heartbeats show who is to blame. */
static void diagnose_timeout(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    if (!job->timeout)
        return;
    if (!job->failure && !decision_is_due(decision, job->timeout_at + DIAGNOSIS_MS, situation->now))
        return;
    char text[LIMIT_MESSAGE];
    struct lateness *late = late_trace_timeouts(job);
    Wire__Cause *cause =
        late ? cause_new(CODE_TIMEOUT, -1, "timed out: %s", late_describe(job, late, text)) : cause_copy(job->timeout);
    if (policy_survives(job, CODE_TIMEOUT) || may_blame_newcomers(job)) {
        evict_late(job, late, decision);
        decision->action = ACTION_END_GENERATION;
        decision->cause = cause;
    } else {
        decision_end_job(decision, JOB_FAILED, cause);
    }
    free(late);
}

static void end_if_unsurvivable(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    const Wire__Cause *cause = job->unsurvivable;
    if (!cause || may_blame_newcomers(job))
        return;
    /* Only the worker at fault shows as lost. Those that gave up because of it were merely stopped. */
    bool names_a_rank = job->ranks && cause->rank >= 0 && cause->rank < (int)job->size;
    struct seat *named = names_a_rank ? job->ranks[cause->rank] : NULL;
    if (cause->code == CODE_LEFT && job->record->finished && named && named->state != SEAT_LEFT) {
        char leavers[LEAVERS_SIZE]; /* the worker that says so does not know who has left, and is not at fault */
        decision_end_job(decision, JOB_FAILED,
                         cause_new(CODE_LEFT, -1, "%s, before the job's work was done; %s",
                                   job_describe_leavers(job, leavers), cause->message));
        return;
    }
    if (named && seat_is_live(named) && named->fault)
        decision_dismiss(decision, named, named->loss, cause_copy(named->fault));
    else if (named && seat_is_live(named) && named->accusation)
        decision_dismiss(decision, named, LOSS_DIED, cause_copy(named->accusation));
    decision_end_job(decision, JOB_FAILED, cause_copy(cause));
}

static void check_seats(const struct situation *situation, struct decision *decision)
{
    liveness_check_seats(situation->job, situation->dead_ms, situation->now, decision);
}

static void check_owner(const struct situation *situation, struct decision *decision)
{
    liveness_check_owner(situation->job, situation->dead_ms, situation->now, decision);
}

static void check_parts(const struct situation *situation, struct decision *decision)
{
    parts_check(situation->job, situation->dead_ms, situation->now, decision);
}

static bool has_newcomers_waiting(const struct job *job)
{
    return job->count[SEAT_WAITING] && job->spec->max_size > job->size;
}

static bool can_grant_retirement(const struct job *job)
{
    bool granted = false;
    struct retirement *retirements = retirements_find(job);
    for (uint32_t rank = 0; retirements && rank < job->size; rank++)
        granted |= retirements[rank].granted;
    free(retirements);
    return granted;
}

/* Workers know only that one of them voted for it. */
static Wire__Cause *explain_regroup(const struct job *job)
{
    bool joins = has_newcomers_waiting(job), retires = can_grant_retirement(job);
    return cause_new(CODE_REGROUP, -1, "%s",
                     joins && retires ? "new workers are waiting to join, and others to retire"
                     : joins          ? "new workers are waiting to join"
                     : retires        ? "workers are waiting to retire"
                                      : "a worker asked to join or retire");
}

static void end_failed_generation(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    if (job->failure && job_is_at_work(job)) {
        decision->action = ACTION_END_GENERATION;
        decision->cause = job->failure->code == CODE_REGROUP ? explain_regroup(job) : cause_copy(job->failure);
    }
}

static void finish_after_final_commit(const struct situation *situation, struct decision *decision)
{
    if (situation->job->record->finished && situation->job->phase != JOB_FINISHING)
        decision->action = ACTION_FINISH;
}

static void end_if_loss_is_final(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    const struct seat *lost = job->count[SEAT_LOST] && policy_fails(job) ? find_rank(job, is_lost) : NULL;
    uint32_t restarts = job_is_launched(job) ? job->launcher_restarts : job->record->losses;
    if (lost)
        give_up(job, decision, "%s", lost->record->detail);
    else if (policy_replaces(job) && job->phase != JOB_FINISHING && restarts > job->spec->max_restarts)
        give_up(job, decision, "the job has used its %u restarts (--max-restarts)", job->spec->max_restarts);
}

/* ---- Forming ---- */

static void ask_for_files(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    bool creator_lists = job->record->token.len && !input_is_listed_by_worker(job->spec->input);
    if (!job->needs_files || job->lister || creator_lists)
        return;
    for (struct seat *seat = job->seats; seat && !decision->lister; seat = seat->hh.next)
        if (seat->can_list) {
            decision->action = ACTION_ASK_FOR_FILES;
            decision->lister = seat;
        }
}

static void form(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    const ProtobufCBinaryData *exits = &job->record->exits;
    const uint8_t *succeeded = exits->len ? memchr(exits->data, PROCESS_SUCCEEDED, exits->len) : NULL;
    uint32_t failed = job_count_processes(job, PROCESS_FAILED); /* only a shrinking job outlives these */
    bool all_exited = job_is_launched(job) && !job_count_running_processes(job);
    if (succeeded && job->seats)
        decision_end_job(decision, JOB_FAILED,
                         cause_new(CODE_LEFT, -1, "rank %td exited without joining, while others wait for it",
                                   succeeded - exits->data));
    else if (failed && job->size - failed < policy_smallest_size(job))
        give_up(job, decision, "fewer than %u workers are left", policy_smallest_size(job));
    else if (all_exited && job->needs_files)
        decision_end_job(decision, JOB_FAILED,
                         cause_new(CODE_INPUT, -1,
                                   "no command joined the job, and only a worker that joins can list "
                                   "URLs and Parquet: one in Python or, with a coord_source, in C"));
    else if (job->needs_files)
        return;
    else if (job->count[SEAT_WAITING] >= job->size - failed && seating_count_missing(job, NULL) <= failed)
        decision->action = ACTION_OPEN_GENERATION;
    else if (all_exited && failed)
        give_up(job, decision, "commands that never join cannot take over each other's input");
    else if (all_exited)
        decision_end_job(decision, JOB_SUCCEEDED, NULL);
}

/* The worker with the shortest timeout sets it. With none, only a job that was created outright waits for ever. */
static core_time forming_deadline(const struct job *job)
{
    core_time deadline = job->seats || job->record->token.len ? CORE_NEVER : job->deadline;
    for (const struct seat *seat = job->seats; seat; seat = seat->hh.next)
        deadline = seat->deadline < deadline ? seat->deadline : deadline;
    return deadline;
}

/* A node of Vowpal Wabbit joins only after its first pass, so its time runs from its last sign of work. Gives the
 * missing node whose time runs out first, or -1 if there are no such signs. */
static int find_idlest_node(const struct job *job)
{
    int idlest = -1;
    for (int node = 0; job->worked_at && job->seats && node < (int)job->size; node++) {
        bool has_joined = job->claims && job->claims[node];
        if (!has_joined && (idlest < 0 || job->worked_at[node] < job->worked_at[idlest]))
            idlest = node;
    }
    return idlest;
}

static void end_if_forming_is_overdue(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    core_time deadline = forming_deadline(job);
    int idlest = find_idlest_node(job);
    if (idlest >= 0 && job->worked_at[idlest])
        deadline = MAX(deadline, job->worked_at[idlest] + (core_time)job->record->join_timeout_ms);
    if (!decision_is_due(decision, deadline, situation->now))
        return;
    char missing[RANKS_SIZE], text[LIMIT_MESSAGE] = "";
    text_append(text, sizeof text, "the join deadline passed with %u/%u workers", job->count[SEAT_WAITING], job->size);
    if (seating_count_missing(job, missing))
        text_append(text, sizeof text, "; missing: %s", missing);
    if (idlest >= 0)
        text_append(text, sizeof text, "; node %d shows no sign of work", idlest);
    if (job->needs_files)
        text_append(text, sizeof text, "; the input was still being listed");
    if (job->refusal)
        text_append(text, sizeof text, "; %s", job->refusal);
    if (*job->record->predecessor)
        text_append(text, sizeof text, "; %s", job->record->predecessor);
    decision_end_job(decision, JOB_FAILED, cause_new(CODE_TIMEOUT, -1, "%s", text));
}

/* ---- Running and finishing ---- */

static bool wants_regroup(const struct job *job)
{
    return job->phase == JOB_RUNNING && (has_newcomers_waiting(job) || can_grant_retirement(job));
}

static void announce(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    struct announcement due = {.regroup = wants_regroup(job), .probe = job->timeout != NULL};
    if (due.regroup != job->announced.regroup || due.probe != job->announced.probe) {
        decision->action = ACTION_ANNOUNCE;
        decision->announcement = due;
    }
}

/* That one worker has left after a commit makes up for another's death, but not for its word that it could not finish.
 */
static void end_if_work_is_undone(const struct situation *situation, struct decision *decision)
{
    const struct seat *seat = find_rank(situation->job, has_given_up);
    if (seat)
        give_up(situation->job, decision, "%s", seat->record->detail);
}

static void turn_away_unneeded(const struct situation *situation, struct decision *decision)
{
    for (struct seat *seat = situation->job->seats; seat; seat = seat->hh.next)
        if (seat->state == SEAT_WAITING)
            decision_dismiss(decision, seat, LOSS_EVICTED, admission_job_is_finishing(situation->job));
}

static void end_when_all_have_gone(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    if (find_rank(job, is_present) || job_count_running_processes(job))
        return;
    char ranks[RANKS_SIZE];
    if (find_rank(job, is_missing))
        decision_end_job(
            decision, JOB_UNKNOWN,
            cause_new(CODE_DAEMON, -1, "%s went while the daemon was down, so it cannot tell how the job ended%s",
                      name_ranks(job, is_missing, ranks),
                      job->record->unconfirmed ? "; it was restored from a back-up that was made while the job ran"
                                               : ""));
    else
        decision_end_job(decision, job->record->protocol == CORE_VW ? JOB_RELEASED : JOB_SUCCEEDED, NULL);
}

/* ---- Recovering ---- */

static void end_if_recovery_is_impossible(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    uint32_t remaining = job->count[SEAT_RUNNING] + job->count[SEAT_READY] + job->count[SEAT_WAITING];
    char ranks[RANKS_SIZE];
    if (find_rank(job, has_left)) {
        give_up(job, decision, "%s left without a commit, so there is none to go back to",
                name_ranks(job, has_left, ranks));
    } else if (!find_rank(job, is_known_to_have_stopped)) {
        /* A generation that is cut off as a whole takes that for an outage of the daemon, and works on. A launcher will
         * kill it, and say so. */
        if (!job_is_launched(job) || decision_is_due(decision, job->deadline, situation->now))
            give_up(job, decision, "all its workers fell silent and may be working on, so no others may take over");
    } else if (!policy_replaces(job) && remaining < policy_smallest_size(job)) {
        give_up(job, decision, "%u workers are left, fewer than the %u that it needs (--min-size)", remaining,
                policy_smallest_size(job));
    }
}

/* Survivors that still compute hold nobody up until one of them waits. A vacancy's time runs from the loss. */
static core_time recovery_deadline(const struct job *job)
{
    bool has_vacancy = seating_count_missing(job, NULL) > job->count[SEAT_RUNNING];
    core_time deadline = find_rank(job, is_computing) && !has_vacancy ? CORE_NEVER : job->deadline;
    for (const struct seat *seat = job->seats; seat; seat = seat->hh.next)
        if (seat->state == SEAT_READY && seat->deadline < deadline)
            deadline = seat->deadline;
    return deadline;
}

static bool awaits_replacement_after_retiring(const struct seat *seat)
{
    bool is_claimed = seat->job->claims && seat->job->claims[seat->record->rank];
    return seat->state == SEAT_RETIRED && seat_is_vacant(seat) && !is_claimed;
}

static void act_if_recovery_is_overdue(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    char missing[RANKS_SIZE], label[TEXT_LABEL];
    if (!seating_count_missing(job, missing) || !decision_is_due(decision, recovery_deadline(job), situation->now))
        return;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        struct seat *seat = job->ranks[rank];
        if (seat->state == SEAT_RUNNING && (policy_shrinks(job) || seat_is_on_trial(seat)))
            decision_dismiss(
                decision, seat, LOSS_EVICTED,
                cause_new(CODE_TIMEOUT, (int)rank, "%s did not call coord_recover in time", seat_label(seat, label)));
    }
    if (decision->dismissal_count)
        return;
    const struct seat *retired = find_rank(job, awaits_replacement_after_retiring);
    if (retired)
        give_up(job, decision, "%s, and no replacement came within the join timeout; missing: %s",
                retired->record->detail, missing);
    else
        give_up(job, decision, "the deadline for recovering passed; missing: %s", missing);
}

static bool all_are_ready(const struct job *job)
{
    return !seating_count_missing(job, NULL) && !find_rank(job, is_reconnecting) &&
           find_rank(job, is_known_to_have_stopped);
}

/* Whether a worker's going may explain why the generation ended. */
static bool any_has_gone(const struct job *job)
{
    return job->count[SEAT_READY] < job->size;
}

/* ---- Recovering, once all are ready ---- */

static void evict_cut_off(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    const Wire__Cause *first = job->record->cause;
    if (first->code != CODE_LINK || any_has_gone(job) || job->contact_was_broken)
        return;
    int *cut_off = partition_find_cut_off(job);
    char label[TEXT_LABEL], peer[TEXT_LABEL];
    for (uint32_t rank = 0; cut_off && rank < job->size; rank++)
        if (cut_off[rank] >= 0)
            decision_dismiss(decision, job->ranks[rank], LOSS_EVICTED,
                             cause_new(CODE_LINK, (int)rank, "%s is cut off from %s, so the job goes on without it: %s",
                                       seat_label(job->ranks[rank], label), seat_label(job->ranks[cut_off[rank]], peer),
                                       first->message));
    free(cut_off);
}

static void turn_away_newcomers(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    bool keeps_failing = job->record->stalls && job_has_stalled(job);
    if (any_has_gone(job) || !find_rank(job, is_live_newcomer) || (!job->unsurvivable && !keeps_failing))
        return;
    const Wire__Cause *cause = job->unsurvivable ? job->unsurvivable : job->record->cause;
    char label[TEXT_LABEL];
    for (uint32_t rank = 0; rank < job->size; rank++)
        if (is_live_newcomer(job->ranks[rank]))
            decision_dismiss(decision, job->ranks[rank], LOSS_EVICTED,
                             cause_new(CODE_REFUSED, (int)rank, "the job could not go on with the newcomer %s: %s",
                                       seat_label(job->ranks[rank], label), cause->message));
}

/* A regrouping comes straight after a commit, so no work is lost, and all who stay hold the state. */
static void retire(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    if (job->record->cause->code != CODE_REGROUP || any_has_gone(job))
        return;
    struct retirement *retirements = retirements_find(job);
    char label[TEXT_LABEL];
    for (uint32_t rank = 0; retirements && rank < job->size; rank++)
        if (retirements[rank].granted)
            decision_dismiss(decision, job->ranks[rank], LOSS_EVICTED,
                             cause_new(CODE_RETIRED, (int)rank, "%s retired%s", seat_label(job->ranks[rank], label),
                                       job->ranks[rank]->host_is_drained ? ", as its host is drained" : ""));
    free(retirements);
}

static void open_next_generation(const struct situation *situation, struct decision *decision)
{
    const struct job *job = situation->job;
    if (job_has_stalled(job) && job->record->stalls + 1 >= MOST_STALLS)
        give_up(job, decision, "%d generations in a row ended without a new commit", MOST_STALLS);
    else
        decision->action = ACTION_OPEN_GENERATION;
}

/* A launcher sees only that a process failed, and not that the daemon had refused it, as on a drained host. */
static void add_refusal(const struct job *job, struct decision *decision)
{
    bool fails = decision->action == ACTION_END_JOB && decision->outcome == JOB_FAILED;
    bool takes_processes = job->phase == JOB_FORMING || (job->phase == JOB_RECOVERING && policy_replaces(job));
    const Wire__Cause *cause = decision->cause;
    if (fails && takes_processes && job_is_launched(job) && job->refusal && !strstr(cause->message, job->refusal))
        set_cause(&decision->cause,
                  cause_new(cause->code, cause->rank, "%s; last refusal: %s", cause->message, job->refusal));
}

/* ---- The order of the rules ---- */

static void apply_rules(rule *const *rules, const struct situation *situation, struct decision *decision)
{
    for (; *rules && !decision_is_made(decision); rules++)
        (*rules)(situation, decision);
}

struct decision job_decide(const struct job *job, const struct core_settings *settings, core_time now)
{
    static rule *const always[] = {end_if_fatal,          diagnose_timeout,
                                   end_if_unsurvivable,   check_seats,
                                   end_failed_generation, finish_after_final_commit,
                                   end_if_loss_is_final,  check_owner,
                                   check_parts,           NULL};
    static rule *const by_phase[JOB_FINISHING + 1][5] = {
        [JOB_FORMING] = {ask_for_files, form, end_if_forming_is_overdue},
        [JOB_RUNNING] = {announce, end_when_all_have_gone},
        [JOB_RECOVERING] = {end_if_recovery_is_impossible, act_if_recovery_is_overdue},
        [JOB_FINISHING] = {end_if_work_is_undone, turn_away_unneeded, announce, end_when_all_have_gone},
    };
    static rule *const when_ready[] = {evict_cut_off, turn_away_newcomers, retire, open_next_generation, NULL};

    struct situation situation = {job, settings->dead_ms, now};
    struct decision decision = {.action = ACTION_WAIT, .until = CORE_NEVER};
    apply_rules(always, &situation, &decision);
    apply_rules(by_phase[job->phase], &situation, &decision);
    if (job->phase == JOB_RECOVERING && all_are_ready(job))
        apply_rules(when_ready, &situation, &decision);
    add_refusal(job, &decision);
    return decision;
}
