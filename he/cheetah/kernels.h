/* Cheetah's loops on the CPU beside those of he/ring/ntt.h, in the same terms. */
#ifndef TD_HE_CHEETAH_KERNELS_H
#define TD_HE_CHEETAH_KERNELS_H

#include "he/ring/ntt.h"

typedef struct {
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
