/* Greedy forward selection: each step tries every other column with those chosen so far, and keeps the best. */
#include "client/select/conductors.h"
#include "client/select/util.h"

#include <math.h>
#include <string.h>

enum {
    BATCH = 256 /* columns tried in one round, so that a wide table stays within the limits of rounds */
};

struct greedy {
    size_t columns, keep;
    struct {
        double best_loss;
        int32_t best, from; /* the step's best column so far, or -1; the first column of this round */
        uint32_t count;
        int32_t chosen[LIMIT_KEEP];
    } state;
    int32_t sets[];
};

/* Writes this round's candidates, and returns their number and the column that the next round starts from. */
static size_t list_candidates(struct greedy *search, int32_t *end)
{
    size_t count = 0, chosen = search->state.count;
    for (*end = search->state.from; (size_t)*end < search->columns; ++*end) {
        bool taken = false;
        for (size_t j = 0; j < chosen; j++)
            taken |= search->state.chosen[j] == *end;
        if (taken)
            continue;
        if (count == BATCH)
            break;
        int32_t *set = search->sets + count++ * search->keep;
        for (size_t j = 0; j < search->keep; j++)
            set[j] = j < chosen ? search->state.chosen[j] : j == chosen ? *end : -1;
    }
    return count;
}

static const char *next(void *context, uint64_t round, coord_bytes *working_set)
{
    (void)round;
    struct greedy *search = context;
    int32_t end;
    *working_set = (coord_bytes){search->sets, list_candidates(search, &end) * search->keep * sizeof(int32_t)};
    return NULL;
}

static const char *consume(void *context, uint64_t round, const coord_bytes *results, int ranks)
{
    (void)round, (void)ranks;
    struct greedy *search = context;
    const double *losses = results->data;
    int32_t end;
    size_t count = list_candidates(search, &end);
    for (size_t i = 0; i < count; i++)
        if (!isnan(losses[i]) && (search->state.best < 0 || losses[i] < search->state.best_loss)) {
            search->state.best = search->sets[i * search->keep + search->state.count];
            search->state.best_loss = losses[i];
        }
    search->state.from = (size_t)end < search->columns ? end : 0;
    if (!search->state.from && search->state.best >= 0) {
        search->state.chosen[search->state.count++] = search->state.best;
        search->state.best = -1;
    }
    return NULL;
}

static int stop(void *context)
{
    const struct greedy *search = context;
    return search->state.count == search->keep;
}

static const char *vote(void *context, coord_bytes *answer)
{
    struct greedy *search = context;
    for (size_t j = 0; j < search->keep; j++)
        search->sets[j] = j < search->state.count ? search->state.chosen[j] : -1;
    *answer = (coord_bytes){search->sets, search->keep * sizeof(int32_t)};
    return NULL;
}

static const char *save(void *context, coord_bytes *state)
{
    struct greedy *search = context;
    *state = (coord_bytes){&search->state, sizeof search->state};
    return NULL;
}

static const char *load(void *context, const coord_bytes *state)
{
    struct greedy *search = context;
    if (state->size != sizeof search->state)
        return "the stored search was started with other options";
    memcpy(&search->state, state->data, state->size);
    return NULL;
}

coord_conductor greedy_conductor(size_t columns, size_t keep)
{
    struct greedy *search = allocate(1, sizeof *search + BATCH * keep * sizeof(int32_t));
    search->columns = columns;
    search->keep = keep;
    search->state.best = -1;
    return (coord_conductor){sizeof(coord_conductor), search, NULL, consume, next, stop, vote, save, load};
}
