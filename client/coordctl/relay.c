/* The start of a line is held back until its end comes. One that grows too long, or that a person at a terminal has
 * waited for, is written unfinished; if another pipe's line then comes first, its rest gets a line of its own. */
#include "client/coordctl/relay.h"

#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/coordctl/procfs.h"
#include "proto/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

enum {
    CHUNK = 64 << 10,         /* what a pipe holds */
    HELD_LIMIT = 4 << 20,     /* for each pipe; far more than a line that anyone reads */
    USUAL_COLUMNS = 80,       /* of a terminal that does not say */
    UNFINISHED_LINE_MS = 500, /* prompts and progress bars appear, but a line in two quick writes stays whole */
};

struct source {
    int fd, target;
    char label[16];
    char *held;
    size_t held_size;
    int64_t held_since;
    bool listed;
    struct source *next;
};

struct relay {
    pthread_t thread;
    int epoll, finish;
    bool can_show_status;
    int status_changed; /* an eventfd */
    pthread_mutex_t status_lock;
    char status[RELAY_STATUS];
    struct source *sources; /* added at their first event: only the thread uses this field and those below */
    bool one_file, terminal[3];
    struct source *unfinished[3]; /* by target: whose line is half written */
    bool shows_status, is_in_background;
    int error;
    int target; /* of the output's bytes */
    size_t used;
    char output[CHUNK], input[CHUNK];
};

static void flush(struct relay *relay)
{
    for (size_t done = 0; done < relay->used;) {
        ssize_t count = write(relay->target, relay->output + done, relay->used - done);
        if (count >= 0) {
            done += (size_t)count;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){relay->target, POLLOUT, 0}, 1, -1);
        } else {
            if (!relay->error) {
                relay->error = errno;
                kill(getpid(), SIGPIPE);
            }
            break;
        }
    }
    relay->used = 0;
}

static void put(struct relay *relay, const char *data, size_t size)
{
    while (size) {
        size_t part = size < CHUNK - relay->used ? size : CHUNK - relay->used;
        memcpy(relay->output + relay->used, data, part);
        relay->used += part;
        data += part;
        size -= part;
        if (relay->used == CHUNK)
            flush(relay);
    }
}

/* ---- The status line ---- */

static void hide_status(struct relay *relay)
{
    static const char erase_line[] = "\r\033[K";
    if (!relay->shows_status)
        return;
    relay->target = STDERR_FILENO;
    put(relay, erase_line, sizeof erase_line - 1);
    flush(relay);
    relay->shows_status = false;
}

/* How much of the line fits, up to the end of one of its parts if any does. */
static size_t fitting_length(const char *line, size_t room)
{
    if (strlen(line) <= room)
        return strlen(line);
    const char *comma = memrchr(line, ',', room + 1);
    return comma ? (size_t)(comma - line) : room;
}

/* A line that wrapped could not be erased, so it is cut short of the last column. */
static void show_status(struct relay *relay)
{
    if (!relay->can_show_status || relay->shows_status ||
        relay->unfinished[relay->one_file ? STDOUT_FILENO : STDERR_FILENO])
        return;
    char line[RELAY_STATUS];
    pthread_mutex_lock(&relay->status_lock);
    memcpy(line, relay->status, sizeof line);
    pthread_mutex_unlock(&relay->status_lock);
    if (!*line || relay->is_in_background)
        return;
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    relay->target = STDERR_FILENO;
    put(relay, line, fitting_length(line, (window.ws_col ? window.ws_col : USUAL_COLUMNS) - 1));
    flush(relay);
    relay->shows_status = true;
}

static void take_new_status(struct relay *relay)
{
    eventfd_read(relay->status_changed, &(eventfd_t){0});
    /* The terminal knows our parent, since the launcher has a session of its own. */
    relay->is_in_background = procfs_is_in_background(getppid());
    if (relay->is_in_background) /* the shell has written over the line since */
        relay->shows_status = false;
    hide_status(relay);
}

/* What goes into a pipe may come out on the same terminal, as through tee, where it would land in the status line. */
static bool can_show_status(const struct relay *relay, const struct stat *out)
{
    const char *kind = getenv("TERM");
    bool can_erase = relay->terminal[STDERR_FILENO] && kind && *kind && strcmp(kind, "dumb") != 0;
    bool is_file_or_device = S_ISREG(out->st_mode) || (S_ISCHR(out->st_mode) && !relay->terminal[STDOUT_FILENO]);
    return can_erase && (relay->one_file || is_file_or_device);
}

bool relay_can_show_status(const struct relay *relay)
{
    return relay->can_show_status;
}

void relay_set_status(struct relay *relay, const char *line)
{
    pthread_mutex_lock(&relay->status_lock);
    text_printable(relay->status, sizeof relay->status, line, strlen(line));
    pthread_mutex_unlock(&relay->status_lock);
    eventfd_write(relay->status_changed, 1);
}

/* ---- The workers' lines ---- */

static struct source **unfinished(struct relay *relay, const struct source *source)
{
    return &relay->unfinished[relay->one_file ? STDOUT_FILENO : source->target];
}

/* Writes what the source holds, and then `data`, which has no line end before its last byte. */
static void emit(struct relay *relay, struct source *source, const char *data, size_t size)
{
    struct source **open = unfinished(relay, source);
    if (relay->terminal[source->target])
        hide_status(relay);
    relay->target = source->target;
    if (*open && *open != source)
        put(relay, "\n", 1);
    if (*open != source)
        put(relay, source->label, strlen(source->label));
    put(relay, source->held, source->held_size);
    put(relay, data, size);
    *open = size && data[size - 1] == '\n' ? NULL : source;
    free(source->held);
    source->held = NULL;
    source->held_size = 0;
}

static void hold(struct relay *relay, struct source *source, const char *data, size_t size)
{
    char *held = source->held_size + size <= HELD_LIMIT ? realloc(source->held, source->held_size + size) : NULL;
    if (!held) {
        emit(relay, source, data, size);
        return;
    }
    if (!source->held_size)
        source->held_since = clock_ms();
    memcpy(held + source->held_size, data, size);
    source->held = held;
    source->held_size += size;
}

static void drop(struct relay *relay, struct source *source)
{
    if (source->held_size || *unfinished(relay, source) == source)
        emit(relay, source, "\n", 1);
    flush(relay);
    epoll_ctl(relay->epoll, EPOLL_CTL_DEL, source->fd, NULL); /* closing is not enough while a fork shares the pipe */
    close(source->fd);
    LL_DELETE(relay->sources, source);
    free(source);
}

static void copy(struct relay *relay, struct source *source)
{
    if (!source->listed)
        LL_PREPEND(relay->sources, source);
    source->listed = true;
    ssize_t count = read(source->fd, relay->input, CHUNK);
    if (count <= 0) {
        drop(relay, source);
        return;
    }
    const char *at = relay->input, *end = at + count;
    for (const char *newline; (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1)
        emit(relay, source, at, (size_t)(newline + 1 - at));
    if (at < end)
        hold(relay, source, at, (size_t)(end - at));
    flush(relay);
}

/* Shows a terminal the unfinished lines that have waited long enough. Returns when the next will have. */
static int64_t show_overdue(struct relay *relay)
{
    int64_t next = NO_DEADLINE;
    struct source *source;
    LL_FOREACH (relay->sources, source) {
        int64_t due = source->held_since + UNFINISHED_LINE_MS;
        if (!source->held_size || !relay->terminal[source->target])
            continue;
        if (clock_left(due)) {
            next = due < next ? due : next;
        } else {
            emit(relay, source, NULL, 0);
            flush(relay);
        }
    }
    return next;
}

static void *run_thread(void *argument)
{
    struct relay *relay = argument;
    for (bool finishing = false;;) {
        struct epoll_event event;
        int wait_ms = finishing ? 0 : clock_left(show_overdue(relay));
        show_status(relay);
        int count = epoll_wait(relay->epoll, &event, 1, wait_ms);
        if (!count && finishing)
            break;
        if (count > 0 && event.data.ptr == &relay->status_changed)
            take_new_status(relay);
        else if (count > 0 && event.data.ptr)
            copy(relay, event.data.ptr);
        else if (count > 0)
            finishing = true;
    }
    struct source *source, *next;
    LL_FOREACH_SAFE (relay->sources, source, next)
        drop(relay, source);
    hide_status(relay);
    return NULL;
}

coord_status relay_start(struct relay **relay)
{
    struct relay *made = calloc(1, sizeof *made);
    if (!made)
        return fail_memory();
    struct stat out = {0}, err;
    made->one_file = !fstat(STDOUT_FILENO, &out) && !fstat(STDERR_FILENO, &err) && out.st_dev == err.st_dev &&
                     out.st_ino == err.st_ino;
    made->terminal[STDOUT_FILENO] = isatty(STDOUT_FILENO);
    made->terminal[STDERR_FILENO] = isatty(STDERR_FILENO);
    made->can_show_status = can_show_status(made, &out);
    pthread_mutex_init(&made->status_lock, NULL);
    made->status_changed = eventfd(0, EFD_CLOEXEC);
    struct epoll_event on_status = {EPOLLIN, {.ptr = &made->status_changed}};
    made->epoll = epoll_create1(EPOLL_CLOEXEC);
    made->finish = eventfd(0, EFD_CLOEXEC);
    if (epoll_ctl(made->epoll, EPOLL_CTL_ADD, made->finish, &(struct epoll_event){.events = EPOLLIN | EPOLLONESHOT}) ||
        epoll_ctl(made->epoll, EPOLL_CTL_ADD, made->status_changed, &on_status) ||
        (errno = pthread_create(&made->thread, NULL, run_thread, made))) {
        error_set("cannot start copying the workers' output: %m");
        close(made->epoll);
        close(made->finish);
        close(made->status_changed);
        free(made);
        return COORD_ERR_SYSTEM;
    }
    *relay = made;
    return COORD_OK;
}

coord_status relay_add(struct relay *relay, const char *label, int target, int *fd)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return fail(COORD_ERR_SYSTEM, "cannot make a pipe: %m");
    struct source *source = calloc(1, sizeof *source);
    if (source) {
        *source = (struct source){.fd = ends[0], .target = target};
        snprintf(source->label, sizeof source->label, "%s", label);
    }
    if (!source || epoll_ctl(relay->epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.ptr = source}})) {
        error_set("cannot watch a pipe: %m");
        close(ends[0]);
        close(ends[1]);
        free(source);
        return COORD_ERR_SYSTEM;
    }
    *fd = ends[1];
    return COORD_OK;
}

int relay_finish(struct relay *relay)
{
    if (!relay)
        return 0;
    eventfd_write(relay->finish, 1);
    pthread_join(relay->thread, NULL);
    int error = relay->error;
    close(relay->epoll);
    close(relay->finish);
    close(relay->status_changed);
    pthread_mutex_destroy(&relay->status_lock);
    free(relay);
    return error;
}
