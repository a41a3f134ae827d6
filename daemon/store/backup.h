/* The back-up's format: a line with its version, the state file, and the SHA-256 of both. Because of that line, a
 * back-up that is merely copied to the state's place is refused, and cannot give job ids out again. */
#ifndef DAEMON_STORE_BACKUP_H
#define DAEMON_STORE_BACKUP_H

#include "daemon/store/store.h"

struct backup;

/* Starts a back-up of the state as it is now, straight after store_commit. A store has one at a time. NULL on failure,
 * with store_fault. */
struct backup *backup_start(struct store *store);

/* The next piece, which is empty after the last and valid until the next call. False on failure, with store_fault. */
bool backup_next(struct backup *backup, ProtobufCBinaryData *piece);

/* Accepts NULL. */
void backup_free(struct backup *backup);

/* Checks the back-up at `path`, and writes the state file that it holds to `state_path`. */
bool backup_unpack(const char *path, const char *state_path, char *why, size_t why_size);

#endif
