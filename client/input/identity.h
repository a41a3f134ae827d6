/* Takes the checksums of a whole listing: of every byte where the job can afford that, and else of a sample.
 * Checkpoints depend on which bytes are read, so the limits and the choice of blocks are fixed. */
#ifndef CLIENT_INPUT_IDENTITY_H
#define CLIENT_INPUT_IDENTITY_H

#include "client/input/listing.h"
#include "client/input/piece.h"

/* `progress` may be NULL. */
coord_status identify_local_files(struct pieces *pieces, bool has_checkpoints, listing_progress *progress,
                                  void *context);

/* Only checkpoints need this: within a job, version tags tell whether an object has changed. */
coord_status identify_objects(struct pieces *pieces, const coord_source *source);

#endif
