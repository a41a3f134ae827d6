/* The daemon's settings: defaults, then the configuration file, then flags. docs/operating.md lists them. */
#ifndef DAEMON_BASE_CONFIG_H
#define DAEMON_BASE_CONFIG_H

#include "proto/limits.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum listener_kind {
    LISTEN_TCP,
    LISTEN_VW,
    LISTEN_HTTP,
    LISTEN_SOCKET, /* last, so that a daemon whose socket exists has all its listeners */
    LISTENERS
};

enum {
    CONFIG_NETWORKS = 64,         /* each is tried on every connection */
    CONFIG_USERS_SIZE = 64 << 10, /* thousands of names; past that it is time to change the cluster's key */
};

enum {
    LEAST_MEMORY_BUDGET = 64 << 20 /* twice what an idle daemon counts for itself */
};

struct networks {
    int count;
    struct {
        uint32_t address, mask; /* IPv4, in network order */
    } list[CONFIG_NETWORKS];
};

struct config {
    struct {
        char listen[LISTENERS][PATH_MAX]; /* empty when off */
        char state_dir[PATH_MAX];
        char key_file[PATH_MAX];
        bool trust_network, local_users;
    } fixed; /* until the next start */
    int64_t heartbeat_ms, unresponsive_ms, dead_ms, vw_join_ms;
    uint32_t max_open_jobs, max_ended_jobs;
    uint64_t memory_budget, disk_budget; /* bytes; 0 for auto */
    uint32_t user_share;                 /* percent */
    struct networks vw_allow;
    char previous_key_file[PATH_MAX];
    char revoked_users[CONFIG_USERS_SIZE]; /* each with a space before and after it */
    bool http_shows_users_jobs;
    char warnings[LIMIT_MESSAGE]; /* about these settings, for whoever asked for a reload */
};

/* What the command line said. Any pointer may be NULL. */
struct flags {
    const char *config, *state_dir, *key_file;
    const char *listen[LISTENERS];
    bool ephemeral;
};

/* The setting that names a listener's address. */
const char *config_listener_name(enum listener_kind kind);

void config_defaults(struct config *config);

/* Logs a warning, and adds it to `warnings`. */
void config_warn(struct config *config, const char *warning);

bool config_has_same_fixed(const struct config *config, const struct config *running);

/* Gives `config` the settings of `running` that only a restart changes. Warns of those that differed. */
void config_keep_fixed(struct config *config, const struct config *running);

/* These return false with file, line and cause in `why`. */
bool config_read(struct config *config, FILE *file, const char *name, char *why, size_t why_size);
bool config_load(struct config *config, const struct flags *flags, char *why, size_t why_size);

#endif
