/* Settings that come from an option or else a variable. An empty value counts as unset. */
#ifndef CLIENT_WORKER_ENVIRONMENT_H
#define CLIENT_WORKER_ENVIRONMENT_H

#include <coordclient.h>

const char *environment_text(const char *variable, const char *fallback);

/* A rank, for which `unset` is -1, or a size, for which it is 0. `option` wins unless it is `unset`. */
coord_status environment_count(int option, int unset, const char *variable, int *count);

#endif
