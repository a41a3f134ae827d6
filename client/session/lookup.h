/* Looks an address up on a thread of its own, for which nobody ever has to wait. */
#ifndef CLIENT_SESSION_LOOKUP_H
#define CLIENT_SESSION_LOOKUP_H

#include "proto/base/address.h"

struct lookup;

/* NULL if there is no memory or no thread for it. */
struct lookup *lookup_start(const char *address);

/* False while it is under way. If it has found nothing, `found` and `count` stay as they are. */
bool lookup_take(struct lookup *lookup, struct address found[ADDRESS_CHOICES], int *count);

/* May be called while it is under way. Accepts NULL. */
void lookup_release(struct lookup *lookup);

#endif
