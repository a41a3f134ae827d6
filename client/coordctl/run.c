/* coordctl run: chooses the daemon and makes the workers' surroundings; launcher.c does the rest. */
#include "client/coordctl/launcher.h"
#include "client/coordctl/process.h"
#include "proto/limits.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    COUNT,
    SIZE,
    PRIVATE
};

/* Tells the planner that all ranks are here, which it cannot learn from workers that never join. */
static coord_status set_input_host(Wire__InputSpec *input)
{
    if (!input || input->n_hosts)
        return COORD_OK;
    char system[LIMIT_HOST + 1] = "";
    gethostname(system, LIMIT_HOST);
    const char *host = ctl_variable("COORD_HOST");
    if (!(input->hosts = malloc(sizeof *input->hosts)) || !(input->hosts[0] = strdup(host ? host : system)))
        return fail_memory();
    input->n_hosts = 1;
    return COORD_OK;
}

/* Puts this coordctl first on PATH by a link: its whole directory could hide the user's own python or the like. */
static coord_status put_self_on_path(const char *scratch)
{
    char self[PATH_MAX], link[PATH_MAX], *path;
    snprintf(link, sizeof link, "%s/coordctl", scratch);
    if (!realpath("/proc/self/exe", self) || symlink(self, link))
        return fail(COORD_ERR_SYSTEM, "cannot link %s to this program: %m", link);
    const char *before = getenv("PATH");
    if (asprintf(&path, "%s:%s", scratch, before ? before : "/usr/local/bin:/usr/bin:/bin") < 0)
        return fail_memory();
    int failed = setenv("PATH", path, 1);
    free(path);
    return failed ? fail_memory() : COORD_OK;
}

/* A path is made absolute, since a worker may change its directory. */
static coord_status export(const char *name, const char *value, bool is_path)
{
    char absolute[PATH_MAX];
    if (is_path && value[0] != '/' && realpath(value, absolute))
        value = absolute;
    return setenv(name, value, 1) ? fail_memory() : COORD_OK;
}

static bool needs_private_daemon(const struct invocation *invocation)
{
    return invocation->values[PRIVATE] || (!invocation->address && access(SYSTEM_SOCKET, F_OK) && errno == ENOENT);
}

static coord_status launch(struct invocation *invocation, uint32_t count)
{
    struct rlimit files; /* two pipes for each worker */
    if (!getrlimit(RLIMIT_NOFILE, &files) && files.rlim_cur < 4 * (rlim_t)count)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    coord_status status = COORD_OK;
    if (count == invocation->spec->size && needs_private_daemon(invocation))
        status = ctl_start_daemon(invocation);
    const char *address = invocation->address ? invocation->address : SYSTEM_SOCKET;
    if (!status)
        status = export("COORD_ADDRESS", address, strchr(address, '/'));
    if (!status && invocation->key_file)
        status = export("COORD_KEY_FILE", invocation->key_file, true);
    if (!status && !(status = put_self_on_path(invocation->scratch)))
        status = launcher_run(invocation, count);
    return status;
}

/* Ends as the launcher did. A shell breaks off a loop only if its command has died of the SIGINT. */
static coord_status exit_as_launcher(struct invocation *invocation, int wait_status)
{
    int exit_status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : EXIT_SIGNALLED + WTERMSIG(wait_status);
    invocation->exit_status = exit_status;
    if (exit_status == EXIT_SIGNALLED + SIGINT) {
        ctl_release(invocation);
        raise(SIGINT);
    }
    char failure[LIMIT_NAME];
    if (WIFSIGNALED(wait_status))
        return fail(COORD_ERR_SYSTEM, "the process that supervised the workers %s",
                    process_failure(wait_status, failure, sizeof failure));
    return COORD_OK;
}

/* Either of -n and --size stands for both. */
static coord_status read_sizes(struct invocation *invocation, uint32_t *count)
{
    const char *here = invocation->values[COUNT], *in_all = invocation->values[SIZE];
    uint64_t size, local_size;
    coord_status status = ctl_parse_number("size", in_all ? in_all : here, 1, LIMIT_WORKERS, &size);
    if (status || (status = ctl_parse_number("local-size", here ? here : in_all, 1, LIMIT_WORKERS, &local_size)))
        return status;
    if (local_size > size)
        return fail(COORD_ERR_ARGUMENT, "-n %s is more than --size %s, which counts the workers of all hosts", here,
                    in_all);
    invocation->spec->size = (uint32_t)size;
    *count = (uint32_t)local_size;
    return COORD_OK;
}

static coord_status check_part(const struct invocation *invocation)
{
    const Wire__JobSpec *spec = invocation->spec;
    if (!*spec->name)
        return fail(COORD_ERR_ARGUMENT,
                    "-n is less than --size, so other hosts run the rest: give all the same --name");
    if (needs_private_daemon(invocation))
        return fail(COORD_ERR_ARGUMENT, "a run on several hosts cannot use a private daemon: give all hosts the same "
                                        "one, with --address or COORD_ADDRESS");
    if (spec->input && spec->input->n_hosts)
        return fail(COORD_ERR_ARGUMENT,
                    "a run on several hosts takes no --hosts: each gives its own name, or COORD_HOST");
    return COORD_OK;
}

static coord_status run(struct invocation *invocation)
{
    uint32_t count = 0;
    coord_status status = read_sizes(invocation, &count);
    if (!status)
        status = count < invocation->spec->size ? check_part(invocation) : set_input_host(invocation->spec->input);
    if (status)
        return status;
    /* A closed standard stream would lend its number to one of our own descriptors. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return fail(COORD_ERR_SYSTEM, "cannot open /dev/null: %m");
    int wait_status;
    if ((status = ctl_make_scratch(invocation)) || (status = process_guard(&wait_status)))
        return status;
    return wait_status < 0 ? launch(invocation, count) : exit_as_launcher(invocation, wait_status);
}

const struct command run_command = {
    .name = "run",
    .usage = "-n N [--size N] [JOB OPTIONS] -- COMMAND...",
    .summary = "make a job and run its workers on this host",
    .description = "Makes a job and runs COMMAND once for each rank, with COORD_ADDRESS, COORD_JOB,\n"
                   "COORD_RANK and COORD_SIZE set, and torchrun's variables too. Each line of output\n"
                   "starts with its rank; rank 0 gets standard input. Exits with 0 only if the job\n"
                   "succeeded, and otherwise prints the first cause last. Ctrl-C cancels the job.\n"
                   "No process is left behind.\n\n"
                   "With no address and no system socket, it starts a private daemon for the run.\n\n"
                   "  coordctl run -n 4 --input data/ --format csv --header -- ./train\n\n"
                   "For one job on several hosts, run it on each with the same daemon, --name,\n"
                   "--size and job options. The workers start once the hosts' -n add up to --size.\n\n"
                   "  coordctl run --address head:26540 --name train --size 8 -n 4 -- ./train\n",
    .options = {[COUNT] = {"local-size", "N", "the number of workers on this host (default: --size)", 'n'},
                [SIZE] = {"size", "N", "the number of workers on all hosts (default: -n)", 0},
                [PRIVATE] = {"private", NULL, "use a private daemon even if there is another", 0}},
    .min_operands = 1,
    .max_operands = INT_MAX,
    .job_options = true,
    .runs_words = true,
    .run = run,
};
