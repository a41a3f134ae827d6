#include "daemon/core/job/postponed.h"

#include "daemon/core/job/output.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <utlist.h>

void postpone(struct postponed **list, struct core_client *client, const Wire__Request *request)
{
    struct charge charge = {.account = client->connection_charge.account};
    struct cost cost = {.memory = sizeof(struct postponed) + frame_memory(request)};
    if (refuse_if_past_budget(client, request, &charge, cost))
        return;
    struct postponed *postponed = must(malloc(sizeof *postponed));
    *postponed =
        (struct postponed){.client = client, .request = must(frame_copy(request)), .charge = charge, .list = list};
    charge_set(&postponed->charge, cost);
    DL_APPEND(*list, postponed);
    DL_APPEND2(client->postponed, postponed, prev_of_client, next_of_client);
}

void postponed_release(struct postponed **list)
{
    if (!*list)
        return;
    struct postponed **released = &(*list)->client->core->released, *postponed;
    DL_FOREACH (*list, postponed)
        postponed->list = released;
    DL_CONCAT(*released, *list);
    *list = NULL;
}

void postponed_free(struct postponed *postponed)
{
    DL_DELETE(*postponed->list, postponed);
    DL_DELETE2(postponed->client->postponed, postponed, prev_of_client, next_of_client);
    charge_clear(&postponed->charge);
    frame_free(postponed->request);
    free(postponed);
}
