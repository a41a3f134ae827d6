/* How many cores this process and its children may use. */
#ifndef CLIENT_COORDCTL_CORES_H
#define CLIENT_COORDCTL_CORES_H

#include <stdint.h>

/* The lesser of its affinity and the quota of any cgroup that it is in, rounded up. At least 1. */
uint32_t cores_usable(void);

#endif
