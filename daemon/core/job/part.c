#include "daemon/core/job/part.h"

#include "daemon/core/job/output.h"
#include "daemon/core/job/policy.h"
#include "daemon/core/job/table.h"
#include "proto/base/text.h"
#include "proto/codes.h"
#include "proto/frame.h"
#include "proto/url.h"

#include <stdlib.h>
#include <utlist.h>

struct part *part_find(const struct job *job, ProtobufCBinaryData token)
{
    struct part *part = job->parts;
    while (part && memcmp(part->record->token.data, token.data, TOKEN_SIZE) != 0)
        part = part->next;
    return part;
}

Wire__Part *part_of_rank(const struct job *job, uint32_t rank)
{
    for (size_t i = 0; job->record->parts_started && i < job->record->n_parts; i++)
        if (rank < job->record->parts[i]->first_rank + job->record->parts[i]->count)
            return job->record->parts[i];
    return NULL;
}

uint32_t parts_count_workers(const struct job *job)
{
    uint32_t count = 0;
    for (const struct part *part = job->parts; part; part = part->next)
        count += part->record->count;
    return count;
}

bool part_has_processes(const struct job *job, const Wire__Part *part)
{
    for (uint32_t i = 0; i < part->count; i++)
        if (!process_has_ended(job, part->first_rank + i))
            return true;
    return false;
}

/* ---- Changes ---- */

struct part *part_add(struct job *job, const Wire__Part *offer)
{
    Wire__StoredJob *record = job->record;
    Wire__Part *copy = must(frame_copy(offer));
    copy->first_rank = copy->restarts = copy->takeovers = 0;
    copy->lost = false;
    record->parts = must(reallocarray(record->parts, record->n_parts + 1, sizeof *record->parts));
    record->parts[record->n_parts++] = copy;
    job->last_arrival = job->core->now;
    job_advance_revision(job);
    job_save(job);
    return job_track_part(job, copy);
}

void part_take_over(struct job *job, struct part *part, const Wire__Part *offer)
{
    Wire__Part *record = part->record;
    if (strcmp(record->address, offer->address) != 0) /* otherwise the port that the other workers know stays */
        record->port = offer->port;
    memcpy(record->token.data, offer->token.data, TOKEN_SIZE);
    set_text(&record->host, offer->host);
    set_text(&record->address, offer->address);
    record->timeout_ms = offer->timeout_ms;
    record->takeovers++;
    record->lost = false;
    for (uint32_t rank = record->first_rank; rank < record->first_rank + record->count; rank++)
        if (policy_shrinks(job) && job->record->exits.data[rank] == PROCESS_FAILED)
            job->record->exits.data[rank] = PROCESS_RUNNING;
    job_advance_revision(job);
    job_save(job);
}

void part_remove(struct job *job, struct part *part)
{
    Wire__StoredJob *record = job->record;
    size_t kept = 0;
    for (size_t i = 0; i < record->n_parts; i++)
        if (record->parts[i] != part->record)
            record->parts[kept++] = record->parts[i];
    record->n_parts = kept;
    DL_DELETE(job->parts, part);
    frame_free(part->record);
    free(part);
    job_advance_revision(job);
    job_save(job);
}

/* By host, so that a run repeats whichever host comes first. Rank 0 needs an address that all can reach. */
static int by_rank_order(const void *left, const void *right)
{
    const Wire__Part *a = *(Wire__Part *const *)left, *b = *(Wire__Part *const *)right;
    if (a->on_loopback != b->on_loopback)
        return a->on_loopback ? 1 : -1;
    int order = strverscmp(a->host, b->host);
    return order ? order : (a->count > b->count) - (a->count < b->count);
}

void parts_assign_ranks(struct job *job)
{
    Wire__StoredJob *record = job->record;
    qsort(record->parts, record->n_parts, sizeof *record->parts, by_rank_order);
    for (size_t i = 1; i < record->n_parts; i++)
        record->parts[i]->first_rank = record->parts[i - 1]->first_rank + record->parts[i - 1]->count;
    record->parts_started = true;
    job_advance_revision(job);
    job_save(job);
}

/* ---- Decisions ---- */

Wire__Cause *part_explain_loss(const struct job *job, const struct part *part)
{
    bool has_closed = part->seen && !part->client;
    if (has_closed || part->record->lost)
        return cause_new(CODE_LOST, -1, "the coordctl run on host %s has died", part->record->host);
    return cause_new(CODE_LOST, -1,
                     "the coordctl run on host %s was declared dead after %.1f s of silence: it is frozen, or its host "
                     "is down or cut off",
                     part->record->host, (double)(job->core->now - part->heard) / 1000);
}

static void lose(struct part *part, struct decision *decision)
{
    decision->action = ACTION_LOSE_PART;
    decision->part = part;
}

static void check_launcher(const struct job *job, struct part *part, int64_t dead_ms, core_time now,
                           struct decision *decision)
{
    const Wire__Part *record = part->record;
    if (job->record->parts_started && !part_has_processes(job, record))
        return;
    if (!record->lost) {
        bool has_closed = part->seen && !part->client;
        if (decision_is_due(decision, part->heard + (has_closed ? RECONNECT_GRACE_MS : dead_ms), now))
            lose(part, decision);
    } else if (job->record->finished) { /* its processes need no replacements after all */
        lose(part, decision);
    } else if (decision_is_due(decision, part->since + (core_time)record->timeout_ms, now)) {
        decision_end_job(decision, JOB_FAILED,
                         cause_new(CODE_LOST, -1,
                                   "the coordctl run on host %s was lost, and none with -n %u took its place within "
                                   "the join timeout",
                                   record->host, record->count));
    }
}

static Wire__Cause *explain_missing_hosts(const struct job *job)
{
    char text[LIMIT_MESSAGE] = "", hosts[LIMIT_MESSAGE / 4] = "";
    for (const struct part *part = job->parts; part; part = part->next)
        text_append(hosts, sizeof hosts, "%s%u on %s", *hosts ? ", " : "", part->record->count, part->record->host);
    text_append(text, sizeof text,
                "the join deadline passed with a coordctl run for only %u/%u workers (%s); every host must give the "
                "same daemon and --name",
                parts_count_workers(job), job->spec->size, hosts);
    if (*job->record->predecessor)
        text_append(text, sizeof text, "; %s", job->record->predecessor);
    return cause_new(CODE_TIMEOUT, -1, "%s", text);
}

static void gather(const struct job *job, core_time now, struct decision *decision)
{
    bool is_full = parts_count_workers(job) == job->spec->size;
    bool can_start = is_full && (!job->needs_files || input_is_listed_by_worker(job->spec->input));
    bool is_overdue = false;
    for (const struct part *part = job->parts; part; part = part->next) {
        /* A host that has rebooted must not be counted twice, so each launcher has to show that it is still there. */
        can_start = can_start && part->client && part->heard >= job->last_arrival;
        is_overdue |= !is_full && decision_is_due(decision, part->since + (core_time)part->record->timeout_ms, now);
    }
    if (can_start)
        decision->action = ACTION_START_PARTS;
    else if (is_overdue)
        decision_end_job(decision, JOB_FAILED, explain_missing_hosts(job));
}

void parts_check(const struct job *job, int64_t dead_ms, core_time now, struct decision *decision)
{
    for (struct part *part = job->parts; part && !decision_is_made(decision); part = part->next)
        check_launcher(job, part, dead_ms, now, decision);
    if (job->parts && !job->record->parts_started && !decision_is_made(decision))
        gather(job, now, decision);
}
