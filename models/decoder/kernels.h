/* The inner loops of a decoder's products. */
#ifndef TD_MODELS_DECODER_KERNELS_H
#define TD_MODELS_DECODER_KERNELS_H

#include "base/cpu.h"
#include "base/util.h"

/* out[r * pitch] = the sum over k < count of weights[k] * x[r][k], for r < rows. */
typedef void td_weigh_rows_fn(const int32_t *weights, const int32_t *x, size_t rows, size_t count,
                              uint64_t *out, size_t pitch);
TD_DECLARE_VARIANTS(td_weigh_rows_fn, td_weigh_rows);

/* out[c] += the sum over k < count of factors[k] * rows[k][c], for c < size, mod 2^64. */
typedef void td_mix_rows_fn(const uint64_t *factors, const uint64_t *rows, size_t count,
                            size_t size, uint64_t *out);
TD_DECLARE_VARIANTS(td_mix_rows_fn, td_mix_rows);

#endif
