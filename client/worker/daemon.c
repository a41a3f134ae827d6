/* What the session's thread does for a worker, and requests to the daemon. Both sides send their whole state, so a new
 * connection needs no more than a Join to put them in step again. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/worker/state.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

static void post_join(struct worker *worker, struct session *session, bool new_connection)
{
    struct machine_message message;
    const Wire__Request *request = machine_join(&worker->machine, new_connection, clock_ms(), &message);
    if (request)
        session_post(session, request, true);
}

static void on_connected(void *context, struct session *session)
{
    struct worker *worker = context;
    worker_lock(worker);
    post_join(worker, session, true);
    worker_unlock(worker);
}

static void look_for_silent_links(struct worker *worker)
{
    for (const struct group_links *links = first_group(worker); links; links = links->next) {
        const struct link *silent = tree_silent_link(&links->tree);
        if (!silent && links->team)
            silent = team_silent_link(links->team);
        if (silent) {
            struct cause cause;
            coord_status code = link_explain_silence(silent);
            cause_set(&cause, code, -1, "%s", coord_last_error());
            machine_hear(&worker->machine, &cause);
            return;
        }
    }
}

static void on_beat(void *context, struct session *session)
{
    struct worker *worker = context;
    worker_lock(worker);
    if (machine_generation_lasts(&worker->machine))
        look_for_silent_links(worker);
    post_join(worker, session, false);
    worker_unlock(worker);
    worker_post_heartbeat(worker, session);
}

static void on_received(void *context, struct session *session, const Wire__Reply *reply)
{
    (void)session;
    struct worker *worker = context;
    const Wire__Standing *standing = reply->body_case == WIRE__REPLY__BODY_STANDING ? reply->standing : NULL;
    worker_lock(worker);
    machine_reply(&worker->machine, reply);
    if (reply->body_case == WIRE__REPLY__BODY_LEAVERS && worker->generation && worker->generation->exchange)
        exchange_note_leavers(worker->generation->exchange, reply->leavers);
    bool copied = true;
    if (standing && standing->spec && !worker->spec)
        copied = (worker->spec = frame_copy(standing->spec));
    if (standing && copied && worker->machine.actions & ACTION_LINK)
        copied = (worker->generation->placement = frame_copy(standing->placement));
    if (!copied)
        machine_give_up(&worker->machine, COORD_ERR_MEMORY, COORD_ERR_ABORTED, "ran out of memory", "");
    pthread_cond_broadcast(&worker->changed);
    worker_unlock(worker);
}

/* The program may be computing, so the session's thread must end the grace after a broken link. */
static void set_timer(struct worker *worker)
{
    int64_t deadline = machine_deadline(&worker->machine);
    if (deadline == NO_DEADLINE || !machine_generation_lasts(&worker->machine))
        return;
    struct itimerspec when = {.it_value = {deadline / 1000, deadline % 1000 * 1000000}};
    timerfd_settime(worker->watched[WATCH_TIMER], TFD_TIMER_ABSTIME, &when, NULL);
}

static void clear_counter(int fd)
{
    uint64_t count;
    ssize_t got = read(fd, &count, sizeof count);
    (void)got; /* it fails only if the counter is 0 already */
}

static void on_readable(void *context, struct session *session)
{
    struct worker *worker = context;
    struct epoll_event events[NEIGHBOURS + WATCHED_DESCRIPTORS];
    worker_lock(worker);
    int count = epoll_wait(worker->epoll, events, sizeof events / sizeof *events, 0);
    for (int i = 0; i < count; i++) {
        void *source = events[i].data.ptr;
        if (source == &worker->watched[WATCH_INTERRUPT])
            atomic_store(&worker->interrupted, true);
        else if (source == &worker->watched[WATCH_SIGNALS] || source == &worker->watched[WATCH_TIMER])
            clear_counter(*(int *)source);
        else
            tree_read(source, worker->epoll, &worker->machine);
    }
    worker_take_signals(worker);
    machine_tick(&worker->machine, clock_ms(), session_is_connected(session));
    set_timer(worker);
    worker_unlock(worker);
}

struct session_hooks worker_hooks(struct worker *worker)
{
    return (struct session_hooks){.context = worker,
                                  .connected = on_connected,
                                  .received = on_received,
                                  .beat = on_beat,
                                  .readable = on_readable,
                                  .watch_fd = worker->epoll};
}

/* Why a request cannot be made, or has come to nothing. */
static coord_status check_request(struct worker *worker, enum worker_scope scope)
{
    struct cause lost_state;
    worker_lock(worker);
    worker_take_signals(worker);
    const struct cause *cause = NULL;
    if (scope == WHILE_GENERATION_LASTS)
        cause = machine_check(&worker->machine);
    else if (worker->machine.departure.code)
        cause = &worker->machine.departure;
    if (!cause && !machine_has_daemon(&worker->machine, &lost_state))
        cause = &lost_state;
    return worker_unlock_and_return(worker, cause);
}

coord_status worker_call(struct worker *worker, const Wire__Request *request, enum worker_scope scope, int64_t deadline,
                         Wire__Reply **reply)
{
    coord_status status;
    if ((status = worker_check_process(worker)) || (status = check_request(worker, scope)))
        return status;
    struct alarm *alarm = scope == WHILE_GENERATION_LASTS ? worker->generation->alarm : worker->stopped;
    if (!(status = session_call(worker->session, request, deadline, alarm_fd(alarm), reply)))
        return COORD_OK;
    coord_status cause = check_request(worker, scope);
    return cause ? cause : status;
}
