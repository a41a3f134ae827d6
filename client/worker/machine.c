#include "client/worker/machine.h"

#include "proto/base/text.h"

#include <inttypes.h>
#include <string.h>

/* ---- The table of moves ---- */

enum event {
    EVENT_ASK,        /* the shell listens, and asks for a place */
    EVENT_PLACE,      /* the daemon gives it one */
    EVENT_SPLIT,      /* it begins a subgroup's links */
    EVENT_LINKED,     /* every link has been made or has failed */
    EVENT_LINK_CAUSE, /* COORD_ERR_LINK ends the generation */
    EVENT_CAUSE,      /* anything else does */
    EVENT_RETURN,     /* a call returns that failure to the program */
    EVENT_RECOVER,    /* it wants another generation, and the policy may allow one */
    EVENT_FINISH,     /* the daemon says that the final commit is made */
    EVENT_LEAVE,
    EVENT_RETIRE,
    EVENT_GIVE_UP,
    EVENT_DISMISS,
    EVENTS
};

/* No move leads back to its own phase, so an entry that is left out (0) can mean that the event changes nothing. */
#define TO(phase) (PHASE_##phase + 1)
#define MAY_BE_CUT_SHORT [EVENT_GIVE_UP] = TO(GAVE_UP), [EVENT_DISMISS] = TO(DISMISSED), [EVENT_RETIRE] = TO(RETIRED)

static const unsigned char MOVES[WORKER_PHASES][EVENTS] = {
    [PHASE_IDLE] =
        {[EVENT_ASK] = TO(WAITING), [EVENT_FINISH] = TO(FINISHED), [EVENT_LEAVE] = TO(GAVE_UP), MAY_BE_CUT_SHORT},
    [PHASE_WAITING] =
        {[EVENT_PLACE] = TO(LINKING), [EVENT_FINISH] = TO(FINISHED), [EVENT_LEAVE] = TO(GAVE_UP), MAY_BE_CUT_SHORT},
    [PHASE_LINKING] = {[EVENT_LINKED] = TO(WORKING),
                       [EVENT_LINK_CAUSE] = TO(PROBING),
                       [EVENT_CAUSE] = TO(ENDED),
                       [EVENT_LEAVE] = TO(GAVE_UP),
                       MAY_BE_CUT_SHORT},
    [PHASE_PROBING] =
        {[EVENT_LINKED] = TO(ENDED), [EVENT_CAUSE] = TO(ENDED), [EVENT_LEAVE] = TO(GAVE_UP), MAY_BE_CUT_SHORT},
    [PHASE_WORKING] = {[EVENT_SPLIT] = TO(LINKING),
                       [EVENT_LINK_CAUSE] = TO(ENDED),
                       [EVENT_CAUSE] = TO(ENDED),
                       [EVENT_LEAVE] = TO(LEFT),
                       MAY_BE_CUT_SHORT},
    [PHASE_ENDED] =
        {[EVENT_RETURN] = TO(FAILED), [EVENT_RECOVER] = TO(IDLE), [EVENT_LEAVE] = TO(LEFT), MAY_BE_CUT_SHORT},
    [PHASE_FAILED] = {[EVENT_RECOVER] = TO(IDLE), [EVENT_LEAVE] = TO(GAVE_UP), MAY_BE_CUT_SHORT},
    [PHASE_FINISHED] = {[EVENT_LEAVE] = TO(LEFT), MAY_BE_CUT_SHORT},
};

const char *machine_phase_name(enum worker_phase phase)
{
    static const char *const names[WORKER_PHASES] = {"idle",    "waiting", "linking", "probing",
                                                     "working", "ended",   "failed",  "finished",
                                                     "left",    "retired", "gave up", "dismissed"};
    return names[phase];
}

static bool can_move(const struct machine *machine, enum event event)
{
    return MOVES[machine->phase][event];
}

static bool has_departed(const struct machine *machine)
{
    return !can_move(machine, EVENT_LEAVE);
}

bool machine_generation_lasts(const struct machine *machine)
{
    return machine->phase == PHASE_LINKING || machine->phase == PHASE_WORKING;
}

bool machine_departs_cleanly(const struct machine *machine)
{
    return MOVES[machine->phase][EVENT_LEAVE] == TO(LEFT) || machine->phase == PHASE_LEFT ||
           machine->phase == PHASE_RETIRED;
}

/* The only place where the phase changes. False if the event changes nothing. */
static bool move(struct machine *machine, enum event event)
{
    if (!can_move(machine, event))
        return false;
    machine->phase = MOVES[machine->phase][event] - 1;
    if (machine->phase == PHASE_ENDED)
        machine->actions |= ACTION_RAISE_ALARM;
    if (has_departed(machine) && machine->phase != PHASE_LEFT)
        machine->actions |= ACTION_RAISE_ALARM | ACTION_STOP;
    if (machine->phase == PHASE_LEFT || machine->phase == PHASE_GAVE_UP)
        machine->actions |= ACTION_SEND_LEAVE;
    return true;
}

void machine_init(struct machine *machine, const struct machine_config *config)
{
    *machine = (struct machine){.config = *config, .phase = PHASE_IDLE, .generation.rank = config->rank};
}

unsigned machine_take_actions(struct machine *machine)
{
    unsigned actions = machine->actions;
    machine->actions = 0;
    return actions;
}

/* ---- Causes ---- */

/* "rank 2 (host h, pid 9) WHAT: MESSAGE" */
static void blame_self(const struct machine *machine, struct cause *cause, coord_status code, const char *what,
                       const char *message)
{
    const Wire__Identity *identity = machine->config.identity;
    int rank = machine->generation.rank;
    char label[TEXT_LABEL];
    text_label(label, "rank", rank, identity->host, identity->pid);
    cause_set(cause, code, rank, "%s %s%s%s", label, what, *message ? ": " : "", message);
}

const struct cause *machine_generation_cause(const struct machine *machine)
{
    bool only_suspected = machine_generation_lasts(machine) || machine->generation.suspect_end;
    return only_suspected || !machine->generation.cause.code ? NULL : &machine->generation.cause;
}

void machine_hear(struct machine *machine, const struct cause *cause)
{
    if (machine_generation_lasts(machine)) {
        machine->generation.cause = *cause;
        machine->generation.suspect_end = 0;
        machine->actions |= ACTION_TELL_TREE | ACTION_BEAT;
    }
    move(machine, cause->code == COORD_ERR_LINK ? EVENT_LINK_CAUSE : EVENT_CAUSE);
}

/* `code_for_others` goes with the cause to the peers, if the generation lasts, and to the daemon. */
static void depart(struct machine *machine, enum event event, const struct cause *cause, coord_status code_for_others)
{
    if (!can_move(machine, event))
        return;
    machine->departure = *cause;
    machine->code_for_others = code_for_others;
    struct cause told = *cause;
    told.code = code_for_others;
    machine_hear(machine, &told);
    move(machine, event);
}

void machine_give_up(struct machine *machine, coord_status own_code, coord_status code, const char *what,
                     const char *message)
{
    struct cause cause;
    blame_self(machine, &cause, own_code, what, message);
    depart(machine, EVENT_GIVE_UP, &cause, code);
}

static void suspect_until(struct machine *machine, const struct cause *cause, int64_t end)
{
    if (!machine_generation_lasts(machine) || machine->generation.suspect_end)
        return;
    machine->generation.cause = *cause;
    machine->generation.suspect_end = end;
}

void machine_suspect(struct machine *machine, const struct cause *cause, int64_t now)
{
    suspect_until(machine, cause, now + LINK_GRACE_MS);
}

/* As blame_self, but a message that begins with this worker's label is whole already. */
static void describe_failure(const struct machine *machine, struct cause *cause, coord_status code,
                             enum worker_activity activity, const char *message)
{
    static const char *const failed_to[] = {[WHILE_WORKING] = "failed",
                                            [WHILE_LINKING] = "could not make its links",
                                            [WHILE_COMMITTING] = "could not commit",
                                            [WHILE_RECOVERING] = "could not recover"};
    const Wire__Identity *identity = machine->config.identity;
    char label[TEXT_LABEL];
    text_label(label, "rank", machine->generation.rank, identity->host, identity->pid);
    if (!strncmp(message, label, strlen(label)))
        cause_set(cause, code, machine->generation.rank, "%s", message);
    else
        blame_self(machine, cause, code, failed_to[activity], message);
}

void machine_fail(struct machine *machine, enum worker_activity activity, coord_status code, const char *message,
                  int64_t now, bool connected)
{
    if (!machine_generation_lasts(machine) && machine->phase != PHASE_PROBING)
        return; /* the failure is a result of the generation's end */
    struct cause cause;
    cause_set(&cause, code, -1, "%s", message);
    if ((code == COORD_ERR_MEMORY || code == COORD_ERR_SYSTEM) && activity != WHILE_WORKING) {
        describe_failure(machine, &cause, code, activity, message);
        depart(machine, EVENT_GIVE_UP, &cause, COORD_ERR_ABORTED);
    } else if (code == COORD_ERR_MISMATCH && activity == WHILE_LINKING) {
        depart(machine, EVENT_GIVE_UP, &cause, code); /* the versions differ, and would in every generation */
    } else if (code == COORD_ERR_LINK) {
        machine_suspect(machine, &cause, now);
    } else if (code == COORD_ERR_TIMEOUT && connected && !machine->job.forgotten) {
        /* This rank knows only whom it was waiting for, who may be waiting too. The daemon sees them all. */
        suspect_until(machine, &cause, now + DAEMON_VERDICT_MS);
        machine->actions |= ACTION_BEAT;
    } else {
        bool names_ranks = code == COORD_ERR_TIMEOUT || code == COORD_ERR_MISMATCH || code == COORD_ERR_LEFT;
        if (!names_ranks)
            describe_failure(machine, &cause, code, activity, message);
        cause.rank = code == COORD_ERR_LOST ? -1 : cause.rank; /* with a rank it would report that rank's death */
        machine_hear(machine, &cause);
    }
}

/* The program wants more of the job after what the daemon took for its final commit, so the work is not done. */
static void give_up_unfinished(struct machine *machine)
{
    machine_give_up(machine, COORD_ERR_LEFT, COORD_ERR_LEFT, "cannot go on",
                    "other workers have left after the job's last commit");
}

const struct cause *machine_check(struct machine *machine)
{
    if (machine_generation_lasts(machine))
        return NULL;
    if (machine->phase == PHASE_FINISHED)
        give_up_unfinished(machine);
    const struct cause *first = machine_generation_cause(machine);
    if (!first || machine->phase == PHASE_GAVE_UP || machine->phase == PHASE_RETIRED)
        return &machine->departure;
    if (first->code != COORD_ERR_REGROUP)
        move(machine, EVENT_RETURN);
    return first;
}

const struct cause *machine_refusal(const struct machine *machine)
{
    if (machine->phase == PHASE_FAILED)
        return &machine->generation.cause;
    return machine->departure.code ? &machine->departure : NULL;
}

/* ---- Deadlines ---- */

int64_t machine_deadline(const struct machine *machine)
{
    /* The daemon keeps the request's deadline too, and its message says who is missing. */
    if (machine->phase == PHASE_WAITING)
        return machine->request.deadline + DAEMON_VERDICT_MS;
    bool suspects = machine_generation_lasts(machine) && machine->generation.suspect_end;
    return suspects ? machine->generation.suspect_end : INT64_MAX;
}

/* A departure for `reason`, which comes after the cause that ended the last generation. */
static void depart_after_cause(struct machine *machine, enum event event, coord_status code, const char *reason)
{
    const struct cause *first = machine_generation_cause(machine);
    struct cause cause;
    cause_set(&cause, code, -1, "%s%s%s", first ? first->message : "", first ? "; " : "", reason);
    depart(machine, event, &cause, code);
}

void machine_tick(struct machine *machine, int64_t now, bool connected)
{
    if (now < machine_deadline(machine))
        return;
    if (machine->phase == PHASE_WAITING) {
        depart_after_cause(machine, EVENT_GIVE_UP, COORD_ERR_DAEMON,
                           connected ? "the join timeout passed while the daemon was not answering"
                                     : "the join timeout passed while the daemon was unreachable");
        return;
    }
    struct cause suspected = machine->generation.cause;
    machine_hear(machine, &suspected);
}

/* ---- The daemon ---- */

bool machine_has_daemon(const struct machine *machine, struct cause *why_not)
{
    if (machine->job.forgotten)
        *why_not = machine->job.why_forgotten;
    return !machine->job.forgotten;
}

/* Ends the wish for a generation, if what is known of the job says that none will come. */
static void settle_request(struct machine *machine)
{
    struct cause lost_state;
    if (machine->phase != PHASE_IDLE && machine->phase != PHASE_WAITING)
        return;
    if (machine->job.finished && machine->generation.number)
        move(machine, EVENT_FINISH);
    else if (!machine_has_daemon(machine, &lost_state))
        depart_after_cause(machine, EVENT_GIVE_UP, lost_state.code, lost_state.message);
}

/* A placed worker whose job the daemon no longer has is not dismissed, but computes on. */
static void dismiss(struct machine *machine, const struct cause *cause)
{
    if (cause->code == COORD_ERR_NO_JOB && machine->generation.number) {
        machine->job.forgotten = true;
        machine->job.why_forgotten = *cause;
        return;
    }
    bool retires = cause->code == COORD_ERR_RETIRED;
    depart(machine, retires ? EVENT_RETIRE : EVENT_DISMISS, cause, retires ? COORD_ERR_REGROUP : cause->code);
}

static void take_error(struct machine *machine, const Wire__Cause *error)
{
    struct cause cause;
    cause_from_wire(&cause, error);
    /* A daemon that cannot store its state refuses a job that it does not have yet, but takes none away. */
    if (cause.code == COORD_ERR_DAEMON && machine->job.id)
        return;
    if (cause.code == COORD_ERR_NO_JOB && machine->generation.number)
        cause_set(&cause, COORD_ERR_NO_JOB, -1, "the daemon has lost its state, and no longer has job %" PRIu64,
                  machine->job.id);
    dismiss(machine, &cause);
}

static void note_job(struct machine_job *job, const Wire__Standing *standing)
{
    if (!job->id) {
        job->id = standing->job;
        job->created_ms = standing->created_ms;
    }
    if (standing->spec) {
        job->policy = standing->spec->on_failure;
        job->grows = standing->spec->max_size > 0;
    }
    job->wants_files = standing->send_files;
    job->wants_regroup = standing->regroup;
    job->finished = standing->finished;
    job->final_commit = standing->commit;
}

static void take_standing(struct machine *machine, const Wire__Standing *standing)
{
    note_job(&machine->job, standing);
    if (standing->placement && standing->generation > machine->generation.number && move(machine, EVENT_PLACE)) {
        machine->generation =
            (struct machine_generation){.number = standing->generation, .rank = (int)standing->placement->rank};
        machine->actions |= ACTION_LINK;
    }
    struct cause cause;
    if (standing->cause)
        cause_from_wire(&cause, standing->cause);
    else
        cause_set(&cause, COORD_ERR_REFUSED, -1, "the job has ended");
    if (standing->over)
        dismiss(machine, &cause);
    else if (standing->cause && standing->generation == machine->generation.number)
        machine_hear(machine, &cause);
    if (standing->probe)
        machine->actions |= ACTION_BEAT;
}

void machine_reply(struct machine *machine, const Wire__Reply *reply)
{
    if (machine->job.forgotten)
        return;
    if (reply->error)
        take_error(machine, reply->error);
    else if (reply->body_case == WIRE__REPLY__BODY_STANDING && !has_departed(machine))
        take_standing(machine, reply->standing);
    settle_request(machine);
}

/* ---- The program's calls ---- */

void machine_ask(struct machine *machine, const Wire__Endpoint *endpoint, int64_t deadline)
{
    if (!move(machine, EVENT_ASK))
        return;
    machine->request.endpoint = endpoint;
    machine->request.deadline = deadline;
    machine->request.sent = false;
    machine->actions |= ACTION_BEAT;
}

void machine_cannot_enter(struct machine *machine, coord_status code, const char *message)
{
    struct cause cause;
    cause_set(&cause, code, -1, "%s", message);
    if (machine->generation.number)
        machine_give_up(machine, code, COORD_ERR_ABORTED, "could not enter a generation", message);
    else /* a fault in the input fails the job with this very code and message */
        depart(machine, EVENT_GIVE_UP, &cause, code);
}

bool machine_take_files_request(struct machine *machine)
{
    bool wanted = machine->job.wants_files;
    machine->job.wants_files = false;
    return wanted;
}

void machine_link_subgroup(struct machine *machine)
{
    move(machine, EVENT_SPLIT);
}

void machine_linked(struct machine *machine, const uint32_t *unreachable, size_t count)
{
    struct machine_generation *generation = &machine->generation;
    if (!move(machine, EVENT_LINKED))
        return;
    for (size_t i = 0; i < count && generation->unreachable_count < MOST_UNREACHABLE; i++) {
        size_t at = 0;
        while (at < generation->unreachable_count && generation->unreachable[at] != unreachable[i])
            at++;
        if (at == generation->unreachable_count)
            generation->unreachable[generation->unreachable_count++] = unreachable[i];
    }
}

bool machine_votes_regroup(const struct machine *machine, bool connected)
{
    if (machine->job.forgotten || !connected) /* only the daemon could open the next generation */
        return false;
    /* The wish may not have reached the daemon yet, and the host may not last until the commit after this. */
    bool may_retire = machine->job.policy != WIRE__POLICY__POLICY_FAIL;
    return machine->job.wants_regroup || (machine->retirement == RETIREMENT_WANTED && may_retire);
}

void machine_committed(struct machine *machine, uint64_t number, bool regroup)
{
    machine->commit.held = true;
    machine->commit.number = number;
    machine->generation.regroup_agreed = regroup;
    if (regroup && machine->retirement == RETIREMENT_WANTED)
        machine->retirement = RETIREMENT_VOTED;
}

const char *machine_regroup_reason(const struct machine *machine)
{
    if (!machine->job.grows)
        return "workers are waiting to retire";
    return machine->job.policy == WIRE__POLICY__POLICY_FAIL ? "new workers are waiting to join"
                                                            : "new workers are waiting to join, or others to retire";
}

/* If not, the worker need not wait for a daemon that may be down. A job that grows outlives a newcomer's failure under
 * every policy, and only the daemon knows whether this was one. */
static bool job_may_go_on(const struct machine *machine)
{
    coord_status why = machine->generation.cause.code;
    return why == COORD_ERR_REGROUP || why == COORD_ERR_ROLLBACK || machine->job.grows ||
           machine->job.policy != WIRE__POLICY__POLICY_FAIL;
}

void machine_roll_back(struct machine *machine, const char *last_error)
{
    struct cause cause;
    if (machine->generation.regroup_agreed)
        cause_set(&cause, COORD_ERR_REGROUP, -1, "%s", machine_regroup_reason(machine));
    else
        blame_self(machine, &cause, COORD_ERR_ROLLBACK,
                   *last_error ? "went back to the last commit, and its last error was"
                               : "went back to the last commit",
                   last_error);
    machine_hear(machine, &cause);
}

void machine_recover(struct machine *machine, const char *last_error)
{
    if (machine->phase == PHASE_FINISHED) {
        give_up_unfinished(machine);
        return;
    }
    machine_roll_back(machine, last_error);
    move(machine, job_may_go_on(machine) ? EVENT_RECOVER : EVENT_RETURN);
    settle_request(machine);
}

void machine_retire(struct machine *machine)
{
    if (machine->retirement != RETIREMENT_NONE)
        return;
    machine->retirement = RETIREMENT_WANTED;
    machine->actions |= ACTION_BEAT;
}

void machine_leave(struct machine *machine)
{
    if (machine_departs_cleanly(machine)) {
        move(machine, EVENT_LEAVE);
        return;
    }
    struct cause cause = machine->generation.cause;
    if (machine->phase != PHASE_FAILED)
        blame_self(machine, &cause, COORD_ERR_ABORTED, "left before it had its place", "");
    depart(machine, EVENT_GIVE_UP, &cause, cause.code);
}

/* ---- Messages ---- */

static bool talks_to_daemon(const struct machine *machine)
{
    return !machine->job.forgotten && machine->phase != PHASE_DISMISSED && machine->phase != PHASE_RETIRED;
}

static Wire__JobRef *refer_to_job(const struct machine *machine, Wire__JobRef *job)
{
    wire__job_ref__init(job);
    job->id = machine->job.id ? machine->job.id : machine->config.job_id;
    job->name = (char *)machine->config.job_name;
    job->created_ms = machine->job.created_ms;
    return job;
}

static Wire__Request *begin_request(struct machine_message *message, Wire__Request__BodyCase body)
{
    wire__request__init(&message->request);
    message->request.body_case = body;
    return &message->request;
}

Wire__Request *machine_join(struct machine *machine, bool new_connection, int64_t now, struct machine_message *message)
{
    struct machine_generation *generation = &machine->generation;
    bool waiting = machine->phase == PHASE_WAITING;
    bool due = waiting ? new_connection || !machine->request.sent : new_connection && generation->number;
    if (!due || !talks_to_daemon(machine))
        return NULL;
    Wire__Join *join = &message->join;
    wire__join__init(join);
    join->job = refer_to_job(machine, &message->job);
    join->identity = (Wire__Identity *)machine->config.identity;
    join->rank = machine->config.rank;
    join->size = machine->config.size;
    join->spec = (Wire__JobSpec *)machine->config.spec;
    join->generation = generation->number;
    join->cause = cause_to_wire(machine_generation_cause(machine), &message->cause);
    join->commit = machine->commit.number;
    join->retire = machine->retirement != RETIREMENT_NONE;
    if (join->cause && generation->cause.code == COORD_ERR_LINK) {
        join->unreachable = generation->unreachable;
        join->n_unreachable = generation->unreachable_count;
    }
    if (waiting) {
        join->endpoint = (Wire__Endpoint *)machine->request.endpoint;
        join->timeout_ms = machine->request.deadline > now ? machine->request.deadline - now : 0;
        machine->request.sent = true;
    }
    begin_request(message, WIRE__REQUEST__BODY_JOIN)->join = join;
    return &message->request;
}

Wire__Request *machine_heartbeat(const struct machine *machine, struct machine_message *message)
{
    if (!talks_to_daemon(machine))
        return NULL;
    const struct cause *cause = &machine->generation.cause;
    bool wants_verdict = machine_generation_lasts(machine) && cause->code == COORD_ERR_TIMEOUT;
    Wire__Heartbeat *heartbeat = &message->heartbeat;
    wire__heartbeat__init(heartbeat);
    heartbeat->generation = machine->generation.number;
    heartbeat->cause = cause_to_wire(wants_verdict ? cause : machine_generation_cause(machine), &message->cause);
    heartbeat->commit = machine->commit.number;
    heartbeat->retire = machine->retirement != RETIREMENT_NONE;
    begin_request(message, WIRE__REQUEST__BODY_HEARTBEAT)->heartbeat = heartbeat;
    return &message->request;
}

Wire__Request *machine_leave_request(const struct machine *machine, bool by_launcher, struct machine_message *message)
{
    bool left_of_itself = machine->phase == PHASE_LEFT || machine->phase == PHASE_GAVE_UP;
    if (!left_of_itself || (machine->job.forgotten && !by_launcher))
        return NULL;
    Wire__Leave *leave = &message->leave;
    wire__leave__init(leave);
    if (!machine_departs_cleanly(machine)) {
        leave->cause = cause_to_wire(&machine->departure, &message->cause);
        message->cause.code = machine->code_for_others;
    }
    leave->committed = machine->commit.held;
    leave->commit = machine->commit.number;
    if (by_launcher) {
        leave->job = refer_to_job(machine, &message->job);
        leave->token = machine->config.identity->token;
    }
    begin_request(message, WIRE__REQUEST__BODY_LEAVE)->leave = leave;
    return &message->request;
}
