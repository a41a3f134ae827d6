/* coordctl watch: status again and again, with what needs attention first. Each picture is one write that leaves the
 * terminal as it found it, so there is nothing to restore after Ctrl-C. */
#include "client/base/clock.h"
#include "client/coordctl/coordctl.h"
#include "client/coordctl/view.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    DEFAULT_INTERVAL_MS = 1000, /* the workers report no more often */
    HISTORY = 5,                /* rates span this many pictures, which evens out the heartbeats' steps */
};

struct watch {
    struct invocation *invocation;
    Wire__JobRef job;
    bool one_job, ended;
    struct {
        Wire__Status *status;
        int64_t time;
    } history[HISTORY];
    size_t samples;
};

static int open_and_new_first(const void *a, const void *b)
{
    const Wire__JobStatus *left = *(Wire__JobStatus *const *)a, *right = *(Wire__JobStatus *const *)b;
    return left->ended != right->ended ? left->ended - right->ended : left->id > right->id ? -1 : 1;
}

static bool is_troubled(const Wire__WorkerStatus *worker)
{
    return !strcmp(worker->state, "late") || !strcmp(worker->state, "unresponsive") || !strcmp(worker->state, "lost");
}

static int troubled_first(const void *a, const void *b)
{
    const Wire__WorkerStatus *left = *(Wire__WorkerStatus *const *)a, *right = *(Wire__WorkerStatus *const *)b;
    int difference = is_troubled(right) - is_troubled(left);
    return difference ? difference : (left->rank > right->rank) - (left->rank < right->rank);
}

static coord_status compose(struct watch *watch, FILE *out)
{
    Wire__Status *status;
    coord_status result = ctl_status(watch->invocation, watch->one_job ? &watch->job : NULL, &status);
    if (result)
        return result;
    size_t slot = watch->samples % HISTORY, oldest = watch->samples < HISTORY ? 0 : slot;
    int64_t now = clock_ms();
    struct view view = {out, watch->history[oldest].status, now - watch->history[oldest].time};
    if (watch->one_job) {
        Wire__JobStatus *job = status->jobs[0];
        watch->ended = job->ended;
        if (job->n_workers)
            qsort(job->workers, job->n_workers, sizeof *job->workers, troubled_first);
        result = view_job(&view, job);
    } else {
        if (status->n_jobs)
            qsort(status->jobs, status->n_jobs, sizeof *status->jobs, open_and_new_first);
        result = view_jobs(&view, status);
    }
    frame_free(watch->history[slot].status);
    watch->history[slot].status = status;
    watch->history[slot].time = now;
    watch->samples++;
    return result;
}

/* Draws over the last picture. Lines wrap, since the end of a cause matters, but only to a few rows each. */
static void paint(const char *text, const struct winsize *screen)
{
    enum {
        ROWS_FOR_A_LINE = 3
    };
    fputs("\033[H", stdout);
    int row = 1, column = 0, wraps = 0;
    for (; *text && row < screen->ws_row; text++) {
        bool starts_character = (*text & 0xc0) != 0x80;
        if (*text != '\n' && starts_character && column == screen->ws_col - 1 && ++wraps == ROWS_FOR_A_LINE)
            text = strchr(text, '\n');
        if (*text == '\n' || (starts_character && column == screen->ws_col - 1)) {
            fputs(*text == '\n' ? "\033[K\n" : "\033[K\n    ", stdout);
            column = *text == '\n' ? 0 : 4;
            wraps = *text == '\n' ? 0 : wraps;
            row++;
        }
        if (*text != '\n' && row < screen->ws_row) {
            putchar(*text);
            column += starts_character;
        }
    }
    size_t more = 0;
    for (; *text; text++)
        more += *text == '\n';
    if (more)
        printf("\r... and %zu more lines", more);
    fputs("\033[J", stdout);
}

/* A daemon that is away is part of the picture, once it has been seen. */
static coord_status refresh(struct watch *watch)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory();
    coord_status status = watch->samples && !session_is_connected(watch->invocation->session)
                              ? fail(COORD_ERR_DAEMON, "the daemon at %s is away", watch->invocation->address)
                              : compose(watch, out);
    if (watch->samples && (status == COORD_ERR_DAEMON || status == COORD_ERR_TIMEOUT)) {
        fprintf(out, "Waiting: %s\n", coord_last_error());
        status = COORD_OK;
    }
    if (fclose(out) && !status)
        status = fail_memory();
    struct winsize screen;
    if (!status && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) && screen.ws_row && screen.ws_col)
        paint(text, &screen);
    else if (!status)
        printf("%s\n", text);
    free(text);
    return !status && fflush(stdout) ? fail(COORD_ERR_SYSTEM, "cannot write to standard output: %m") : status;
}

static coord_status watch_jobs(struct invocation *invocation)
{
    static char picture[1 << 16]; /* a large terminal's worth, written at once so that it does not flicker */
    setvbuf(stdout, picture, _IOFBF, sizeof picture);
    int64_t interval = DEFAULT_INTERVAL_MS;
    if (invocation->values[0] && !text_to_ms(invocation->values[0], &interval))
        return fail(COORD_ERR_ARGUMENT, "--interval must be a positive number of seconds, not '%s'",
                    invocation->values[0]);
    struct watch watch = {.invocation = invocation, .one_job = invocation->operands[0]};
    coord_status status = watch.one_job ? ctl_parse_job(invocation->operands[0], &watch.job) : COORD_OK;
    while (!status && !(status = refresh(&watch)) && !watch.ended)
        poll(NULL, 0, clock_left(clock_ms() + interval));
    for (size_t i = 0; i < HISTORY; i++)
        frame_free(watch.history[i].status);
    return status;
}

const struct command watch_command = {
    .name = "watch",
    .usage = "[JOB] [--interval SECONDS]",
    .summary = "follow the jobs, or one job's workers, live",
    .description = "Shows the jobs, open ones first, with their progress through the input, their\n"
                   "operations per second and who is holding them up, until Ctrl-C. Given JOB (an\n"
                   "id or a name) it shows that job's workers, late ones first, until it ends.\n",
    .options = {{"interval", "SECONDS", "between pictures (default 1)", 0}},
    .max_operands = 1,
    .run = watch_jobs,
};
