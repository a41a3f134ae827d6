/* The bfloat16 wire format: float32 sums that cross TCP links in half the bytes.
 *
 * A node narrows what it sends, and adds what arrives to its own float32 values. Whatever two nodes must both end up
 * with, the sender rounds in its own buffer too, so all ranks get the same bits. */
#ifndef CLIENT_COLLECTIVE_NARROW_H
#define CLIENT_COLLECTIVE_NARROW_H

#include "client/collective/reduce.h"
#include "client/collective/schedule.h"

enum {
    NARROW_RATIO = 2 /* a float32's bytes over a bfloat16's */
};

/* Whether a call with a buffer of `bytes` travels in bfloat16, in a team that has chosen that format. */
bool narrow_applies(const struct team_shape *shape, const struct collective *call, size_t bytes);

/* Whether this step of such a call does. */
bool narrow_applies_to_step(const struct schedule *schedule, const struct step *step);

/* The memory of one step. The two messages have room for their extents over NARROW_RATIO. */
struct narrow_buffers {
    const char *input;
    char *buffer;
    char *outgoing, *incoming;
};

/* The step's work before its messages are traded, and after. */
void narrow_pack(const struct step *step, const struct narrow_buffers *buffers);
void narrow_unpack(const struct step *step, const struct narrow_buffers *buffers, const struct reduction *sum);

#endif
