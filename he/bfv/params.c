#include "he/bfv/params.h"

#include "he/bfv/slots.h"
#include "he/ring/primes.h"

uint32_t td_bfv_secure_limbs(uint32_t log_n) {
    return td_secure_modulus_bits(log_n) / TD_PRIME_BITS;
}

/* A product scaled by t / Q is at most t n Q / 2 in size, and must be well within half the
 * auxiliary modulus: one bit for that, and three for the primes' falling short of 2^30. */
uint32_t td_bfv_auxiliary_limbs(const td_bfv_spec *spec, uint32_t limbs) {
    return limbs + (uint32_t)td_ceil_div(spec->plain_bits + spec->log_n + 4, TD_PRIME_BITS);
}

td_status td_bfv_spec_check(const td_bfv_spec *s) {
    TD_REQUIRE(s->log_n >= TD_BFV_MIN_LOG_N && s->log_n <= TD_BFV_MAX_LOG_N, TD_EINVAL,
               "a degree of 2^%u is outside 2^%d to 2^%d", s->log_n, TD_BFV_MIN_LOG_N,
               TD_BFV_MAX_LOG_N);
    uint64_t limbs = (uint64_t)s->limbs + s->special_limbs;
    TD_REQUIRE(limbs <= td_bfv_secure_limbs(s->log_n), TD_EINVAL,
               "a modulus of %llu bits at degree 2^%u is not known to give 128-bit security",
               (unsigned long long)limbs * TD_PRIME_BITS, s->log_n);
    TD_REQUIRE(s->digit_limbs >= 1 && s->digit_limbs <= TD_BFV_MAX_DIGIT_LIMBS &&
                   s->special_limbs <= s->digit_limbs,
               TD_EINVAL, "digits of %u limbs with %u special limbs are not supported",
               s->digit_limbs, s->special_limbs);
    TD_REQUIRE(s->plain_bits >= TD_BFV_MIN_PLAIN_BITS && s->plain_bits <= TD_BFV_MAX_PLAIN_BITS,
               TD_EINVAL, "a plaintext modulus of %u bits is outside %d to %d", s->plain_bits,
               TD_BFV_MIN_PLAIN_BITS, TD_BFV_MAX_PLAIN_BITS);
    TD_REQUIRE(s->plains >= 1 && s->plains <= TD_BFV_MAX_PLAINS, TD_EINVAL,
               "%u plaintext moduli are outside 1 to %d", s->plains, TD_BFV_MAX_PLAINS);
    TD_REQUIRE(td_bfv_flood_bits(s, s->limbs), TD_EINVAL,
               "%u limbs leave no room above a plaintext modulus of %u bits", s->limbs,
               s->plain_bits);
    return TD_OK;
}

/* The limbs' primes are the largest of their width; plaintext moduli of that width come next. */
static uint64_t list_limbs(const td_bfv_spec *s, uint32_t *primes) {
    uint64_t p = (UINT64_C(1) << TD_PRIME_BITS) + 1;
    for (uint32_t i = 0; i < TD_BFV_MAX_PRIMES; i++)
        primes[i] = (uint32_t)(p = td_ntt_prime_below(p, 1u << s->log_n));
    return p;
}

td_status td_bfv_plain_moduli(const td_bfv_spec *s, uint64_t *t) {
    TD_TRY(td_bfv_spec_check(s));
    uint32_t primes[TD_BFV_MAX_PRIMES];
    uint64_t p =
        s->plain_bits == TD_PRIME_BITS ? list_limbs(s, primes) : (UINT64_C(1) << s->plain_bits) + 1;
    for (uint32_t i = 0; i < s->plains; i++) {
        t[i] = p = td_ntt_prime_below(p, 1u << s->log_n);
        TD_REQUIRE(p >> (s->plain_bits - 1), TD_EINVAL,
                   "only %u primes of %u bits give slots at degree 2^%u, and %u are wanted", i,
                   s->plain_bits, s->log_n, s->plains);
    }
    return TD_OK;
}

uint64_t td_bfv_product_mod(const td_bfv_params *params, uint32_t first, uint32_t count,
                            uint32_t except, uint64_t m) {
    uint64_t product = 1;
    for (uint32_t i = first; i < first + count; i++)
        if (i != except)
            product = td_multiply_mod(product, td_bfv_prime(params, i)->p, m);
    return product;
}

uint32_t td_bfv_digit_weight(const td_bfv_params *params, uint32_t limb, uint32_t prime) {
    const td_bfv_spec *s = &params->spec;
    uint32_t first = limb - limb % s->digit_limbs;
    return (uint32_t)td_bfv_product_mod(params, s->special_limbs + first,
                                        TD_MIN(s->digit_limbs, s->limbs - first),
                                        s->special_limbs + limb, td_bfv_prime(params, prime)->p);
}

static td_status ring_init(td_he_params *ring, uint32_t log_n, uint32_t p) {
    ring->c.log_n = log_n;
    ring->c.n = 1u << log_n;
    ring->c.limbs[0].prime = td_prime_of(p);
    ring->c.limbs[0].n_inverse = td_factor_of(td_invert_mod(ring->c.n, p), p);
    /* The vector kernels read one word past the last root. */
    TD_ALLOC(ring->tables, 4 * (size_t)ring->c.n + 1);
    td_fill_roots(ring, 0, ring->tables);
    return TD_OK;
}

td_status td_bfv_params_new(const td_bfv_spec *s, td_bfv_params **params) {
    TD_AUTO(td_bfv_params_drop) td_bfv_params *made = NULL;
    TD_ALLOC(made, 1);
    TD_TRY(td_bfv_plain_moduli(s, made->t));
    made->spec = *s;
    made->n = 1u << s->log_n;
    made->primes = s->special_limbs + s->limbs + td_bfv_auxiliary_limbs(s, s->limbs);
    uint32_t primes[TD_BFV_MAX_PRIMES];
    list_limbs(s, primes);
    TD_ALLOC(made->rings, made->primes);
    for (uint32_t i = 0; i < made->primes; i++)
        TD_TRY(ring_init(&made->rings[i], s->log_n, primes[i]));
    TD_ALLOC(made->plains, s->plains);
    for (uint32_t i = 0; i < s->plains; i++)
        TD_TRY(td_bfv_plain_init(&made->plains[i], s->log_n, made->t[i]));
    *params = TD_TAKE(made);
    return TD_OK;
}

void td_bfv_params_free(td_bfv_params *params) {
    if (!params)
        return;
    for (uint32_t i = 0; params->rings && i < params->primes; i++)
        free(params->rings[i].tables);
    for (uint32_t i = 0; params->plains && i < params->spec.plains; i++)
        td_bfv_plain_clear(&params->plains[i]);
    free(params->rings);
    free(params->plains);
    free(params);
}
