/* Frames from several clients, into the real core. */
#include "daemon/net/frames.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "tests/fuzz/rig.h"

#include <stdlib.h>

static void send_frame(int fd, bool first, const uint8_t *bytes, size_t size)
{
    if (first) {
        Wire__Hello hello = WIRE__HELLO__INIT;
        hello.version = PROTOCOL_VERSION;
        Wire__Request request = WIRE__REQUEST__INIT;
        request.body_case = WIRE__REQUEST__BODY_HELLO;
        request.hello = &hello;
        size_t length = 0;
        uint8_t *frame = frame_pack(&request, &length);
        rig_send(fd, frame, length);
        free(frame);
    }
    rig_send(fd, (uint8_t[FRAME_HEADER]){0, 0, 0, size}, FRAME_HEADER);
    rig_send(fd, bytes, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rig_run(&FRAMES_PROTOCOL, send_frame, data, size);
    return 0;
}
