/* What operators are told of a plan: its balance, its locality, and each split. */
#include "daemon/core/job/output.h"
#include "daemon/core/plan/plan.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    WARN_ABOVE = 10,        /* a split that is 1/10 above its fair share holds every pass up noticeably */
    DESCRIBED_PARTS = 8192, /* of files at once, which takes some milliseconds */
};

static uint64_t local_bytes(const struct overlap *overlap, uint32_t host)
{
    for (size_t i = 0; i < overlap->piece->host_count; i++)
        if (overlap->piece->hosts[i] == host)
            return overlap->part.end - overlap->part.begin;
    return 0;
}

/* Blames the largest piece of the heaviest split that the planner was not free to cut or move. */
static void warn(const struct files *files, struct spans heaviest, uint64_t fair_share, char *warning, size_t size)
{
    const struct listed_piece *culprit = NULL;
    for (struct overlap at = {.files = files, .spans = heaviest}; overlap_next(&at);)
        if ((at.piece->whole || at.piece->only) && (!culprit || at.piece->length > culprit->length))
            culprit = at.piece;
    if (!culprit)
        return;
    snprintf(warning, size, "the plan is unbalanced: a split has %" PRIu64 " bytes where %" PRIu64 " is even, as %s %s",
             spans_bytes(heaviest), fair_share, culprit->path,
             culprit->rows    ? "has a row group that one worker reads whole; write smaller row groups"
             : culprit->whole ? "is read whole by one worker; use more and smaller files, or uncompressed ones"
                              : "exists only on certain hosts; start more workers there, or spread the files");
}

void plan_assess(const struct files *files, struct spans plan, const struct roster *roster, Wire__InputStatus *status,
                 char *warning, size_t warning_size)
{
    uint64_t largest_rank = 0, largest_split = 0;
    struct spans heaviest = {0};
    status->splits = roster->size * roster->tasks;
    status->local_bytes = 0;
    for (uint32_t rank = 0; rank < roster->size; rank++) {
        struct spans share = spans_of(plan, (uint64_t)rank * roster->tasks, roster->tasks);
        if (spans_bytes(share) > largest_rank)
            largest_rank = spans_bytes(share);
        uint32_t host = files_host(files, roster->hosts[rank]);
        for (struct overlap at = {.files = files, .spans = share}; host < files->host_count && overlap_next(&at);)
            status->local_bytes += local_bytes(&at, host);
        for (uint32_t task = 0; task < roster->tasks; task++) {
            struct spans split = spans_of(share, (uint64_t)rank * roster->tasks + task, 1);
            if (spans_bytes(split) > largest_split) {
                largest_split = spans_bytes(split);
                heaviest = split;
            }
        }
    }
    status->imbalance = (double)largest_rank * roster->size / (double)files->bytes - 1;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a roster has at least one split */
    uint64_t fair_share = (files->bytes + status->splits - 1) / status->splits;
    warning[0] = '\0';
    if (largest_split > fair_share + fair_share / WARN_ABOVE)
        warn(files, heaviest, fair_share, warning, warning_size);
}

/* Ranks the hosts by the bytes that they hold of a split. `held` is all zero before and after. */
static void find_preferred(const struct files *files, struct spans spans, uint64_t *held, Wire__SplitStatus *split)
{
    uint64_t best[PREFERRED_HOSTS] = {0};
    for (struct overlap at = {.files = files, .spans = spans}; overlap_next(&at);)
        for (size_t i = 0; i < at.piece->host_count; i++)
            held[at.piece->hosts[i]] += at.part.end - at.part.begin;
    for (struct overlap at = {.files = files, .spans = spans}; overlap_next(&at);) {
        for (size_t i = 0; i < at.piece->host_count; i++) {
            uint32_t host = at.piece->hosts[i];
            uint64_t bytes = held[host];
            held[host] = 0;
            size_t place = PREFERRED_HOSTS - 1;
            if (bytes <= best[place])
                continue;
            for (; place && bytes > best[place - 1]; place--) {
                best[place] = best[place - 1];
                split->preferred_hosts[place] = split->preferred_hosts[place - 1];
            }
            best[place] = bytes;
            split->preferred_hosts[place] = (char *)files->host_names[host];
            split->n_preferred_hosts += split->n_preferred_hosts < PREFERRED_HOSTS;
        }
    }
}

uint32_t plan_describe(const struct files *files, struct spans plan, const struct roster *roster, uint32_t first,
                       uint32_t count, Wire__SplitStatus *splits, char **names)
{
    uint64_t *held = must(calloc(files->host_count + 1, sizeof *held));
    uint32_t i = 0;
    for (size_t parts = 0; i < count && parts < DESCRIBED_PARTS; i++) {
        struct spans spans = spans_of(plan, first + i, 1);
        Wire__SplitStatus *split = &splits[i];
        wire__split_status__init(split);
        split->rank = (first + i) / roster->tasks;
        split->task = (first + i) % roster->tasks;
        split->host = roster->hosts[split->rank];
        split->bytes = spans_bytes(spans);
        split->preferred_hosts = names + (size_t)i * PREFERRED_HOSTS;
        uint32_t host = files_host(files, split->host);
        const char *path = "";
        for (struct overlap at = {.files = files, .spans = spans}; overlap_next(&at); path = at.piece->path) {
            split->local_bytes += local_bytes(&at, host);
            split->files += strcmp(path, at.piece->path) != 0;
            parts++;
        }
        find_preferred(files, spans, held, split);
    }
    free(held);
    return i;
}
