/* Tells the operator who still uses a key other than the cluster's present one, or a user's key made from another. */
#ifndef DAEMON_NET_OLD_KEYS_H
#define DAEMON_NET_OLD_KEYS_H

#include "daemon/net/net.h"

/* If a connection that has greeted has an old key, logs its user, unless that has been done already. */
void old_keys_note(const struct conn *conn);

/* Forgets who was logged. */
void old_keys_forget(struct net *net);

/* Logs afresh who is connected with an old key. */
void old_keys_report(struct net *net);

/* How many connections have one. */
uint64_t old_keys_count(const struct net *net);

#endif
