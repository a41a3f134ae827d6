/* Every number that chooses an algorithm, the size of a chunk or the layout of shared memory.
 *
 * Ranks that differed in one would get wrong elements without an error. So a digest of them all is checked when a link
 * is made, and a new number of this kind belongs here and nowhere else. Sizes are in bytes. */
#ifndef CLIENT_COLLECTIVE_TUNING_H
#define CLIENT_COLLECTIVE_TUNING_H

#include <stdint.h>

/* These shape structs, so the compiler must know them. TUNING repeats them for the digest. */
enum {
    TUNING_ALIGNMENT = 128,  /* processors fetch cache lines in pairs */
    TUNING_POST_PAYLOAD = 16 /* what is left of a post's cache line */
};

/* Every member is made of uint64_t, so that there is no padding. */
struct tuning {
    uint64_t link_format;

    /* Between nodes. */
    uint64_t latency;
    uint64_t halve_from, ring_piece, butterfly_segment, stage_size, burst, arrival;
    uint64_t hubs_up_to, direct_from, parcel_up_to;
    uint64_t narrow_from, narrow_ring_nodes;

    /* Within a node. */
    uint64_t whole_up_to, pair_whole_up_to, relay_slice, slice_grain, stream_from;
    uint64_t overlapping_pieces, smallest_piece;
    uint64_t usual_box, smallest_box, most_boxes, alignment, post_payload;
};

extern const struct tuning TUNING __attribute__((visibility("hidden")));

/* Never 0. With the wire format, that of TUNING is a worker's link version, for link_self.version and
 * Identity.link_version. */
uint64_t tuning_digest(const struct tuning *tuning);

#endif
