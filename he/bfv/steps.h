/* The arithmetic of he/bfv/ops.h on one coefficient, for the host and the device. Results are
 * reduced unless they say otherwise. */
#ifndef TD_HE_BFV_STEPS_H
#define TD_HE_BFV_STEPS_H

#include "he/bfv/ops.h"

/* In: |x| <= 2^62. */
TD_SHARED uint32_t td_bfv_residue(int64_t x, const td_prime *prime) {
    return td_mod_finish(td_mod_wide_lazy((uint64_t)x + ((uint64_t)prime->p << 33), prime),
                         prime->p);
}

/* In: x < p * 2^32. Out: x / 2^32. */
TD_SHARED uint32_t td_bfv_reduce(uint64_t x, const td_prime *prime) {
    return td_mod_fold(td_mod_montgomery_lazy(x, prime), prime->p);
}

/* x * 2^32, as td_bfv_reduce wants of one factor. */
TD_SHARED uint32_t td_bfv_raise(uint32_t x, const td_prime *prime) {
    return td_mod_mul(x, prime->word, prime->p);
}

/* In: `factor` raised, any x. */
TD_SHARED uint32_t td_bfv_blend_one(uint32_t x, uint32_t factor, uint32_t add,
                                    const td_prime *prime) {
    return td_mod_fold(td_bfv_reduce((uint64_t)x * factor, prime) + add, prime->p);
}

/* Coefficient i of a limb's automorphism; at most p. */
TD_SHARED uint32_t td_bfv_automorphism(const uint32_t *limb, uint32_t n, uint32_t galois,
                                       uint32_t i, uint32_t p) {
    uint32_t from = i * galois, x = limb[from & (n - 1)];
    return from & n ? p - x : x;
}

/* In: lazy. Out: the product's three parts over 2^32, below 2p, in a0, a1 and b0. */
TD_SHARED void td_bfv_tensor_one(uint32_t *a0, uint32_t *a1, uint32_t *b0, uint32_t b1,
                                 const td_prime *prime) {
    uint64_t x0 = td_mod_fold(*a0, 2 * prime->p), x1 = td_mod_fold(*a1, 2 * prime->p);
    uint32_t y0 = td_mod_finish(*b0, prime->p), y1 = td_mod_finish(b1, prime->p);
    *a0 = td_mod_montgomery_lazy(x0 * y0, prime);
    *a1 = td_mod_montgomery_lazy(x0 * y1 + x1 * y0, prime);
    *b0 = td_mod_montgomery_lazy(x1 * y1, prime);
}

/* ---- A flood is a signed integer of several random words, taken from the top one down. ---- */

TD_SHARED uint64_t td_bfv_flood_stream(uint32_t polynomial, uint32_t word) {
    return td_stream(TD_STREAM_FLOOD, polynomial) | (uint64_t)word << 32;
}

TD_SHARED uint32_t td_bfv_flood_step(uint32_t sum, uint32_t random, uint32_t word, uint32_t bits,
                                     const td_prime *prime) {
    return td_bfv_residue(word ? (int64_t)((uint64_t)sum << 32 | random)
                               : td_signed(random, (bits - 1) % 32 + 1),
                          prime);
}

/* ---- Changes of base, after Halevi, Polyakov and Shoup ----
 * With F the sources' product and y_i = x_i (F / f_i)^-1 mod f_i, the centred x is the sum of the
 * y_i F / f_i less v F, where v is the sum of the y_i / f_i, rounded. That sum is taken in fixed
 * point. It errs by less than 2^-23, so x is at worst that much of F outside the centred range. */

#define TD_BFV_MAX_SOURCES 32
#define TD_BFV_FRACTION_BITS 58

typedef struct {
    td_factor factor;
    uint32_t p, fraction; /* floor(2^TD_BFV_FRACTION_BITS / p) */
} td_bfv_source;

/* The raised weight of each y_i follows, padded with zeros to a multiple of 4. */
typedef struct {
    uint32_t p, inverse;
    uint32_t own, wraps; /* the raised weights of the limb's own residue, and of v */
} td_bfv_target;

TD_SHARED uint32_t td_bfv_row_words(uint32_t sources) {
    return 4 + (sources + 3) / 4 * 4;
}

TD_SHARED uint32_t td_bfv_wraps(uint64_t fractions) {
    return (uint32_t)((fractions + (UINT64_C(1) << (TD_BFV_FRACTION_BITS - 1))) >>
                      TD_BFV_FRACTION_BITS);
}

#endif
