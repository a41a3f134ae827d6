/* The daemon's decisions, apart from all I/O: requests and the time go in; replies, records and log lines come out.
 *
 * The shell owes the core one thing: nothing that the core sends may leave the process before all that the core has
 * stored by then is on disk. If storing fails, the shell discards the core and makes a new one, as in a restart.
 * No callback may call back into the core. Running out of memory ends the process; the state on disk is whole. */
#ifndef DAEMON_CORE_CORE_H
#define DAEMON_CORE_CORE_H

#include "daemon/core/job/shell.h"
#include "daemon/core/job/task.h"
#include "proto/limits.h"

struct core_client;

/* Loads what was stored; NULL if that is damaged. It puts and erases nothing, so a full disk cannot undo it. */
struct core *core_new(const struct core_settings *settings, const struct core_io *io, core_time now);

/* Frees the clients too, without treating them as disconnected. Accepts NULL. */
void core_free(struct core *core);

/* Call it once on a state that comes from a back-up, or that replaces a lost one, before any client connects. */
void core_mark_restored(struct core *core);

void core_configure(struct core *core, const struct core_settings *settings);

struct core_client *core_connect(struct core *core, enum core_protocol protocol, const struct core_caller *caller,
                                 core_sender *send, void *connection);

/* False if the connection should be closed once its replies are out. A connection on which one request has returned
 * true has been greeted. */
bool core_request(struct core *core, struct core_client *client, const Wire__Request *request, core_time now);

/* Says how many bytes the shell buffers for a client. If that is more than before and its user has no room, nothing
 * changes, the result is false, and `why` names the budget. */
bool core_buffer(struct core_client *client, size_t bytes, char why[LIMIT_MESSAGE]);

/* How much more memory its user may take. */
uint64_t core_memory_room(const struct core_client *client);

/* Frees the client; nothing more is sent to it. */
void core_disconnect(struct core *core, struct core_client *client, core_time now);

/* Requests and disconnections record facts. This draws the conclusions from them and from the deadlines that have
 * passed, and returns the next deadline. Call it after each batch of events; it is cheap when nothing is due. */
core_time core_tick(struct core *core, core_time now);

void core_totals(const struct core *core, struct core_totals *totals);

#endif
