#include "client/session/lookup.h"

#include "client/base/background.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct lookup {
    atomic_int holders; /* its starter and, until it has ended, its thread; the last one frees it */
    struct address found[ADDRESS_CHOICES];
    int count;
    char address[];
};

void lookup_release(struct lookup *lookup)
{
    if (lookup && atomic_fetch_sub(&lookup->holders, 1) == 1)
        free(lookup);
}

static void *run(void *argument)
{
    struct lookup *lookup = argument;
    char why[LIMIT_MESSAGE];
    lookup->count = address_resolve(lookup->address, lookup->found, why, sizeof why);
    lookup_release(lookup);
    return NULL;
}

struct lookup *lookup_start(const char *address)
{
    size_t size = strlen(address) + 1;
    struct lookup *lookup = malloc(sizeof *lookup + size);
    if (!lookup)
        return NULL;
    atomic_init(&lookup->holders, 2);
    memcpy(lookup->address, address, size);
    pthread_t thread;
    if (thread_start(&thread, run, lookup)) {
        free(lookup);
        return NULL;
    }
    pthread_detach(thread);
    return lookup;
}

bool lookup_take(struct lookup *lookup, struct address found[ADDRESS_CHOICES], int *count)
{
    if (atomic_load(&lookup->holders) > 1)
        return false;
    if (lookup->count > 0) {
        memcpy(found, lookup->found, (size_t)lookup->count * sizeof *found);
        *count = lookup->count;
    }
    return true;
}
