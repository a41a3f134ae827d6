/* Plans: which spans of the input each split reads. The same files, spans and workers give the same plan. */
#ifndef DAEMON_CORE_PLAN_PLAN_H
#define DAEMON_CORE_PLAN_PLAN_H

#include "daemon/core/job/budget.h"
#include "daemon/core/plan/files.h"

#include <stdatomic.h>

enum {
    PREFERRED_HOSTS = 10
};

/* The workers that a plan is for. */
struct roster {
    uint32_t size, tasks;
    char **hosts; /* of each rank; "" if unknown */
    bool shuffles;
    uint64_t seed;
    const atomic_bool *abandoned; /* once it is set, any plan will do; may be NULL */
};

/* Shares out `work`, spans in order, evenly and as locally as that allows. If the roster shuffles, each split gets
 * stripes from all over the work. The caller frees plan->at. Fails, with a
 * sentence in `why`, if some of it exists only on hosts that have no worker. */
bool plan_make(const struct files *files, struct spans work, const struct roster *roster, struct spans *plan, char *why,
               size_t why_size);

/* What the size of a plan, and the memory for making it, follow from. */
struct plan_extent {
    uint64_t pieces, placements, bytes; /* as in struct files */
    uint64_t splits;
    bool shuffles;
};

/* Its pieces, splits and stripes. */
uint64_t plan_items(struct plan_extent extent);

/* The memory for making a plan while two are held, and the disk for storing one. */
struct cost plan_cost(struct plan_extent extent);

/* Fills in what `status` says of a plan, with the warning in `warning`. */
void plan_assess(const struct files *files, struct spans plan, const struct roster *roster, Wire__InputStatus *status,
                 char *warning, size_t warning_size);

/* Describes up to `count` splits from `first` on, fewer if they have many files, and returns their number. `names` has
 * room for PREFERRED_HOSTS for each; strings are borrowed. */
uint32_t plan_describe(const struct files *files, struct spans plan, const struct roster *roster, uint32_t first,
                       uint32_t count, Wire__SplitStatus *splits, char **names);

/* Yields the parts into which the pieces' edges cut some spans. Start with only `files` and `spans` set. */
struct overlap {
    const struct files *files;
    struct spans spans;
    size_t index;
    const struct listed_piece *piece;
    struct span part;
};
bool overlap_next(struct overlap *overlap);

#endif
