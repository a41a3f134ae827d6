/* The launcher reports each exit to the daemon, which decides on restarts and on the job's outcome. If the daemon comes
 * back without its state, the launcher goes on alone: the job succeeds if no process fails or gives up from then on.
 *
 * A launcher that runs only a part of the job starts its processes when the daemon has heard from all the hosts.
 *
 * Once the job is over, the processes that remain get a moment to end by themselves, then a signal, then SIGKILL. */
#include "client/coordctl/launcher.h"

#include "client/base/clock.h"
#include "client/coordctl/cores.h"
#include "client/coordctl/create.h"
#include "client/coordctl/inbox.h"
#include "client/coordctl/part.h"
#include "client/coordctl/process.h"
#include "client/coordctl/ranks.h"
#include "client/coordctl/run_progress.h"
#include "proto/base/text.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <utlist.h>

enum {
    GRACE_MS = 2000,   /* for survivors to print their own errors, even from an interpreter on a busy host */
    STOP_MS = 5000,    /* between a polite signal and SIGKILL */
    REQUEST_MS = 1000, /* how long one request may keep us from the processes */
};

enum phase {
    PHASE_STARTING,   /* the job is being created */
    PHASE_SUPERVISED, /* the daemon decides */
    PHASE_ALONE,      /* the daemon has lost the job, and the exits decide */
    PHASE_OVER,       /* the outcome is known */
};

struct outcome {
    coord_status status; /* COORD_ERR_LOST: this launcher is out of a job that may yet succeed */
    char cause[LIMIT_MESSAGE];
    int lost_rank;    /* the rank whose death was the cause, or -1 */
    bool found_alone; /* in PHASE_ALONE */
};

struct launcher {
    struct invocation *invocation;
    struct ranks ranks;
    uint32_t restarts;
    Wire__Request *leave; /* a worker's, which the daemon has yet to acknowledge */
    int notes_fd;         /* our own lines, relayed to standard error */
    int port_fd;          /* keeps MASTER_PORT free until the workers start */
    int stop_signals_fd, child_signals_fd;
    int64_t deadline; /* of the next step in stopping the processes or, with none left, for the outcome */

    /* The session's thread uses these too. */
    _Atomic enum phase phase;
    bool is_part;           /* other launchers run the rest of the job */
    struct offer offer;     /* of a part; constant after PHASE_STARTING */
    Wire__JobRef job;       /* constant after PHASE_STARTING */
    struct outcome outcome; /* constant in PHASE_OVER */
    struct inbox inbox;
};

static bool daemon_has_job(const struct launcher *launcher)
{
    enum phase phase = launcher->phase;
    return phase == PHASE_SUPERVISED || (phase == PHASE_OVER && !launcher->outcome.found_alone);
}

/* ---- The session's hooks ---- */

static void send_supervise(void *context, struct session *session)
{
    struct launcher *launcher = context;
    if (!daemon_has_job(launcher))
        return;
    if (launcher->is_part)
        part_keep(session, &launcher->offer, &launcher->job);
    else
        session_post(session, &(Wire__Request)CTL_REQUEST(SUPERVISE, supervise, &launcher->job), true);
}

static void on_news(void *context, struct session *session, const Wire__Reply *reply)
{
    struct launcher *launcher = context;
    if (reply->body_case == WIRE__REPLY__BODY_STANDING && reply->standing->probe)
        session_beat(session);
    inbox_add_news(&launcher->inbox, reply);
}

static void on_leave(void *context, struct session *session)
{
    (void)session;
    struct launcher *launcher = context;
    inbox_receive_leaves(&launcher->inbox);
}

/* ---- Changes of phase ---- */

/* Only the first outcome counts. */
static void end_job(struct launcher *launcher, coord_status status, const char *cause, int lost_rank)
{
    if (launcher->phase == PHASE_OVER)
        return;
    launcher->outcome =
        (struct outcome){.status = status, .lost_rank = lost_rank, .found_alone = launcher->phase == PHASE_ALONE};
    text_append(launcher->outcome.cause, sizeof launcher->outcome.cause, "%s", cause);
    launcher->phase = PHASE_OVER;
    launcher->deadline = clock_ms() + GRACE_MS;
}

static void fail_job(struct launcher *launcher, const Wire__Cause *cause)
{
    end_job(launcher, cause->code == COORD_ERR_CANCELLED ? COORD_ERR_CANCELLED : COORD_ERR_ABORTED, cause->message,
            cause->code == COORD_ERR_LOST ? cause->rank : -1);
}

/* The job's id may be another job's by now, so nothing more is sent to the daemon. */
static void go_on_alone(struct launcher *launcher)
{
    if (launcher->phase != PHASE_SUPERVISED)
        return;
    launcher->phase = PHASE_ALONE;
    if (!launcher->ranks.all) {
        end_job(launcher, COORD_ERR_DAEMON, "the daemon lost its state before all hosts had come", -1);
        return;
    }
    dprintf(launcher->notes_fd,
            "the daemon has lost its state; job %" PRIu64 " goes on without it, and cannot recover from a failure\n",
            launcher->job.id);
}

/* Alone, the launcher of a part knows only how its own processes ended. */
static void end_job_alone(struct launcher *launcher)
{
    if (launcher->is_part)
        end_job(launcher, COORD_ERR_LOST,
                "this host's workers succeeded, but the daemon has lost the job, so how the others ended is not known",
                -1);
    else
        end_job(launcher, COORD_OK, "", -1);
}

static coord_status start_processes(struct launcher *launcher, const uint32_t *ended, size_t ended_count)
{
    close(launcher->port_fd);
    launcher->port_fd = -1;
    return ranks_start_all(&launcher->ranks, ended, ended_count);
}

/* ---- What the daemon says ---- */

/* The first starts the processes. A later one may name another master, for those that are started again. */
static void apply_assignment(struct launcher *launcher, const Wire__Assignment *assignment)
{
    struct part *part = &launcher->ranks.surroundings.part;
    snprintf(part->master_address, sizeof part->master_address, "%s", assignment->master_address);
    part->master_port = assignment->master_port;
    if (launcher->ranks.all)
        return;
    part->first_rank = assignment->part->first_rank;
    part->takeovers = assignment->part->takeovers;
    part->index = assignment->index;
    part->parts = assignment->parts;
    launcher->restarts = assignment->part->restarts;
    if (launcher->invocation->spec->input && !part->index)
        ctl_warn_of_plan(launcher->invocation, launcher->job.id);
    if (start_processes(launcher, assignment->ended, assignment->n_ended))
        end_job(launcher, COORD_ERR_SYSTEM, coord_last_error(), -1);
}

static void kill_evicted(const struct launcher *launcher, struct rank *rank)
{
    if (rank->pid && !rank->evicted)
        dprintf(launcher->notes_fd,
                "the daemon has evicted rank %" PRIu32 ", so it is killed; `coordctl status %" PRIu64 "` says why\n",
                rank->number, launcher->job.id);
    rank->evicted = true;
    rank_signal(rank, SIGKILL);
}

static void apply_standing(struct launcher *launcher, const Wire__Standing *standing)
{
    if (*standing->notice && launcher->phase != PHASE_OVER)
        dprintf(launcher->notes_fd, "%s\n", standing->notice);
    if (standing->given_up)
        end_job(launcher, COORD_ERR_LOST, "the daemon lost touch with this coordctl run, and has given its workers up",
                -1);
    else if (standing->over && standing->cause && standing->cause->code == COORD_ERR_NO_JOB)
        go_on_alone(launcher);
    else if (standing->over && standing->cause)
        fail_job(launcher, standing->cause);
    else if (standing->over)
        end_job(launcher, COORD_OK, "", -1);
    if (launcher->is_part && launcher->phase == PHASE_SUPERVISED) {
        launcher->deadline = NO_DEADLINE; /* we wait for other hosts for as long as the daemon answers */
        if (standing->assignment && standing->assignment->part)
            apply_assignment(launcher, standing->assignment);
    }
    for (size_t i = 0; i < standing->n_evicted; i++) {
        struct rank *rank = ranks_find(&launcher->ranks, standing->evicted[i]);
        if (rank)
            kill_evicted(launcher, rank);
    }
}

static void read_news(struct launcher *launcher)
{
    for (Wire__Reply *reply; (reply = inbox_take_news(&launcher->inbox)); frame_free(reply)) {
        if (launcher->phase == PHASE_ALONE)
            continue;
        if (reply->error && reply->error->code == COORD_ERR_NO_JOB)
            go_on_alone(launcher);
        else if (reply->error)
            fail_job(launcher, reply->error);
        else if (reply->body_case == WIRE__REPLY__BODY_STANDING)
            apply_standing(launcher, reply->standing);
    }
}

static void apply_answer_to_exit(struct launcher *launcher, struct rank *rank, const Wire__Standing *standing)
{
    read_news(launcher); /* an earlier eviction must not hit the replacement */
    apply_standing(launcher, standing);
    bool worth_a_note = standing->restart || standing->retired || *rank->failure;
    if (launcher->phase != PHASE_SUPERVISED || !worth_a_note)
        return;
    const char *ending = *rank->failure ? rank->failure : "exited";
    dprintf(launcher->notes_fd, "rank %" PRIu32 " %s%s\n", rank->number, standing->retired ? "retired" : ending,
            standing->restart ? "; starting it again" : "");
    if (standing->restart) {
        launcher->restarts++;
        ranks_start(&launcher->ranks, rank);
    }
}

/* ---- What the daemon is told ---- */

/* Makes a request about the job. False means that it is to be dealt with again, in the phase that we are then in. */
static bool try_request(struct launcher *launcher, const Wire__Request *request, Wire__Reply **reply)
{
    coord_status status =
        session_call(launcher->invocation->session, request, clock_ms() + REQUEST_MS, launcher->stop_signals_fd, reply);
    bool daemon_may_return = status == COORD_ERR_DAEMON && !launcher->invocation->daemon;
    if (status == COORD_ERR_NO_JOB)
        go_on_alone(launcher);
    else if (status && !daemon_may_return && status != COORD_ERR_TIMEOUT && status != COORD_ERR_INTERRUPTED)
        end_job(launcher, COORD_ERR_DAEMON, coord_last_error(), -1);
    return !status;
}

/* A process may also join other jobs than the one that it was started for. */
static bool is_our_job(const struct launcher *launcher, const Wire__JobRef *job)
{
    bool both_dated = job->created_ms && launcher->job.created_ms;
    return job->id == launcher->job.id && (!both_dated || job->created_ms == launcher->job.created_ms);
}

static void report_leave(struct launcher *launcher)
{
    const Wire__Leave *leave = launcher->leave->leave;
    if (is_our_job(launcher, leave->job)) {
        if (launcher->phase == PHASE_SUPERVISED && !try_request(launcher, launcher->leave, NULL))
            return;
        if (launcher->phase == PHASE_ALONE && leave->cause)
            fail_job(launcher, leave->cause);
    }
    frame_free(launcher->leave);
    launcher->leave = NULL;
}

static void report_exit(struct launcher *launcher, struct rank *rank)
{
    Wire__Exited exited = WIRE__EXITED__INIT;
    exited.job = launcher->job.id;
    exited.rank = rank->number;
    exited.failure = rank->failure;
    exited.signalled = rank->signalled;
    exited.restarts = launcher->restarts;
    Wire__Request request = CTL_REQUEST(EXITED, exited, &exited);
    Wire__Reply *reply = NULL;
    if (launcher->phase == PHASE_OVER && daemon_has_job(launcher))
        session_post(launcher->invocation->session, &request, false); /* for status, which shows how each ended */
    else if (launcher->phase == PHASE_SUPERVISED && !try_request(launcher, &request, &reply))
        return;
    DL_DELETE(launcher->ranks.exits, rank);
    if (reply && reply->body_case == WIRE__REPLY__BODY_STANDING)
        apply_answer_to_exit(launcher, rank, reply->standing);
    frame_free(reply);
    if (launcher->phase == PHASE_ALONE && *rank->failure) {
        error_set("rank %" PRIu32 " %s", rank->number, rank->failure);
        end_job(launcher, COORD_ERR_ABORTED, coord_last_error(), -1);
    }
}

/* Leaves go first: an exit that the daemon hears of before the worker's leave would count as a death. Returns whether
 * there was anything to report. */
static bool report_next(struct launcher *launcher)
{
    if (launcher->leave || (launcher->leave = inbox_take_leave(&launcher->inbox)))
        report_leave(launcher);
    else if (launcher->ranks.exits)
        report_exit(launcher, launcher->ranks.exits);
    else
        return false;
    return true;
}

/* ---- Signals and deadlines ---- */

/* The first call sends the signal; the next kills. */
static void stop_processes(struct launcher *launcher, int signal_number)
{
    ranks_stop(&launcher->ranks, launcher->ranks.stopping ? SIGKILL : signal_number);
    launcher->deadline = clock_ms() + STOP_MS;
}

static void cancel_job(struct launcher *launcher, char *reason)
{
    if (launcher->phase == PHASE_SUPERVISED) {
        Wire__Cancel cancel = WIRE__CANCEL__INIT;
        cancel.job = &launcher->job;
        cancel.reason = reason;
        session_call(launcher->invocation->session, &(Wire__Request)CTL_REQUEST(CANCEL, cancel, &cancel),
                     clock_ms() + REQUEST_MS, -1, NULL);
        read_news(launcher);
    }
    error_set("job %" PRIu64 " was cancelled: %s", launcher->job.id, reason);
    end_job(launcher, COORD_ERR_CANCELLED, coord_last_error(), -1);
}

/* A shutdown, a spot machine's notice or a closed terminal ends one host, and says nothing of the others. */
static bool ends_only_this_host(const struct launcher *launcher, int signal_number)
{
    return launcher->is_part && (signal_number == SIGTERM || signal_number == SIGHUP);
}

/* The daemon takes our closed connection for the loss of our workers, and applies the job's policy. */
static void give_up_part(struct launcher *launcher, const char *reason)
{
    error_set("this host has left job %" PRIu64 ": %s", launcher->job.id, reason);
    end_job(launcher, COORD_ERR_LOST, coord_last_error(), -1);
}

/* Cancels before it signals, so that the job's first cause is the signal and not a worker's death from it. */
static void on_stop_signal(struct launcher *launcher, int number)
{
    if (number == SIGPIPE) {
        cancel_job(launcher, "coordctl run lost its output");
        if (!launcher->ranks.stopping)
            stop_processes(launcher, SIGTERM);
    } else if (number == SIGNAL_ORPHANED) {
        if (launcher->is_part)
            give_up_part(launcher, "coordctl run was killed");
        else
            cancel_job(launcher, "coordctl run was killed");
        stop_processes(launcher, SIGKILL);
    } else {
        char reason[FAILURE_TEXT];
        snprintf(reason, sizeof reason, "coordctl run got SIG%s", sigabbrev_np(number));
        if (ends_only_this_host(launcher, number))
            give_up_part(launcher, reason);
        else
            cancel_job(launcher, reason);
        launcher->invocation->exit_status = EXIT_SIGNALLED + number;
        stop_processes(launcher, number);
    }
}

static void check_deadline(struct launcher *launcher)
{
    if (launcher->phase == PHASE_OVER) {
        if (!clock_left(launcher->deadline))
            stop_processes(launcher, SIGTERM);
    } else if (launcher->ranks.running) {
        launcher->deadline = NO_DEADLINE;
    } else if (launcher->deadline == NO_DEADLINE) {
        launcher->deadline = clock_ms() + CTL_DAEMON_AWAY_MS;
    } else if (!clock_left(launcher->deadline)) {
        error_set(launcher->ranks.all ? "its processes have ended, but the daemon at %s does not say how it went"
                                      : "the daemon at %s stopped answering before all hosts had come",
                  launcher->invocation->address);
        end_job(launcher, COORD_ERR_DAEMON, coord_last_error(), -1);
    }
}

static void supervise(struct launcher *launcher)
{
    const struct ranks *ranks = &launcher->ranks;
    struct run_progress progress;
    run_progress_start(&progress, launcher->invocation->session, ranks->relay, launcher->job.id);
    for (bool busy = true; launcher->phase != PHASE_OVER || ranks->running || ranks->exits;) {
        struct pollfd fds[] = {{launcher->stop_signals_fd, POLLIN, 0},
                               {launcher->child_signals_fd, POLLIN, 0},
                               {launcher->inbox.wake_fd, POLLIN, 0}};
        poll(fds, sizeof fds / sizeof *fds, busy ? 0 : clock_left(MIN(launcher->deadline, progress.due)));
        eventfd_read(launcher->inbox.wake_fd, &(eventfd_t){0});
        for (struct signalfd_siginfo info; read(launcher->stop_signals_fd, &info, sizeof info) > 0;)
            on_stop_signal(launcher, (int)info.ssi_signo);
        for (struct signalfd_siginfo info; read(launcher->child_signals_fd, &info, sizeof info) > 0;)
            continue;
        ranks_reap(&launcher->ranks);
        read_news(launcher);
        busy = report_next(launcher);
        if (launcher->phase == PHASE_ALONE && !busy && !ranks->running)
            end_job_alone(launcher);
        check_deadline(launcher);
        if (launcher->phase == PHASE_SUPERVISED)
            run_progress_update(&progress);
        else
            run_progress_stop(&progress);
    }
    if (daemon_has_job(launcher))
        run_progress_finish(&progress, launcher->notes_fd);
}

/* ---- Start and end ---- */

static coord_status open_descriptors(struct launcher *launcher, const sigset_t *stop_signals)
{
    sigset_t child_signals;
    sigemptyset(&child_signals);
    sigaddset(&child_signals, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &child_signals, NULL);
    pthread_sigmask(SIG_BLOCK, stop_signals, NULL);
    launcher->stop_signals_fd = signalfd(-1, stop_signals, SFD_CLOEXEC | SFD_NONBLOCK);
    launcher->child_signals_fd = signalfd(-1, &child_signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (launcher->stop_signals_fd < 0 || launcher->child_signals_fd < 0)
        return fail(COORD_ERR_SYSTEM, "cannot make the descriptors on which to await the workers: %m");
    coord_status status = relay_start(&launcher->ranks.relay);
    if (!status && !(status = relay_add(launcher->ranks.relay, "coordctl: ", STDERR_FILENO, &launcher->notes_fd)))
        fcntl(launcher->notes_fd, F_SETFL, O_NONBLOCK); /* a full standard error must not stop us supervising */
    return status;
}

static coord_status start_job(struct launcher *launcher, const sigset_t *stop_signals)
{
    coord_status status = inbox_open(&launcher->inbox);
    struct session_hooks hooks = {.context = launcher,
                                  .connected = send_supervise,
                                  .received = on_news,
                                  .beat = launcher->is_part ? send_supervise : NULL,
                                  .readable = on_leave,
                                  .watch_fd = launcher->inbox.socket_fd};
    struct invocation *invocation = launcher->invocation;
    struct surroundings *surroundings = &launcher->ranks.surroundings;
    struct part *part = &surroundings->part;
    if (status || (status = ctl_connect(invocation, &hooks)) ||
        (status = variables_reserve_port(&part->master_port, &launcher->port_fd)))
        return status;
    status = launcher->is_part ? part_take(invocation, part->count, part->master_port, &launcher->offer, &launcher->job)
                               : ctl_create(invocation, true, &launcher->job);
    if (status || (status = open_descriptors(launcher, stop_signals)))
        return status;
    launcher->phase = PHASE_SUPERVISED;
    send_supervise(launcher, invocation->session);
    surroundings->job = launcher->job.id;
    surroundings->launcher_name = launcher->inbox.socket_name;
    if (!launcher->is_part)
        return start_processes(launcher, NULL, 0);
    dprintf(launcher->notes_fd,
            "this host runs %" PRIu32 " of the %" PRIu32 " workers of job %" PRIu64
            "; they start once all hosts have come\n",
            part->count, invocation->spec->size, launcher->job.id);
    return COORD_OK;
}

/* The daemon often fails the job on a closed connection, before we have seen how the process ended. This adds that to
 * the last error, unless the cause may be about an earlier process of the rank. */
static void add_ending(const struct rank *rank, const char *cause)
{
    char pid[32];
    snprintf(pid, sizeof pid, ", pid %d)", rank->ended_pid);
    bool names_last_process = strstr(cause, pid);
    if (names_last_process && !*rank->failure && strstr(cause, ") died"))
        error_set("%s; it exited without calling coord_leave", coord_last_error());
    else if ((names_last_process || rank->starts == 1) && !strstr(cause, rank->failure))
        error_set("%s; it %s", coord_last_error(), rank->failure);
}

static coord_status outcome_as_error(const struct launcher *launcher)
{
    const struct outcome *outcome = &launcher->outcome;
    if (!outcome->status)
        return COORD_OK;
    if (outcome->status == COORD_ERR_CANCELLED || outcome->status == COORD_ERR_LOST)
        return fail(outcome->status, "%s", outcome->cause);
    error_set("job %" PRIu64 " failed: %s", launcher->job.id, outcome->cause);
    bool renumbers_ranks = launcher->invocation->spec->on_failure == WIRE__POLICY__POLICY_SHRINK;
    const struct rank *lost =
        outcome->lost_rank < 0 ? NULL : ranks_find(&launcher->ranks, (uint32_t)outcome->lost_rank);
    if (lost && !renumbers_ranks)
        add_ending(lost, outcome->cause);
    return outcome->status;
}

coord_status launcher_run(struct invocation *invocation, uint32_t count)
{
    struct surroundings surroundings = {.command = invocation->operands,
                                        .spec = invocation->spec,
                                        .part = {.count = count, .parts = 1, .master_address = "127.0.0.1"},
                                        .cores = cores_usable()};
    struct launcher launcher = {.invocation = invocation,
                                .ranks = {.surroundings = surroundings},
                                .is_part = count < invocation->spec->size,
                                .port_fd = -1,
                                .notes_fd = -1,
                                .deadline = NO_DEADLINE};
    sigset_t stop_signals;
    process_stop_signals(&stop_signals);
    sigaddset(&stop_signals, SIGPIPE);
    sigaddset(&stop_signals, SIGNAL_ORPHANED);
    coord_status status = start_job(&launcher, &stop_signals);
    if (!status) {
        supervise(&launcher);
        status = outcome_as_error(&launcher);
    }
    ctl_release(invocation);
    process_sweep();
    inbox_close(&launcher.inbox);
    frame_free(launcher.leave);
    free(launcher.ranks.all);
    if (launcher.notes_fd >= 0)
        close(launcher.notes_fd);
    if (launcher.port_fd >= 0)
        close(launcher.port_fd);

    /* All that is left is output, which may have no reader: from here on a signal simply ends us. */
    sigdelset(&stop_signals, SIGPIPE);
    pthread_sigmask(SIG_UNBLOCK, &stop_signals, NULL);
    int error = relay_finish(launcher.ranks.relay);
    if (error && (!status || status == COORD_ERR_CANCELLED))
        return fail(COORD_ERR_SYSTEM, "cannot write the workers' output: %s", strerror(error));
    return status;
}
