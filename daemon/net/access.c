#include "daemon/net/access.h"

#include "proto/base/key.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

enum {
    ACCOUNT_SIZE = 16 << 10 /* holds all the fields of any real account */
};

static bool is_in_our_group(int fd, const struct ucred *peer)
{
    if (peer->gid == getegid())
        return true;
    static gid_t groups[NGROUPS_MAX];
    socklen_t size = sizeof groups;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (groups[i] == getegid())
            return true;
    return false;
}

/* The account's name, so that its owner is the same user here and with a key; its number if it has no usable name. */
static bool name_account(uid_t uid, char user[LIMIT_USER + 1])
{
    char fields[ACCOUNT_SIZE];
    struct passwd account, *found = NULL;
    int error = getpwuid_r(uid, &account, fields, sizeof fields, &found);
    if (found && !user_name_fault(found->pw_name))
        snprintf(user, LIMIT_USER + 1, "%s", found->pw_name);
    else
        snprintf(user, LIMIT_USER + 1, "%u", uid);
    return !error || error == ENOENT;
}

static enum code check_local_peer(struct conn *conn, const char **why)
{
    struct ucred peer;
    *why = "the daemon cannot look up the account of a local client";
    if (getsockopt(conn->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
        return CODE_DAEMON;
    bool can_read_our_key = peer.uid == 0 || peer.uid == geteuid();
    if (!can_read_our_key && conn->net->config->fixed.local_users)
        return name_account(peer.uid, conn->caller.user) ? 0 : CODE_DAEMON;
    /* The socket's mode says the same, but we cannot always set it on a socket that systemd made. */
    conn->caller.is_admin = can_read_our_key || !conn->net->tls || is_in_our_group(conn->fd, &peer);
    *why = "the daemon has a key, so its socket is open only to its own group, or with a user's key in COORD_KEY_FILE";
    return conn->caller.is_admin ? 0 : CODE_ACCESS;
}

enum code access_check(struct conn *conn, const uint8_t header[FRAME_HEADER], const char **why)
{
    if (conn->ssl) { /* the handshake has set the caller's name */
        conn->caller.is_admin = !*conn->caller.user;
        return 0;
    }
    if (!conn->net->tls && header[0] == SSL3_RT_HANDSHAKE && header[1] == SSL3_VERSION_MAJOR) {
        *why = "the client has a key but the daemon has none; set key_file there, or unset COORD_KEY_FILE";
        return CODE_ACCESS;
    }
    if (conn->peer.storage.ss_family == AF_UNIX)
        return check_local_peer(conn, why);
    conn->caller.is_admin = !conn->net->tls;
    *why = "the daemon requires a key; set COORD_KEY_FILE to your own, or to a copy of the cluster's key";
    return conn->caller.is_admin ? 0 : CODE_ACCESS;
}
