/* A search looks only at a job's outline, which everyone may see. */
#include "daemon/core/search.h"

#include "daemon/core/job/table.h"
#include "proto/codes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static bool is_in_state(const struct job *job, const char *state)
{
    return !*state || !strcmp(state, job_state_name(job)) || !strcmp(state, job_is_open(job) ? "open" : "ended");
}

static bool matches(const struct job *job, const Wire__JobSearch *search)
{
    return !search || (is_in_state(job, search->state) && strcasestr(job->spec->name, search->name) &&
                       strcasestr(job->record->owner, search->owner));
}

static int open_and_new_first(const void *a, const void *b)
{
    const struct job *left = *(const struct job *const *)a, *right = *(const struct job *const *)b;
    if (job_is_open(left) != job_is_open(right))
        return job_is_open(left) ? -1 : 1;
    return (left->id < right->id) - (left->id > right->id);
}

/* A page in the order of ids is named by its first id, so jobs that come and go do not shift it. A page of the newest
 * is named by the number of jobs before it. */
size_t search_jobs(const struct core *core, const Wire__StatusRequest *asked, const struct job **page, size_t room,
                   Wire__JobsFound *found, uint64_t *next_page)
{
    const struct job **jobs = must(calloc(HASH_COUNT(core->jobs) + 1, sizeof *jobs));
    size_t count = 0, first = 0;
    for (const struct job *job = core->jobs; job; job = job->hh.next) {
        if (!matches(job, asked->search))
            continue;
        jobs[count++] = job;
        first += job->id < asked->page;
        found->open += job_is_open(job);
        found->ended += !job_is_open(job);
    }
    if (asked->newest) {
        qsort(jobs, count, sizeof *jobs, open_and_new_first);
        first = MIN(asked->page, count);
        room = MIN(asked->newest, room);
    }
    size_t end = MIN(first + room, count);
    memcpy(page, jobs + first, (end - first) * sizeof *page);
    if (end < count)
        *next_page = asked->newest ? end : jobs[end]->id;
    free(jobs);
    return end - first;
}

bool refuse_if_bad_search(struct core_client *client, const Wire__Request *request)
{
    const char *state = request->status->search ? request->status->search->state : "";
    if (!*state || !strcmp(state, "open") || !strcmp(state, "ended") || is_job_state_name(state))
        return false;
    core_refuse(client, request, CODE_ARGUMENT,
                "a job's state is open (forming, running or recovering) or ended (succeeded, failed, cancelled, "
                "unknown or released)");
    return true;
}
