/* Converts with integer arithmetic alone, so that no processor and no floating-point mode changes a bit. */
#include "client/collective/narrow.h"

#include "client/collective/tuning.h"

#include <string.h>
#include <sys/param.h>

enum {
    LANES = 8,
    BLOCK = 8192, /* bytes of float32 that are widened and added at a time, within the first cache */

    /* The bits of a float32. */
    MAGNITUDE = 0x7fffffff,
    INFINITE = 0x7f800000,
    QUIET_NAN = 0x7fc00000,
    LARGEST_BFLOAT16 = 0x7f7f0000
};

bool narrow_applies(const struct team_shape *shape, const struct collective *call, size_t bytes)
{
    if (shape->nodes == 1 || bytes < TUNING.narrow_from)
        return false;
    /* The library's own sums stay exact. So does coord_average: a model's small updates would be rounded away. */
    return !call->purpose && collective_reduces(call->kind) && call->type == COORD_FLOAT32 && call->op == COORD_SUM;
}

/* A ring rounds a partial sum at every node. In a long one the sum would outgrow what each node adds to it, as 256 + 1
 * is 256 in bfloat16. So there only the finished sums are narrowed. */
bool narrow_applies_to_step(const struct schedule *schedule, const struct step *step)
{
    bool is_long_ring = schedule->algorithm == ALGORITHM_RING && (uint64_t)schedule->nodes > TUNING.narrow_ring_nodes;
    return !(is_long_ring && step->reduce);
}

/* The nearest bfloat16, and of two the even one. What is finite stays finite. */
static inline uint16_t round_bits(uint32_t bits)
{
    int32_t magnitude = (int32_t)(bits & MAGNITUDE);
    bool is_nan = magnitude > INFINITE;
    uint32_t rounded = magnitude > LARGEST_BFLOAT16 ? bits : bits + 0x7fff + (bits >> 16 & 1);
    return (is_nan ? QUIET_NAN : rounded) >> 16;
}

/* The loops have a fixed length, so that the compiler gives them to the processor's vector unit. */
static inline void narrow_lanes(char *out, const char *in, size_t count)
{
    uint32_t wide[LANES] = {0};
    uint16_t halves[LANES];
    memcpy(wide, in, count * sizeof *wide);
    for (int i = 0; i < LANES; i++)
        halves[i] = round_bits(wide[i]);
    memcpy(out, halves, count * sizeof *halves);
}

static inline void widen_lanes(char *out, const char *in, size_t count)
{
    uint16_t halves[LANES] = {0};
    uint32_t wide[LANES];
    memcpy(halves, in, count * sizeof *halves);
    for (int i = 0; i < LANES; i++)
        wide[i] = (uint32_t)halves[i] << 16;
    memcpy(out, wide, count * sizeof *wide);
}

/* In these two, `bytes` are those of the float32 side. */
static void narrow(char *out, const char *in, size_t bytes)
{
    size_t at = 0;
    for (; bytes - at >= LANES * sizeof(float); at += LANES * sizeof(float))
        narrow_lanes(out + at / NARROW_RATIO, in + at, LANES);
    narrow_lanes(out + at / NARROW_RATIO, in + at, (bytes - at) / sizeof(float));
}

static void widen(char *out, const char *in, size_t bytes)
{
    size_t at = 0;
    for (; bytes - at >= LANES * sizeof(float); at += LANES * sizeof(float))
        widen_lanes(out + at, in + at / NARROW_RATIO, LANES);
    widen_lanes(out + at, in + at / NARROW_RATIO, (bytes - at) / sizeof(float));
}

void narrow_pack(const struct step *step, const struct narrow_buffers *buffers)
{
    const char *source = step->send_input ? buffers->input : buffers->buffer;
    narrow(buffers->outgoing, source + step->send.start, step->send.end - step->send.start);
}

/* Two nodes that trade the same extent must get the same sums. So each adds the values that it sent, not those that it
 * has. The sums are rounded because they may be final, and other nodes then get them narrowed. */
static void add_trade(const struct step *step, const struct narrow_buffers *buffers, const struct reduction *sum)
{
    _Alignas(64) char ours[BLOCK], theirs[BLOCK];
    size_t bytes = step->receive.end - step->receive.start;
    for (size_t at = 0; at < bytes; at += BLOCK) {
        size_t size = MIN(BLOCK, bytes - at);
        widen(ours, buffers->outgoing + at / NARROW_RATIO, size);
        widen(theirs, buffers->incoming + at / NARROW_RATIO, size);
        reduce(sum, ours, NULL, (const char *[]){ours, theirs}, 2, size);
        narrow(theirs, ours, size);
        widen(buffers->buffer + step->receive.start + at, theirs, size);
    }
}

static void add_arrival(const struct step *step, const struct narrow_buffers *buffers, const struct reduction *sum)
{
    _Alignas(64) char theirs[BLOCK];
    const char *ours = (step->reduce_input ? buffers->input : buffers->buffer) + step->receive.start;
    size_t bytes = step->receive.end - step->receive.start;
    for (size_t at = 0; at < bytes; at += BLOCK) {
        size_t size = MIN(BLOCK, bytes - at);
        widen(theirs, buffers->incoming + at / NARROW_RATIO, size);
        reduce(sum, buffers->buffer + step->receive.start + at, NULL, (const char *[]){ours + at, theirs}, 2, size);
    }
}

void narrow_unpack(const struct step *step, const struct narrow_buffers *buffers, const struct reduction *sum)
{
    struct extent sent = step->send, received = step->receive;
    if (!step->reduce) {
        widen(buffers->buffer + sent.start, buffers->outgoing, sent.end - sent.start);
        widen(buffers->buffer + received.start, buffers->incoming, received.end - received.start);
    } else if (sent.start == received.start && sent.end == received.end) {
        add_trade(step, buffers, sum);
    } else {
        add_arrival(step, buffers, sum);
    }
}
