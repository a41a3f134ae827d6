#include "client/coordctl/vw_watch.h"

#include "client/base/clock.h"
#include "client/coordctl/procfs.h"
#include "client/coordctl/vw_options.h"
#include "client/coordctl/vw_share.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    FIRST_LOOK_MS = 2, /* VW nearly always starts as soon as vw-args has exited */
    REPORT_MS = 500,
    START_MS = 5000,    /* for VW or cat to start. A script may have other plans for the pipe that we hold so long */
    MOST_PROCESSES = 8, /* of one node: VW, and wrappers such as time or timeout */
};

struct processes {
    struct process_id at[MOST_PROCESSES];
    size_t count;
};

struct watch {
    struct invocation *invocation;
    const struct vw_node *node;
    struct process_id shell; /* the parent of vw-args */
    /* A writing end of the node's standard input, or -1. While it is open, the node cannot finish unchecked. */
    int input;
    struct processes found;   /* the node's */
    struct processes earlier; /* had the node's arguments before we printed them, so they belong to another run */
};

static bool has_value(char *const *words, const char *name, const char *value)
{
    const char *found = vw_option(words, name);
    return found && !strcmp(found, value);
}

/* It has VW's arguments too, if they were given to it. */
static bool is_vw_args(char *const *words)
{
    while (*words && strcmp(*words, "vw-args") != 0)
        words++;
    return *words;
}

static bool is_of_same_rendezvous(char *const *words, const struct vw_node *node)
{
    return words && !is_vw_args(words) && has_value(words, "--unique_id", node->unique_id) &&
           has_value(words, "--span_server_port", node->port);
}

/* Whether it is one of them, or descends from one. */
static bool stems_from(pid_t pid, const struct processes *processes)
{
    for (size_t i = 0; i < processes->count; i++)
        if (procfs_generations(pid, processes->at[i].pid) >= 0 && procfs_exists(processes->at[i]))
            return true;
    return false;
}

static bool is_among(struct process_id process, const struct processes *processes)
{
    for (size_t i = 0; i < processes->count; i++)
        if (processes->at[i].pid == process.pid && processes->at[i].started == process.started)
            return true;
    return false;
}

/* Notes the node's processes, and returns the command line of the last, for the caller to free; NULL if it has none.
 * Once some are known, only their descendants can join them: a later run may have the same arguments. */
static char **find_node(struct watch *watch)
{
    char **last = NULL;
    struct processes found = {0};
    pid_t *list = procfs_list(), session = getsid(0);
    for (const pid_t *pid = list; pid && *pid && found.count < MOST_PROCESSES; pid++) {
        if (getsid(*pid) != session)
            continue;
        struct process_id process = procfs_identify(*pid);
        char **words = procfs_words(*pid);
        bool has_arguments =
            is_of_same_rendezvous(words, watch->node) && has_value(words, "--node", watch->node->number);
        bool is_node = has_arguments &&
                       (watch->found.count ? stems_from(*pid, &watch->found) : !is_among(process, &watch->earlier));
        bool is_in_exec = is_among(process, &watch->found) && words && !*words && !procfs_has_ended(*pid);
        if (is_node || is_in_exec)
            found.at[found.count++] = process;
        free(is_node ? last : words);
        last = is_node ? words : last;
    }
    free(list);
    watch->found = found;
    return last;
}

static void release_input(struct watch *watch)
{
    if (watch->input >= 0)
        close(watch->input);
    watch->input = -1;
}

/* A script may keep the arguments for later, so this looks for as long as the script lives, up to the join timeout. */
static char **await_node(struct watch *watch)
{
    int64_t start = clock_ms();
    for (int pause = FIRST_LOOK_MS;; pause = MIN(pause + pause / 2, REPORT_MS)) {
        poll(NULL, 0, pause);
        char **words = find_node(watch);
        int64_t waited = clock_ms() - start;
        bool script_lives = procfs_exists(watch->shell) || !kill(getpgrp(), 0);
        if (words || waited > watch->invocation->daemon_wait_ms || (!script_lives && waited > REPORT_MS))
            return words;
        if (waited > START_MS)
            release_input(watch);
    }
}

/* Fails with the job's cause if that has failed. */
static coord_status report(struct watch *watch, bool has_worked, Wire__Feeding *feeding)
{
    Wire__VwNode body = WIRE__VW_NODE__INIT;
    body.job = watch->node->job;
    body.unique_id = strtoull(watch->node->unique_id, NULL, 10);
    body.node = (uint32_t)strtoul(watch->node->number, NULL, 10);
    body.has_worked = has_worked;
    Wire__Reply *reply;
    coord_status status = ctl_call(watch->invocation, &(Wire__Request)CTL_REQUEST(VW_NODE, vw_node, &body),
                                   WIRE__REPLY__BODY_FEEDING, &reply);
    *feeding = status ? WIRE__FEEDING__FEEDING_UNKNOWN : reply->feeding;
    frame_free(reply);
    return status;
}

/* Fails with `fault` if the job's cat feeds the node in a way that has it. */
static coord_status refuse_if_fed(struct watch *watch, bool by_shares, bool by_interleaving, const char *fault)
{
    Wire__Feeding feeding;
    coord_status status;
    int64_t deadline = clock_ms() + START_MS;
    while (!(status = report(watch, true, &feeding)) && !feeding && clock_left(deadline))
        poll(NULL, 0, REPORT_MS / 10);
    if (status == COORD_ERR_PROTOCOL)
        return fail(COORD_ERR_INPUT, "%s (and upgrade the daemon, which is too old to tell how cat feeds it)", fault);
    bool has_fault = feeding == WIRE__FEEDING__FEEDING_INTERLEAVED ? by_interleaving : feeding && by_shares;
    return has_fault ? fail(COORD_ERR_INPUT, "%s", fault) : COORD_OK;
}

static coord_status check_input(struct watch *watch, char *const *words)
{
    const struct place *place = &watch->node->place;
    bool is_cut;
    if (vw_has_multiline_examples(words) && vw_share_has_paragraphs_as_lines(watch->invocation, place, &is_cut) &&
        refuse_if_fed(watch, is_cut, true,
                      "its examples have several lines, which the job would part; give the job --format paragraphs"))
        return COORD_ERR_INPUT;
    const char *fault = vw_share_fault(watch->invocation, place, words);
    return fault ? refuse_if_fed(watch, true, false, fault) : COORD_OK;
}

/* NULL if it has none. */
static const char *cache_name(char *const *words)
{
    const char *name = vw_option(words, "--cache_file");
    return name || !vw_option(words, "--cache") ? name : "/dev/stdin.cache";
}

static bool have_same_directory(pid_t one, pid_t other)
{
    struct stat ours, theirs;
    return procfs_stat(one, "cwd", &ours) && procfs_stat(other, "cwd", &theirs) && is_same_file(&ours, &theirs);
}

/* Of two nodes, the later to start sees the earlier, which cannot finish without it. */
static coord_status check_cache(const struct watch *watch, char *const *words)
{
    const char *name = cache_name(words);
    bool is_shared = false;
    pid_t *list = name ? procfs_list() : NULL;
    for (const pid_t *pid = list; pid && *pid && !is_shared; pid++) {
        char **line = procfs_words(*pid);
        char *const *theirs = line ? vw_own_words(line) : NULL;
        bool is_other_node = is_of_same_rendezvous(theirs, watch->node) && vw_option(theirs, "--node") &&
                             !has_value(theirs, "--node", watch->node->number) && vw_reads_stdin(theirs);
        is_shared = is_other_node && cache_name(theirs) && !strcmp(name, cache_name(theirs)) &&
                    (*name == '/' || have_same_directory(watch->found.at[0].pid, *pid));
        free(line);
    }
    free(list);
    if (is_shared)
        return fail(COORD_ERR_ARGUMENT,
                    "another node has the same cache, %s; give each its own --cache_file, or all of VW's arguments to "
                    "`coordctl vw-args --`",
                    name);
    return COORD_OK;
}

static coord_status check_node(struct watch *watch, char *const *words)
{
    if (has_value(words, "--total", "1"))
        return COORD_OK;
    coord_status status = vw_check_learner(words);
    if (status || !vw_reads_stdin(words) || (status = check_cache(watch, words)))
        return status;
    return watch->node->may_be_fed ? check_input(watch, words) : COORD_OK;
}

/* Our own standard error is closed, since whoever reads it might wait for us. So the reason goes to the node's. */
static void kill_node(struct watch *watch, const char *reason)
{
    free(find_node(watch));
    if (!watch->found.count)
        return;
    char path[64], line[LIMIT_MESSAGE];
    snprintf(path, sizeof path, "/proc/%d/fd/2", watch->found.at[0].pid);
    int errors = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    dprintf(errors, "coordctl: stopping Vowpal Wabbit's node %s: %s\n", watch->node->number,
            text_printable(line, sizeof line, reason, strlen(reason)));
    for (size_t i = 0; i < watch->found.count; i++)
        procfs_kill(watch->found.at[i]);
}

static void refuse_node(struct watch *watch)
{
    char what[LIMIT_MESSAGE] = "";
    text_append(what, sizeof what, "cannot train: %s", coord_last_error());
    if (watch->node->job)
        place_cancel_job(watch->invocation, &watch->node->place, what);
    kill_node(watch, coord_last_error());
}

static void follow_node(struct watch *watch)
{
    watch->invocation->daemon_wait_ms = REPORT_MS; /* the node trains on through an outage, and may end in it */
    for (uint64_t work_before = 0; watch->found.count; free(find_node(watch))) {
        uint64_t work = 0;
        for (size_t i = 0; i < watch->found.count; i++)
            work += procfs_work(watch->found.at[i].pid);
        Wire__Feeding feeding;
        if (report(watch, work != work_before, &feeding) == COORD_ERR_CANCELLED) {
            kill_node(watch, coord_last_error());
            return;
        }
        work_before = work;
        poll(NULL, 0, REPORT_MS);
    }
}

/* Keeps nothing open that another process could wait for, except watch->input. */
static void detach(struct watch *watch)
{
    prctl(PR_SET_NAME, "coord-vw-watch");
    signal(SIGPIPE, SIG_IGN);
    if (watch->input >= 0)
        watch->input = dup2(watch->input, STDERR_FILENO + 1);
    closefrom(watch->input >= 0 ? watch->input + 1 : STDERR_FILENO + 1);
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
}

coord_status vw_watch_start(struct invocation *invocation, const struct vw_node *node)
{
    session_close(invocation->session);
    invocation->session = NULL;
    struct watch watch = {.invocation = invocation, .node = node, .shell = procfs_identify(getppid()), .input = -1};
    free(find_node(&watch));
    watch.earlier = watch.found;
    watch.found.count = 0;
    struct stat input;
    if (!fstat(STDIN_FILENO, &input) && S_ISFIFO(input.st_mode))
        watch.input = open("/proc/self/fd/0", O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    pid_t pid = fork();
    if (pid) {
        coord_status status = pid < 0 ? fail(COORD_ERR_SYSTEM, "cannot fork: %m") : COORD_OK;
        release_input(&watch);
        return status;
    }
    detach(&watch);
    char **words = await_node(&watch);
    if (words && check_node(&watch, vw_own_words(words))) {
        refuse_node(&watch);
    } else if (words) {
        release_input(&watch);
        follow_node(&watch);
    }
    _exit(EXIT_SUCCESS);
}
