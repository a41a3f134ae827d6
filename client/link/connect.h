/* Makes a rank's links. */
#ifndef CLIENT_LINK_CONNECT_H
#define CLIENT_LINK_CONNECT_H

#include "client/link/listener.h"

#include <poll.h>

/* Makes all the links at once. Each end proves that it holds the secret without sending it; strangers are dropped and
 * delay nobody. On failure no link stays open, and the result is one of these:
 *
 *   COORD_ERR_LINK         Every peer was tried, until the deadline if need be, and those that failed are marked
 *                          `unreachable`. The message names the first, with both ends and the address.
 *   COORD_ERR_MISMATCH     A peer has another version. Trying again cannot help.
 *   COORD_ERR_SYSTEM       This process has run out of descriptors or the like; the message names it.
 *   COORD_ERR_MEMORY       The same for memory.
 *   COORD_ERR_INTERRUPTED  The alarm was raised. */
coord_status link_connect(struct link_listener *listener, const struct link_self *self, struct link_peer *peers,
                          size_t count, struct alarm *alarm, int64_t deadline);

/* A standing connector makes links one by one and without a deadline, within its owner's poll loop. It accepts any of
 * the peers that dial us, and dials each of the others once that is no longer `unwanted`. It sets a peer's `link` or
 * `unreachable` once, and the owner leaves both as they are, also after it has closed the link. The failures are those
 * above, but for COORD_ERR_LINK. */
struct connector;

/* NULL if memory ran out. */
struct connector *connector_new(struct link_listener *listener, const struct link_self *self, struct link_peer *peers,
                                size_t count);
void connector_free(struct connector *connector);

/* The most entries that connector_prepare fills in. */
size_t connector_most_polls(const struct connector *connector);

/* Dials whoever is due, lists what to poll, and brings *wake forward to when it must be called again. */
coord_status connector_prepare(struct connector *connector, struct pollfd *polls, size_t *count, int64_t *wake);

/* Takes those entries after the poll. */
coord_status connector_advance(struct connector *connector, const struct pollfd *polls);

/* Sets the last error for a peer that is `unreachable`, and returns COORD_ERR_LINK. */
coord_status connector_explain(const struct connector *connector, const struct link_peer *peer);

#endif
