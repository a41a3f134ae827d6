/* The input is laid over a member's true greeting by exclusive or. Only an unchanged greeting may be admitted. */
#include "client/link/greeting.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct link_self acceptor = {.job = 7, .generation = 2, .rank = 0, .secret = "secret"};
    const struct link_self dialler = {.job = 7, .generation = 2, .rank = 5, .secret = "secret"};
    struct handshake handshake = {0};
    if (!greeting_write(&handshake, &dialler, &(struct link_peer){.rank = 0, .channel = 3}))
        abort();
    bool changed = false;
    for (size_t i = 0; i < size && i < GREETING_SIZE; i++) {
        handshake.greeting[i] ^= data[i];
        changed |= data[i] != 0;
    }
    int rank;
    uint64_t channel;
    bool admitted = greeting_read(&handshake, &acceptor, &rank, &channel);
    if (admitted == changed || (admitted && (rank != 5 || channel != 3)))
        abort();
    return 0;
}
