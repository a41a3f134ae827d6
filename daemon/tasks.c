#include "daemon/tasks.h"

#include "daemon/core/job/output.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

struct runner {
    struct core_task *task;
    int wakeup;
    pthread_t thread;
    bool has_thread;
    atomic_bool has_run;
    struct runner *next;
};

static void *run(void *argument)
{
    struct runner *runner = argument;
    core_task_run(runner->task);
    runner->has_run = true;
    eventfd_write(runner->wakeup, 1);
    return NULL;
}

/* Takes the runner that `link` points to off the list. */
static void give_back(struct runner **link)
{
    struct runner *runner = *link;
    *link = runner->next;
    if (runner->has_thread)
        pthread_join(runner->thread, NULL);
    core_task_give_back(runner->task);
    free(runner);
}

static void on_news(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct tasks *tasks = argument;
    eventfd_read(fd, &(eventfd_t){0});
    for (struct runner **link = &tasks->runners; *link;) {
        if ((*link)->has_run)
            give_back(link);
        else
            link = &(*link)->next;
    }
}

bool tasks_open(struct tasks *tasks, struct event_base *base)
{
    int wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wakeup < 0)
        return false;
    tasks->news = must(event_new(base, wakeup, EV_READ | EV_PERSIST, on_news, tasks));
    return event_add(tasks->news, NULL) == 0;
}

void tasks_close(struct tasks *tasks)
{
    if (!tasks->news)
        return;
    int wakeup = event_get_fd(tasks->news);
    event_free(tasks->news);
    close(wakeup);
}

void tasks_start(struct tasks *tasks, struct core *core)
{
    for (struct core_task *task; (task = core_task_take(core));) {
        struct runner *runner = must(calloc(1, sizeof *runner));
        runner->task = task;
        runner->wakeup = event_get_fd(tasks->news);
        LL_PREPEND(tasks->runners, runner);
        runner->has_thread = pthread_create(&runner->thread, NULL, run, runner) == 0;
        if (!runner->has_thread) /* as under a limit on processes: late answers are better than none */
            run(runner);
    }
}

void tasks_abandon(struct tasks *tasks)
{
    for (struct runner *runner = tasks->runners; runner; runner = runner->next)
        core_task_abandon(runner->task);
    while (tasks->runners)
        give_back(&tasks->runners);
}
