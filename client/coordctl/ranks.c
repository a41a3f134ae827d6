#include "client/coordctl/ranks.h"

#include "client/base/error.h"
#include "client/coordctl/process.h"
#include "proto/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

static coord_status spawn(const struct ranks *ranks, struct rank *rank)
{
    char label[16];
    snprintf(label, sizeof label, "[%" PRIu32 "] ", rank->number);
    struct variables variables;
    variables_make(&variables, &ranks->surroundings, rank->number, rank->starts - 1);
    int fds[] = {rank->number ? -1 : STDIN_FILENO, -1, -1};
    coord_status status = COORD_OK;
    for (int target = STDOUT_FILENO; target <= STDERR_FILENO && !status; target++)
        status = relay_add(ranks->relay, label, target, &fds[target]);
    if (!status)
        status = process_start(ranks->surroundings.command, variables.list, fds, &rank->pid);
    for (int target = STDOUT_FILENO; target <= STDERR_FILENO; target++)
        if (fds[target] >= 0)
            close(fds[target]);
    return status;
}

void ranks_start(struct ranks *ranks, struct rank *rank)
{
    *rank = (struct rank){.number = rank->number, .starts = rank->starts + 1};
    if (spawn(ranks, rank)) {
        text_append(rank->failure, sizeof rank->failure, "did not start: %s", coord_last_error());
        DL_APPEND(ranks->exits, rank);
    } else {
        ranks->running++;
    }
}

coord_status ranks_start_all(struct ranks *ranks, const uint32_t *ended, size_t ended_count)
{
    const struct part *part = &ranks->surroundings.part;
    if (!(ranks->all = calloc(part->count, sizeof *ranks->all)))
        return fail_memory();
    ranks->count = part->count;
    for (uint32_t i = 0, passed = 0; i < ranks->count; i++) {
        struct rank *rank = &ranks->all[i];
        *rank = (struct rank){.number = part->first_rank + i, .starts = part->takeovers};
        if (passed < ended_count && ended[passed] == rank->number)
            passed++;
        else
            ranks_start(ranks, rank);
    }
    return COORD_OK;
}

struct rank *ranks_find(const struct ranks *ranks, uint32_t number)
{
    uint32_t first = ranks->surroundings.part.first_rank;
    return number >= first && number - first < ranks->count ? &ranks->all[number - first] : NULL;
}

static void record_exit(struct ranks *ranks, struct rank *rank, int wait_status)
{
    if (wait_status)
        kill(-rank->pid, SIGKILL); /* its children must not work on beside its replacement */
    if (!ranks->stopping) {
        process_failure(wait_status, rank->failure, sizeof rank->failure);
        rank->ended_pid = rank->pid;
        rank->signalled = WIFSIGNALED(wait_status);
        DL_APPEND(ranks->exits, rank);
    }
    rank->pid = 0;
    ranks->running--;
}

void ranks_reap(struct ranks *ranks)
{
    int wait_status;
    for (pid_t pid; ranks->running && (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;)
        for (struct rank *rank = ranks->all; rank < ranks->all + ranks->count; rank++)
            if (rank->pid == pid)
                record_exit(ranks, rank, wait_status);
}

void rank_signal(const struct rank *rank, int signal_number)
{
    if (!rank->pid)
        return;
    if (kill(-rank->pid, signal_number))
        kill(rank->pid, signal_number); /* it has left its process group */
    kill(-rank->pid, SIGCONT);
}

void ranks_stop(struct ranks *ranks, int signal_number)
{
    for (uint32_t i = 0; i < ranks->count; i++)
        rank_signal(&ranks->all[i], signal_number);
    if (signal_number == SIGKILL)
        ranks->running = 0;
    ranks->stopping = true;
}
