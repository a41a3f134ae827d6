/* The subgroups that a rank has left most lately. A wait for it in an earlier one ends only by the timeout. */
#ifndef CLIENT_MESSAGE_DEPARTURES_H
#define CLIENT_MESSAGE_DEPARTURES_H

#include "proto/limits.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zero is none. */
struct departures {
    uint64_t groups[LIMIT_DEPARTURES];
    size_t count, next;
};

static inline bool departures_include(const struct departures *departures, uint64_t group)
{
    for (size_t i = 0; i < departures->count; i++)
        if (departures->groups[i] == group)
            return true;
    return false;
}

static inline void departures_add(struct departures *departures, uint64_t group)
{
    if (departures_include(departures, group))
        return;
    departures->groups[departures->next] = group;
    departures->next = (departures->next + 1) % LIMIT_DEPARTURES;
    departures->count += departures->count < LIMIT_DEPARTURES;
}

#endif
