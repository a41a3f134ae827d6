/* What a schedule costs, by formula, and the choice of algorithm that follows from it.
 *
 * In the model each node has one link, which sends and receives at once, and which its connections share. A message
 * takes a fixed latency and then its bytes. A cost is the time of the slowest node, counted in the bytes that a link
 * carries meanwhile. It depends on nothing but the arguments and TUNING, so all ranks choose alike, in every run. */
#ifndef CLIENT_COLLECTIVE_COST_H
#define CLIENT_COLLECTIVE_COST_H

#include "client/collective/schedule.h"

/* These two are for an allreduce, a broadcast from node 0, and an allgather or reduce-scatter of equal blocks. */

/* How much of the buffer one schedule covers. */
uint64_t cost_segment(enum collective_kind kind, enum algorithm algorithm, int nodes);

/* Of a call on a whole buffer of `bytes`, among two nodes or more. */
uint64_t cost_of(enum collective_kind kind, enum algorithm algorithm, int nodes, uint64_t bytes);

/* The cheaper algorithm, for any kind of call. */
enum algorithm cost_choose(enum collective_kind kind, int nodes, size_t bytes);

#endif
