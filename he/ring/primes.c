#include "he/ring/primes.h"

uint32_t td_secure_modulus_bits(uint32_t log_n) {
    static const uint32_t bits[] = {27, 54, 109, 218, 438, 881};
    return log_n >= 10 && log_n <= 15 ? bits[log_n - 10] : 0;
}

uint64_t td_multiply_mod(uint64_t a, uint64_t b, uint64_t m) {
    return (uint64_t)((unsigned __int128)a * b % m);
}

uint64_t td_power_mod(uint64_t base, uint64_t exponent, uint64_t m) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base = td_multiply_mod(base, base, m))
        if (exponent & 1)
            result = td_multiply_mod(result, base, m);
    return result;
}

uint64_t td_invert_mod(uint64_t a, uint64_t p) {
    return td_power_mod(a, p - 2, p);
}

/* Miller-Rabin; the first twelve primes as bases decide every 64-bit number. In: above 37. */
static bool is_prime(uint64_t odd) {
    static const uint8_t bases[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37};
    int twos = __builtin_ctzll(odd - 1);
    for (size_t i = 0; i < TD_COUNT(bases); i++) {
        uint64_t x = td_power_mod(bases[i], (odd - 1) >> twos, odd);
        bool passes = x == 1;
        for (int step = 0; step < twos && !passes; step++, x = td_multiply_mod(x, x, odd))
            passes = x == odd - 1;
        if (!passes)
            return false;
    }
    return true;
}

uint64_t td_ntt_prime_below(uint64_t above, uint32_t n) {
    for (uint64_t p = above - 2 * n; p > 1; p -= 2 * n)
        if (is_prime(p))
            return p;
    return 0;
}

uint64_t td_primitive_root(uint32_t n, uint64_t p) {
    for (uint64_t g = 2;; g++) {
        uint64_t psi = td_power_mod(g, (p - 1) / (2 * n), p);
        if (td_power_mod(psi, n, p) == p - 1)
            return psi;
    }
}

td_factor td_factor_of(uint64_t w, uint32_t p) {
    return (td_factor){(uint32_t)(w % p), (uint32_t)((w % p << 32) / p)};
}

td_prime td_prime_of(uint32_t p) {
    uint32_t inverse = p;
    for (int step = 0; step < 4; step++) /* Newton: 3 correct bits, doubled each time */
        inverse *= 2 - p * inverse;
    return (td_prime){p, inverse, td_factor_of(1, p), td_factor_of(UINT64_C(1) << 32, p)};
}

static td_roots powers_of(uint32_t *table, const td_he_constants *c, uint64_t psi, uint32_t p) {
    td_factor step = td_factor_of(psi, p);
    for (uint32_t i = 0, value = 1; i < c->n; i++, value = td_mod_mul(value, step, p)) {
        uint32_t at = td_bit_reverse(i, c->log_n);
        table[at] = value;
        table[c->n + at] = td_factor_of(value, p).quotient;
    }
    return (td_roots){table, table + c->n};
}

void td_fill_roots(td_he_params *params, uint32_t l, uint32_t *table) {
    const td_he_constants *c = &params->c;
    uint32_t p = c->limbs[l].prime.p;
    uint64_t psi = td_primitive_root(c->n, p);
    params->forward[l] = powers_of(table, c, psi, p);
    params->backward[l] = powers_of(table + 2 * (size_t)c->n, c, td_invert_mod(psi, p), p);
}
