/* Both models are fitted by L-BFGS that starts from the inverse of the columns' Gram matrix. That solves least squares
 * in one step, and spares logistic regression the many steps that correlated columns would cost. */
#include "client/select/model.h"

#include "client/select/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LANES = 8,
    DEPTH = 4, /* independent sums, enough to hide the latency of an addition */
    TILE = LANES * DEPTH,
    MEMORY = 6,      /* steps that L-BFGS remembers */
    MOST_PASSES = 40 /* bounds the time for classes that can be separated, where the loss falls for ever */
};

#define TOLERANCE 1e-3 /* a fit ends when the next step promises less than this share of the loss */

/* Sums run lane by lane in a fixed order, so the wider instructions change the speed only. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WIDE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE
#endif
#define INLINE static inline __attribute__((always_inline))
#define EACH(d) _Pragma("GCC unroll 4") for (size_t d = 0; (d) < DEPTH; (d)++)

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t masks __attribute__((vector_size(sizeof(lanes))));

/* One column of TILE rows. */
typedef union tile {
    lanes part[DEPTH];
    float row[TILE];
} tile;

/* For each TILE rows: the columns, a column of ones and the labels. Rows that only fill up the last are all zeros. */
struct block {
    tile *tiles;
    size_t count, rows;
};

struct fit {
    size_t width; /* with the column of ones */
    size_t classes, outputs, size;
    double ridge;
    double *factor; /* Cholesky's, of the Gram matrix and the ridge */
    float *weights; /* those being tried, output after output */
    lanes *sums;
    tile *errors; /* for each class */
};

static void append(struct block *block, const struct rows *rows, struct trial trial, size_t from, size_t to)
{
    while (from < to) {
        size_t offset = block->rows % TILE, run = to - from < TILE - offset ? to - from : TILE - offset;
        tile *tiles = block->tiles + block->rows / TILE * (trial.width + 2);
        for (size_t j = 0; j < trial.width; j++)
            memcpy(tiles[j].row + offset, rows->values + trial.columns[j] * rows->count + from, run * sizeof(float));
        for (size_t i = 0; i < run; i++)
            tiles[trial.width].row[offset + i] = 1;
        memcpy(tiles[trial.width + 1].row + offset, rows->labels + from, run * sizeof(float));
        block->rows += run;
        from += run;
    }
    block->count = (block->rows + TILE - 1) / TILE;
}

INLINE void add_products(lanes *restrict sums, const tile *a, const tile *columns, size_t width)
{
    const lanes a0 = a->part[0], a1 = a->part[1], a2 = a->part[2], a3 = a->part[3];
    for (size_t j = 0; j < width; j++) {
        const lanes *b = columns[j].part;
        sums[j] += (a0 * b[0] + a1 * b[1]) + (a2 * b[2] + a3 * b[3]);
    }
}

INLINE double total(const lanes *sum)
{
    double result = 0;
    for (int i = 0; i < LANES; i++)
        result += (*sum)[i];
    return result;
}

INLINE void raise_to(lanes *value, const lanes *least)
{
    masks lower = *value < *least;
    *value = (lanes)(((masks)*least & lower) | ((masks)*value & ~lower));
}

/* For x <= 0, to six digits. Tiny results are rounded up, since subnormal numbers are slow. */
INLINE void exponentiate(lanes *x)
{
    raise_to(x, &(lanes){-40, -40, -40, -40, -40, -40, -40, -40});
    masks twos = __builtin_convertvector(*x * (float)M_LOG2E - 0.5f, masks);
    lanes r = *x - __builtin_convertvector(twos, lanes) * (float)M_LN2;
    *x = (1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120)))))) * (lanes)((twos + 127) << 23);
}

/* For x >= 1, to six digits. */
INLINE void take_logarithm(lanes *x)
{
    masks twos = ((masks)*x - 0x3f3504f3) >> 23; /* leaves a factor between the roots of 1/2 and 2 */
    lanes rest = (lanes)((masks)*x - (twos << 23)), s = (rest - 1) / (rest + 1), q = s * s;
    *x = __builtin_convertvector(twos, lanes) * (float)M_LN2 + s * (2 + q * (2.f / 3 + q * (0.4f + q * (2.f / 7))));
}

/* Turns part `d` of the model's outputs into the derivatives of the loss by them, and adds up the loss. */
INLINE void add_loss(const struct fit *fit, size_t d, const lanes *present, const lanes *labels, lanes *loss)
{
    tile *out = fit->errors;
    if (!fit->classes) {
        out->part[d] -= *labels;
        *loss += out->part[d] * out->part[d] * 0.5f;
        return;
    }
    if (fit->outputs == 1)
        out[1].part[d] = (lanes){0};
    lanes top = out->part[d], sum = {0}, right = {0};
    for (size_t c = 1; c < fit->classes; c++)
        raise_to(&top, &out[c].part[d]);
    for (size_t c = 0; c < fit->classes; c++) {
        out[c].part[d] -= top;
        right += (lanes)((masks)out[c].part[d] & (*labels == (float)c));
        exponentiate(&out[c].part[d]);
        sum += out[c].part[d];
    }
    lanes scale = 1 / sum;
    for (size_t c = 0; c < fit->outputs; c++)
        out[c].part[d] = out[c].part[d] * scale + __builtin_convertvector(*labels == (float)c, lanes);
    take_logarithm(&sum);
    *loss += (sum - right) * *present;
}

/* The summed loss; with `gradient`, the penalty too. */
WIDE static double pass(struct fit *fit, const struct block *block, const double *weights, double *gradient)
{
    size_t width = fit->width;
    double loss = 0;
    for (size_t i = 0; i < fit->size; i++) {
        fit->weights[i] = (float)weights[i];
        fit->sums[i] = (lanes){0};
    }
    for (const tile *x = block->tiles, *end = x + block->count * (width + 1); x < end; x += width + 1) {
        for (size_t c = 0; c < fit->outputs; c++) {
            lanes sum[DEPTH] = {0};
            for (size_t j = 0; j < width; j++)
                EACH(d) sum[d] += x[j].part[d] * fit->weights[c * width + j];
            EACH(d) fit->errors[c].part[d] = sum[d];
        }
        lanes losses = {0};
        EACH(d) add_loss(fit, d, &x[width - 1].part[d], &x[width].part[d], &losses);
        loss += total(&losses);
        for (size_t c = 0; gradient && c < fit->outputs; c++)
            add_products(fit->sums + c * width, &fit->errors[c], x, width);
    }
    for (size_t i = 0; gradient && i < fit->size; i++) {
        gradient[i] = total(&fit->sums[i]) + fit->ridge * weights[i];
        loss += fit->ridge * weights[i] * weights[i] / 2;
    }
    return loss;
}

INLINE double dot(const double *a, const double *b, size_t size)
{
    double sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

INLINE void add_multiple(double *to, double factor, const double *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        to[i] += factor * from[i];
}

WIDE static void factorise(struct fit *fit, const struct block *block)
{
    size_t width = fit->width;
    memset(fit->sums, 0, width * width * sizeof *fit->sums);
    for (const tile *x = block->tiles, *end = x + block->count * (width + 1); x < end; x += width + 1)
        for (size_t i = 0; i < width; i++)
            add_products(fit->sums + i * width, &x[i], x, i + 1);
    for (size_t i = 0; i < width; i++)
        for (size_t j = 0; j <= i; j++) {
            double *row = fit->factor + i * width, *above = fit->factor + j * width;
            double rest = total(&fit->sums[i * width + j]) - dot(row, above, j);
            row[j] = i == j ? sqrt(fmax(rest, 0) + fit->ridge) : rest / above[j];
        }
}

/* Multiplies `count` vectors by the inverse of the Gram matrix. */
static void solve(const struct fit *fit, double *vectors, size_t count)
{
    size_t width = fit->width;
    for (double *v = vectors; v < vectors + count * width; v += width) {
        for (size_t i = 0; i < width; i++)
            v[i] = (v[i] - dot(fit->factor + i * width, v, i)) / fit->factor[i * width + i];
        for (size_t i = width; i--;) {
            v[i] /= fit->factor[i * width + i];
            add_multiple(v, -v[i], fit->factor + i * width, i);
        }
    }
}

struct history {
    double *steps, *changes; /* of the weights and of the gradient: rings of MEMORY vectors */
    double curvature[MEMORY], scale;
    size_t count;
};

/* Turns a gradient into the opposite of the next step. */
static void aim(const struct fit *fit, const struct history *history, double *vector)
{
    size_t size = fit->size, oldest = history->count > MEMORY ? history->count - MEMORY : 0;
    double shares[MEMORY];
    for (size_t n = history->count; n-- > oldest;) {
        size_t i = n % MEMORY;
        shares[i] = dot(history->steps + i * size, vector, size) / history->curvature[i];
        add_multiple(vector, -shares[i], history->changes + i * size, size);
    }
    solve(fit, vector, fit->outputs);
    add_multiple(vector, history->scale - 1, vector, size);
    for (size_t n = oldest; n < history->count; n++) {
        size_t i = n % MEMORY;
        double share = dot(history->changes + i * size, vector, size) / history->curvature[i];
        add_multiple(vector, shares[i] - share, history->steps + i * size, size);
    }
}

/* Overwrites `change`. */
static void remember(const struct fit *fit, struct history *history, const double *step, double *change)
{
    size_t size = fit->size, i = history->count % MEMORY;
    double curvature = dot(step, change, size);
    if (!(curvature > 0))
        return;
    memcpy(history->steps + i * size, step, size * sizeof *step);
    const double *kept = memcpy(history->changes + i * size, change, size * sizeof *step);
    solve(fit, change, fit->outputs);
    history->scale = curvature / dot(kept, change, size);
    history->curvature[i] = curvature;
    history->count++;
}

static void minimise(struct fit *fit, const struct block *block, double *weights)
{
    size_t size = fit->size, bytes = size * sizeof *weights;
    double *gradient = allocate(4 + 2 * MEMORY, bytes), *step = gradient + size, *tried = step + size;
    double *change = tried + size;
    /* The first scale is the inverse of the loss's curvature at weights of zero. */
    struct history history = {change + size, change + size + MEMORY * size,
                              .scale = fit->classes == 2 ? 4 : fmax(1, (double)fit->classes)};
    memset(weights, 0, bytes);
    double loss = pass(fit, block, weights, gradient), length = 1;
    for (int passes = 1; passes < MOST_PASSES; passes++) {
        aim(fit, &history, memcpy(step, gradient, bytes));
        add_multiple(step, -length - 1, step, size);
        add_multiple(memcpy(tried, weights, bytes), 1, step, size);
        double promise = -dot(step, gradient, size);
        if (!(promise > TOLERANCE * loss)) {
            memcpy(weights, tried, bytes);
            break;
        }
        double reached = pass(fit, block, tried, change);
        length = reached < loss ? 1 : length / 3;
        if (length < 1)
            continue;
        loss = reached;
        memcpy(weights, tried, bytes);
        add_multiple(change, -1, gradient, size);
        add_multiple(gradient, 1, change, size);
        remember(fit, &history, step, change);
    }
    free(gradient);
}

/* Wald's statistic: a weight's square over its variance. */
static void add_worth(const struct fit *fit, const double *weights, float *worth)
{
    double *unit = allocate(fit->width, sizeof *unit);
    for (size_t j = 0; j + 1 < fit->width; j++) {
        memset(unit, 0, fit->width * sizeof *unit);
        unit[j] = 1;
        solve(fit, unit, 1);
        for (size_t i = j; i < fit->size; i += fit->width)
            worth[j] += (float)(weights[i] * weights[i] / unit[j]);
    }
    free(unit);
}

double model_loss(const struct rows *rows, struct trial trial, float *worth)
{
    size_t width = trial.width + 1, outputs = rows->classes > 2 ? rows->classes : 1, held_rows = 0;
    /* The ridge is a standard normal prior on each weight, and grows with the rounding errors of long sums. */
    struct fit fit = {width, rows->classes, outputs, width * outputs, .ridge = 1 + 1e-5 * (double)trial.rows};
    fit.factor = allocate(width * width, sizeof *fit.factor);
    fit.weights = allocate(fit.size, sizeof *fit.weights);
    fit.sums = allocate(width * (width > outputs ? width : outputs), sizeof *fit.sums);
    fit.errors = allocate(outputs + 1, sizeof *fit.errors);
    double *weights = allocate(fit.size, sizeof *weights), loss = 0;
    for (size_t fold = 0; fold < trial.folds; fold++) {
        size_t from = trial.rows * fold / MODEL_FOLDS, to = trial.rows * (fold + 1) / MODEL_FOLDS;
        struct block train = {.tiles = allocate((trial.rows / TILE + 2) * (width + 1), sizeof(tile))};
        append(&train, rows, trial, 0, from);
        append(&train, rows, trial, to, trial.rows);
        struct block held = {.tiles = train.tiles + train.count * (width + 1)};
        append(&held, rows, trial, from, to);
        factorise(&fit, &train);
        minimise(&fit, &train, weights);
        add_worth(&fit, weights, worth);
        loss += pass(&fit, &held, weights, NULL);
        held_rows += held.rows;
        free(train.tiles);
    }
    free(fit.factor);
    free(fit.weights);
    free(fit.sums);
    free(fit.errors);
    free(weights);
    loss *= (rows->classes ? 1 : 2) / (double)held_rows;
    return isnan(loss) ? INFINITY : loss;
}

double model_standardise(float *values, size_t count)
{
    double sum = 0, squares = 0, present = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i])) {
            sum += values[i];
            present++;
        }
    double mean = present ? sum / present : 0;
    for (size_t i = 0; i < count; i++)
        squares += isnan(values[i]) ? 0 : (values[i] - mean) * (values[i] - mean);
    double variance = present ? squares / present : 0, scale = variance > 0 ? 1 / sqrt(variance) : 0;
    for (size_t i = 0; i < count; i++)
        values[i] = isnan(values[i]) ? 0 : (float)((values[i] - mean) * scale);
    return variance;
}
