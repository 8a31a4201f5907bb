#include "he/bfv/slots.h"

#include "he/bfv/bfv.h"
#include "he/ring/primes.h"

typedef unsigned __int128 u128;

/* Slot i of the first row is the value at psi^(3^i), and of the second at its inverse. */
enum { GENERATOR = 3 };

/* In: x < 2m. */
static inline uint64_t fold(uint64_t x, uint64_t m) {
    uint64_t less = x - m;
    return less + (m & (uint64_t)((int64_t)less >> 63));
}

/* In: any x. Out: below 2t. */
static inline uint64_t mul_lazy(uint64_t x, td_wide_factor f, uint64_t t) {
    return x * f.w - (uint64_t)((u128)x * f.quotient >> 64) * t;
}

/* Congruent to x, and not negative. */
static inline uint64_t unsign(const td_bfv_plain *plain, int64_t x) {
    return (uint64_t)x - (plain->wrap & (uint64_t)(x >> 63));
}

/* In: x < 2t. */
static inline int64_t centre(uint64_t x, uint64_t t) {
    return (int64_t)(fold(fold(x, t) + t / 2, t) - t / 2);
}

td_wide_factor td_bfv_plain_factor(const td_bfv_plain *plain, uint64_t w) {
    return (td_wide_factor){w, (uint64_t)(((u128)w << 64) / plain->t)};
}

int64_t td_bfv_plain_multiply(const td_bfv_plain *plain, int64_t x, td_wide_factor factor) {
    return centre(mul_lazy(unsign(plain, x), factor, plain->t), plain->t);
}

td_status td_bfv_plain_init(td_bfv_plain *plain, uint32_t log_n, uint64_t t) {
    uint32_t n = 1u << log_n;
    *plain = (td_bfv_plain){.t = t, .wrap = (0 - t) % t, .n = n};
    TD_ALLOC(plain->roots, 2 * (size_t)n);
    TD_ALLOC(plain->places, n);
    uint64_t psi = td_primitive_root(n, t);
    for (size_t way = 0; way < 2; way++, psi = td_invert_mod(psi, t)) {
        td_wide_factor step = td_bfv_plain_factor(plain, psi);
        uint64_t value = 1;
        for (uint32_t i = 0; i < n; i++, value = fold(mul_lazy(value, step, t), t))
            plain->roots[way * n + td_bit_reverse(i, log_n)] = td_bfv_plain_factor(plain, value);
    }
    for (uint32_t i = 0, exponent = 1; i < n / 2; i++, exponent = exponent * GENERATOR % (2 * n)) {
        plain->places[i] = td_bit_reverse(exponent / 2, log_n);
        plain->places[n / 2 + i] = td_bit_reverse((2 * n - exponent) / 2, log_n);
    }
    return TD_OK;
}

void td_bfv_plain_clear(td_bfv_plain *plain) {
    free(plain->roots);
    free(plain->places);
}

uint32_t td_bfv_galois_inverse(uint32_t n, int32_t step) {
    if (step == TD_BFV_SWAP_ROWS)
        return 2 * n - 1;
    return (uint32_t)td_power_mod(GENERATOR, (0 - (uint32_t)step) % (n / 2), 2 * n);
}

void td_bfv_encode(const td_bfv_plain *plain, const int64_t *slots, uint64_t factor, int64_t *out) {
    const uint64_t t = plain->t;
    const size_t n = plain->n;
    uint64_t *x = (uint64_t *)out;
    td_wide_factor scale =
        td_bfv_plain_factor(plain, td_multiply_mod(factor, td_invert_mod(n, t), t));
    for (size_t i = 0; i < n; i++)
        x[plain->places[i]] = mul_lazy(unsign(plain, slots[i]), scale, t);
    for (size_t half = 1, blocks = n / 2; blocks; half *= 2, blocks /= 2) {
        for (size_t block = 0; block < blocks; block++) {
            td_wide_factor root = plain->roots[n + blocks + block];
            for (uint64_t *at = x + 2 * half * block, *end = at + half; at < end; at++) {
                uint64_t u = *at, v = at[half];
                *at = fold(u + v, 2 * t);
                at[half] = mul_lazy(u + 2 * t - v, root, t);
            }
        }
    }
    for (size_t i = 0; i < n; i++)
        out[i] = centre(x[i], t);
}

void td_bfv_decode(const td_bfv_params *params, const td_bfv_plain *plain, uint32_t limbs,
                   const uint32_t *x, uint64_t *scratch, uint64_t *slots) {
    const uint64_t t = plain->t;
    const size_t n = plain->n;
    const uint32_t first = params->spec.special_limbs;
    /* x / Q mod 1 is the sum of the residues times these fractions, to within 2^-93. */
    u128 fractions[TD_BFV_MAX_LIMBS];
    for (uint32_t l = 0; l < limbs; l++) {
        uint64_t p = td_bfv_prime(params, first + l)->p;
        u128 high = (u128)td_invert_mod(td_bfv_product_mod(params, first, limbs, first + l, p), p)
                    << 64;
        fractions[l] = high / p << 64 | (high % p << 64) / p;
    }
    for (size_t i = 0; i < n; i++) {
        u128 sum = 0;
        for (uint32_t l = 0; l < limbs; l++)
            sum += x[l * n + i] * fractions[l];
        u128 scaled = (sum >> 64) * t + ((u128)(uint64_t)sum * t >> 64);
        scratch[i] = (uint64_t)((scaled + (UINT64_C(1) << 63)) >> 64);
    }
    for (size_t half = n / 2, blocks = 1; half; half /= 2, blocks *= 2) {
        for (size_t block = 0; block < blocks; block++) {
            td_wide_factor root = plain->roots[blocks + block];
            for (uint64_t *at = scratch + 2 * half * block, *end = at + half; at < end; at++) {
                uint64_t u = fold(*at, 2 * t), v = mul_lazy(at[half], root, t);
                *at = u + v;
                at[half] = u + 2 * t - v;
            }
        }
    }
    for (size_t i = 0; i < n; i++)
        slots[i] = fold(fold(scratch[plain->places[i]], 2 * t), t);
}
