/* The cost model without its formulas: it walks the real steps of every node, and times each message. */
#ifndef TESTS_WALK_H
#define TESTS_WALK_H

#include "client/collective/cost.h"

/* What cost_of gives, with any `latency`. Times are counted in the bytes that a link carries meanwhile. */
double walk_cost(enum collective_kind kind, enum algorithm algorithm, int nodes, size_t bytes, double latency);

#endif
