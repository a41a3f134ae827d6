/* The variables that `coordctl run` gives its workers: our own, and those that a script written for torchrun reads. */
#ifndef CLIENT_COORDCTL_VARIABLES_H
#define CLIENT_COORDCTL_VARIABLES_H

#include "proto/base/address.h"
#include "proto/coord.pb-c.h"

#include <coordclient.h>
#include <stdint.h>

/* The ranks that one launcher runs, and their place in the job. */
struct part {
    uint32_t first_rank, count;
    uint32_t index, parts;             /* its place among the job's launchers, and their number */
    char master_address[ADDRESS_TEXT]; /* where rank 0 may listen, as PyTorch's does */
    uint32_t master_port;
    uint32_t takeovers; /* how many launchers have run it before */
};

enum {
    VARIABLES_MOST = 24,
    VARIABLE_TEXT = 32 + ADDRESS_TEXT, /* a name, and the longest value */
};

struct variables {
    char *list[VARIABLES_MOST + 1]; /* "NAME=value", ending in NULL */
    char text[VARIABLES_MOST][VARIABLE_TEXT];
    size_t count;
};

/* What is the same for all of a launcher's workers. */
struct surroundings {
    char *const *command;
    uint64_t job;
    const Wire__JobSpec *spec;
    const char *launcher_name;
    struct part part;
    uint32_t cores; /* that they share */
};

/* `restarts` is how many processes the rank has had before this one. */
void variables_make(struct variables *variables, const struct surroundings *surroundings, uint32_t rank,
                    uint32_t restarts);

/* Finds a TCP port that is free on all of this host's addresses, and keeps it so until the caller closes *fd. */
coord_status variables_reserve_port(uint32_t *port, int *fd);

#endif
