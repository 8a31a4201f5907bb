#include "he/params.h"

#include <math.h>

#include "he/coefficient.h"

/* q has at least this many bits beyond the ring's: room for the weights, the flood and 40 bits of
 * statistical security over a whole job. he/noise.c does the sum. */
enum { HEADROOM_BITS = 110 };

/* The Homomorphic Encryption Standard's largest modulus for a ternary secret at 128 bits. */
static uint32_t secure_modulus_bits(uint32_t log_n) {
    static const uint32_t bits[] = {27, 54, 109, 218, 438, 881};
    return log_n >= 10 && log_n <= 15 ? bits[log_n - 10] : 0;
}

static uint32_t multiply(uint64_t a, uint64_t b, uint32_t p) {
    return (uint32_t)(a % p * (b % p) % p);
}

static uint32_t power(uint32_t base, uint64_t exponent, uint32_t p) {
    uint32_t result = 1;
    for (; exponent; exponent >>= 1, base = multiply(base, base, p))
        if (exponent & 1)
            result = multiply(result, base, p);
    return result;
}

static uint32_t invert(uint32_t a, uint32_t p) {
    return power(a, p - 2, p);
}

static td_factor factor(uint64_t w, uint32_t p) {
    return (td_factor){(uint32_t)(w % p), (uint32_t)((w % p << 32) / p)};
}

static bool is_prime(uint32_t odd) {
    for (uint32_t d = 3; d * d <= odd; d += 2)
        if (odd % d == 0)
            return false;
    return true;
}

/* The largest 30-bit primes that are 1 mod 2n. */
static void choose_primes(td_he_constants *c) {
    uint32_t p = (1u << TD_PRIME_BITS) + 1;
    for (int l = 0; l < TD_HE_LIMBS; l++) {
        do
            p -= 2 * c->n;
        while (!is_prime(p));
        uint32_t inverse = p;
        for (int step = 0; step < 4; step++) /* Newton: 3 correct bits, doubled each time */
            inverse *= 2 - p * inverse;
        c->limbs[l].prime = (td_prime){p, inverse, factor(1, p), factor(UINT64_C(1) << 32, p)};
    }
}

static void derive_limb(td_he_constants *c, uint32_t l) {
    td_he_limb *limb = &c->limbs[l];
    uint32_t p = limb->prime.p, others = 1, special = 1;
    for (uint32_t k = 0; k < TD_HE_LIMBS; k++) {
        uint32_t other = c->limbs[k].prime.p;
        limb->residue_of[k] = factor(other, p);
        limb->inverse_of[k] = factor(invert(other, p), p);
        others = k == l ? others : multiply(others, other, p);
        special = k < c->data_limbs ? special : multiply(special, other, p);
    }
    limb->n_inverse = factor(invert(c->n, p), p);
    limb->t_inverse = factor(invert(power(2, c->ring_bits, p), p), p);
    limb->crt = factor(invert(multiply(others, c->n, p), p), p);
    for (uint32_t i = 0; i <= TD_HE_MAX_LOG_PACK; i++)
        limb->lift[i] = factor(multiply(special, UINT64_C(1) << (32 - i), p), p);
    uint64_t remainder = 1;
    for (int word = 5; word >= 0; word--) {
        limb->fraction[word] = (uint32_t)((remainder << 32) / p);
        remainder = (remainder << 32) % p;
    }
}

static td_roots fill_roots(uint32_t *table, const td_he_constants *c, uint32_t psi, uint32_t p) {
    for (uint32_t i = 0, value = 1; i < c->n; i++, value = multiply(value, psi, p)) {
        uint32_t at = td_bit_reverse(i, c->log_n);
        table[at] = value;
        table[c->n + at] = factor(value, p).quotient;
    }
    return (td_roots){table, table + c->n};
}

static uint32_t primitive_root(uint32_t n, uint32_t p) {
    for (uint32_t g = 2;; g++) {
        uint32_t psi = power(g, (p - 1) / (2 * n), p);
        if (power(psi, n, p) == p - 1)
            return psi;
    }
}

td_status td_he_params_new(uint32_t log_n, uint32_t ring_bits, td_he_params **params) {
    TD_REQUIRE(ring_bits >= 32 && ring_bits <= 64, TD_EINVAL,
               "a ring of %u bits is outside 32 to 64", ring_bits);
    TD_REQUIRE(TD_HE_LIMBS * TD_PRIME_BITS <= secure_modulus_bits(log_n), TD_EINVAL,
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
        uint32_t p = c->limbs[l].prime.p, psi = primitive_root(c->n, p);
        uint32_t *table = made->tables + (size_t)l * 4 * c->n;
        derive_limb(c, l);
        c->q_low *= l < c->data_limbs ? p : 1;
        made->forward[l] = fill_roots(table, c, psi, p);
        made->backward[l] = fill_roots(table + 2 * (size_t)c->n, c, invert(psi, p), p);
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
