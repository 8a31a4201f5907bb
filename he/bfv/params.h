/* Levelled BFV: polynomials mod X^n + 1, ciphertexts mod Q, a product of 30-bit primes (limbs), and
 * n slots mod a prime t. Key switching works mod QP, with P the special limbs' product. The limbs
 * do not depend on which t is in use, so one set of keys serves all the plaintext moduli. */
#ifndef TD_HE_BFV_PARAMS_H
#define TD_HE_BFV_PARAMS_H

#include "he/ring/params.h"

#define TD_BFV_MIN_LOG_N 12
#define TD_BFV_MAX_LOG_N 15
#define TD_BFV_MAX_LIMBS 29  /* data and special, at the largest n */
#define TD_BFV_MAX_PRIMES 61 /* with the auxiliary ones of a multiplication */
#define TD_BFV_MAX_DIGIT_LIMBS 3
#define TD_BFV_MIN_PLAIN_BITS 20
#define TD_BFV_MAX_PLAIN_BITS 60
#define TD_BFV_MAX_PLAINS 32

/* All that the parties must agree on: the primes follow from it. */
typedef struct {
    uint32_t log_n;
    uint32_t limbs;         /* of Q */
    uint32_t special_limbs; /* 0 to digit_limbs; each one less adds 30 bits to a switch's noise */
    uint32_t digit_limbs;   /* a switch's time and its key's size go with limbs / digit_limbs */
    uint32_t plain_bits;    /* 2^(plain_bits - 1) < t < 2^plain_bits */
    uint32_t plains;        /* how many plaintext moduli */
} td_bfv_spec;

typedef struct td_bfv_plain td_bfv_plain;

typedef struct {
    td_bfv_spec spec;
    uint32_t n;
    uint64_t t[TD_BFV_MAX_PLAINS]; /* the largest that fit, in falling order */
    uint32_t primes;               /* special, then data, then auxiliary */
    td_he_params *rings;           /* one for each prime, which is its limb 0 */
    td_bfv_plain *plains;
} td_bfv_params;

/* The most limbs, data and special together, that give 128-bit security: 3, 7, 14 or 29. */
uint32_t td_bfv_secure_limbs(uint32_t log_n);

/* Refuses what is out of range or insecure, quickly. */
TD_RESULT td_bfv_spec_check(const td_bfv_spec *spec);
/* Fills t[0 .. plains), and makes no tables. Fails if there are too few primes of that width. */
TD_RESULT td_bfv_plain_moduli(const td_bfv_spec *spec, uint64_t *t);

TD_RESULT td_bfv_params_new(const td_bfv_spec *spec, td_bfv_params **params);
void td_bfv_params_free(td_bfv_params *params);
TD_DEFINE_DROP(td_bfv_params)

/* The limbs that a product of two ciphertexts of `limbs` limbs needs beside those. */
uint32_t td_bfv_auxiliary_limbs(const td_bfv_spec *spec, uint32_t limbs);

TD_SHARED const td_prime *td_bfv_prime(const td_bfv_params *params, uint32_t index) {
    return &params->rings[index].c.limbs[0].prime;
}

/* The product mod m of primes [first, first + count), leaving out prime `except`. */
#define TD_BFV_NO_PRIME UINT32_MAX
uint64_t td_bfv_product_mod(const td_bfv_params *params, uint32_t first, uint32_t count,
                            uint32_t except, uint64_t m);

/* A key switch's digit is the sum of its limbs' residues, each times the product of its other
 * limbs' primes. This is that weight of data limb `limb`, mod prime `prime`. */
uint32_t td_bfv_digit_weight(const td_bfv_params *params, uint32_t limb, uint32_t prime);

/* A bound from below on log2 of a product of that many data or special primes. */
TD_SHARED uint32_t td_bfv_modulus_bits(uint32_t limbs) {
    return limbs ? limbs * TD_PRIME_BITS - 1 : 0;
}

/* A flood is uniform over 2^bits integers around zero, which is at most Q / 2t; 0 if none fits. */
TD_SHARED uint32_t td_bfv_flood_bits(const td_bfv_spec *spec, uint32_t limbs) {
    return TD_MAX(td_bfv_modulus_bits(limbs), spec->plain_bits + 1) - spec->plain_bits - 1;
}

TD_SHARED uint32_t td_bfv_digits(const td_bfv_spec *spec, uint32_t limbs) {
    return (uint32_t)td_ceil_div(limbs, spec->digit_limbs);
}

/* One ciphertext: on a device; on the wire; and on the wire with a seed for its second part. Every
 * size is a multiple of 8, and ciphertexts on the wire simply follow each other. */
TD_SHARED size_t td_bfv_held_bytes(const td_bfv_spec *spec, uint32_t parts, uint32_t limbs) {
    return (size_t)parts * limbs * sizeof(uint32_t) << spec->log_n;
}

TD_SHARED size_t td_bfv_wire_bytes(const td_bfv_spec *spec, uint32_t parts, uint32_t limbs) {
    return ((size_t)parts * limbs * TD_PRIME_BITS << spec->log_n) / 8;
}

TD_SHARED size_t td_bfv_seeded_bytes(const td_bfv_spec *spec, uint32_t limbs) {
    return 32 + td_bfv_wire_bytes(spec, 1, limbs);
}

#endif
