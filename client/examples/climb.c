/* A conductor for coord-select: hill climbing, which tries random swaps of one column of the best set so far.
 *
 *     cc -shared -fPIC -o climb.so climb.c $(pkg-config --cflags coordclient)
 *     coordctl run -n 4 --input t.csv --format csv --header -- coord-select --label y --keep 8 --conductor ./climb.so
 */
#include <coordclient.h>
#include <math.h>
#include <string.h>

enum {
    TRIES = 32,
    MOST_KEPT = 64
};

static int columns, keep;

/* All that another worker needs to take over. The first candidate is the best so far. */
static struct {
    uint64_t random;
    int32_t candidates[TRIES * MOST_KEPT];
} state;

static int draw(int bound)
{
    state.random = state.random * 6364136223846793005U + 1442695040888963407U;
    return (int)(state.random >> 33) % bound;
}

static const char *init(void *context)
{
    (void)context;
    if (keep > MOST_KEPT)
        return "climb.so keeps at most 64 columns";
    for (int j = 0; j < keep; j++)
        state.candidates[j] = j;
    return NULL;
}

static const char *next(void *context, uint64_t round, coord_bytes *working_set)
{
    (void)context, (void)round;
    for (int i = 1; i < TRIES; i++) {
        int32_t *set = memcpy(state.candidates + i * keep, state.candidates, keep * sizeof *set);
        int column = draw(columns), place = draw(keep);
        for (int j = 0; j < keep; j++)
            place = set[j] == column ? j : place; /* no column may be there twice */
        set[place] = column;
    }
    *working_set = (coord_bytes){state.candidates, sizeof(int32_t) * TRIES * keep};
    return NULL;
}

static const char *consume(void *context, uint64_t round, const coord_bytes *results, int ranks)
{
    (void)context, (void)round, (void)ranks;
    const double *losses = results[0].data;
    int best = 0;
    for (int i = 1; i < TRIES && !isnan(losses[0]); i++)
        best = losses[i] < losses[best] ? i : best;
    memmove(state.candidates, state.candidates + best * keep, keep * sizeof(int32_t));
    return NULL;
}

static const char *vote(void *context, coord_bytes *finalists)
{
    (void)context;
    *finalists = (coord_bytes){state.candidates, keep * sizeof(int32_t)};
    return NULL;
}

static const char *save(void *context, coord_bytes *saved)
{
    (void)context;
    *saved = (coord_bytes){&state, sizeof state};
    return NULL;
}

static const char *load(void *context, const coord_bytes *saved)
{
    (void)context;
    if (saved->size != sizeof state)
        return "the stored state is not from climb.so";
    memcpy(&state, saved->data, sizeof state);
    return NULL;
}

/* Without a stop function the search runs for --generations. */
const coord_conductor *coord_select_conductor(int column_count, int keep_count, uint64_t seed)
{
    static const coord_conductor conductor = {sizeof conductor, NULL, init, consume, next, NULL, vote, save, load};
    columns = column_count;
    keep = keep_count;
    state.random = seed;
    return &conductor;
}
