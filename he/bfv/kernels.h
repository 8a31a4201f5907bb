/* The CPU's loops for BFV beside those of he/ring/ntt.h, compiled once for each instruction set.
 */
#ifndef TD_HE_BFV_KERNELS_H
#define TD_HE_BFV_KERNELS_H

#include "base/cpu.h"
#include "he/bfv/steps.h"

/* Changes of base and layers work on this many coefficients at a time. */
#define TD_BFV_STRIP 128

typedef struct {
    /* td_bfv_blend_one on n coefficients; `add` may be NULL, and either input may be `out`. */
    void (*blend)(const td_prime *prime, size_t n, uint32_t *out, const uint32_t *in,
                  uint32_t factor, const uint32_t *add);
    /* td_bfv_tensor_one. */
    void (*tensor)(const td_prime *prime, size_t n, uint32_t *a0, uint32_t *a1, uint32_t *b0,
                   const uint32_t *b1);
    /* The strip at `offset` of one item, on `targets` limbs. */
    void (*convert)(const td_bfv_convert *pass, size_t n, uint32_t targets, size_t item,
                    size_t offset);
    /* The strip at `offset` of one position's ciphertexts, for a run of filters. `sums` holds a
     * strip for each of those. The bias is left to the caller. */
    void (*mix)(const td_bfv_mix *pass, const td_prime *prime, size_t position, size_t first,
                size_t filters, size_t offset, uint64_t *sums);
} td_bfv_kernels;

TD_DECLARE_VARIANTS(const td_bfv_kernels, td_bfv_kernels);

#endif
