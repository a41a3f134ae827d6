/* The held-out loss of a ridge-regularised linear model on some columns of one worker's rows. */
#ifndef CLIENT_SELECT_MODEL_H
#define CLIENT_SELECT_MODEL_H

#include <stddef.h>
#include <stdint.h>

enum {
    MODEL_FOLDS = 4
};

struct rows {
    size_t count;
    size_t classes; /* 0 if the label is a number */
    float *values;  /* about 0 and of about unit size, column after column */
    float *labels;  /* a class from 0, or a standardised number */
};

struct trial {
    const int32_t *columns;
    size_t width;
    size_t rows;  /* use only the first so many, at least 2 */
    size_t folds; /* hold out so many quarters of them, in turn */
};

/* The mean log loss or squared error; infinity if the fit fails. Adds to worth[j] an estimate of how much the fit would
 * suffer without column j of the trial. The same arguments give the same bits on any processor. */
double model_loss(const struct rows *rows, struct trial trial, float *worth);

/* To mean 0 and variance 1, with 0 for NaN. Returns the variance that there was. */
double model_standardise(float *values, size_t count);

#endif
