/* BFV parameters: polynomials mod X^n + 1, plaintexts mod t = 2^ring_bits, and ciphertexts mod
 * q, the product of the data limbs' primes. Packing works mod qP, with P the special limbs'.
 *
 * In the NTT domain, element i of a limb is the value at psi^(2 * bit_reverse(i) + 1). The inverse
 * transform leaves out the factor 1/n: the constants below hold it. */
#ifndef TD_HE_RING_PARAMS_H
#define TD_HE_RING_PARAMS_H

#include "base/memory.h"
#include "he/ring/modular.h"

#define TD_HE_LOG_N 13
#define TD_HE_LIMBS 7         /* data and special */
#define TD_HE_MAX_DIGITS 6    /* of a key switch */
#define TD_HE_DECRYPT_LIMBS 3 /* hold the integer product of a rounded `a` and the secret */
#define TD_HE_MAX_LOG_PACK 8
#define TD_HE_A_EXTRA_BITS 11 /* a result's precision beyond the ring's */
#define TD_HE_B_EXTRA_BITS 3

typedef struct {
    td_prime prime;
    td_factor n_inverse;
    td_factor t_inverse;
    td_factor lift[TD_HE_MAX_LOG_PACK + 1]; /* P * 2^32 / 2^i */
    td_factor crt;                          /* 1 / (n * qP / p) */
    td_factor inverse_of[TD_HE_LIMBS];      /* 1 / (each other prime) */
    td_factor residue_of[TD_HE_LIMBS];      /* each other prime */
    uint32_t fraction[6];                   /* floor(2^192 / p), low word first */
} td_he_limb;

/* Plain data, so that a copy can live on a device. */
typedef struct {
    uint32_t log_n, n, ring_bits;
    uint32_t data_limbs;
    uint32_t digit_limbs, digits; /* a digit has as many limbs as P: 1 or 2 */
    uint64_t q_low;               /* q mod 2^64 */
    td_he_limb limbs[TD_HE_LIMBS];
} td_he_constants;

/* The roots for one direction of one limb's NTT: the layer with m blocks uses entries m to 2m - 1.
 */
typedef struct {
    const uint32_t *w, *quotient;
} td_roots;

typedef struct {
    td_he_constants c;
    td_roots forward[TD_HE_LIMBS], backward[TD_HE_LIMBS];
    const uint32_t *automorphisms; /* td_he_automorphism_source, as [level][i] */
    uint32_t *tables;
} td_he_params;

/* Refuses a ring outside 32 to 64 bits, and a modulus too large for 128-bit security at this n. */
TD_RESULT td_he_params_new(uint32_t log_n, uint32_t ring_bits, td_he_params **params);
void td_he_params_free(td_he_params *params);
TD_DEFINE_DROP(td_he_params)

/* The automorphism X -> X^(1 + n / 2^level) fixes the multiples of 2^(level+1) among the exponents
 * and negates the other multiples of 2^level. In the NTT domain its element i is the argument's
 * element at this index, which lies in the same aligned run of 2^(level+1). */
TD_SHARED uint32_t td_he_automorphism_source(uint32_t log_n, uint32_t level, uint32_t i) {
    uint32_t exponent = 2 * td_bit_reverse(i, log_n) + 1;
    exponent += exponent << (log_n - level);
    return td_bit_reverse(exponent >> 1 & ((1u << log_n) - 1), log_n);
}

/* log2 of the product of limbs [first, first + count). */
double td_he_modulus_bits(const td_he_constants *c, uint32_t first, uint32_t count);

#endif
