/* Commits on disk, for a job that has lost every worker. docs/recovery.md gives the format. */
#ifndef CLIENT_RECOVERY_CHECKPOINT_H
#define CLIENT_RECOVERY_CHECKPOINT_H

#include <coordclient.h>
#include <protobuf-c/protobuf-c.h>

enum commit_part {
    PART_STATE,
    PART_PLAN,    /* of the input; see client/reader/share.h */
    PART_CURSORS, /* of all the ranks that the plan was made for */
    COMMIT_PARTS
};

struct commit {
    uint64_t number;
    uint64_t layout; /* of the generation that the plan was made for */
    ProtobufCBinaryData parts[COMMIT_PARTS];
};

/* Makes room for exactly `size` bytes, whose content is undefined. `data` is never NULL after success. */
coord_status part_resize(ProtobufCBinaryData *part, size_t size);

struct checkpoints {
    char *directory;
    uint64_t input;     /* a digest of the job's file list; 0 if it has none */
    uint64_t content;   /* a digest of those files' bytes; 0 if unknown */
    uint64_t sample;    /* likewise, if some were only sampled or are objects; else 0 */
    uint64_t last_good; /* the newest that this worker has read or written */
};

/* Makes the directory if need be, and reads its newest whole checkpoint. COORD_END if it holds none at all. */
coord_status checkpoint_read(struct checkpoints *checkpoints, struct commit *commit);

/* Returns once the checkpoint is on disk, and those before the last good one are removed. */
coord_status checkpoint_write(struct checkpoints *checkpoints, const struct commit *commit);

#endif
