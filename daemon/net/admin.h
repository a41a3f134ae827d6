/* Requests about the daemon itself, which the core never sees: back-up and reload. */
#ifndef DAEMON_NET_ADMIN_H
#define DAEMON_NET_ADMIN_H

#include "daemon/net/net.h"
#include "daemon/store/backup.h"

struct admin {
    struct store *store;
    /* Applies the settings. `message` gets why it could not, or else a warning or nothing. */
    bool (*reload)(void *context, char message[LIMIT_MESSAGE]);
    void *context;
    /* The rest is private. */
    struct conn *reader;   /* of the one back-up that may be under way */
    struct backup *backup; /* NULL until its first piece */
    uint64_t sent;
    uint64_t request; /* that waits for admin_send_backup; 0 if none */
};

/* False if the request is of another kind. */
bool admin_request(struct conn *conn, const Wire__Request *request);

/* Sends the piece of a back-up that has been asked for, if any. Call it straight after store_commit. */
void admin_send_backup(struct admin *admin);

void admin_forget(struct conn *conn);

#endif
