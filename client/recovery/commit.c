/* Commit and recover.
 *
 * No rank returns from a collective before all have entered it, and none enters one after a failure. A commit makes
 * two. The first shows that all ranks did the work before it without a failure, and completes a rank's copy with the
 * others' cursors; until then the copy does not count, and no checkpoint is written. The second shows that all copies
 * are complete, and only then is the old one dropped. So after any failure the ranks hold commit n, n + 1 or both, and
 * all of them hold the lowest of their newest.
 *
 * Until the outcome is known, the caller's own buffer is the new copy of the state. After success it overwrites the old
 * one, so a second copy takes up memory and cache only after a failure or a change of size.
 *
 * A new plan of the input does not make a new commit: with its cursors it leaves the same records unread. */
#include "client/base/clock.h"
#include "client/base/error.h"
#include "client/reader/share.h"
#include "client/recovery/checkpoint.h"

#include <stdlib.h>
#include <string.h>

struct commits {
    const coord_group *group;
    struct share *share;       /* NULL if the job has no input */
    struct commit kept, spare; /* while has_spare, its plan is that of `kept` */
    bool has_kept, has_spare;
    bool undelivered; /* a recovery is complete, but the caller's buffer had the wrong size */
    struct checkpoints checkpoints;
    int64_t next_checkpoint;
};

static void commits_free(void *attachment)
{
    struct commits *commits = attachment;
    for (int i = 0; i < COMMIT_PARTS; i++) {
        free(commits->kept.parts[i].data);
        free(commits->spare.parts[i].data);
    }
    free(commits->checkpoints.directory);
    free(commits);
}

static void *commits_new(void *group)
{
    ProtobufCBinaryData directory = worker_spec(((coord_group *)group)->worker)->checkpoint_dir;
    struct commits *commits = calloc(1, sizeof *commits);
    if (commits && directory.len &&
        !(commits->checkpoints.directory = strndup((char *)directory.data, directory.len))) {
        free(commits);
        return NULL;
    }
    if (commits)
        commits->group = group;
    return commits;
}

/* A job's last commit is its result, so it is written whatever the interval. */
static coord_status commits_finish(void *attachment)
{
    struct commits *commits = attachment;
    bool is_unwritten = commits->has_kept && commits->kept.number > commits->checkpoints.last_good;
    if (commits->group->rank || !commits->checkpoints.directory || !is_unwritten)
        return COORD_OK;
    return checkpoint_write(&commits->checkpoints, &commits->kept);
}

static coord_status commits_of(coord_group *group, const void *state, size_t size, struct commits **commits)
{
    if (!group && *error_of_join())
        return fail(COORD_ERR_ARGUMENT, "coord_join failed: %s", error_of_join());
    if (!group || group != group->job || (size && !state))
        return fail(COORD_ERR_ARGUMENT, "commit and recover need the group from coord_join, and the state");
    static const struct attachment_kind kind = {ATTACHED_COMMITS, commits_new, commits_free, .finish = commits_finish};
    void *attachment;
    coord_status status = worker_attachment(group->worker, &kind, group, &attachment);
    if (!status) {
        *commits = attachment;
        status = (*commits)->share ? COORD_OK : share_of(group, &(*commits)->share);
    }
    if (status)
        worker_fail(group->worker, WHILE_RECOVERING, status, NULL);
    return status;
}

static void swap_part(struct commits *commits, enum commit_part part)
{
    ProtobufCBinaryData kept = commits->kept.parts[part];
    commits->kept.parts[part] = commits->spare.parts[part];
    commits->spare.parts[part] = kept;
}

/* Keeps commit `number` alone. */
static void keep_only(struct commits *commits, uint64_t number)
{
    if (commits->has_spare && commits->spare.number == number) {
        swap_part(commits, PART_STATE);
        swap_part(commits, PART_CURSORS);
        commits->kept.number = number;
        commits->has_kept = true;
    }
    commits->has_spare = false;
}

static size_t cursors_size(const struct commits *commits)
{
    return commits->share ? share_cursors_size(commits->share) : 0;
}

static coord_status run(coord_group *group, enum worker_activity activity, struct collective call)
{
    call.purpose = activity == WHILE_COMMITTING ? "commit" : "recover";
    return group_run_while(group, &call, activity);
}

static coord_status broadcast(coord_group *group, void *bytes, size_t size, int root)
{
    return run(group, WHILE_RECOVERING,
               (struct collective){
                   .kind = COLLECTIVE_BROADCAST, .out = bytes, .count = size, .type = COORD_UINT8, .root = root});
}

/* `numbers` is a struct of uint64_t. Each becomes the least of all ranks'. */
static coord_status take_least(coord_group *group, enum worker_activity activity, void *numbers, size_t size)
{
    return run(group, activity,
               (struct collective){.kind = COLLECTIVE_ALLREDUCE,
                                   .in = numbers,
                                   .out = numbers,
                                   .count = size / sizeof(uint64_t),
                                   .type = COORD_UINT64,
                                   .op = COORD_MIN});
}

/* ---- Recovering ---- */

/* Commit 0, or a checkpoint, for a job in which nobody holds a commit. */
static coord_status make_first_commit(coord_group *group, struct commits *commits, const void *state, size_t size)
{
    coord_status status = COORD_END;
    if (commits->checkpoints.directory)
        status = checkpoint_read(&commits->checkpoints, &commits->kept);
    bool fits = true;
    if (!status && commits->share)
        status = share_adapt_checkpoint(commits->share, &commits->kept.parts[PART_PLAN],
                                        &commits->kept.parts[PART_CURSORS], &fits);
    if (!fits)
        commits->kept.layout = ~group->layout; /* so that it is planned anew */
    if (status != COORD_END)
        return status;
    commits->kept.number = 0;
    commits->kept.layout = group->layout;
    commits->kept.parts[PART_PLAN].len = commits->kept.parts[PART_CURSORS].len = 0;
    if (!(status = part_resize(&commits->kept.parts[PART_STATE], size)) && size)
        memcpy(commits->kept.parts[PART_STATE].data, state, size);
    return status;
}

/* Shares out what the commit leaves unread, unless its plan suits this generation. */
static coord_status replan(coord_group *group, struct commits *commits)
{
    struct commit *commit = &commits->kept;
    size_t size = cursors_size(commits) * group->size;
    ProtobufCBinaryData *cursors = &commit->parts[PART_CURSORS], plan;
    if (cursors->len == size && (!size || commit->layout == group->layout))
        return COORD_OK;
    coord_status status = share_make_plan(commits->share, &commit->parts[PART_PLAN], cursors, &plan);
    if (status || (status = part_resize(cursors, size))) {
        free(plan.data);
        return status;
    }
    memset(cursors->data, 0, size);
    free(commit->parts[PART_PLAN].data);
    commit->parts[PART_PLAN] = plan;
    commit->layout = group->layout;
    return COORD_OK;
}

/* Gives every rank the root's commit, from part `first` on. A failure leaves what a rank held untouched. */
static coord_status spread(coord_group *group, struct commits *commits, int root, enum commit_part first)
{
    struct commit *commit = group->rank == root ? &commits->kept : &commits->spare;
    uint64_t header[1 + COMMIT_PARTS] = {commit->number};
    for (int i = 0; i < COMMIT_PARTS; i++)
        header[1 + i] = commit->parts[i].len;
    coord_status status = broadcast(group, header, sizeof header, root);
    for (int i = first; !status && i < COMMIT_PARTS; i++)
        if (!(status = part_resize(&commit->parts[i], header[1 + i])) && header[1 + i])
            status = broadcast(group, commit->parts[i].data, header[1 + i], root);
    if (status)
        return status;
    for (int i = first; group->rank != root && i < COMMIT_PARTS; i++)
        swap_part(commits, i);
    commits->kept.number = header[0];
    commits->kept.layout = group->layout;
    commits->has_kept = true;
    return COORD_OK;
}

/* Leaves all ranks holding the same one commit, planned for this generation. */
static coord_status reconcile(coord_group *group, struct commits *commits, const void *state, size_t size)
{
    struct share *share = commits->share;
    bool holds = commits->has_kept;
    uint64_t newest = commits->has_spare ? commits->spare.number : commits->kept.number;
    struct {
        uint64_t common_commit, first_holder, all_hold;
    } ranks = {holds ? newest : UINT64_MAX, holds ? (uint64_t)group->rank : UINT64_MAX, holds};
    coord_status status = take_least(group, WHILE_RECOVERING, &ranks, sizeof ranks);
    if (status)
        return status;
    keep_only(commits, ranks.common_commit);
    int root = ranks.first_holder == UINT64_MAX ? 0 : (int)ranks.first_holder;
    if (share && commits->checkpoints.directory && !group->rank)
        status = share_digest(share, &commits->checkpoints.input, &commits->checkpoints.content,
                              &commits->checkpoints.sample);
    if (!status && group->rank == root && !holds)
        status = make_first_commit(group, commits, state, size);
    if (!status && group->rank == root)
        status = replan(group, commits);
    return status ? status : spread(group, commits, root, ranks.all_hold ? PART_PLAN : PART_STATE);
}

static coord_status set_readers_back(coord_group *group, const struct commits *commits)
{
    const struct commit *commit = &commits->kept;
    struct share *share = commits->share;
    if (!share)
        return COORD_OK;
    return share_restore(share, &commit->parts[PART_PLAN],
                         commit->parts[PART_CURSORS].data + group->rank * cursors_size(commits));
}

/* Ends with a collective, so that once a rank has returned, and may leave, all others can finish alone. */
static coord_status restore(coord_group *group, struct commits *commits, const void *state, size_t size)
{
    coord_status status;
    if ((status = reconcile(group, commits, state, size)) || (status = set_readers_back(group, commits)) ||
        (status = run(group, WHILE_RECOVERING, (struct collective){.kind = COLLECTIVE_BARRIER})))
        return worker_fail(group->worker, WHILE_RECOVERING, status, NULL);
    return COORD_OK;
}

static coord_status restore_final(coord_group *group, struct commits *commits, uint64_t number)
{
    keep_only(commits, number);
    if (!commits->has_kept)
        return fail(COORD_ERR_REFUSED, "the job has finished its work and needs no more workers");
    if (commits->kept.number != number)
        return group_check(group); /* it would need its peers to get that commit, so it gives up */
    return set_readers_back(group, commits);
}

static coord_status restore_in_later_generation(coord_group *group, struct commits *commits, const void *state,
                                                size_t size)
{
    do {
        uint64_t final_commit;
        coord_status status = group_recover(group, &final_commit);
        if (status)
            return status == COORD_END ? restore_final(group, commits, final_commit) : status;
    } while (restore(group, commits, state, size));
    return COORD_OK;
}

static coord_status recover(coord_group *group, struct commits *commits, const void *state, size_t size)
{
    if (commits->undelivered)
        return COORD_OK;
    /* The call with which a job starts follows no failure, so it is counted like any collective. */
    bool is_start = !commits->has_kept && group->generation == 1;
    if (is_start && !restore(group, commits, state, size))
        return worker_note_commit(group->worker, commits->kept.number, false);
    timeline_enter(group_timeline(group), ACTIVITY_RECOVERING);
    /* A newcomer's first call uses the generation that coord_join entered. */
    bool restored = !is_start && !commits->has_kept && !restore(group, commits, state, size);
    coord_status status = restored ? COORD_OK : restore_in_later_generation(group, commits, state, size);
    timeline_leave(group_timeline(group), ACTIVITY_RECOVERING);
    return status ? status : worker_note_commit(group->worker, commits->kept.number, false);
}

static coord_status wrong_size(const struct commits *commits, size_t size)
{
    const char *directory = commits->checkpoints.directory;
    return fail(COORD_ERR_ARGUMENT,
                "the commit's state has %zu bytes, but the buffer has %zu; if the size varies, use "
                "coord_recover_view%s%s",
                commits->kept.parts[PART_STATE].len, size,
                directory ? ". If the model has changed, remove the checkpoints in " : "", directory ? directory : "");
}

int coord_is_recoverable(const coord_group *group)
{
    if (!group || group != group->job)
        return 0;
    const Wire__JobSpec *spec = worker_spec(group->worker);
    return spec->on_failure != WIRE__POLICY__POLICY_FAIL || spec->checkpoint_dir.len > 0;
}

coord_status coord_recover(coord_group *group, void *state, size_t size)
{
    struct commits *commits;
    coord_status status = commits_of(group, state, size, &commits);
    if (status)
        return status;
    const ProtobufCBinaryData *kept = &commits->kept.parts[PART_STATE];
    if (commits->has_kept && size != kept->len && !(commits->has_spare && size == commits->spare.parts[PART_STATE].len))
        return wrong_size(commits, size);
    if ((status = recover(group, commits, state, size)))
        return status;
    if ((commits->undelivered = size != kept->len))
        return wrong_size(commits, size);
    if (size)
        memcpy(state, kept->data, size);
    return COORD_OK;
}

coord_status coord_recover_view(coord_group *group, const void **state, size_t *size)
{
    struct commits *commits;
    if (!state || !size)
        return fail(COORD_ERR_ARGUMENT, "coord_recover_view needs places for the state and its size");
    coord_status status = commits_of(group, *state, *size, &commits);
    if (status || (status = recover(group, commits, *state, *size)))
        return status;
    commits->undelivered = false;
    *state = commits->kept.parts[PART_STATE].data;
    *size = commits->kept.parts[PART_STATE].len;
    return COORD_OK;
}

/* ---- Committing ---- */

static coord_status checkpoint(coord_group *group, struct commits *commits, const void *state)
{
    if (group->rank || !commits->checkpoints.directory || clock_ms() < commits->next_checkpoint)
        return COORD_OK;
    struct commit whole = commits->spare;
    whole.layout = commits->kept.layout;
    whole.parts[PART_STATE].data = (uint8_t *)state;
    whole.parts[PART_PLAN] = commits->kept.parts[PART_PLAN];
    coord_status status = checkpoint_write(&commits->checkpoints, &whole);
    commits->next_checkpoint = clock_ms() + worker_spec(group->worker)->checkpoint_interval_ms;
    return status;
}

/* Gives the spare all ranks' cursors, and room for the state. COORD_ERR_ARGUMENT comes before the collective. */
static coord_status prepare(coord_group *group, struct commits *commits, size_t size)
{
    struct share *share = commits->share;
    ProtobufCBinaryData *cursors = &commits->spare.parts[PART_CURSORS];
    size_t each = cursors_size(commits);
    coord_status status;
    if ((status = part_resize(cursors, each * group->size)) ||
        (share && (status = share_save_cursors(share, cursors->data + each * group->rank))) ||
        (status = part_resize(&commits->spare.parts[PART_STATE], size)))
        return status;
    commits->spare.number = commits->kept.number + 1;
    struct collective gather = {.kind = COLLECTIVE_ALLGATHER,
                                .in = cursors->data + each * group->rank,
                                .out = cursors->data,
                                .count = each,
                                .type = COORD_UINT8};
    return run(group, WHILE_COMMITTING, share ? gather : (struct collective){.kind = COLLECTIVE_BARRIER});
}

/* Makes the prepared spare a commit that this rank holds and, if all ranks do, the only one. */
static coord_status conclude(coord_group *group, struct commits *commits, const void *state, size_t size, bool *regroup)
{
    struct {
        uint64_t least_size, least_room, nobody_regroups; /* a size and its room add up to UINT64_MAX */
    } ranks = {size, UINT64_MAX - size, !worker_votes_regroup(group->worker)};
    coord_status status = checkpoint(group, commits, state);
    if (!status)
        status = take_least(group, WHILE_COMMITTING, &ranks, sizeof ranks);
    size_t greatest_size = UINT64_MAX - ranks.least_room;
    if (!status && ranks.least_size != greatest_size)
        status = fail(COORD_ERR_MISMATCH, "the ranks committed states of different sizes: %zu to %zu bytes",
                      (size_t)ranks.least_size, greatest_size);
    if (!status && size == commits->kept.parts[PART_STATE].len)
        swap_part(commits, PART_STATE); /* the old state is no longer needed, so the new one takes its memory */
    if (size)
        memmove(commits->spare.parts[PART_STATE].data, state, size); /* it may be coord_recover_view's */
    commits->has_spare = true;
    if (!status)
        keep_only(commits, commits->spare.number);
    *regroup = !ranks.nobody_regroups;
    return status;
}

static coord_status commit(coord_group *group, struct commits *commits, const void *state, size_t size)
{
    coord_status status = prepare(group, commits, size);
    if (status == COORD_ERR_ARGUMENT)
        return status;
    bool regroup;
    if (status || (status = conclude(group, commits, state, size, &regroup)))
        return worker_fail(group->worker, WHILE_COMMITTING, status, NULL);
    if ((status = worker_note_commit(group->worker, commits->kept.number, regroup)) || !commits->share)
        return status;
    status = share_rebalance(commits->share, commits->kept.parts[PART_CURSORS].data, &commits->kept.parts[PART_PLAN]);
    return status ? worker_fail(group->worker, WHILE_COMMITTING, status, NULL) : COORD_OK;
}

coord_status coord_commit(coord_group *group, const void *state, size_t size)
{
    struct commits *commits;
    coord_status status = commits_of(group, state, size, &commits);
    if (status)
        return status;
    if (!commits->has_kept || commits->undelivered)
        return fail(COORD_ERR_ARGUMENT, "call coord_recover before the first coord_commit, to set commit 0");
    /* After a failure the state is not to be trusted, and the spare may hold the commit to go back to. */
    if ((status = group_check(group)))
        return status;
    timeline_enter(group_timeline(group), ACTIVITY_COMMITTING);
    status = commit(group, commits, state, size);
    timeline_leave(group_timeline(group), ACTIVITY_COMMITTING);
    return status;
}
