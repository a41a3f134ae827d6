#include "client/collective/tuning.h"

#include "proto/base/text.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)

const struct tuning TUNING = {
    /* Raise it with any other change to what ranks send each other: a schedule, a struct, the library's own calls. */
    .link_format = 4,

    /* Of one message, as the bytes that a link carries meanwhile: about 20 µs at 100 Gbit/s, or 80 µs at 25, as
     * with TCP in a data centre. The algorithms are chosen for such a network; see cost.h. */
    .latency = 256 * KIB,
    .halve_from = 32 * KIB,   /* below this, sending twice the bytes costs less than one more message */
    .ring_piece = 512 * KIB,  /* a message that is still in the cache when it is passed on */
    .butterfly_segment = MIB, /* what a node works on stays in the cache from level to level */
    .stage_size = MIB,        /* of a stripe over all ranks' blocks: large messages, yet within the cache */
    .burst = MIB,             /* of one system call, so that sending and receiving take turns */
    .arrival = 256 * KIB,     /* reduced at a time, while it is in the cache and more is on its way */
    .hubs_up_to = 4 * KIB, /* a hub's link carries the buffer up to three times, which must take far less than a hop */
    .direct_from = 128 * KIB,  /* of the average block: the copies that it saves then pay for a separate opening */
    .parcel_up_to = 256 * KIB, /* between two nodes: copying it in and out costs less than a message's handshake */

    .narrow_from = 16 * KIB, /* below this, half the bytes save about one message's latency even at 1 Gbit/s */
    .narrow_ring_nodes = 32, /* so many roundings can cost an eighth of a sum at worst */

    .whole_up_to = 48 * KIB,     /* of all the other ranks' inputs together: reading that much costs a step's time */
    .pair_whole_up_to = 4 * KIB, /* with two ranks a relay has no more steps than slices have */
    .relay_slice = 8 * KIB,      /* for each other rank: the copy that a relay saves then pays for its steps */
    .slice_grain = 64,           /* a cache line, so that no two slices share one */
    .stream_from = 32 * MIB,     /* of all ranks' outputs together: more than the last cache would keep */
    .overlapping_pieces = 8,     /* so the first piece, with which nothing overlaps, adds an eighth */
    .smallest_piece = 32 * KIB,  /* takes several times as long to copy as a step takes */
    .usual_box = 256 * KIB,      /* filling it takes much longer than a step, and it stays in the cache */
    .smallest_box = 16 * KIB,    /* holds several of the largest units */
    .most_boxes = 16 * MIB,      /* boxes shrink so that a node of up to 512 ranks needs no more */
    .alignment = TUNING_ALIGNMENT,
    .post_payload = TUNING_POST_PAYLOAD,
};

/* The bytes are in the host's order, as they are in collectives, so hosts of different orders differ too. */
uint64_t tuning_digest(const struct tuning *tuning)
{
    uint64_t digest = text_hash(TEXT_HASH_START, tuning, sizeof *tuning);
    return digest ? digest : 1;
}
