#include "client/coordctl/pipeline.h"

#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/coordctl/process.h"
#include "client/coordctl/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SHELL_START_MS = 300, /* for a shell to fork the rest of a pipeline whose first command has failed at once */
    LOOK_AGAIN_MS = 10,
    SAME_SIGNAL_MS = 200, /* for readers to die of a signal that was sent to the whole pipeline */
    LONGEST_PIPELINE = 32,
};

bool pipeline_is_closed(int wait_ms)
{
    return poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, wait_ms) > 0;
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
    while (pid > 1 && pid != ancestor)
        pid = procfs_parent(pid);
    return pid == ancestor;
}

pid_t pipeline_shell(void)
{
    pid_t pid = getppid();
    struct stat ours, theirs;
    bool is_pipe = !fstat(STDOUT_FILENO, &ours) && S_ISFIFO(ours.st_mode);
    while (is_pipe && procfs_stat(pid, "fd/1", &theirs) && is_same_file(&ours, &theirs))
        pid = procfs_parent(pid);
    return pid;
}

/* A shell keeps a pipe's reading end until it has forked the reader. */
static void await_readers(pid_t shell, const struct stat *pipe)
{
    int64_t deadline = clock_ms() + SHELL_START_MS;
    while (procfs_reads(shell, pipe) && clock_left(deadline))
        poll(NULL, 0, LOOK_AGAIN_MS);
}

static void kill_readers(pid_t shell, const struct stat *pipe, int depth) /* NOLINT(misc-no-recursion) */
{
    if (shell < 1 || !S_ISFIFO(pipe->st_mode) || depth == LONGEST_PIPELINE)
        return;
    await_readers(shell, pipe);
    pid_t *list = procfs_list();
    for (const pid_t *pid = list; pid && *pid; pid++) {
        if (*pid == shell || !descends_from(*pid, shell) || !procfs_reads(*pid, pipe))
            continue;

        struct stat output;
        if (procfs_stat(*pid, "fd/1", &output) && !is_same_file(&output, pipe))
            kill_readers(shell, &output, depth + 1);
        kill(*pid, SIGKILL);
    }
    free(list);
}

void pipeline_kill(pid_t shell)
{
    struct stat output;
    if (!fstat(STDOUT_FILENO, &output))
        kill_readers(shell, &output, 0);
}

/* So that `killall coordctl` and `pkill -f 'coordctl cat'` miss the guard. */
static void rename_process(const char *name)
{
    prctl(PR_SET_NAME, name);
    size_t room = strlen(program_invocation_name);
    memset(program_invocation_name, 0, room);
    memcpy(program_invocation_name, name, strnlen(name, room));
}

coord_status guard_start(struct guard *guard, void (*on_death)(void *context), void *context)
{
    int life[2];
    if (pipe2(life, O_CLOEXEC))
        return fail(COORD_ERR_SYSTEM, "cannot make a pipe: %m");
    pid_t pid = fork();
    if (!pid) {
        sigset_t signals;
        process_stop_signals(&signals);
        sigaddset(&signals, SIGPIPE);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        rename_process("guard");
        close(life[1]);
        if (!read(life[0], &(char){0}, 1) && !pipeline_is_closed(SAME_SIGNAL_MS))
            on_death(context);
        _exit(EXIT_SUCCESS);
    }
    coord_status status = pid < 0 ? fail(COORD_ERR_SYSTEM, "cannot fork: %m") : COORD_OK;
    close(life[0]);
    if (status)
        close(life[1]);
    else
        *guard = (struct guard){pid, life[1]};
    return status;
}

void guard_dismiss(struct guard *guard)
{
    if (!guard->pid)
        return;
    kill(guard->pid, SIGKILL);
    waitpid(guard->pid, NULL, 0);
    close(guard->fd);
    *guard = (struct guard){0};
}
