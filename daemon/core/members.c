#include "daemon/core/members.h"

#include "daemon/core/job/output.h"
#include "proto/codes.h"

#include <stdlib.h>

struct description {
    Wire__Member member;
    Wire__Identity identity;
};

/* Not the whole identity, whose token would let another worker pass for this one. */
static Wire__Member *describe(const struct seat *seat, struct description *description)
{
    const Wire__Identity *identity = seat->record->identity;
    wire__identity__init(&description->identity);
    description->identity.host = identity->host;
    description->identity.pid = identity->pid;
    description->identity.domain = identity->domain;
    description->identity.tcp_only = identity->tcp_only;
    wire__member__init(&description->member);
    description->member.identity = &description->identity;
    description->member.endpoint = seat->record->endpoint;
    return &description->member;
}

void handle_members(struct core *core, struct core_client *client, const Wire__Request *request)
{
    (void)core;
    const struct seat *seat = client->seat;
    if (!seat || !seat_is_live(seat) || seat->job->generation != request->members->generation) {
        core_refuse(client, request, CODE_REFUSED,
                    "only a worker of a job's present generation may ask for its members");
        return;
    }
    const struct job *job = seat->job;
    struct description *descriptions = must(calloc(job->size, sizeof *descriptions));
    Wire__Members members = WIRE__MEMBERS__INIT;
    members.members = must(calloc(job->size, sizeof(Wire__Member *)));
    members.n_members = job->size;
    for (uint32_t rank = 0; rank < job->size; rank++)
        members.members[rank] = describe(job->ranks[rank], &descriptions[rank]);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_MEMBERS;
    reply.members = &members;
    core_reply(client, request, &reply);
    free(members.members);
    free(descriptions);
}

static bool has_left(const struct seat *seat, uint64_t group)
{
    if (!group)
        return seat->state == SEAT_LEFT;
    const Wire__Heartbeat *progress = seat->record->progress;
    for (size_t i = 0; progress && i < progress->n_left_groups; i++)
        if (progress->left_groups[i] == group)
            return true;
    return false;
}

static void tell_leavers_of(struct core_client *client, const Wire__Heartbeat *heartbeat, uint64_t group)
{
    const struct job *job = client->seat->job;
    Wire__Leavers leavers = WIRE__LEAVERS__INIT;
    leavers.generation = job->generation;
    leavers.group = group;
    leavers.ranks = must(calloc(heartbeat->n_unlinked, sizeof *leavers.ranks));
    for (size_t i = 0; i < heartbeat->n_unlinked; i++) {
        uint32_t rank = heartbeat->unlinked[i];
        if (rank < job->size && has_left(job->ranks[rank], group))
            leavers.ranks[leavers.n_ranks++] = rank;
    }
    Wire__Reply news = WIRE__REPLY__INIT;
    news.body_case = WIRE__REPLY__BODY_LEAVERS;
    news.leavers = &leavers;
    if (leavers.n_ranks)
        client->send(client->connection, &news);
    free(leavers.ranks);
}

void members_tell_leavers(struct core_client *client, const Wire__Heartbeat *heartbeat)
{
    if (!heartbeat->n_unlinked || heartbeat->n_unlinked > client->seat->job->size)
        return;
    tell_leavers_of(client, heartbeat, 0);
    uint64_t last = 0;
    for (size_t i = 0; i < heartbeat->n_awaited; i++) {
        uint64_t group = heartbeat->awaited[i]->group;
        if (group && group != last)
            tell_leavers_of(client, heartbeat, group);
        last = group;
    }
}
