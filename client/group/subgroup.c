/* Subgroups. Each member learns the others' addresses, and then works out its own placement as the daemon would. */
#include "client/base/error.h"
#include "client/group/group.h"
#include "client/group/meeting.h"
#include "client/group/messages.h"
#include "proto/base/address.h"
#include "proto/base/text.h"
#include "proto/topology.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What each rank tells the others. */
struct member_info {
    int32_t colour, job_rank;
    uint32_t pid;
    uint8_t tcp_only;
    char host[LIMIT_HOST + 1], domain[ADDRESS_TEXT];
    struct link_endpoint endpoint;
};

/* The same, as topology_build takes it. */
struct wire_member {
    Wire__Identity identity;
    Wire__Endpoint endpoint;
};

static bool belong_together(const struct member_info *ours, const struct member_info *other)
{
    if (ours->colour != COORD_COLOUR_HOST || other->colour != COORD_COLOUR_HOST)
        return ours->colour == other->colour;
    return *ours->domain && !strcmp(ours->domain, other->domain) && !strcmp(ours->host, other->host);
}

static void describe(struct member_info *info, struct wire_member *wire, struct topology_member *member)
{
    wire__identity__init(&wire->identity);
    wire->identity.host = info->host;
    wire->identity.pid = info->pid;
    wire->identity.domain = info->domain;
    wire->identity.tcp_only = info->tcp_only;
    wire__endpoint__init(&wire->endpoint);
    wire->endpoint.address = info->endpoint.address;
    wire->endpoint.port = info->endpoint.port;
    wire->endpoint.socket = info->endpoint.socket;
    member->identity = &wire->identity;
    member->endpoint = &wire->endpoint;
}

/* Links a subgroup whose members are the first group->size of `infos`. */
static coord_status link_members(coord_group *group, struct member_info *infos)
{
    struct topology *topology = topology_new(group->size);
    struct wire_member *wire = calloc(group->size, sizeof *wire);
    int *job_ranks = group->job_ranks = calloc(group->size, sizeof *job_ranks);
    Wire__Placement *placement = NULL;
    if (topology && wire && job_ranks) {
        for (int rank = 0; rank < group->size; rank++) {
            describe(&infos[rank], &wire[rank], &topology->members[rank]);
            job_ranks[rank] = infos[rank].job_rank;
        }
        placement = topology_build(topology) ? topology_place(topology, group->rank) : NULL;
    }
    coord_status status = placement ? worker_link_subgroup(group->worker, &group->links, placement, job_ranks)
                                    : worker_fail(group->worker, WHILE_LINKING, fail_memory(), NULL);
    free(placement);
    free(wire);
    topology_free(topology);
    return status;
}

/* `origin` tells the subgroup from all others of its parent. */
static coord_status form(coord_group *parent, struct member_info *members, int size, uint64_t origin,
                         coord_group **subgroup)
{
    coord_group *job = parent->job, *group = calloc(1, sizeof *group);
    if (!group)
        return worker_fail(parent->worker, WHILE_LINKING, fail_memory(), NULL);
    *group = (coord_group){.worker = parent->worker, .job = job, .generation = parent->generation, .size = size};
    for (int rank = 0; rank < size; rank++)
        if (members[rank].job_rank == job->rank)
            group->rank = rank;
    const uint64_t ancestry[] = {parent->links.id, origin, (uint64_t)members[0].job_rank};
    group->links.id = text_hash(TEXT_HASH_START, ancestry, sizeof ancestry) << 2 | 2; /* even, and never 0 */
    pthread_mutex_lock(&job->subgroups_lock);
    group->next = job->next;
    job->next = group;
    pthread_mutex_unlock(&job->subgroups_lock);
    coord_status status = link_members(group, members);
    if (status)
        subgroup_free(group);
    else
        *subgroup = group;
    return status;
}

/* Moves this rank's fellows to the front, and returns their number. */
static int pick_members(const coord_group *parent, struct member_info *infos)
{
    struct member_info ours = infos[parent->rank];
    int size = 0;
    for (int rank = 0; rank < parent->size; rank++)
        if (rank == parent->rank || belong_together(&ours, &infos[rank]))
            infos[size++] = infos[rank];
    return size;
}

static coord_status check_room(coord_group *job)
{
    int count = 0;
    pthread_mutex_lock(&job->subgroups_lock);
    for (const coord_group *group = job->next; group; group = group->next)
        count++;
    pthread_mutex_unlock(&job->subgroups_lock);
    if (count >= LIMIT_SUBGROUPS)
        return fail(COORD_ERR_LIMIT, "this worker is at the limit of %d subgroups: leave one first", LIMIT_SUBGROUPS);
    return COORD_OK;
}

static void set_identity(struct member_info *info, int job_rank, const Wire__Identity *identity)
{
    info->job_rank = job_rank;
    info->pid = identity->pid;
    info->tcp_only = identity->tcp_only;
    snprintf(info->host, sizeof info->host, "%s", identity->host);
    snprintf(info->domain, sizeof info->domain, "%s", identity->domain);
}

static coord_status split(coord_group *parent, int colour, bool tcp_only, coord_group **subgroup)
{
    *subgroup = NULL;
    coord_status status = group_check(parent);
    if (status)
        return status;
    struct member_info ours;
    memset(&ours, 0, sizeof ours); /* the padding travels too */
    ours.colour = colour;
    set_identity(&ours, parent->job->rank, worker_identity(parent->worker));
    ours.tcp_only = tcp_only;
    ours.endpoint = *worker_endpoint(parent->worker);
    if (colour != COORD_COLOUR_NONE && (status = check_room(parent->job)))
        return status;

    struct member_info *infos = calloc(parent->size, sizeof *infos);
    if (!infos)
        return fail_memory();
    status = group_run(parent, &(struct collective){.kind = COLLECTIVE_ALLGATHER,
                                                    .purpose = "split",
                                                    .in = &ours,
                                                    .out = infos,
                                                    .count = sizeof ours,
                                                    .type = COORD_UINT8});
    parent->splits++;
    if (!status && colour != COORD_COLOUR_NONE)
        status = form(parent, infos, pick_members(parent, infos), parent->splits, subgroup);
    free(infos);
    return status;
}

coord_status coord_split(coord_group *group, int colour, coord_group **subgroup)
{
    if (!group || !subgroup || colour < COORD_COLOUR_HOST)
        return fail(COORD_ERR_ARGUMENT, "coord_split needs a group, a place for the subgroup, and a colour from 0");
    return split(group, colour, worker_identity(group->worker)->tcp_only, subgroup);
}

coord_status group_split_shared(coord_group *group, coord_group **subgroup)
{
    return split(group, COORD_COLOUR_HOST, false, subgroup);
}

static void look_up(const coord_group *parent, int rank, struct member_info *info)
{
    int job_rank = parent->job_ranks ? parent->job_ranks[rank] : rank;
    const Wire__Member *member = worker_member(parent->worker, job_rank);
    set_identity(info, job_rank, member->identity);
    endpoint_from_wire(&info->endpoint, member->endpoint);
}

coord_status coord_subgroup(coord_group *group, const int *ranks, int count, coord_group **subgroup)
{
    if (subgroup)
        *subgroup = NULL;
    if (!group || !subgroup || !ranks || count < 1)
        return fail(COORD_ERR_ARGUMENT,
                    "coord_subgroup needs a group, at least one rank, and a place for the subgroup");
    struct exchange *exchange;
    uint64_t origin;
    coord_status status;
    if ((status = worker_exchange(group->worker, group->generation, &exchange)) || (status = check_room(group->job)) ||
        (status = meeting_hold(group, ranks, count, &origin)))
        return status;
    struct member_info *members = calloc(count, sizeof *members);
    if (!members)
        return worker_fail(group->worker, WHILE_LINKING, fail_memory(), NULL);
    for (int i = 0; i < count; i++)
        look_up(group, ranks[i], &members[i]);
    status = form(group, members, count, origin, subgroup);
    free(members);
    return status;
}

void subgroup_free(coord_group *group)
{
    if (group->job_ranks)
        messages_end(group);
    worker_unlink_subgroup(group->worker, &group->links);
    coord_group *before = group->job;
    pthread_mutex_lock(&group->job->subgroups_lock);
    while (before->next != group)
        before = before->next;
    before->next = group->next;
    pthread_mutex_unlock(&group->job->subgroups_lock);
    free(group->job_ranks);
    free(group);
}
