#include "models/decoder/kernels.h"

enum { ROWS = 4 };

void TD_VARIANT(td_weigh_rows)(const int32_t *weights, const int32_t *x, size_t rows, size_t count,
                               uint64_t *out, size_t pitch) {
    for (; rows >= ROWS; rows -= ROWS, x += ROWS * count) {
        uint64_t sums[ROWS] = {0};
        for (size_t k = 0; k < count; k++)
            for (size_t r = 0; r < ROWS; r++)
                sums[r] += (uint64_t)((int64_t)weights[k] * x[r * count + k]);
        for (size_t r = 0; r < ROWS; r++, out += pitch)
            *out = sums[r];
    }
    for (; rows; rows--, x += count, out += pitch) {
        uint64_t sum = 0;
        for (size_t k = 0; k < count; k++)
            sum += (uint64_t)((int64_t)weights[k] * x[k]);
        *out = sum;
    }
}

void TD_VARIANT(td_mix_rows)(const uint64_t *factors, const uint64_t *restrict rows, size_t count,
                             size_t size, uint64_t *restrict out) {
    for (size_t k = 0; k < count; k++, rows += size)
        for (size_t c = 0, factor = factors[k]; c < size; c++)
            out[c] += factor * rows[c];
}
