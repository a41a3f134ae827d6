#include "daemon/core/launch.h"

#include "daemon/core/create.h"
#include "daemon/core/job/facts.h"
#include "daemon/core/job/part.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/table.h"
#include "daemon/core/load.h"
#include "daemon/core/plan/spec.h"
#include "daemon/core/restore.h"
#include "daemon/core/settle.h"
#include "daemon/core/standing.h"
#include "daemon/core/watch.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/url.h"

#include <inttypes.h>
#include <syslog.h>

static bool is_well_formed(const Wire__Launch *launch)
{
    const Wire__Part *part = launch->part;
    if (!part || !part_record_is_sound(part) || launch->waited_ms > LONGEST_WAIT_MS)
        return false;
    return launch->job || (launch->spec && *launch->spec->name && part->count < launch->spec->size);
}

static void attach(struct core_client *client, struct job *job, struct part *part)
{
    if (part->client)
        watch_stop(part->client, WATCH_LAUNCHER);
    watch_start(client, WATCH_LAUNCHER, job, 0);
    client->watches[WATCH_LAUNCHER].part = part;
    part->client = client;
    part->seen = true;
    part->heard = job->core->now;
    job_mark_changed(job);
}

/* ---- A launcher that has its part ---- */

static void keep_part(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = job_find_by_reference(core, client, request, request->launch->job);
    if (!job)
        return;
    job_end_if_behind(job, client, 0);
    struct part *part = part_find(job, request->launch->part->token);
    if (job_is_open(job) && (!part || part->record->lost)) {
        standing_tell_given_up(client, request->id, job);
    } else if (job_is_open(job) && part->client != client) {
        attach(client, job, part);
        standing_tell_launcher(client, request->id, job);
    } else {
        if (!job->record->parts_started)
            job_mark_changed(job);
        standing_tell_owner(client, request->id, job, &(Wire__Standing)WIRE__STANDING__INIT);
    }
}

/* ---- A new launcher ---- */

static const char *find_different_option(const Wire__JobSpec *ours, const Wire__JobSpec *theirs)
{
    ProtobufCBinaryData our_dir = ours->checkpoint_dir, their_dir = theirs->checkpoint_dir;
    if (ours->on_failure != theirs->on_failure)
        return "--on-failure";
    if (ours->max_restarts != theirs->max_restarts)
        return "--max-restarts";
    if (ours->min_size != theirs->min_size)
        return "--min-size";
    if (ours->max_size != theirs->max_size)
        return "--max-size";
    if (our_dir.len != their_dir.len || (our_dir.len && memcmp(our_dir.data, their_dir.data, our_dir.len) != 0))
        return "--checkpoint-dir";
    if (ours->checkpoint_interval_ms != theirs->checkpoint_interval_ms)
        return "--checkpoint-interval";
    return !ours->input != !theirs->input ? "--input or --manifest" : NULL;
}

static Wire__Cause *check_options(const Wire__JobSpec *ours, const Wire__JobSpec *theirs)
{
    if (ours->size != theirs->size)
        return cause_new(CODE_REFUSED, -1, "it gave --size %u, but the job has size %u", theirs->size, ours->size);
    const char *option = find_different_option(ours, theirs);
    if (option)
        return cause_new(CODE_REFUSED, -1, "its %s is not the job's", option);
    char why[LIMIT_MESSAGE];
    if (ours->input && !input_same_spec(ours->input, theirs->input, why, sizeof why))
        return cause_new(CODE_REFUSED, -1, "%s", why);
    return NULL;
}

static bool is_vacant(const struct job *job, const Wire__Part *part)
{
    if (!part->lost || job->record->finished)
        return false;
    return policy_shrinks(job) ? job->spec->max_size > 0 : part_has_processes(job, part);
}

/* A host gets its own part back, since some of the input may be only there. */
static struct part *find_vacancy(const struct job *job, const Wire__Part *offer)
{
    struct part *found = NULL;
    for (struct part *part = job->parts; part; part = part->next)
        if (is_vacant(job, part->record) && part->record->count == offer->count &&
            (!found || !strcmp(part->record->host, offer->host)))
            found = part;
    return found;
}

static Wire__Cause *explain_lack_of_room(const struct job *job, const Wire__Part *offer)
{
    uint32_t size = job->spec->size;
    if (!job->record->parts_started)
        return cause_new(CODE_REFUSED, -1, "its %u workers are too many: other hosts run %u of the job's %u",
                         offer->count, parts_count_workers(job), size);
    for (const struct part *part = job->parts; part; part = part->next) {
        const Wire__Part *record = part->record;
        if (is_vacant(job, record))
            return cause_new(CODE_REFUSED, -1, "to take the place of host %s, it needs -n %u", record->host,
                             record->count);
        if (record->lost && policy_shrinks(job) && !job->spec->max_size)
            return cause_new(CODE_REFUSED, -1,
                             "the job has gone on without host %s, and takes no more workers (see --max-size)",
                             record->host);
    }
    return cause_new(CODE_REFUSED, -1, "all of the job's %u workers have been started", size);
}

/* A launcher may be started again before its death is known. So room may yet be made, unless every launcher that
 * could be given up has been heard from since the new one first asked. */
static bool may_get_room(const struct job *job, uint64_t waited_ms)
{
    for (const struct part *part = job->parts; part; part = part->next) {
        bool matters = !job->record->parts_started || part_has_processes(job, part->record);
        bool has_answered = part->client && part->heard > job->core->now - (core_time)waited_ms;
        if (matters && !part->record->lost && !has_answered)
            return true;
    }
    return false;
}

static void refuse(struct core_client *client, const Wire__Request *request, struct job *job, Wire__Cause *cause)
{
    Wire__Cause *told = cause_new(cause->code, -1, "job %" PRIu64 " refused the coordctl run on host %s: %s", job->id,
                                  request->launch->part->host, cause->message);
    set_text(&job->refusal, told->message);
    core_log(job->core, LOG_WARNING, job, -1, "%s", told->message);
    core_refuse(client, request, told->code, "%s", told->message);
    frame_free(told);
    frame_free(cause);
}

/* NULL once it has answered the request. */
static struct part *admit(struct core_client *client, const Wire__Request *request, struct job *job)
{
    const Wire__Launch *launch = request->launch;
    const Wire__Part *offer = launch->part;
    Wire__Cause *disagreement = check_options(job->spec, launch->spec);
    if (disagreement) {
        refuse(client, request, job, disagreement);
        return NULL;
    }
    size_t memory = frame_memory(offer);
    if (refuse_if_past_budget(client, request, &job->charge, charge_plus(&job->charge, memory, memory)))
        return NULL;
    struct part *part = find_vacancy(job, offer);
    if (part) {
        part_take_over(job, part, offer);
    } else if (parts_count_workers(job) + offer->count <= job->spec->size) {
        part = part_add(job, offer);
    } else if (may_get_room(job, launch->waited_ms)) {
        Wire__Standing standing = WIRE__STANDING__INIT;
        standing.ask_again = true;
        standing_tell_owner(client, request->id, job, &standing);
        standing_probe_launchers(job);
    } else {
        refuse(client, request, job, explain_lack_of_room(job, offer));
    }
    if (part)
        core_log(job->core, LOG_INFO, job, -1, "host %s runs %u of its workers", offer->host, offer->count);
    return part;
}

/* The job of that name, made if need be. NULL once it has answered the request. */
static struct job *job_to_launch(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Launch *launch = request->launch;
    struct job *job = job_named(core, CORE_NATIVE, client->caller.user, launch->spec->name);
    if (job && job->parts)
        job_settle(job); /* if it has just ended, its name is free */
    if (job && job->parts && (job_is_open(job) || part_find(job, launch->part->token)))
        return job;
    if (job && job_is_open(job) && job->last_arrival) /* all its launchers have gone, so it is about to end */
        return job;
    if ((job = job_create(core, client, request, client->caller.user, launch->spec, launch->part->token)))
        job_mark_launched(job);
    return job;
}

static void take_part(struct core *core, struct core_client *client, const Wire__Request *request)
{
    const Wire__Part *offer = request->launch->part;
    const struct job *named = job_named(core, CORE_NATIVE, client->caller.user, request->launch->spec->name);
    if (named && job_is_open(named) ? job_is_drained_from(named, offer->host) : host_is_drained(core, offer->host)) {
        core_refuse(client, request, CODE_REFUSED, "host %s is drained", offer->host);
        return;
    }
    struct job *job = job_to_launch(core, client, request);
    if (!job)
        return;
    struct part *part = part_find(job, offer->token);
    if (!part && !(part = admit(client, request, job)))
        return;
    if (job_is_open(job) && !part->record->lost) {
        standing_tell_launchers(job); /* they may have a new master, and their answers show that they are there */
        attach(client, job, part);
    }
    Wire__Standing standing = WIRE__STANDING__INIT;
    bool is_creator = !memcmp(job->record->token.data, offer->token.data, TOKEN_SIZE);
    standing.send_files = is_creator && job->needs_files && !input_is_listed_by_worker(job->spec->input);
    standing_tell_owner(client, request->id, job, &standing);
    if (job->record->parts_started && part->client == client)
        standing_tell_launcher(client, 0, job);
}

void handle_launch(struct core *core, struct core_client *client, const Wire__Request *request)
{
    if (!is_well_formed(request->launch))
        core_refuse(client, request, CODE_PROTOCOL, "the request to run a part of a job is malformed");
    else if (request->launch->job)
        keep_part(core, client, request);
    else
        take_part(core, client, request);
}
