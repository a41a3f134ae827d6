#include "daemon/core/job/admission.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/seat.h"
#include "daemon/core/job/seating.h"
#include "proto/codes.h"

/* The seat that has the rank which the worker brings, in the present generation. */
static const struct seat *holder_of(const struct job *job, const Wire__Join *join)
{
    return job->ranks && join->rank >= 0 && join->rank < (int)job->size ? job->ranks[join->rank] : NULL;
}

int admission_wanted_rank(const struct job *job, const Wire__Join *join)
{
    if (!job->generation)
        return join->rank;
    const struct seat *holder = holder_of(job, join);
    if (!holder || !policy_replaces(job))
        return -1;
    /* A launcher's new process can reach it, as the old one could. Any other worker must leave the rank to that one. */
    if (seat_is_launched(holder) && holder->record->identity->tells_launcher && !join->identity->tells_launcher)
        return -1;
    /* If a worker without a rank has filled this one's vacancy, a job that grows still has room for it. */
    bool was_displaced = holder->client && holder->record->asked < 0 && job->spec->max_size;
    return was_displaced ? -1 : join->rank;
}

Wire__Cause *admission_rank_is_taken(const struct seat *holder)
{
    char label[TEXT_LABEL];
    return cause_new(CODE_REFUSED, -1, "that place is taken: %s has joined already", seat_label(holder, label));
}

static const char *wire_format_of(const Wire__Identity *identity)
{
    return identity->narrows ? "bfloat16" : "float32";
}

static const char *release_of(const Wire__Identity *identity)
{
    return *identity->release ? identity->release : "0.1.0";
}

static Wire__Cause *check_version(const struct job *job, const Wire__Identity *identity)
{
    const Wire__InputSpec *input = job->spec->input;
    if (!*identity->release && input && (input->shuffle || input->balance || *input->escape))
        return cause_new(CODE_REFUSED, -1, "the job has %s, which libcoordclient %s lacks: upgrade it",
                         input->shuffle   ? "--shuffle"
                         : input->balance ? "--balance"
                                          : "--escape",
                         release_of(identity));
    const struct seat *seat = job->seats;
    while (seat && seat->state != SEAT_WAITING && !seat_is_live(seat))
        seat = seat->hh.next;
    if (!seat || seat->record->identity->link_version == identity->link_version)
        return NULL;
    const char *ours = release_of(seat->record->identity), *theirs = release_of(identity);
    char label[TEXT_LABEL];
    if (seat->record->identity->narrows != identity->narrows)
        return cause_new(
            CODE_REFUSED, -1,
            "it cannot work with %s, because their COORD_WIRE_FORMAT differs: it has %s, and that worker %s",
            seat_label(seat, label), wire_format_of(identity), wire_format_of(seat->record->identity));
    return cause_new(CODE_REFUSED, -1,
                     "it cannot work with %s, because their versions differ: it has libcoordclient %.40s, and that "
                     "worker %s%.40s",
                     seat_label(seat, label), theirs, strcmp(ours, theirs) != 0 ? "" : "another build of ", ours);
}

static bool is_same_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return a.len == b.len && !memcmp(a.data, b.data, a.len);
}

/* An option that the worker left out is the job's to decide. */
static Wire__Cause *check_options(const struct job *job, const Wire__Join *join)
{
    const Wire__JobSpec *ours = job->spec, *theirs = join->spec;
    if (join->size && join->size != ours->size && join->size != job->size)
        return cause_new(CODE_REFUSED, -1, "the job has size %u, but this worker gave size %u", job->size, join->size);
    if (!theirs)
        return NULL;
    const char *option = NULL;
    if (theirs->on_failure && theirs->on_failure != ours->on_failure)
        option = "--on-failure";
    else if (theirs->max_size && theirs->max_size != ours->max_size)
        option = "--max-size";
    else if (theirs->min_size > 1 && theirs->min_size != ours->min_size)
        option = "--min-size";
    else if (theirs->checkpoint_dir.len && !is_same_bytes(theirs->checkpoint_dir, ours->checkpoint_dir))
        option = "--checkpoint-dir";
    return option ? cause_new(CODE_REFUSED, -1, "this worker's %s is not the job's", option) : NULL;
}

/* Waiting seats that this worker would not displace. */
static uint32_t count_others_waiting(const struct job *job, int rank)
{
    return job->count[SEAT_WAITING] - (rank >= 0 && job->claims && job->claims[rank]);
}

static Wire__Cause *check_room_while_forming(const struct job *job, int rank)
{
    bool is_expected = rank >= 0 && seating_is_reserved(job, rank);
    if (is_expected || count_others_waiting(job, rank) < policy_largest_size(job))
        return NULL;
    return cause_new(CODE_REFUSED, -1, "all %u workers have joined%s", policy_largest_size(job),
                     job->spec->max_size ? " (--max-size)" : "");
}

static Wire__Cause *check_room_once_formed(const struct job *job, const Wire__Join *join, int rank)
{
    bool replaces = policy_replaces(job), grows = job->spec->max_size > 0;
    const struct seat *holder = holder_of(job, join);
    /* A replacement may come before the death is known, so one that is not connected does not count as present. */
    if (rank >= 0 && holder)
        return holder->client ? admission_rank_is_taken(holder) : NULL;
    if (holder && seat_is_live(holder) && !grows)
        return admission_rank_is_taken(holder);
    uint32_t present = 0;
    for (uint32_t other = 0; other < job->size; other++) {
        const struct seat *seat = job->ranks[other];
        bool is_claimed = job->claims && job->claims[other];
        if (!replaces)
            present += seat_is_live(seat);
        else if (!is_claimed)
            present += seat->client || seating_is_reserved(job, other);
    }
    if ((replaces || grows) && present + job->count[SEAT_WAITING] < policy_largest_size(job))
        return NULL;
    if (grows)
        return cause_new(CODE_REFUSED, -1, "the job takes no more than %u workers (--max-size), and has them",
                         policy_largest_size(job));
    return cause_new(CODE_REFUSED, -1, "the job has formed with %u workers and takes no more (see --max-size)",
                     job->size);
}

Wire__Cause *admission_job_is_finishing(const struct job *job)
{
    char leavers[LEAVERS_SIZE];
    return cause_new(CODE_REFUSED, -1,
                     "the job takes no more workers: %s, which a worker does once the job has finished its work",
                     job_describe_leavers(job, leavers));
}

static Wire__Cause *check_room(const struct job *job, const Wire__Join *join)
{
    if (job->record->finished)
        return admission_job_is_finishing(job);
    if (join->rank >= (int)(job->generation ? LIMIT_WORKERS : job->size))
        return cause_new(CODE_REFUSED, -1, "there is no rank %d in a job of size %u", join->rank, job->size);
    int rank = admission_wanted_rank(job, join);
    const struct seat *rival = rank >= 0 && job->claims ? job->claims[rank] : NULL;
    if (rival && !rival->unresponsive && !rival->fault)
        return admission_rank_is_taken(rival);
    return job->generation ? check_room_once_formed(job, join, rank) : check_room_while_forming(job, rank);
}

Wire__Cause *admission_check(const struct job *job, const Wire__Join *join)
{
    Wire__Cause *refusal = check_options(job, join);
    refusal = refusal ? refusal : check_version(job, join->identity);
    return refusal ? refusal : check_room(job, join);
}

/* Whether the job has no place for this worker, and none of its own is connected. They have probably gone; if not,
 * they come back by the job's id and do not need its name. */
static bool looks_over(const struct job *job, const Wire__Join *join)
{
    if (!job->generation || !join->size || policy_replaces(job) || job->spec->max_size)
        return false;
    for (const struct seat *seat = job->seats; seat; seat = seat->hh.next)
        if (seat->client)
            return false;
    return !seat_find(job, join->identity->token);
}

bool admission_is_restart(const struct job *job, const Wire__Join *join)
{
    const Wire__Identity *identity = join->identity;
    if (!identity->attempt || join->generation || join->job->created_ms)
        return false;
    if (!job_is_open(job))
        return job->phase == JOB_FAILED;
    if (looks_over(job, join))
        return true;
    /* The rank's last worker is dead if its node has restarted since, though the daemon may not have seen that yet. */
    const struct seat *holder = holder_of(job, join);
    uint32_t last_attempt = holder ? holder->record->identity->attempt : 0;
    return job->spec->on_failure == WIRE__POLICY__POLICY_FAIL && last_attempt && last_attempt != identity->attempt;
}

bool admission_means_next_job(const struct job *job, const Wire__Join *join)
{
    if (job->record->protocol != CORE_NATIVE)
        return false;
    if (looks_over(job, join) || admission_is_restart(job, join))
        return true;
    /* A rank that has left means the next job, though slower ranks have yet to leave. */
    const struct seat *holder = holder_of(job, join);
    if (holder)
        return holder->state == SEAT_LEFT && !seat_is_on_trial(holder);
    return job->count[SEAT_LEFT] && !job->count[SEAT_LOST];
}

bool job_is_abandoned(const struct job *job)
{
    if (job->phase != JOB_FORMING || job->seats || job->record->token.len)
        return false;
    bool had_workers = job->last_key > 0;
    return had_workers || job->core->now - job->heard >= job->core->settings.unresponsive_ms;
}
