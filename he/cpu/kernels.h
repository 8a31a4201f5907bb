/* The CPU back end's loops over one limb, compiled once for each instruction set. "Reduced" means
 * below p and "lazy" below 4p. Counts are multiples of TD_HE_RUN. */
#ifndef TD_HE_CPU_KERNELS_H
#define TD_HE_CPU_KERNELS_H

#include "base/cpu.h"
#include "he/params.h"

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

    /* With h = 2^level: even, odd = even + X^h odd, even - X^h odd. Reduced. */
    void (*split)(const td_he_params *params, uint32_t l, uint32_t level, uint32_t *even,
                  uint32_t *odd);
    /* out = automorphism(x), plus `add` unless that is NULL. Reduced. */
    void (*permute)(const td_he_params *params, uint32_t l, uint32_t level, uint32_t *out,
                    const uint32_t *x, const uint32_t *add);
    /* td_he_decompose on a whole polynomial. */
    void (*decompose)(const td_he_params *params, uint32_t *x);
    /* One digit of a decomposed polynomial, on limb l; lazy. */
    void (*extend)(const td_he_params *params, uint32_t l, uint32_t digit, uint32_t *out,
                   const uint32_t *digits);

    /* Turns random words into candidates, and returns the first index from `start` on whose
     * candidate is rejected, or n. */
    size_t (*sift)(const td_he_params *params, uint32_t l, uint32_t *x, size_t start);
    /* td_he_conceal on `count` values, any number of them. */
    void (*conceal)(const td_he_params *params, uint32_t l, uint32_t *x, const uint64_t *messages,
                    const int32_t *errors, size_t count);
    /* td_he_rounded_residue_lazy on a whole `a`. */
    void (*residues)(const td_he_params *params, uint32_t l, uint32_t *x, const uint64_t *high,
                     const uint32_t *low);
    /* Rounds a whole `a`, given as n * a on every limb. */
    void (*round)(const td_he_params *params, const uint32_t *a, uint64_t *high, uint32_t *low);
} td_he_kernels;

TD_DECLARE_VARIANTS(const td_he_kernels, td_he_kernels);

#endif
