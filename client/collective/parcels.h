/* An all-to-all's small blocks, which ride on the opening butterfly as parcels: each goes on at every level that brings
 * it nearer to its receiver. That takes a message for each level, where sending them directly takes one for each rank.
 * It is for teams in which each node has one rank. */
#ifndef CLIENT_COLLECTIVE_PARCELS_H
#define CLIENT_COLLECTIVE_PARCELS_H

#include "client/collective/stages.h"

/* The bytes of the largest block that goes as a parcel. */
size_t parcels_largest(int nodes);

/* Sums the balances, and moves those blocks between ranks. */
coord_status parcels_trade(struct team *team, struct trade *trade);

#endif
