#include "daemon/core/create.h"

#include "daemon/core/job/admission.h"
#include "daemon/core/job/facts.h"
#include "daemon/core/job/owner.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "daemon/core/plan/planning.h"
#include "daemon/core/plan/spec.h"
#include "daemon/core/settle.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <stdio.h>
#include <syslog.h>

/* Ids for Vowpal Wabbit start well above those that people pick by hand. */
enum {
    FIRST_VW_ID = 1000000001,
    VW_IDS_SKIPPED = 1 << 20, /* more than a daemon hands out between back-ups, and room for hundreds of restores */
};

/* Returns 0, or a code with a sentence in `why`. */
static uint32_t check_spec(enum core_protocol protocol, const Wire__JobSpec *spec, char why[LIMIT_MESSAGE])
{
    const char *name = spec->name;
    const char *fault = *name ? text_name_fault(name) : NULL;
    if (*name && protocol == CORE_NATIVE && !name[strspn(name, "0123456789")])
        fault = "must not be all digits, which would be an id";
    uint32_t most = spec->max_size > spec->size ? spec->max_size : spec->size;
    *why = '\0';
    if (fault)
        text_append(why, LIMIT_MESSAGE, "the job name \"%.40s\" %s", name, fault);
    else if (most > LIMIT_WORKERS)
        text_append(why, LIMIT_MESSAGE, "%u workers are past the limit of 65,536 in a job", most);
    else if (!spec->size)
        text_append(why, LIMIT_MESSAGE, "a new job needs a size: set COORD_SIZE, or create the job with coordctl");
    else if ((unsigned)spec->on_failure > WIRE__POLICY__POLICY_SHRINK)
        text_append(why, LIMIT_MESSAGE, "this daemon does not know that --on-failure policy");
    else if (spec->min_size > spec->size || (spec->max_size && spec->max_size < spec->size))
        text_append(why, LIMIT_MESSAGE, "the size, %u, must lie between --min-size and --max-size", spec->size);
    else
        return spec->input ? input_check_spec(spec->input, most, why, LIMIT_MESSAGE) : 0;
    return (fault ? strlen(name) > LIMIT_NAME : most > LIMIT_WORKERS) ? CODE_LIMIT : CODE_ARGUMENT;
}

static char *describe_predecessor(const struct job *older, char out[LIMIT_MESSAGE])
{
    const Wire__Cause *cause = older->record->cause;
    bool state_is_a_verb = older->phase == JOB_SUCCEEDED || older->phase == JOB_FAILED;
    snprintf(out, LIMIT_MESSAGE, "the last job of this name, job %" PRIu64 ", %s%s%s%s", older->id,
             state_is_a_verb ? "" : "ended as ", job_state_name(older), cause ? ": " : "", cause ? cause->message : "");
    char *earlier = strstr(out, "; the last job of this name"); /* or each retry's error would be longer */
    if (earlier)
        *earlier = '\0';
    return out;
}

struct job *job_create(struct core *core, struct core_client *client, const Wire__Request *request, const char *owner,
                       const Wire__JobSpec *spec, ProtobufCBinaryData token)
{
    char text[LIMIT_MESSAGE];
    uint32_t code = check_spec(client->protocol, spec, text);
    struct job *older = job_named(core, client->protocol, owner, spec->name);
    if (!code && older && job_is_abandoned(older)) {
        job_note_fatal(
            older, cause_new(CODE_LOST, -1, "its workers went before it formed, and a different job took the name"));
        job_settle(older);
    }
    Wire__StoredJob record = WIRE__STORED_JOB__INIT;
    record.spec = (Wire__JobSpec *)spec;
    record.protocol = client->protocol;
    record.size = spec->size;
    record.created_ms = core->now;
    record.token = token;
    record.owner = (char *)owner;
    struct charge new_charge = {.account = account_of_user(core, owner)};
    if (!code && token.len && older && job_is_open(older)) {
        code = CODE_REFUSED;
        snprintf(text, sizeof text, "the name \"%s\" is in use by job %" PRIu64, spec->name, older->id);
    } else if (!code && !charge_fits(&new_charge, job_cost(&record), text)) {
        code = CODE_LIMIT;
        core->totals.budget_refusals++;
    }
    if (code) {
        core_log(core, LOG_NOTICE, NULL, -1, "refused a new job: %s", text);
        core_refuse(client, request, code, "%s", text);
        return NULL;
    }

    if (older && !job_is_open(older))
        record.predecessor = describe_predecessor(older, text);
    struct job *job = job_add(core, ++core->counters->last_job, must(frame_copy(&record)));
    job->loaded = true;
    job->input = spec->input ? input_new(job->charge.account) : NULL;
    job->needs_files = job->input != NULL;
    core->totals.jobs_created++;
    core_store(core, 0, RECORD_COUNTER, 0, core->counters);
    job_save(job);
    core_log(core, LOG_INFO, job, -1, "created%s%s, for %u worker%s", *owner ? " by user " : "", owner, spec->size,
             spec->size == 1 ? "" : "s");
    return job;
}

/* 0 once they are used up. */
static uint32_t next_vw_id(struct core *core)
{
    uint32_t id = core->counters->last_vw_id ? core->counters->last_vw_id + 1 : FIRST_VW_ID;
    for (char name[16]; id <= INT32_MAX; id++) {
        snprintf(name, sizeof name, "%u", id);
        if (job_named(core, CORE_VW, "", name))
            continue;
        core->counters->last_vw_id = id;
        core_store(core, 0, RECORD_COUNTER, 0, core->counters);
        return id;
    }
    return 0;
}

/* These ids have 32 bits, too few to go on from the time as jobs' ids do. The random part of the skip makes it unlikely
 * that two restores of one back-up hand out the same ones. */
void vw_ids_skip(struct core *core)
{
    uint32_t chance;
    core->io.random(core->io.context, &chance, sizeof chance);
    uint32_t last = core->counters->last_vw_id ? core->counters->last_vw_id : FIRST_VW_ID;
    core->counters->last_vw_id = last + VW_IDS_SKIPPED + chance % VW_IDS_SKIPPED;
}

void handle_vw_id(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = NULL;
    if (request->vw_id->job && !(job = job_find(core, client, request, request->vw_id->job, "")))
        return;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.body_case = WIRE__REPLY__BODY_VW_ID;
    reply.vw_id = job && job->record->vw_id ? job->record->vw_id : next_vw_id(core);
    if (job && !job->record->vw_id) {
        job->record->vw_id = reply.vw_id;
        job_save(job);
    }
    if (reply.vw_id)
        core_reply(client, request, &reply);
    else
        core_refuse(client, request, CODE_LIMIT, "every id that fits 32 bits has been handed out");
}
