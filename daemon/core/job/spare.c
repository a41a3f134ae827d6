#include "daemon/core/job/spare.h"

enum {
    SPARE_CONNECTIONS = 8 /* leaves one to cancel with, while a few terminals watch the status */
};

bool spare_take(struct core_client *client)
{
    struct account *account = client->connection_charge.account;
    if (!client->is_spare && client->lists_or_cancels && account->spare_connections < SPARE_CONNECTIONS) {
        client->is_spare = true;
        account->spare_connections++;
    }
    return client->is_spare;
}

void spare_release(struct core_client *client)
{
    if (!client->is_spare)
        return;
    client->is_spare = false;
    client->connection_charge.account->spare_connections--;
    charge_clear(&client->connection_charge);
}

size_t spare_page_length(const struct core_client *client, size_t most, size_t size)
{
    const struct charge *charge = &client->buffers_charge;
    char why[LIMIT_MESSAGE];
    size_t length = most;
    /* Half of a spare reply is left for what a page holds besides its items. */
    while (*client->caller.user && length * size > SPARE_REPLY / 2 &&
           !charge_fits(charge, charge_plus(charge, length * size, 0), why))
        length /= 2;
    return length;
}
