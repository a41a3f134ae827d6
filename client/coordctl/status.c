/* coordctl status and tree. */
#include "client/coordctl/coordctl.h"
#include "client/coordctl/table.h"
#include "client/coordctl/view.h"
#include "proto/base/text.h"
#include "proto/frame.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_JSON,
    OPTION_NAME,
    OPTION_OWNER,
    OPTION_STATE
};

static char *value_or_empty(const struct invocation *invocation, int option)
{
    return (char *)(invocation->values[option] ? invocation->values[option] : "");
}

static coord_status fetch(struct invocation *invocation, Wire__Status **status)
{
    const char *operand = invocation->operands[0];
    Wire__JobSearch search = WIRE__JOB_SEARCH__INIT;
    search.name = value_or_empty(invocation, OPTION_NAME);
    search.owner = value_or_empty(invocation, OPTION_OWNER);
    search.state = value_or_empty(invocation, OPTION_STATE);
    bool searches = *search.name || *search.owner || *search.state;
    if (!operand)
        return searches ? ctl_search(invocation, &search, status) : ctl_status(invocation, NULL, status);
    if (searches)
        return fail(COORD_ERR_ARGUMENT, "--name, --owner and --state search the list of jobs, so they take no JOB");
    Wire__JobRef job;
    coord_status result = ctl_parse_job(operand, &job);
    return result ? result : ctl_status(invocation, &job, status);
}

static coord_status show_status(struct invocation *invocation)
{
    const char *operand = invocation->operands[0];
    Wire__Status *status = NULL;
    coord_status result = fetch(invocation, &status);
    if (result)
        return result;
    struct view view = {.out = stdout};
    if (invocation->values[OPTION_JSON])
        result = ctl_print_json(status);
    else
        result = operand ? view_job(&view, status->jobs[0]) : view_jobs(&view, status);
    frame_free(status);
    return result;
}

const struct command status_command = {
    .name = "status",
    .lists_or_cancels = true,
    .usage = "[JOB] [OPTIONS]",
    .summary = "list the jobs, or show one with its workers",
    .description = "Lists the daemon's jobs or, given JOB (an id, or a name for its newest job),\n"
                   "shows that job with its workers: who is missing, who is late, and the first\n"
                   "cause of a failure.\n",
    .options = {[OPTION_JSON] = {"json", NULL, "print every field, as JSON", 0},
                [OPTION_NAME] = {"name", "TEXT", "list only jobs with this in their name", 0},
                [OPTION_OWNER] = {"owner", "TEXT", "list only jobs with this in their owner's name", 0},
                [OPTION_STATE] = {"state", "STATE", "list only jobs in this state, or open or ended ones", 0}},
    .max_operands = 1,
    .run = show_status,
};

enum {
    INDENT_BYTES = 256 /* 64 levels: twice the depth of the largest job's tree */
};

struct branch {
    const Wire__WorkerStatus *worker;
    struct branch *first_child, *next_sibling;
};

static void draw(const struct branch *branch, char indent[INDENT_BYTES], const char *joint, const char *rail)
{
    const Wire__WorkerStatus *worker = branch->worker;
    bool running = !strcmp(worker->state, "running");
    print_line(stdout, "%s%srank %" PRId32 "  %s%s%.0" PRIu32 "%s%s", indent, joint, worker->rank, worker->host,
               worker->pid ? "  pid " : "", worker->pid, running ? "" : "  ", running ? "" : worker->state);
    size_t length = strlen(indent);
    text_append(indent, INDENT_BYTES, "%s", rail);
    for (const struct branch *child = branch->first_child; child; child = child->next_sibling)
        draw(child, indent, child->next_sibling ? "|-- " : "`-- ", child->next_sibling ? "|   " : "    ");
    indent[length] = '\0';
}

static coord_status draw_tree(const Wire__JobStatus *job)
{
    if (job->outline)
        return fail(COORD_ERR_ACCESS, "only its owner and administrators see the tree of job %" PRIu64, job->id);
    if (!job->generation || !job->size)
        return fail(COORD_ERR_REFUSED, "job %" PRIu64 " has no tree: %" PRIu32 " of its %" PRIu32 " workers joined%s%s",
                    job->id, job->joined, job->size, *job->missing ? ", and it waits for " : "", job->missing);
    struct branch *branches = calloc(job->size, sizeof *branches);
    if (!branches)
        return fail_memory();
    for (size_t i = 0; i < job->n_workers; i++) {
        uint32_t rank = (uint32_t)job->workers[i]->rank;
        if (rank < job->size && !branches[rank].worker)
            branches[rank].worker = job->workers[i];
    }
    /* Going down the ranks leaves each list of children in rising order. */
    struct branch roots = {0};
    for (uint32_t rank = job->size; rank-- > 0;) {
        if (!branches[rank].worker)
            continue;
        uint32_t above = (uint32_t)branches[rank].worker->parent;
        struct branch *parent = above < job->size && branches[above].worker ? &branches[above] : &roots;
        branches[rank].next_sibling = parent->first_child;
        parent->first_child = &branches[rank];
    }
    view_title(stdout, job);
    for (const struct branch *root = roots.first_child; root; root = root->next_sibling)
        draw(root, (char[INDENT_BYTES]){""}, "", "");
    free(branches);
    return COORD_OK;
}

static coord_status show_tree(struct invocation *invocation)
{
    Wire__JobRef job;
    Wire__Status *status;
    coord_status result = ctl_parse_job(invocation->operands[0], &job);
    if (result || (result = ctl_status(invocation, &job, &status)))
        return result;
    result = draw_tree(status->jobs[0]);
    frame_free(status);
    return result;
}

const struct command tree_command = {
    .name = "tree",
    .usage = "[JOB]",
    .summary = "draw a job's spanning tree",
    .description = "Draws the spanning tree of JOB (an id or a name; default COORD_JOB), with each\n"
                   "worker's host and pid, and its state unless that is running.\n",
    .max_operands = 1,
    .run = show_tree,
};
