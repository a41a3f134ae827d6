/* The members stand in a ring in the order of their ranks. In each round, each sends what it knows twice as far ahead
 * as in the last. So after log2(count) rounds it has heard, at first or second hand, from all. */
#include "client/group/meeting.h"

#include "client/base/error.h"
#include "client/group/messages.h"
#include "proto/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    LIST_TEXT = 112 /* of a list in an error */
};

struct meeting_note {
    uint64_t digest;   /* of the list */
    uint64_t meetings; /* the highest count of a member that the sender has heard of */
    char list[LIST_TEXT];
};

static int by_value(const void *left, const void *right)
{
    int a = *(const int *)left, b = *(const int *)right;
    return (a > b) - (a < b);
}

static void write_list(char out[LIST_TEXT], const int *ranks, int count)
{
    int shown = 0;
    for (; shown < count && strlen(out) < LIST_TEXT - sizeof ", 65535 and 65535 more"; shown++)
        text_append(out, LIST_TEXT, "%s%d", shown ? ", " : "", ranks[shown]);
    if (shown < count)
        text_append(out, LIST_TEXT, " and %d more", count - shown);
}

/* *place becomes this rank's in the ring. */
static coord_status check_ring(const coord_group *group, const int *ring, int count, int *place)
{
    *place = -1;
    for (int i = 0; i < count; i++) {
        if (ring[i] < 0 || ring[i] >= group->size)
            return fail(COORD_ERR_ARGUMENT, "coord_subgroup: %d is not a rank of this group of %d", ring[i],
                        group->size);
        if (i > 0 && ring[i] == ring[i - 1])
            return fail(COORD_ERR_ARGUMENT, "coord_subgroup: rank %d is listed twice", ring[i]);
        if (ring[i] == group->rank)
            *place = i;
    }
    if (*place < 0)
        return fail(COORD_ERR_ARGUMENT, "coord_subgroup: only members call it, and rank %d is not listed", group->rank);
    return COORD_OK;
}

static coord_status disagree(coord_group *group, const struct meeting_note *ours, int other,
                             const struct meeting_note *theirs)
{
    const int *job_ranks = group->job_ranks;
    error_set("ranks disagree in coord_subgroup: rank %d listed %s but rank %d listed %.*s", group->job->rank,
              ours->list, job_ranks ? job_ranks[other] : other, LIST_TEXT - 1, theirs->list);
    return group_fail(group, COORD_ERR_MISMATCH);
}

/* It compares the lists before it waits for its send, which a rank with another list may never take. */
static coord_status pass_notes(coord_group *group, int ahead, int behind, struct meeting_note *ours)
{
    struct meeting_note theirs;
    const struct message send = {
        .sends = true, .rank = ahead, .tag = TAG_SUBGROUP, .type = COORD_UINT8, .count = sizeof *ours, .buffer = ours};
    struct message receive = {
        .rank = behind, .tag = TAG_SUBGROUP, .type = COORD_UINT8, .count = sizeof theirs, .buffer = &theirs};
    coord_request *sending;
    coord_status status = messages_start(group, &send, &sending);
    if (status)
        return group_fail(group, status);
    status = messages_run(group, &receive, 1, NULL);
    if (!status && theirs.digest != ours->digest)
        status = disagree(group, ours, behind, &theirs);
    coord_status sent = coord_wait(sending, NULL);
    if (status || sent)
        return status ? status : sent;
    ours->meetings = MAX(ours->meetings, theirs.meetings);
    return COORD_OK;
}

coord_status meeting_hold(coord_group *group, const int *ranks, int count, uint64_t *origin)
{
    int *ring = malloc(count * sizeof *ring), place;
    if (!ring)
        return fail_memory();
    qsort(memcpy(ring, ranks, count * sizeof *ring), count, sizeof *ring, by_value);
    struct meeting_note ours = {text_hash(TEXT_HASH_START, ranks, count * sizeof *ranks), group->meetings, ""};
    coord_status status = check_ring(group, ring, count, &place);
    if (!status)
        write_list(ours.list, ranks, count);
    for (int distance = 1; distance < count && !status; distance *= 2)
        status = pass_notes(group, ring[(place + distance) % count], ring[(place + count - distance) % count], &ours);
    free(ring);
    if (status)
        return status;
    group->meetings = ours.meetings + 1;
    *origin = text_hash(ours.digest, &group->meetings, sizeof group->meetings);
    return COORD_OK;
}
