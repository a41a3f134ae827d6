#include "daemon/net/old_keys.h"

#include "proto/base/tls.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static bool has_old_key(const struct conn *conn)
{
    return conn->ssl && !tls_have_same_key(SSL_get_SSL_CTX(conn->ssl), conn->net->tls);
}

static int compare_names(const void *one, const void *other)
{
    return strcmp(one, other);
}

void old_keys_note(const struct conn *conn)
{
    const char *user = conn->caller.user;
    if (!has_old_key(conn) || tfind(user, &conn->net->old_key_users, compare_names))
        return;
    char *copy = strdup(user);
    if (copy && !tsearch(copy, &conn->net->old_key_users, compare_names))
        free(copy);
    char peer[ADDRESS_TEXT];
    log_say(LOG_NOTICE, "%s%s still uses the previous key, from %s", *user ? "user " : "an administrator", user,
            *address_format(&conn->peer, true, peer) ? peer : "this host");
}

void old_keys_forget(struct net *net)
{
    tdestroy(net->old_key_users, free);
    net->old_key_users = NULL;
}

void old_keys_report(struct net *net)
{
    old_keys_forget(net);
    for (const struct conn *conn = net->greeted; conn; conn = conn->next)
        old_keys_note(conn);
}

uint64_t old_keys_count(const struct net *net)
{
    uint64_t count = 0;
    for (const struct conn *conn = net->greeted; conn; conn = conn->next)
        count += has_old_key(conn);
    return count;
}
