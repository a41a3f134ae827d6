/* A worker's settings, from its options, then our variables, then those of its launcher, then the defaults. */
#ifndef CLIENT_WORKER_OPTIONS_H
#define CLIENT_WORKER_OPTIONS_H

#include "client/link/link.h"
#include "proto/coord.pb-c.h"
#include "proto/limits.h"

#include <coordclient.h>

struct settings {
    const char *address, *key_file; /* borrowed: valid only during coord_join */
    uint64_t job_id;                /* 0 if the job is named */
    char job_name[LIMIT_NAME + 1];
    int rank, size;   /* -1 and 0 if unset */
    uint32_t attempt; /* as in Wire__Identity */
    int interrupt_fd;
    bool tcp_only;
    bool narrows; /* the wire format is bfloat16 */
    int64_t join_timeout_ms, timeout_ms;
    char host[LIMIT_HOST + 1];
    char advertise[LINK_ADDRESS]; /* empty if unset */
    char launcher[108];           /* the abstract socket of `coordctl run`; empty if unset */
    uint16_t low_port, high_port;
    const coord_source *source; /* borrowed for good; may be NULL */
    Wire__JobSpec *spec; /* NULL without job options; the caller frees it with frame_free, also after a failure */
};

coord_status settings_read(const coord_options *options, struct settings *settings);

/* Only the transport, host, advertised address and ports. `settings` starts as zeros. */
coord_status settings_network(const coord_options *options, struct settings *settings);

/* That one setting. `option` is in seconds, or 0 if unset. */
coord_status settings_join_timeout(double option, int64_t *ms);

#endif
