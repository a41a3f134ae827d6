/* Making and closing the links of one group. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/link/connect.h"
#include "client/worker/state.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    TREE_CHANNEL = 1 /* added to a group's id, which is even and is the channel of its data links */
};

/* The peers of a placement: first those that carry data, each with its entry in `team`, and then those of the tree. */
struct peer_list {
    struct link_peer *peers;
    struct team_link *team;
    size_t data_count, count;
};

static bool in_tree(const Wire__Peer *peer)
{
    return peer->role == WIRE__PEER__ROLE__PARENT || peer->role == WIRE__PEER__ROLE__CHILD;
}

void links_describe_peer(struct link_peer *peer, const char *host, uint32_t pid, const Wire__Endpoint *to_dial)
{
    text_label(peer->label, "rank", peer->rank, host, pid);
    peer->dial = to_dial != NULL;
    if (to_dial)
        endpoint_from_wire(&peer->endpoint, to_dial);
}

static void add_peer(struct peer_list *list, const Wire__Peer *from, uint64_t channel, const int *job_ranks)
{
    struct link_peer *peer = &list->peers[list->count];
    list->team[list->count++] = (struct team_link){peer, (int)from->index};
    *peer = (struct link_peer){
        .rank = job_ranks ? job_ranks[from->rank] : (int)from->rank, .channel = channel, .local = from->local};
    links_describe_peer(peer, from->host, from->pid, from->endpoint);
}

static coord_status list_peers(struct peer_list *list, const Wire__Placement *placement, uint64_t group,
                               const int *job_ranks)
{
    *list = (struct peer_list){.peers = calloc(placement->n_peers + 1, sizeof *list->peers),
                               .team = calloc(placement->n_peers + 1, sizeof *list->team)};
    if (!list->peers || !list->team)
        return fail_memory();
    for (size_t i = 0; i < placement->n_peers; i++)
        if (!in_tree(placement->peers[i]))
            add_peer(list, placement->peers[i], group, job_ranks);
    list->data_count = list->count;
    for (size_t i = 0; i < placement->n_peers && list->count - list->data_count < NEIGHBOURS; i++)
        if (in_tree(placement->peers[i]))
            add_peer(list, placement->peers[i], group + TREE_CHANNEL, job_ranks);
    return COORD_OK;
}

/* Gives the machine the outcome of link_connect and, if that is success, starts to watch the tree. */
static void note_linked(struct worker *worker, struct group_links *links, const struct peer_list *list,
                        coord_status status)
{
    uint32_t unreachable[MOST_UNREACHABLE];
    size_t count = 0;
    for (size_t i = 0; status == COORD_ERR_LINK && i < list->count && count < MOST_UNREACHABLE; i++)
        if (list->peers[i].unreachable)
            unreachable[count++] = (uint32_t)list->peers[i].rank;
    worker_lock(worker);
    if (!status) {
        status =
            tree_watch(&links->tree, worker->epoll, list->peers + list->data_count, list->count - list->data_count);
        tree_tell(&links->tree, machine_generation_cause(&worker->machine));
    }
    if (status)
        machine_fail(&worker->machine, WHILE_LINKING, status, coord_last_error(), clock_ms(), false);
    machine_linked(&worker->machine, unreachable, count);
    worker_unlock(worker);
}

static coord_status open_team(struct worker *worker, struct group_links *links, const Wire__Placement *placement,
                              const struct peer_list *list, int64_t deadline)
{
    struct team_shape shape = {.rank = (int)placement->rank,
                               .size = (int)placement->size,
                               .node = (int)placement->node,
                               .nodes = (int)placement->nodes,
                               .local_rank = (int)placement->local_rank,
                               .local_size = (int)placement->local_size,
                               .job_rank = worker->generation->self.rank,
                               .narrows = worker->settings.narrows,
                               .timeout_ms = worker->settings.timeout_ms,
                               .timeline = worker->timeline};
    struct team *team = NULL;
    coord_status status = team_open(&shape, list->team, list->data_count, worker->generation->alarm, deadline, &team);
    worker_lock(worker);
    links->team = status ? NULL : team;
    /* A peer that cannot make one link closes its others. Its cause names the right link, so it must come first. */
    int64_t peers_turn = clock_ms() + LINK_GRACE_MS;
    while (status == COORD_ERR_LINK && machine_generation_lasts(&worker->machine) && clock_ms() < peers_turn)
        worker_wait(worker, peers_turn);
    worker_unlock(worker);
    return status;
}

static void add_to_generation(struct worker *worker, struct group_links *links)
{
    worker_lock(worker);
    struct group_links **end = &worker->generation->groups;
    while (*end)
        end = &(*end)->next;
    *end = links;
    worker_unlock(worker);
}

coord_status links_open(struct worker *worker, struct group_links *links, const Wire__Placement *placement,
                        const int *job_ranks)
{
    struct generation *generation = worker->generation;
    add_to_generation(worker, links);
    /* All peers are listening by now, so one that takes longer than a link may be silent is cut off. */
    int64_t link_ms = generation->self.silence_ms;
    if (worker->settings.join_timeout_ms < link_ms)
        link_ms = worker->settings.join_timeout_ms;
    int64_t deadline = clock_ms() + link_ms;

    struct peer_list list;
    coord_status status = list_peers(&list, placement, links->id, job_ranks);
    if (!status)
        status =
            link_connect(generation->listener, &generation->self, list.peers, list.count, generation->alarm, deadline);
    note_linked(worker, links, &list, status);
    /* Ranks that cannot link say so after their deadline and the grace, and that must come before our timeout. */
    if (!status)
        status = open_team(worker, links, placement, &list, deadline + link_ms + LINK_GRACE_MS);
    free(list.peers);
    free(list.team);
    return status ? worker_fail(worker, WHILE_LINKING, status, links) : COORD_OK;
}

void links_close(struct worker *worker, struct group_links *links, bool leaving)
{
    struct team_progress progress = {0};
    worker_lock(worker);
    bool goodbye = leaving && machine_departs_cleanly(&worker->machine);
    struct team *team = links->team;
    links->team = NULL;
    if (team)
        team_progress(team, &progress);
    worker->closed_teams_operations += progress.operations;
    worker->closed_teams_bytes += progress.bytes;
    worker_unlock(worker);
    team_close(team, goodbye);

    worker_lock(worker);
    if (goodbye)
        tree_say_goodbye(&links->tree, machine_generation_cause(&worker->machine), progress.operations);
    tree_close(&links->tree, worker->epoll);
    for (struct group_links **at = worker->generation ? &worker->generation->groups : NULL; at && *at;
         at = &(*at)->next)
        if (*at == links) {
            *at = links->next;
            break;
        }
    *links = (struct group_links){.id = links->id};
    worker_unlock(worker);
}

coord_status worker_link_subgroup(struct worker *worker, struct group_links *links, const Wire__Placement *placement,
                                  const int *job_ranks)
{
    worker_lock(worker);
    machine_link_subgroup(&worker->machine);
    coord_status status = worker_unlock_and_return(worker, machine_check(&worker->machine));
    return status ? status : links_open(worker, links, placement, job_ranks);
}

void worker_unlink_subgroup(struct worker *worker, struct group_links *links)
{
    links_close(worker, links, true);
}
