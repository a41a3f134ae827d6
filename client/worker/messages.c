/* A generation's exchange of messages, which exists only once the program has needed it. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/worker/state.h"
#include "proto/topology.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    MESSAGE_CHANNEL = 4 /* no group's: theirs are 0, 1, and 2 or 3 more than a multiple of 4 */
};

static coord_status fail_generation(void *worker, coord_status status)
{
    return worker_fail(worker, WHILE_WORKING, status, &(struct group_links){0});
}

static void report_soon(void *context)
{
    struct worker *worker = context;
    session_beat(worker->session);
}

static bool is_whole(const Wire__Reply *reply, uint32_t size)
{
    if (reply->body_case != WIRE__REPLY__BODY_MEMBERS || reply->members->n_members != size)
        return false;
    for (uint32_t rank = 0; rank < size; rank++)
        if (!reply->members->members[rank]->identity || !reply->members->members[rank]->endpoint)
            return false;
    return true;
}

static coord_status ask_for_members(struct worker *worker, Wire__Reply **reply)
{
    Wire__MembersRequest members = WIRE__MEMBERS_REQUEST__INIT;
    members.generation = worker->generation->self.generation;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.body_case = WIRE__REQUEST__BODY_MEMBERS;
    request.members = &members;
    int64_t now = clock_ms(), deadline = now + MIN(worker->settings.timeout_ms, NO_DEADLINE - now);
    coord_status status = worker_call(worker, &request, WHILE_GENERATION_LASTS, deadline, reply);
    if (status == COORD_ERR_PROTOCOL)
        return fail(COORD_ERR_REFUSED,
                    "the daemon is too old for send, receive, all-to-all and coord_subgroup: upgrade it");
    if (!status && !is_whole(*reply, worker->generation->placement->size))
        return fail(COORD_ERR_PROTOCOL, "the daemon sent a malformed list of members");
    return status;
}

/* Needs the lock. */
static coord_status open_exchange(struct worker *worker)
{
    struct generation *generation = worker->generation;
    int size = (int)generation->placement->size, own_rank = generation->self.rank;
    struct link_peer *peers = calloc(size, sizeof *peers);
    if (!peers)
        return fail_memory();
    const Wire__Member *own = worker_member(worker, own_rank);
    for (int rank = 0; rank < size; rank++) {
        const Wire__Member *other = worker_member(worker, rank);
        bool local = topology_share_memory(own->identity, other->identity);
        bool dials = topology_dials(own_rank, own->endpoint, rank, other->endpoint, local);
        peers[rank] = (struct link_peer){.rank = rank, .channel = MESSAGE_CHANNEL, .local = local, .unwanted = true};
        links_describe_peer(&peers[rank], other->identity->host, other->identity->pid, dials ? other->endpoint : NULL);
    }
    struct exchange_config config = {.listener = generation->listener,
                                     .self = &generation->self,
                                     .alarm = generation->alarm,
                                     .timeout_ms = worker->settings.timeout_ms,
                                     .peers = peers,
                                     .size = size,
                                     .departures = generation->departures,
                                     .context = worker,
                                     .end_generation = fail_generation,
                                     .report_soon = report_soon};
    return exchange_open(&config, &generation->exchange);
}

coord_status worker_exchange(struct worker *worker, uint32_t number, struct exchange **exchange)
{
    coord_status status = worker_check(worker, number);
    if (status)
        return status;
    struct generation *generation = worker->generation;
    worker_lock(worker);
    *exchange = generation->exchange;
    worker_unlock(worker);
    if (*exchange)
        return COORD_OK;

    Wire__Reply *reply = NULL;
    if (!(status = ask_for_members(worker, &reply))) {
        worker_lock(worker);
        if (!generation->members) { /* another thread may have asked too */
            generation->members = reply;
            reply = NULL;
        }
        if (!generation->exchange)
            status = open_exchange(worker);
        *exchange = generation->exchange;
        worker_unlock(worker);
    }
    frame_free(reply);
    return status ? worker_fail(worker, WHILE_WORKING, status, NULL) : COORD_OK;
}

const Wire__Member *worker_member(const struct worker *worker, int job_rank)
{
    return worker->generation->members->members->members[job_rank];
}

void worker_end_messages(struct worker *worker, uint32_t number, const struct message_group *group)
{
    struct generation *generation = worker->generation;
    if (!generation || generation->self.generation != number)
        return;
    worker_lock(worker);
    struct exchange *exchange = generation->exchange;
    if (exchange) {
        worker_unlock(worker);
        exchange_leave(exchange, group);
        worker_lock(worker);
    }
    if (group->id) /* only now, or the daemon's word of it could overtake our last sends */
        departures_add(&generation->departures, group->id);
    worker_unlock(worker);
}

void messages_close(struct worker *worker, bool leaving)
{
    if (!worker->generation)
        return;
    worker_lock(worker);
    bool goodbye = leaving && machine_departs_cleanly(&worker->machine);
    struct exchange *exchange = worker->generation->exchange;
    worker->generation->exchange = NULL;
    worker_unlock(worker);
    exchange_close(exchange, goodbye);
}
