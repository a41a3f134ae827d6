/* What a call of the program returns when something has failed, here or elsewhere. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/worker/state.h"

coord_status worker_unlock_and_return(struct worker *worker, const struct cause *cause)
{
    coord_status status = cause_return(cause);
    worker_unlock(worker);
    if (!status)
        return COORD_OK;
    worker_lock(worker);
    bool gave_up = worker->leave == LEAVE_DUE;
    worker_unlock(worker);
    if (gave_up)
        worker_send_leave(worker); /* the process may exit next */
    return status;
}

void worker_await_cause(struct worker *worker)
{
    while (machine_generation_lasts(&worker->machine) && machine_deadline(&worker->machine) != NO_DEADLINE)
        worker_wait_and_tick(worker);
}

coord_status worker_check(struct worker *worker, uint32_t generation)
{
    coord_status status = worker_check_process(worker);
    if (status)
        return status;
    worker_lock(worker);
    worker_take_signals(worker);
    const struct cause *cause = machine_check(&worker->machine);
    bool outdated = generation != worker->machine.generation.number;
    if ((status = worker_unlock_and_return(worker, cause)) || !outdated)
        return status;
    return fail(COORD_ERR_ARGUMENT, "this subgroup ended with generation %u: leave it, and split again", generation);
}

coord_status worker_fail(struct worker *worker, enum worker_activity activity, coord_status status,
                         struct group_links *waited_in)
{
    if (worker_is_inherited(worker))
        return worker_check_process(worker);
    worker_lock(worker);
    worker_take_signals(worker);
    if (waited_in && status == COORD_ERR_TIMEOUT)
        waited_in->timed_out = true;
    bool may_ask_daemon = waited_in && session_is_connected(worker->session);
    machine_fail(&worker->machine, activity, status, coord_last_error(), clock_ms(), may_ask_daemon);
    timeline_enter(worker->timeline, ACTIVITY_RECOVERING);
    worker_await_cause(worker);
    timeline_leave(worker->timeline, ACTIVITY_RECOVERING);
    return worker_unlock_and_return(worker, machine_check(&worker->machine));
}

coord_status worker_await_end(struct worker *worker)
{
    worker_lock(worker);
    while (machine_generation_lasts(&worker->machine))
        worker_wait_and_tick(worker);
    return worker_unlock_and_return(worker, machine_check(&worker->machine));
}

coord_status worker_run(struct worker *worker, struct group_links *links, uint32_t generation,
                        const struct collective *call, enum worker_activity activity)
{
    if (!links->team || atomic_load_explicit(&worker->interrupted, memory_order_relaxed) || worker_is_inherited(worker))
        return worker_check(worker, generation);
    coord_status status = team_run(links->team, call);
    return status == COORD_OK || status == COORD_ERR_ARGUMENT ? status : worker_fail(worker, activity, status, links);
}

void worker_abort(struct worker *worker, coord_status code, const char *what, const char *message)
{
    if (worker_is_inherited(worker))
        return;
    worker_lock(worker);
    bool follows_failure = machine_generation_cause(&worker->machine);
    machine_give_up(&worker->machine, code, code, what, message);
    worker_unlock(worker);
    /* A heartbeat carries the first cause. If the Leave overtook it, the daemon would tell the others of the abort. */
    if (follows_failure)
        worker_post_heartbeat(worker, worker->session);
    worker_send_leave(worker); /* the process may exit next */
}
