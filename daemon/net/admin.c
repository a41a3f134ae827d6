#include "daemon/net/admin.h"

#include "proto/base/text.h"
#include "proto/codes.h"

#include <inttypes.h>
#include <string.h>

static void refuse(struct conn *conn, uint64_t id, enum code code, const char *message)
{
    char printable[LIMIT_MESSAGE];
    conn_refuse(conn, id, code, text_printable(printable, sizeof printable, message, strlen(message)));
}

static void reload(struct conn *conn, uint64_t id)
{
    const struct admin *admin = conn->net->admin;
    char message[LIMIT_MESSAGE] = "", printable[LIMIT_MESSAGE];
    if (!admin->reload(admin->context, message)) {
        refuse(conn, id, CODE_REFUSED, message);
        return;
    }
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = id;
    reply.body_case = WIRE__REPLY__BODY_RELOADED;
    reply.reloaded = text_printable(printable, sizeof printable, message, strlen(message));
    conn->protocol->reply(conn, &reply);
}

static void ask_for_piece(struct conn *conn, const Wire__Request *request)
{
    struct admin *admin = conn->net->admin;
    if (admin->reader && admin->reader != conn) {
        refuse(conn, request->id, CODE_REFUSED, "another back-up is being made; try again when that has ended");
    } else if (admin->request || request->backup->offset != admin->sent) {
        admin_forget(conn);
        refuse(conn, request->id, CODE_DAEMON, "the back-up was cut off, as by a restart of the daemon; try again");
    } else {
        admin->reader = conn;
        admin->request = request->id;
        conn->is_reading_backup = true;
    }
}

bool admin_request(struct conn *conn, const Wire__Request *request)
{
    bool is_backup = request->body_case == WIRE__REQUEST__BODY_BACKUP;
    if (!conn->greeted || !request->id || (!is_backup && request->body_case != WIRE__REQUEST__BODY_RELOAD))
        return false;
    if (!conn->caller.is_admin)
        refuse(conn, request->id, CODE_ACCESS,
               is_backup ? "only an administrator can make a back-up"
                         : "only an administrator can reload the settings");
    else if (is_backup)
        ask_for_piece(conn, request);
    else
        reload(conn, request->id);
    return true;
}

void admin_send_backup(struct admin *admin)
{
    if (!admin->request)
        return;
    struct conn *conn = admin->reader;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = admin->request;
    reply.body_case = WIRE__REPLY__BODY_BACKUP;
    admin->request = 0;
    if (!admin->backup)
        admin->backup = backup_start(admin->store);
    if (!admin->backup || !backup_next(admin->backup, &reply.backup)) {
        char why[LIMIT_MESSAGE] = "";
        text_append(why, sizeof why, "the daemon cannot make a back-up: %s", store_fault(admin->store));
        refuse(conn, reply.id, CODE_DAEMON, why);
        admin_forget(conn);
        return;
    }
    conn->protocol->reply(conn, &reply);
    admin->sent += reply.backup.len;
    if (reply.backup.len)
        return;
    log_say(LOG_INFO, "sent a back-up of %" PRIu64 " bytes", admin->sent);
    admin_forget(conn);
}

void admin_forget(struct conn *conn)
{
    struct admin *admin = conn->net->admin;
    if (!conn->is_reading_backup)
        return;
    conn->is_reading_backup = false;
    backup_free(admin->backup);
    admin->backup = NULL;
    admin->reader = NULL;
    admin->sent = admin->request = 0;
}
