/* All-to-all: one small collective, in which the ranks meet and compare their counts, and then a message for each block
 * that is not empty. */
#ifndef CLIENT_GROUP_ALL_TO_ALL_H
#define CLIENT_GROUP_ALL_TO_ALL_H

#include <coordclient.h>
#include <stdatomic.h>

struct all_to_all;

/* Checks the call and copies it. The caller frees *plan with free(). */
coord_status all_to_all_plan(const coord_group *group, const coord_call *call, struct all_to_all **plan);

/* Runs it once, in the thread that has the group's team. `awaited` is as in struct collective. */
coord_status all_to_all_run(coord_group *group, struct all_to_all *plan, const atomic_bool *awaited);

#endif
