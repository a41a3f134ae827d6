/* The searches. Each is a coord_conductor that chooses `keep` of `columns` columns, numbered from 0, and sees nothing
 * of forced columns, workers or rows:
 *
 * - A working set, and the vote, is a list of candidates: `keep` int32_t each, with -1 in a place left empty.
 * - There is one result, of doubles: each candidate's loss, NaN if nobody scored it; then the worth of each place. */
#ifndef CLIENT_SELECT_CONDUCTORS_H
#define CLIENT_SELECT_CONDUCTORS_H

#include "client/select/options.h"

#include <coordclient.h>

/* 0 < keep < columns. The context is one block, for free(). */
coord_conductor genetic_conductor(size_t columns, size_t keep, const struct options *options);
coord_conductor greedy_conductor(size_t columns, size_t keep);

/* What a user's shared object exports as coord_select_conductor. */
typedef const coord_conductor *conductor_maker(int columns, int keep, uint64_t seed);

#endif
