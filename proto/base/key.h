/* Key files: the cluster's key, and the users' keys that are derived from it. docs/security.md gives their formats. */
#ifndef PROTO_BASE_KEY_H
#define PROTO_BASE_KEY_H

#include "proto/base/lengths.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    KEY_SIZE = 32
};

/* Wipe one with OPENSSL_cleanse when it is no longer needed. */
struct key {
    char user[LIMIT_USER + 1]; /* empty for the cluster's key */
    unsigned char bytes[KEY_SIZE];
};

/* Why `name` cannot name a user, as in "is empty"; NULL if it can. */
const char *user_name_fault(const char *name);

/* False if `cluster` is itself a user's key, or `user` is no user's name. */
bool key_derive(const struct key *cluster, const char *user, struct key *derived);

/* On failure these return false, and `why` names the file and the cause but none of the key. */
bool key_read(const char *path, struct key *key, char *why, size_t why_size);
bool key_read_cluster_key(const char *path, struct key *key, char *why, size_t why_size); /* refuses a user's */

/* These write to a file that must not exist, readable by its owner alone. */
bool key_create(const char *path, char *why, size_t why_size);
bool key_create_for_user(const char *path, const char *user, const char *cluster_path, char *why, size_t why_size);

#endif
