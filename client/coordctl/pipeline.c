#include "client/coordctl/pipeline.h"

#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/coordctl/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum {
    SHELL_START_MS = 300, /* for a shell to fork the rest of a pipeline whose first command has failed at once */
    LOOK_AGAIN_MS = 10,
    SAME_SIGNAL_MS = 200, /* for readers to die of a signal that was sent to the whole pipeline */
    MOST_READERS = 256,
};

struct reader {
    struct process_id process;
    int stage;       /* 0 if it reads our output, 1 if it reads that of stage 0, and so on */
    int generations; /* below the shell */
    ino_t output;
};

struct readers {
    struct reader at[MOST_READERS];
    size_t count;
};

bool pipeline_is_closed(int wait_ms)
{
    return poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, wait_ms) > 0;
}

struct pipeline pipeline_find(void)
{
    ino_t output = procfs_pipe(getpid(), STDOUT_FILENO);
    pid_t shell = getppid(), wrapper = 0;
    /* A parent that sends its errors there too is no wrapper: the pipe is its log. */
    while (output && procfs_pipe(shell, STDOUT_FILENO) == output && procfs_pipe(shell, STDERR_FILENO) != output) {
        wrapper = shell;
        shell = procfs_parent(shell);
    }
    return (struct pipeline){procfs_identify(shell), wrapper};
}

/* A shell keeps a pipe's reading end until it has forked the reader, which then makes it its standard input. */
static bool is_still_starting(pid_t shell, ino_t pipe)
{
    bool is_starting = procfs_holds_reading_end(shell, pipe);
    pid_t *list = is_starting ? NULL : procfs_list();
    for (const pid_t *pid = list; pid && *pid && !is_starting; pid++)
        is_starting = procfs_parent(*pid) == shell && !procfs_reads(*pid, STDIN_FILENO, pipe) &&
                      procfs_holds_reading_end(*pid, pipe);
    free(list);
    return is_starting;
}

/* As its standard input, or by name, as in `learn <(coordctl cat)`. Any child of a reader may merely inherit it. */
static bool was_given(pid_t pid, ino_t pipe)
{
    bool is_given = procfs_reads(pid, STDIN_FILENO, pipe);
    char **words = is_given ? NULL : procfs_words(pid);
    for (char **word = words; word && *word && !is_given; word++) {
        const char *name = strstr(*word, "/fd/");
        is_given = name && procfs_reads(pid, (int)strtol(name + strlen("/fd/"), NULL, 10), pipe);
    }
    free(words);
    return is_given;
}

/* A pager or an editor. Somebody is looking at it, and its death would leave their terminal unusable. */
static bool has_taken_terminal(pid_t pid)
{
    int terminal = open("/dev/tty", O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (terminal < 0)
        return false;
    struct termios mode;
    struct stat output;
    unsigned device;
    bool reads_keys = tcgetpgrp(terminal) == getpgid(pid) && !tcgetattr(terminal, &mode) && !(mode.c_lflag & ICANON);
    bool draws = reads_keys && !ioctl(terminal, TIOCGDEV, &device) && procfs_stat(pid, "fd/1", &output) &&
                 output.st_rdev == device;
    close(terminal);
    return draws;
}

static bool is_later_command(const struct pipeline *pipeline, pid_t pid, ino_t pipe)
{
    if (getsid(pid) != getsid(0) || procfs_generations(pid, pipeline->shell.pid) < 1)
        return false;
    bool logs_for_wrapper = procfs_generations(pid, pipeline->wrapper) >= 0; /* as after `exec > >(tee log)` */
    return !logs_for_wrapper && was_given(pid, pipe) && !has_taken_terminal(pid);
}

static void add_readers(const struct pipeline *pipeline, ino_t pipe, int stage, struct readers *readers)
{
    pid_t shell = pipeline->shell.pid;
    if (!pipe || pipe == procfs_pipe(shell, STDOUT_FILENO) || pipe == procfs_pipe(shell, STDERR_FILENO))
        return;
    int64_t deadline = clock_ms() + SHELL_START_MS;
    while (is_still_starting(shell, pipe) && clock_left(deadline))
        poll(NULL, 0, LOOK_AGAIN_MS);
    pid_t *list = procfs_list();
    for (const pid_t *pid = list; pid && *pid && readers->count < MOST_READERS; pid++) {
        struct process_id process = procfs_identify(*pid);
        if (is_later_command(pipeline, *pid, pipe))
            readers->at[readers->count++] =
                (struct reader){process, stage, procfs_generations(*pid, shell), procfs_pipe(*pid, STDOUT_FILENO)};
    }
    free(list);
}

static bool is_first_with_its_output(const struct readers *readers, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (readers->at[i].output == readers->at[index].output)
            return false;
    return true;
}

/* Later stages first, lest they see the end of their input. Parents first, lest they go on to their next command. */
static int compare_for_killing(const void *first, const void *second)
{
    const struct reader *a = first, *b = second;
    return a->stage != b->stage ? b->stage - a->stage : a->generations - b->generations;
}

void pipeline_kill(const struct pipeline *pipeline)
{
    if (!procfs_exists(pipeline->shell))
        return;
    /* All are found before any is killed, since an orphan no longer descends from the shell. */
    struct readers readers = {0};
    add_readers(pipeline, procfs_pipe(getpid(), STDOUT_FILENO), 0, &readers);
    for (size_t i = 0; i < readers.count; i++)
        if (is_first_with_its_output(&readers, i))
            add_readers(pipeline, readers.at[i].output, readers.at[i].stage + 1, &readers);
    qsort(readers.at, readers.count, sizeof *readers.at, compare_for_killing);
    for (size_t i = 0; i < readers.count; i++)
        procfs_kill(readers.at[i].process);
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
