/* Vowpal Wabbit's protocol from several nodes, into the real core. */
#include "daemon/vw/vw.h"
#include "tests/fuzz/rig.h"

/* A new node's first byte stands for a plausible introduction, so that jobs form. */
static void send_fields(int fd, bool first, const uint8_t *bytes, size_t size)
{
    bool introduces = first && size;
    if (introduces)
        rig_send(fd, (uint64_t[]){bytes[0] >> 6, bytes[0] >> 3 & 7, bytes[0] & 7}, 3 * sizeof(uint64_t));
    rig_send(fd, bytes + introduces, size - introduces);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rig_run(&VW_PROTOCOL, send_fields, data, size);
    return 0;
}
