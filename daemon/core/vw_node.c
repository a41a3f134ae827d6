#include "daemon/core/vw_node.h"

#include "daemon/core/job/owner.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "proto/codes.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void handle_feed(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = job_find_by_reference(core, client, request, request->feed->job);
    if (!job)
        return;
    job->feeding = request->feed->interleaved ? WIRE__FEEDING__FEEDING_INTERLEAVED : WIRE__FEEDING__FEEDING_SHARES;
    core_reply(client, request, NULL);
}

/* Until some node has joined there is no rendezvous, and nobody waits. */
static void note_work(struct core *core, const Wire__VwNode *node)
{
    char name[sizeof "18446744073709551615"];
    snprintf(name, sizeof name, "%" PRIu64, node->unique_id);
    struct job *rendezvous = job_named(core, CORE_VW, "", name);
    if (!rendezvous || rendezvous->phase != JOB_FORMING || node->node >= rendezvous->size)
        return;
    if (!rendezvous->worked_at)
        rendezvous->worked_at = must(calloc(rendezvous->size, sizeof *rendezvous->worked_at));
    rendezvous->worked_at[node->node] = core->now;
}

void handle_vw_node(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__VwNode *node = request->vw_node;
    const struct job *job = job_with_id(core, node->job);
    if (job && refuse_if_not_owner(client, request, job))
        return;
    if (job && (job->phase == JOB_FAILED || job->phase == JOB_CANCELLED)) {
        const Wire__Cause *cause = job->record->cause;
        core_refuse(client, request, CODE_CANCELLED, "%s", cause ? cause->message : job_state_name(job));
        return;
    }
    if (node->has_worked)
        note_work(core, node);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_FEEDING;
    reply.feeding = job ? job->feeding : WIRE__FEEDING__FEEDING_UNKNOWN;
    core_reply(client, request, &reply);
}
