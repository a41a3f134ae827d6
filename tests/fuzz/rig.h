/* The real connections, core and store, driven by a script of bytes, with a clock and chance that replay.
 *
 * Each step is a byte: its low three bits choose a client, and the rest an action, such as closing it, letting time
 * pass or restarting the daemon. A step that sends is followed by a length byte and that many bytes. */
#ifndef TESTS_FUZZ_RIG_H
#define TESTS_FUZZ_RIG_H

#include "daemon/net/net.h"

/* Sends a step's bytes in a form that gets past the protocol's first checks. `first` is true on a new connection. */
typedef void rig_dresser(int fd, bool first, const uint8_t *bytes, size_t size);

/* Aborts if the daemon cannot load what it stored. */
void rig_run(const struct protocol *protocol, rig_dresser *dress, const uint8_t *script, size_t size);

void rig_send(int fd, const void *bytes, size_t size);

#endif
