/* The rounds: a search, and then one in which all workers score its finalists on all their rows. */
#ifndef CLIENT_SELECT_SEARCH_H
#define CLIENT_SELECT_SEARCH_H

#include "client/select/conductors.h"
#include "client/select/table.h"

/* Checks --conductor and loads it. *maker is NULL for one that is built in. */
coord_status search_find_conductor(const char *name, conductor_maker **maker);

/* Called by all ranks. Gives the result as JSON, for free(). After a recovery it goes on from the stored round. */
coord_status search_run(coord_group *group, const struct table *table, const struct options *options,
                        conductor_maker *maker, char **report);

#endif
