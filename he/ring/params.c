#include "he/ring/params.h"

#include <math.h>

#include "he/ring/primes.h"

/* q has at least this many bits beyond the ring's: room for the weights, the flood and 40 bits of
 * statistical security over a whole job. he/cheetah/noise.c does the sum. */
enum { HEADROOM_BITS = 110 };

/* The largest 30-bit primes that are 1 mod 2n. */
static void choose_primes(td_he_constants *c) {
    uint64_t p = (1u << TD_PRIME_BITS) + 1;
    for (int l = 0; l < TD_HE_LIMBS; l++) {
        p = td_ntt_prime_below(p, c->n);
        c->limbs[l].prime = td_prime_of((uint32_t)p);
    }
}

static void derive_limb(td_he_constants *c, uint32_t l) {
    td_he_limb *limb = &c->limbs[l];
    uint32_t p = limb->prime.p;
    uint64_t others = 1, special = 1;
    for (uint32_t k = 0; k < TD_HE_LIMBS; k++) {
        uint32_t other = c->limbs[k].prime.p;
        limb->residue_of[k] = td_factor_of(other, p);
        limb->inverse_of[k] = td_factor_of(td_invert_mod(other, p), p);
        others = k == l ? others : td_multiply_mod(others, other, p);
        special = k < c->data_limbs ? special : td_multiply_mod(special, other, p);
    }
    limb->n_inverse = td_factor_of(td_invert_mod(c->n, p), p);
    limb->t_inverse = td_factor_of(td_invert_mod(td_power_mod(2, c->ring_bits, p), p), p);
    limb->crt = td_factor_of(td_invert_mod(td_multiply_mod(others, c->n, p), p), p);
    for (uint32_t i = 0; i <= TD_HE_MAX_LOG_PACK; i++)
        limb->lift[i] = td_factor_of(td_multiply_mod(special, UINT64_C(1) << (32 - i), p), p);
    uint64_t remainder = 1;
    for (int word = 5; word >= 0; word--) {
        limb->fraction[word] = (uint32_t)((remainder << 32) / p);
        remainder = (remainder << 32) % p;
    }
}

td_status td_he_params_new(uint32_t log_n, uint32_t ring_bits, td_he_params **params) {
    TD_REQUIRE(ring_bits >= 32 && ring_bits <= 64, TD_EINVAL,
               "a ring of %u bits is outside 32 to 64", ring_bits);
    TD_REQUIRE(TD_HE_LIMBS * TD_PRIME_BITS <= td_secure_modulus_bits(log_n), TD_EINVAL,
               "a modulus of %d bits at degree 2^%u is not known to give 128-bit security",
               TD_HE_LIMBS * TD_PRIME_BITS, log_n);
    TD_AUTO(td_he_params_drop) td_he_params *made = NULL;
    TD_ALLOC(made, 1);
    td_he_constants *c = &made->c;
    c->log_n = log_n;
    c->n = 1u << log_n;
    c->ring_bits = ring_bits;
    c->data_limbs = (uint32_t)td_ceil_div(ring_bits + HEADROOM_BITS, TD_PRIME_BITS);
    c->digit_limbs = TD_HE_LIMBS - c->data_limbs;
    c->digits = (uint32_t)td_ceil_div(c->data_limbs, c->digit_limbs);
    choose_primes(c);

    TD_ALLOC_SECRET(made->tables, (size_t)(TD_HE_LIMBS * 4 + log_n) * c->n); /* for its alignment */
    c->q_low = 1;
    for (uint32_t l = 0; l < TD_HE_LIMBS; l++) {
        derive_limb(c, l);
        c->q_low *= l < c->data_limbs ? c->limbs[l].prime.p : 1;
        td_fill_roots(made, l, made->tables + (size_t)l * 4 * c->n);
    }
    uint32_t *sources = made->tables + (size_t)TD_HE_LIMBS * 4 * c->n;
    for (uint32_t i = 0; i < log_n << log_n; i++)
        sources[i] = td_he_automorphism_source(log_n, i >> log_n, i & (c->n - 1));
    made->automorphisms = sources;
    *params = TD_TAKE(made);
    return TD_OK;
}

void td_he_params_free(td_he_params *params) {
    if (params)
        td_secret_free(params->tables);
    free(params);
}

double td_he_modulus_bits(const td_he_constants *c, uint32_t first, uint32_t count) {
    double bits = 0;
    for (uint32_t l = first; l < first + count; l++)
        bits += log2(c->limbs[l].prime.p);
    return bits;
}
