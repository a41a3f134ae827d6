/* How much memory the machine and this process's control groups have, in bytes. */
#ifndef PROTO_BASE_MEMORY_H
#define PROTO_BASE_MEMORY_H

#include <stdint.h>

/* The most that the process could ever hold, without swap. Its own limits (ulimit -d and -v) count too. */
int64_t memory_capacity(void);

/* What is free now, with swap. Cached files count as free, since the kernel drops them. */
int64_t memory_room(void);

#endif
