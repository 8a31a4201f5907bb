/* The inner kernel of a linear layer in doubles. Every variant adds in the same order. */
#ifndef TD_MODELS_FIT_REAL_PRODUCT_H
#define TD_MODELS_FIT_REAL_PRODUCT_H

#include "base/cpu.h"
#include "base/util.h"

#define TD_REAL_COLUMNS 16

/* One of the two is set. */
typedef struct {
    const double *reals;
    const int32_t *integers;
} td_either_weights;

/* sums[row][column] += the sum over k < depth of weights[first + row * pitch + k] *
 * panel[k][column], for row < rows and at least column < columns. Rows of `panel` and `sums` have
 * TD_REAL_COLUMNS. */
typedef void td_real_product_fn(td_either_weights weights, size_t first, size_t pitch, size_t rows,
                                size_t depth, const double *panel, size_t columns, double *sums);
TD_DECLARE_VARIANTS(td_real_product_fn, td_real_product);

#endif
