/* The NTT and products over one limb on the CPU, compiled once for each instruction set. "Reduced"
 * means below p and "lazy" below 4p. Counts are multiples of TD_HE_RUN. */
#ifndef TD_HE_RING_NTT_H
#define TD_HE_RING_NTT_H

#include "base/cpu.h"
#include "he/ring/params.h"

#define TD_HE_RUN 128
#define TD_HE_DOT_TERMS 8

typedef struct {
    uint32_t terms;
    const uint32_t *factor[TD_HE_DOT_TERMS];                 /* lazy */
    const uint32_t *b[TD_HE_DOT_TERMS], *a[TD_HE_DOT_TERMS]; /* reduced */
} td_he_dot;

typedef struct {
    /* The last `layers` layers of the NTT, on elements [offset, offset + count) held in x. They act
     * on runs of 2^layers, so for a polynomial of lower degree than that, fill x with copies of it.
     * Lazy in and out. */
    void (*forward)(const td_he_params *params, uint32_t l, uint32_t *x, size_t offset,
                    size_t count, uint32_t layers);
    /* The inverse NTT times n. Below 2p in and out. */
    void (*backward)(const td_he_params *params, uint32_t l, uint32_t *x);

    /* x *= factor; reduced. */
    void (*scale)(const td_he_params *params, uint32_t l, uint32_t *x, td_factor factor);
    /* x = x * y / 2^32; x is lazy and y reduced, as the result is. */
    void (*multiply)(const td_he_params *params, uint32_t l, uint32_t *x, const uint32_t *y);
    /* (b, a)[offset + i] += the sum of factor[i] * (b, a)[offset + i] / 2^32; reduced. */
    void (*dot)(const td_he_params *params, uint32_t l, const td_he_dot *dot, size_t offset,
                size_t count, uint32_t *b, uint32_t *a);

    /* Turns random words into candidates, and returns the first index from `start` on whose
     * candidate is rejected, or n. */
    size_t (*sift)(const td_he_params *params, uint32_t l, uint32_t *x, size_t start);
} td_ntt_kernels;

TD_DECLARE_VARIANTS(const td_ntt_kernels, td_ntt_kernels);

static inline __attribute__((unused)) const td_ntt_kernels *td_ntt(void) {
    return TD_DISPATCH(td_ntt_kernels);
}

#endif
