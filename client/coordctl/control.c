/* coordctl wait, cancel, reload and keygen. */
#include "client/base/clock.h"
#include "client/coordctl/coordctl.h"
#include "client/coordctl/table.h"
#include "proto/base/key.h"
#include "proto/frame.h"
#include "proto/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

static coord_status outcome_of(const Wire__JobStatus *job)
{
    if (!strcmp(job->state, "succeeded") || !strcmp(job->state, "released"))
        return COORD_OK;
    const char *cause = job->cause ? job->cause->message : "no cause is known";
    if (!strcmp(job->state, "cancelled"))
        return fail(COORD_ERR_CANCELLED, "%s", cause); /* the cause names the job */
    return fail(COORD_ERR_ABORTED, "job %" PRIu64 " %s%s: %s", job->id, strcmp(job->state, "failed") ? "ended as " : "",
                job->state, cause);
}

static coord_status wait_for_job(struct invocation *invocation)
{
    const char *timeout = invocation->values[0];
    int64_t deadline;
    if (ctl_parse_timeout(timeout, &deadline))
        return COORD_ERR_ARGUMENT;
    Wire__JobRef ref;
    coord_status status = ctl_parse_job(invocation->operands[0], &ref);
    for (bool ended = false; !status && !ended;) {
        Wire__Status *now;
        if ((status = ctl_status(invocation, &ref, &now)))
            break;
        const Wire__JobStatus *job = now->jobs[0];
        ended = job->ended;
        if (ended) {
            status = outcome_of(job);
        } else if (!clock_left(deadline)) {
            status = fail(COORD_ERR_TIMEOUT, "job %" PRIu64 " is still %s after %s s", job->id, job->state, timeout);
        } else {
            /* A job may take days, but a daemon that has gone for good must be noticed. */
            int64_t until = MIN(deadline, clock_ms() + CTL_DAEMON_AWAY_MS);
            status = session_call(invocation->session, &(Wire__Request)CTL_REQUEST(WAIT, wait, &ref), until, -1, NULL);
            if (status == COORD_ERR_TIMEOUT || (status == COORD_ERR_DAEMON && clock_left(deadline)))
                status = COORD_OK; /* ctl_status finds out whether the daemon is there */
        }
        frame_free(now);
    }
    return ctl_note_timeout(invocation, deadline, status);
}

const struct command wait_command = {
    .name = "wait",
    .usage = "[JOB] [--timeout SECONDS]",
    .summary = "wait for a job to end, and say how it did",
    .description = "Waits until JOB (an id or a name; default COORD_JOB) has ended, also across a\n"
                   "restart of the daemon. Exits with 0 if it succeeded, or was a Vowpal Wabbit job\n"
                   "whose nodes got their tree. Otherwise prints the first cause and exits with 1.\n",
    .options = {{"timeout", "SECONDS", "give up after this long, with status 124", 0}},
    .max_operands = 1,
    .run = wait_for_job,
};

static coord_status cancel_job(struct invocation *invocation)
{
    Wire__JobRef ref;
    coord_status status = ctl_parse_job(invocation->operands[0], &ref);
    if (status)
        return status;
    Wire__Cancel cancel = WIRE__CANCEL__INIT;
    cancel.job = &ref;
    if (invocation->values[0])
        cancel.reason = (char *)invocation->values[0];
    return ctl_call(invocation, &(Wire__Request)CTL_REQUEST(CANCEL, cancel, &cancel), WIRE__REPLY__BODY__NOT_SET, NULL);
}

const struct command cancel_command = {
    .name = "cancel",
    .lists_or_cancels = true,
    .usage = "JOB [--reason TEXT]",
    .summary = "end a job",
    .description = "Ends JOB (an id or a name). Its workers' calls fail with the reason, and\n"
                   "`coordctl run` stops the processes that it started.\n",
    .options = {{"reason", "TEXT", "why, for the workers and for status", 0}},
    .min_operands = 1,
    .max_operands = 1,
    .run = cancel_job,
};

static coord_status reload_settings(struct invocation *invocation)
{
    Wire__Reload reload = WIRE__RELOAD__INIT;
    Wire__Reply *reply;
    coord_status status =
        ctl_call(invocation, &(Wire__Request)CTL_REQUEST(RELOAD, reload, &reload), WIRE__REPLY__BODY_RELOADED, &reply);
    if (!status && *reply->reloaded)
        print_line(stderr, "coordctl: warning: %s", reply->reloaded);
    frame_free(reply);
    return status;
}

const struct command reload_command = {
    .name = "reload",
    .usage = "",
    .summary = "have the daemon read its settings again",
    .description = "Has the daemon read its configuration and keys again, and waits until they are\n"
                   "in force. If the daemon refuses them, prints why and exits with 1; the old\n"
                   "settings then stay. For administrators only.\n",
    .run = reload_settings,
};

static coord_status make_key(struct invocation *invocation)
{
    char why[LIMIT_MESSAGE];
    const char *path = invocation->operands[0];
    const char *user = invocation->values[0];
    const char *cluster_key = invocation->values[1] ? invocation->values[1] : ctl_variable("COORD_KEY_FILE");
    if (user && user_name_fault(user))
        return fail(COORD_ERR_ARGUMENT, "the user's name %s", user_name_fault(user));
    if (user && !cluster_key)
        return fail(COORD_ERR_ARGUMENT, "a user's key is made from the cluster's; name that with --key-file");
    if (!user && invocation->values[1])
        return fail(COORD_ERR_ARGUMENT,
                    "say whose key to make with --user, or leave out --key-file for a new cluster's");
    bool made =
        user ? key_create_for_user(path, user, cluster_key, why, sizeof why) : key_create(path, why, sizeof why);
    return made ? COORD_OK : fail(COORD_ERR_SYSTEM, "%s", why);
}

const struct command keygen_command = {
    .name = "keygen",
    .usage = "[--user NAME --key-file CLUSTER_KEY] FILE",
    .summary = "make a key for a cluster, or for one of its users",
    .description = "Writes a new key to FILE, which must not exist, readable by you alone. Name it\n"
                   "as key_file in the daemon's configuration. Whoever has it can use every job.\n\n"
                   "With --user, derives that user's key from the cluster's. It opens only the\n"
                   "user's own jobs. Workers and coordctl find either key by COORD_KEY_FILE.\n",
    .options = {{"user", "NAME", "whose key to make; best the name of their account", 0},
                {"key-file", "CLUSTER_KEY", "the cluster's key (default: COORD_KEY_FILE)", 0}},
    .min_operands = 1,
    .max_operands = 1,
    .offline = true,
    .run = make_key,
};
