#include "daemon/core/load.h"

#include "daemon/core/job/facts.h"
#include "daemon/core/job/owner.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/table.h"
#include "daemon/core/plan/input.h"
#include "daemon/core/plan/planning.h"
#include "daemon/core/retiring.h"
#include "daemon/core/shared/shared.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/topology.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

enum {
    TIDIED_AT_ONCE = 256 /* jobs with nothing left to erase; a look at each takes microseconds */
};

static void unload(struct job *job)
{
    struct seat *seat, *next;
    HASH_ITER (hh, job->seats, seat, next)
        seat_remove(seat);
    shared_free(job);
    free(job->ranks);
    free(job->claims);
    free(job->worked_at);
    job->worked_at = NULL;
    topology_free(job->topology);
    input_free(job->input);
    job->ranks = job->claims = NULL;
    job->topology = NULL;
    job->input = NULL;
    job->loaded = false;
}

void jobs_free(struct core *core)
{
    struct job *job, *next;
    HASH_ITER (hh, core->jobs, job, next) {
        unload(job);
        job_remove(job);
    }
}

void jobs_unload_ended(struct core *core)
{
    while (core->loaded && core->loaded->next_loaded) {
        struct job *job = core->loaded->next_loaded;
        core->loaded->next_loaded = job->next_loaded;
        unload(job);
    }
}

void jobs_forget_oldest(struct core *core)
{
    for (const struct account *account; (account = budget_find_excess_history(&core->budget));) {
        struct job *job = core->ended;
        while (job->charge.account != account)
            job = job->next;
        if (core->loaded == job)
            core->loaded = NULL;
        core_erase(core, job->id, CORE_ANY, CORE_ALL);
        unload(job);
        job_remove(job);
    }
}

static bool erase_some_leftovers(const struct job *job)
{
    /* A plan goes before its list, so that what is left can be loaded at every step. */
    static const enum record_kind kinds[] = {RECORD_PLAN, RECORD_FILES, RECORD_SHARED, RECORD_ROUND, RECORD_IDS};
    const struct core_io *io = &job->core->io;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (io->erase_some(io->context, job->id, kinds[i]))
            return true;
    return false;
}

bool jobs_tidy_ended(struct core *core)
{
    for (int looked = 0; core->untidy && looked < TIDIED_AT_ONCE; looked++) {
        struct job *job = core->untidy;
        if (erase_some_leftovers(job))
            break;
        DL_DELETE2(core->untidy, job, prev_untidy, next_untidy);
        job->prev_untidy = NULL;
    }
    return core->untidy;
}

/* Our own records are trusted with memory, so they are unpacked without a budget. */
static void *unpack(const ProtobufCMessageDescriptor *type, const struct core_record *record)
{
    return protobuf_c_message_unpack(type, NULL, record->size, record->data);
}

static bool load_seat(struct job *job, const struct core_record *stored)
{
    Wire__StoredWorker *record = unpack(&wire__stored_worker__descriptor, stored);
    bool sound = record && seat_record_is_sound(job, record);
    if (sound)
        seat_add(job, record, stored->key);
    else
        frame_free(record);
    return sound;
}

static bool load_detail(void *argument, const struct core_record *record)
{
    struct job *job = argument;
    switch (record->kind) {
    case RECORD_JOB:
        return true;
    case RECORD_WORKER:
        return load_seat(job, record);
    case RECORD_FILES:
    case RECORD_PLAN:
        return job->input && input_load(job, record);
    case RECORD_SHARED:
    case RECORD_ROUND:
    case RECORD_IDS:
        return shared_load(job, record);
    default:
        return false;
    }
}

static bool load_details(struct job *job)
{
    const struct core_io *io = &job->core->io;
    job->loaded = true;
    job->input = job->spec->input && job_is_open(job) ? input_new(job->charge.account) : NULL;
    job->ranks = job->generation ? must(calloc(job->size, sizeof *job->ranks)) : NULL;
    bool whole = io->load(io->context, job->id, job_is_open(job) ? CORE_ANY : RECORD_WORKER, load_detail, job);
    for (uint32_t rank = 0; job->ranks && rank < job->size; rank++)
        whole = whole && job->ranks[rank];
    if (!whole) {
        unload(job);
        return false;
    }
    if (job->ranks)
        job_build_topology(job);
    return true;
}

/* Sets the facts of an open job that follow from its records. */
static void resume(struct job *job)
{
    job->needs_files = job->input && !input_is_listed(job->input);
    job_note_drains(job);
    if (job->generation && job->record->cause)
        job_note_failure(job, cause_copy(job->record->cause));
    if (job->record->protocol == CORE_VW)
        job_note_fatal(job,
                       cause_new(CODE_DAEMON, -1, "the daemon restarted, and Vowpal Wabbit's nodes do not reconnect"));
}

static bool load_counters(void *argument, const struct core_record *stored)
{
    struct core *core = argument;
    Wire__StoredCounters *counters = unpack(&wire__stored_counters__descriptor, stored);
    if (!counters)
        return false;
    frame_free(core->counters);
    core->counters = counters;
    return true;
}

static bool load_job(void *argument, const struct core_record *stored)
{
    struct core *core = argument;
    Wire__StoredJob *record = unpack(&wire__stored_job__descriptor, stored);
    bool id_was_given_out = stored->job && stored->job <= core->counters->last_job;
    bool sound = record && id_was_given_out && !stored->key && job_record_is_sound(record);
    if (sound)
        job_add(core, stored->job, record);
    else
        frame_free(record);
    return sound;
}

static bool count_ended_seat(void *argument, const struct core_record *stored)
{
    struct job *job = job_with_id(argument, stored->job);
    if (job && !job_is_open(job))
        job->seats_disk += record_disk(stored->size);
    return true;
}

static int by_end(const struct job *a, const struct job *b)
{
    return (a->record->ended_ms > b->record->ended_ms) - (a->record->ended_ms < b->record->ended_ms);
}

bool jobs_load(struct core *core)
{
    if (!core->io.load(core->io.context, 0, RECORD_COUNTER, load_counters, core) ||
        !core->io.load(core->io.context, CORE_ALL, RECORD_JOB, load_job, core) ||
        !core->io.load(core->io.context, CORE_ALL, RECORD_WORKER, count_ended_seat, core))
        return false;
    DL_SORT(core->ended, by_end);
    struct job *job;
    DL_FOREACH (core->ended, job)
        job_charge(job);
    DL_FOREACH (core->open, job) {
        if (!load_details(job))
            return false;
        resume(job);
    }
    return true;
}

static void refuse_foreign(struct core_client *client, const Wire__Request *request)
{
    core_refuse(client, request, CODE_NO_JOB, "the daemon has lost its state, and with it job %" PRIu64,
                client->foreign_job);
}

bool job_refuse_foreign(struct core *core, struct core_client *client, const Wire__Request *request,
                        const Wire__JobRef *reference)
{
    if (!reference->id || !reference->created_ms)
        return false;
    const struct job *job = job_with_id(core, reference->id);
    if (job ? job->record->created_ms == reference->created_ms : reference->id <= core->counters->last_job)
        return false;
    client->foreign_job = reference->id;
    refuse_foreign(client, request);
    return true;
}

static void refuse_unknown_name(struct core *core, struct core_client *client, const Wire__Request *request,
                                const char *name)
{
    char others[LIMIT_MESSAGE] = "";
    for (const struct job *job = core->jobs; *name && job; job = job->hh.next) {
        const char *owner = job->record->owner;
        if (!strcmp(job->spec->name, name) && job == job_named(core, CORE_NATIVE, owner, name))
            text_append(others, sizeof others, "%sjob %" PRIu64 " of %s%s", *others ? ", " : "", job->id,
                        *owner ? "user " : "the cluster's administrators", owner);
    }
    if (*others)
        core_refuse(client, request, CODE_NO_JOB, "there is no job named \"%s\" among %s; others' jobs go by id: %s",
                    name, *client->caller.user ? "yours" : "the cluster's own", others);
    else
        core_refuse(client, request, CODE_NO_JOB, "there is no job named \"%.200s\"", name);
}

const char *job_explain_absence(const struct core *core, uint64_t id)
{
    bool may_be_lost = id > core->counters->last_job_in_backup && id <= core->counters->fresh_above;
    return may_be_lost ? "; the daemon was reset, or restored from a back-up that is older than the job" : "";
}

static struct job *find(struct core *core, struct core_client *client, const Wire__Request *request, uint64_t id,
                        const char *name)
{
    if (id && id == client->foreign_job) {
        refuse_foreign(client, request);
        return NULL;
    }
    struct job *job = id ? job_with_id(core, id) : job_named(core, CORE_NATIVE, client->caller.user, name);
    if (!job && id)
        core_refuse(client, request, CODE_NO_JOB, "there is no job %" PRIu64 "%s%s", id,
                    id <= core->counters->last_job ? " any more" : "", job_explain_absence(core, id));
    else if (!job)
        refuse_unknown_name(core, client, request, name);
    return job;
}

static struct job *with_details(struct core_client *client, const Wire__Request *request, struct job *job)
{
    if (job->loaded)
        return job;
    if (!load_details(job)) {
        core_refuse(client, request, CODE_DAEMON, "the daemon's stored records of job %" PRIu64 " are damaged",
                    job->id);
        return NULL;
    }
    LL_PREPEND2(job->core->loaded, job, next_loaded);
    return job;
}

struct job *job_find(struct core *core, struct core_client *client, const Wire__Request *request, uint64_t id,
                     const char *name)
{
    struct job *job = find(core, client, request, id, name);
    return !job || refuse_if_not_owner(client, request, job) ? NULL : with_details(client, request, job);
}

const struct job *job_find_for_status(struct core *core, struct core_client *client, const Wire__Request *request)
{
    struct job *job = find(core, client, request, request->status->id, request->status->name);
    return job && may_see_job(client, job) ? with_details(client, request, job) : job;
}

struct job *job_find_by_reference(struct core *core, struct core_client *client, const Wire__Request *request,
                                  const Wire__JobRef *reference)
{
    if (!reference)
        return job_find(core, client, request, 0, "");
    if (job_refuse_foreign(core, client, request, reference))
        return NULL;
    return job_find(core, client, request, reference->id, reference->name);
}
