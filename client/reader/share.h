/* A worker's share of the input: its splits, and a cursor in each that readers move and commits keep.
 *
 * A plan, as commits hold it, is self-contained bytes: what every split reads in which pass. With all ranks' cursors
 * it tells exactly what is unread, whichever job or generation it came from. Checkpoints store both, so their formats
 * are for ever. */
#ifndef CLIENT_READER_SHARE_H
#define CLIENT_READER_SHARE_H

#include "client/group/group.h"

struct share;

/* The share of the group's worker, made at the first call; NULL if the job has no input. Asks nothing of the daemon.
 * Readers that are still open when the worker leaves go on without it. */
coord_status share_of(coord_group *group, struct share **share);

/* The number of splits that each rank has; 0 without input. */
uint32_t share_tasks(const coord_group *group);

/* The job option, if any, under which a split's records do not come in the input's order. */
const char *share_unordering_option(const struct share *share);

/* The bytes of one rank's cursors; the same on all ranks. All zero means the start of the plan. */
size_t share_cursors_size(const struct share *share);

/* COORD_ERR_ARGUMENT if a recovery to these cursors could lose or repeat records. If that is because the program counts
 * its batches wrongly, which it would do again, the job ends. */
coord_status share_save_cursors(struct share *share, void *cursors);

/* A sync schedule begins. */
void share_begin_counting(struct share *share);

/* A sync schedule has been told of one more row, or of `count` that are all it will hear of their batches. */
void share_note_rows(struct share *share, uint64_t count, bool ends_batch);

/* Collective, straight after a commit with this plan and all ranks' cursors. Under --balance it may hand unread input
 * from one split to another, and replace the plan with one that leaves the same records unread. After a failure the
 * generation must end. */
coord_status share_rebalance(struct share *share, const void *cursors, ProtobufCBinaryData *plan);

/* Brings a checkpoint's plan and cursors to today's format, and says whether its order is the one that the job asks
 * for. */
coord_status share_adapt_checkpoint(struct share *share, ProtobufCBinaryData *plan, ProtobufCBinaryData *cursors,
                                    bool *fits);

/* The digests of FilePage, by which a checkpoint knows its input. None depends on the workers. */
coord_status share_digest(struct share *share, uint64_t *digest, uint64_t *content_digest, uint64_t *sample_digest);

/* Asks the daemon for a plan for the present generation. Without an `old` plan it covers everything from the first
 * pass on. With one, and the cursors of all the ranks that it was made for, it shares out what they left unread and
 * then goes on with whole passes. The caller frees plan->data. */
coord_status share_make_plan(struct share *share, const ProtobufCBinaryData *old, const ProtobufCBinaryData *cursors,
                             ProtobufCBinaryData *plan);

/* Takes this rank's part of `plan` and moves the cursors, and with them the open readers, to `cursors`. Asks the
 * daemon only about files that it has not met. On failure nothing has changed. */
coord_status share_restore(struct share *share, const ProtobufCBinaryData *plan, const void *cursors);

#endif
