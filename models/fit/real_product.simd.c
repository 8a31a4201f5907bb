#include "models/fit/real_product.h"

#include "base/simd.h"

typedef double vector __attribute__((vector_size(4 * TD_LANES), aligned(8), may_alias));

enum { WORDS = TD_LANES / 2, PITCH = TD_REAL_COLUMNS / WORDS, ROWS = 4, VECTORS = 2 };

TD_SHARED void block(bool real, size_t rows, td_either_weights weights, size_t first, size_t pitch,
                     size_t depth, const vector *panel, vector *sums) {
    vector sum[ROWS][VECTORS] = {0};
    for (size_t k = 0; k < depth; k++) {
        TD_UNROLL
        for (size_t r = 0; r < rows; r++) {
            size_t at = first + r * pitch + k;
            double weight = real ? weights.reals[at] : weights.integers[at];
            TD_UNROLL
            for (size_t v = 0; v < VECTORS; v++)
                sum[r][v] += weight * panel[k * PITCH + v];
        }
    }
    TD_UNROLL
    for (size_t i = 0; i < rows * VECTORS; i++)
        sums[i / VECTORS * PITCH + i % VECTORS] += sum[i / VECTORS][i % VECTORS];
}

TD_SHARED void all_rows(bool real, td_either_weights weights, size_t first, size_t pitch,
                        size_t rows, size_t depth, const vector *panel, vector *sums) {
    size_t r = 0;
    for (; r + ROWS <= rows; r += ROWS)
        block(real, ROWS, weights, first + r * pitch, pitch, depth, panel, sums + r * PITCH);
    for (; r < rows; r++)
        block(real, 1, weights, first + r * pitch, pitch, depth, panel, sums + r * PITCH);
}

void TD_VARIANT(td_real_product)(td_either_weights weights, size_t first, size_t pitch, size_t rows,
                                 size_t depth, const double *panel, size_t columns, double *sums) {
    for (size_t at = 0; at < columns; at += (size_t)VECTORS * WORDS) {
        const vector *from = (const vector *)(panel + at);
        if (weights.reals)
            all_rows(true, weights, first, pitch, rows, depth, from, (vector *)(sums + at));
        else
            all_rows(false, weights, first, pitch, rows, depth, from, (vector *)(sums + at));
    }
}
