/* A worker's result is floats: its number of rows, the loss with no columns, and for each candidate the loss (NaN if it
 * was not scored) and the worth of each place. The conductor here merges those for the user's. */
#include "client/select/search.h"

#include "client/select/util.h"

#include <dlfcn.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_GENERATIONS = 100,
    DEFAULT_ROWS = 4000,   /* enough to rank candidates; the finalists get all */
    RAREST_ROWS = 40,      /* by default there are more rows if the rarest class would have fewer than this */
    ENOUGH_HELD_OUT = 2000 /* over all workers; a smaller table is cross-validated */
};

struct search {
    coord_group *group;
    const struct table *table;
    const struct options *options;
    size_t rank, columns, keep; /* without the forced columns */
    coord_conductor inner;
    coord_bytes finalists; /* no data until the search has voted */
    size_t count;          /* of the candidates last merged, */
    double baseline, *losses;
    void *given; /* to the library, by the last call */
};

static void *give(struct search *search, void *data, size_t size, coord_bytes *bytes)
{
    free(search->given);
    *bytes = (coord_bytes){search->given = data, size};
    return data;
}

/* A place for each column, so at least one even if all are forced. */
static size_t places(const struct search *search)
{
    return search->keep ? search->keep : 1;
}

static size_t stride(const struct search *search)
{
    return 1 + places(search);
}

/* Lists the candidate's columns, then the forced ones, and where[j], the place of each. Returns their number. */
static size_t unpack(const struct search *search, const coord_bytes *sets, size_t i, int32_t *columns, size_t *where)
{
    size_t width = 0, size = places(search);
    for (size_t j = 0; j < size + search->table->forced; j++) {
        if (j < size)
            memcpy(&columns[width], (const char *)sets->data + (i * size + j) * sizeof *columns, sizeof *columns);
        else
            columns[width] = (int32_t)(search->columns + j - size);
        where[width] = j;
        width += columns[width] != -1;
    }
    return width;
}

/* Why a conductor's candidates will not do, or NULL. */
static const char *check(const struct search *search, const coord_bytes *sets)
{
    size_t bytes = places(search) * sizeof(int32_t), where[LIMIT_KEEP + 1], count = sets->size / bytes;
    int32_t columns[LIMIT_KEEP + 1];
    if (!sets->data || !count || count > LIMIT_CANDIDATES || sets->size % bytes)
        complain("the conductor gave %zu bytes, not 1 to %d candidates of %zu", sets->size, LIMIT_CANDIDATES, bytes);
    for (size_t i = 0; i < count && !*complaint; i++)
        for (size_t j = unpack(search, sets, i, columns, where) - search->table->forced; j--;) {
            bool repeated = false;
            for (size_t k = 0; k < j; k++)
                repeated |= columns[k] == columns[j];
            if (repeated || (size_t)columns[j] >= search->columns)
                complain("the conductor named column %d%s; there are 0 to %zu", columns[j],
                         repeated ? " twice in a candidate" : "", search->columns - 1);
        }
    if (*complaint)
        coord_abort_job(search->group, complaint);
    return *complaint ? complaint : NULL;
}

static struct trial plan_trial(const struct search *search)
{
    const struct table *table = search->table;
    size_t rare = table->rows.classes ? RAREST_ROWS * table->total / table->rarest : 0;
    size_t rows = search->options->rows ? search->options->rows : rare > DEFAULT_ROWS ? rare : DEFAULT_ROWS;
    size_t all = rows < table->total / table->holders ? rows * table->holders : table->total;
    size_t folds = ((size_t)ENOUGH_HELD_OUT * MODEL_FOLDS + all - 1) / all;
    return (struct trial){.rows = search->finalists.data || rows > table->rows.count ? table->rows.count : rows,
                          .folds = search->finalists.data || folds > MODEL_FOLDS ? MODEL_FOLDS : folds};
}

/* Fits the inputs of `width` columns. A column's worth is that of all its inputs. */
static double fit_columns(const struct table *table, struct trial trial, const int32_t *columns, size_t width,
                          float *worth)
{
    int32_t *inputs = allocate(width, MOST_INPUTS * sizeof *inputs);
    float *input_worth = allocate(width, MOST_INPUTS * sizeof *input_worth);
    trial.columns = inputs;
    trial.width = 0;
    for (size_t j = 0; j < width; j++)
        for (size_t k = 0; k < table->columns[columns[j]].inputs; k++)
            inputs[trial.width++] = (int32_t)(table->columns[columns[j]].first_input + k);
    double loss = model_loss(&table->rows, trial, input_worth);
    for (size_t j = 0, input = 0; j < width; j++)
        for (size_t k = 0; k < table->columns[columns[j]].inputs; k++)
            worth[j] += input_worth[input++];
    free(inputs);
    free(input_worth);
    return loss;
}

static const char *work(void *context, uint64_t round, const coord_bytes *sets, coord_bytes *result)
{
    struct search *search = context;
    const struct table *table = search->table;
    if (check(search, sets))
        return complaint;
    size_t count = sets->size / (places(search) * sizeof(int32_t)), size = 2 + count * stride(search);
    float *out = give(search, allocate(size, sizeof *out), size * sizeof *out, result);
    struct trial trial = plan_trial(search);
    out[0] = (float)table->rows.count;
    out[1] = trial.rows ? (float)(model_loss(&table->rows, trial, NULL) * table->variance) : NAN;
    /* The workers take turns, so that whatever the rate, each candidate has at least one. */
    double scorers = search->finalists.data ? INFINITY : fmax(1, search->options->sample * (double)table->holders);
    out += 2;
    for (size_t i = 0; i < count; i++, out += stride(search)) {
        out[0] = NAN;
        if (!trial.rows || (double)((i + round + search->rank) % table->holders) >= scorers - 1e-9)
            continue;
        int32_t columns[LIMIT_KEEP + 1];
        size_t where[LIMIT_KEEP + 1];
        float worth[LIMIT_KEEP + 1] = {0};
        size_t width = unpack(search, sets, i, columns, where);
        out[0] = (float)(fit_columns(table, trial, columns, width, worth) * table->variance);
        for (size_t j = 0; j < width - table->forced; j++)
            out[1 + where[j]] = worth[j];
    }
    return NULL;
}

/* The mean of the workers' floats at `index`, weighted by rows, over those whose loss at `gate` is a number. */
static double mean(const coord_bytes *results, int ranks, size_t gate, size_t index)
{
    double sum = 0, rows = 0;
    for (const coord_bytes *result = results; result < results + ranks; result++) {
        float values[3];
        const size_t indexes[] = {0, gate, index};
        if (!result->data || result->size < (index + 1) * sizeof(float))
            continue;
        for (size_t i = 0; i < LENGTH(values); i++)
            memcpy(&values[i], (const char *)result->data + indexes[i] * sizeof(float), sizeof(float));
        if (!isnan(values[1])) {
            rows += values[0];
            sum += (double)values[0] * values[2];
        }
    }
    return rows ? sum / rows : NAN;
}

/* Returns the best candidate. */
static size_t merge(struct search *search, const coord_bytes *results, int ranks)
{
    size_t best = 0, width = search->keep;
    search->count = 0;
    for (int r = 0; r < ranks; r++)
        if (results[r].data && results[r].size > 2 * sizeof(float))
            search->count = (results[r].size / sizeof(float) - 2) / stride(search);
    free(search->losses);
    search->losses = allocate(search->count + 1, (1 + width) * sizeof(double));
    double *worth = search->losses + search->count;
    search->baseline = mean(results, ranks, 1, 1) * search->table->unit;
    for (size_t i = 0, at = 2; i < search->count; i++, at += stride(search)) {
        search->losses[i] = mean(results, ranks, at, at) * search->table->unit;
        for (size_t j = 0; j < width; j++)
            worth[i * width + j] = mean(results, ranks, at, at + 1 + j);
        best = isnan(search->losses[best]) || search->losses[i] < search->losses[best] ? i : best;
    }
    return best;
}

static double score(const struct search *search, size_t i)
{
    return search->baseline > 0 ? 1 - search->losses[i] / search->baseline : 0;
}

/* ---- The search: these pass each call on ---- */

static const char *init(void *context)
{
    const coord_conductor *inner = &((struct search *)context)->inner;
    return inner->init ? inner->init(inner->context) : NULL;
}

static const char *consume(void *context, uint64_t round, const coord_bytes *results, int ranks)
{
    struct search *search = context;
    size_t best = merge(search, results, ranks);
    if (!search->options->quiet)
        say("generation %ju: best loss %.6g, score %.4f", (uintmax_t)round, search->losses[best], score(search, best));
    coord_bytes merged = {search->losses, search->count * (1 + search->keep) * sizeof(double)};
    return search->inner.consume(search->inner.context, round, &merged, 1);
}

static const char *next(void *context, uint64_t round, coord_bytes *sets)
{
    const coord_conductor *inner = &((struct search *)context)->inner;
    const char *fault = inner->next(inner->context, round, sets);
    return fault ? fault : check(context, sets);
}

static int stop(void *context)
{
    const coord_conductor *inner = &((struct search *)context)->inner;
    return inner->stop && inner->stop(inner->context);
}

static const char *vote(void *context, coord_bytes *sets)
{
    const coord_conductor *inner = &((struct search *)context)->inner;
    const char *fault = inner->vote(inner->context, sets);
    return fault ? fault : check(context, sets);
}

static const char *save(void *context, coord_bytes *state)
{
    const coord_conductor *inner = &((struct search *)context)->inner;
    return inner->save ? inner->save(inner->context, state) : NULL;
}

static const char *load(void *context, const coord_bytes *state)
{
    const coord_conductor *inner = &((struct search *)context)->inner;
    return inner->load ? inner->load(inner->context, state) : NULL;
}

/* ---- The final ---- */

static const char *next_finalists(void *context, uint64_t round, coord_bytes *sets)
{
    (void)round;
    *sets = ((struct search *)context)->finalists;
    return NULL;
}

static const char *consume_finalists(void *context, uint64_t round, const coord_bytes *results, int ranks)
{
    (void)round;
    struct search *search = context;
    const struct table *table = search->table;
    size_t best = merge(search, results, ranks), where[LIMIT_KEEP + 1];
    int32_t columns[LIMIT_KEEP + 1];
    size_t width = unpack(search, &search->finalists, best, columns, where);
    if (width < search->keep + table->forced)
        say("the search ended with %zu of the %zu columns", width, search->keep + table->forced);
    json_t *names = json_array(), *numbers = json_array(), *categorical = json_array();
    for (size_t after = 0, n = 0; n < width; n++) { /* in the table's order */
        size_t first = SIZE_MAX;
        for (size_t j = 0; j < width; j++)
            if (table->columns[columns[j]].place >= after &&
                (first == SIZE_MAX || table->columns[columns[j]].place < table->columns[first].place))
                first = columns[j];
        const struct usable_column *column = &table->columns[first];
        after = column->place + 1;
        json_array_append_new(names, json_string(column->name));
        json_array_append_new(numbers, json_integer((json_int_t)after));
        if (column->categorical)
            json_array_append_new(categorical, json_string(column->name));
    }
    json_t *report = json_pack(
        "{so so so ss ss sI sI sf sf sf sI}", "columns", names, "column_numbers", numbers, "categorical", categorical,
        "label", table->label, "model", table->rows.classes ? "logistic" : "least-squares", "classes",
        (json_int_t)table->rows.classes, "rows", (json_int_t)table->total, "score", score(search, best), "loss",
        search->losses[best], "baseline_loss", search->baseline, "seed", (json_int_t)search->options->seed);
    char *text = report ? json_dumps(report, JSON_REAL_PRECISION(6)) : NULL;
    json_decref(report);
    give(search, text, 0, &(coord_bytes){0});
    return text ? NULL : "no finalist has a finite loss";
}

static const char *vote_winner(void *context, coord_bytes *answer)
{
    const char *text = ((struct search *)context)->given;
    *answer = (coord_bytes){text, strlen(text)};
    return NULL;
}

/* ---- Running ---- */

coord_status search_find_conductor(const char *name, conductor_maker **maker)
{
    *maker = NULL;
    if (!strcmp(name, "genetic") || !strcmp(name, "greedy"))
        return COORD_OK;
    if (!strchr(name, '/'))
        return complain("--conductor must be genetic, greedy or a path with a slash, such as ./mine.so; not '%s'",
                        name);
    void *library = dlopen(name, RTLD_NOW);
    if (!library || !(*maker = (conductor_maker *)dlsym(library, "coord_select_conductor")))
        return complain("--conductor: %s", dlerror());
    return COORD_OK;
}

static coord_status find_finalists(coord_group *group, struct search *search, conductor_maker *maker, void **sets,
                                   size_t *size)
{
    const struct options *options = search->options;
    if (!search->keep || search->keep == search->columns) { /* there is no choice */
        int32_t *all = *sets = allocate(1, *size = places(search) * sizeof *all);
        for (size_t j = 0; j < places(search); j++)
            all[j] = search->keep ? (int32_t)j : -1;
        return COORD_OK;
    }
    bool greedy = !strcmp(options->conductor, "greedy");
    if (maker) {
        const coord_conductor *made = maker((int)search->columns, (int)search->keep, options->seed);
        if (!made || made->struct_size < offsetof(coord_conductor, load) + sizeof made->load || !made->consume ||
            !made->next || !made->vote)
            return complain("--conductor: %s gave no conductor with struct_size, consume, next and vote",
                            options->conductor);
        memcpy(&search->inner, made, made->struct_size < sizeof *made ? made->struct_size : sizeof *made);
    } else {
        search->inner = greedy ? greedy_conductor(search->columns, search->keep)
                               : genetic_conductor(search->columns, search->keep, options);
    }
    coord_conductor outer = {sizeof outer, search, init, consume, next, stop, vote, save, load};
    /* The greedy search ends by itself, after a number of rounds that depends on the table. */
    uint64_t most = greedy ? INT32_MAX : (uint64_t)fmax(DEFAULT_GENERATIONS, (double)search->columns / 4);
    most = options->generations ? options->generations : most;
    coord_rounds_options rounds = {sizeof rounds,         &outer, work, search, "search", most, options->quorum,
                                   options->round_timeout};
    coord_status status = coord_rounds(group, &rounds, sets, size);
    if (!maker)
        free(search->inner.context);
    return status;
}

coord_status search_run(coord_group *group, const struct table *table, const struct options *options,
                        conductor_maker *maker, char **report)
{
    struct search search = {group, table, options, coord_rank(group), .columns = table->width - table->forced};
    search.keep = (options->keep < table->width ? options->keep : table->width) - table->forced;
    void *sets = NULL, *answer = NULL;
    size_t size = 0;
    coord_status status = find_finalists(group, &search, maker, &sets, &size);
    if (!status) {
        search.finalists = (coord_bytes){sets, size};
        coord_conductor final = {sizeof final, &search, .consume = consume_finalists, .next = next_finalists,
                                 .vote = vote_winner};
        coord_rounds_options rounds = {sizeof rounds, &final, work, &search, "finalists", .max_rounds = 1};
        status = coord_rounds(group, &rounds, &answer, &size);
    }
    if (status == COORD_ERR_LIMIT)
        complain("%s; lower --keep, --population or the number of workers", coord_last_error());
    *report = answer;
    free(sets);
    free(search.losses);
    free(search.given);
    return status;
}
