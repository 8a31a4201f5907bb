#include "he/cheetah/kernels.h"

#include "he/cheetah/coefficient.h"
#include "he/ring/vectors.h"

/* ---- Packing ---- */

/* X^h is the root of the layer with blocks of 2h in the first half of each, and minus that in the
 * second. */
static void split(const td_he_params *params, uint32_t l, uint32_t level, uint32_t *even,
                  uint32_t *odd) {
    td_v32 p = prime_of(params, l), lanes = {TD_IOTA}, pick = lanes >> (level + 1);
    td_roots roots = params->forward[l];
    for (uint32_t i = 0, n = params->c.n; i < n; i += TD_LANES) {
        size_t index = (n + i) >> (level + 1);
        factors root;
        root.w = td_v32_permute(td_v32_load(roots.w + index), pick);
        root.quotient = td_v32_permute(td_v32_load(roots.quotient + index), pick);
        root.quotient_odd = td_v32_odd_down(root.quotient);
        td_v32 e = td_v32_load(even + i), o = fold(mul_lazy(td_v32_load(odd + i), root, p), p);
        td_v32 sum = fold(e + o, p), difference = fold(e + p - o, p);
        td_v32 swap = (sum ^ difference) & (0 - ((lanes + i) >> level & 1));
        td_v32_store(even + i, sum ^ swap);
        td_v32_store(odd + i, difference ^ swap);
    }
}

/* An aligned run of the result comes from one aligned run of the argument. */
static void permute(const td_he_params *params, uint32_t l, uint32_t level, uint32_t *out,
                    const uint32_t *x, const uint32_t *add) {
    td_v32 p = prime_of(params, l);
    const uint32_t *sources = params->automorphisms + ((size_t)level << params->c.log_n);
    for (size_t i = 0, n = params->c.n; i < n; i += TD_LANES) {
        td_v32 v = td_v32_permute(td_v32_load(x + (sources[i] & ~(TD_LANES - 1))),
                                  td_v32_load(sources + i));
        td_v32_store(out + i, add ? fold(v + td_v32_load(add + i), p) : v);
    }
}

TD_SHARED td_v32 mul_by(td_v32 x, td_factor f, td_v32 p) {
    return mul_lazy(x, splat_factor(f.w, f.quotient), p);
}

TD_SHARED td_v32 mixed_radix_high(const td_he_params *params, uint32_t l, td_v32 low, td_v32 next) {
    td_v32 p = prime_of(params, l + 1);
    return fold(mul_by(next + (p + p) - low, params->c.limbs[l + 1].inverse_of[l], p), p);
}

TD_SHARED td_v32 unscaled(const td_he_params *params, uint32_t l, const uint32_t *x) {
    td_v32 p = prime_of(params, l);
    return fold(mul_by(td_v32_load(x + (size_t)l * params->c.n), params->c.limbs[l].n_inverse, p),
                p);
}

static void decompose(const td_he_params *params, uint32_t *x) {
    const td_he_constants *c = &params->c;
    const uint32_t special = c->data_limbs, n = c->n;
    const bool pairs = c->digit_limbs == 2;
    for (uint32_t *end = x + n; x < end; x += TD_LANES) {
        td_v32 low = unscaled(params, special, x), high = {0}, previous = {0};
        if (pairs)
            high = mixed_radix_high(params, special, low, unscaled(params, special + 1, x));
        for (uint32_t l = 0; l < special; l++) {
            td_v32 p = prime_of(params, l);
            td_v32 rest = finish(low + mul_by(high, c->limbs[l].residue_of[special], p), p);
            td_v32 r = fold(unscaled(params, l, x) + p - rest, p);
            if (pairs && l % 2)
                r = mixed_radix_high(params, l - 1, previous, r);
            td_v32_store(x + (size_t)l * n, r);
            previous = r;
        }
    }
}

static void extend(const td_he_params *params, uint32_t l, uint32_t digit, uint32_t *out,
                   const uint32_t *digits) {
    const td_he_constants *c = &params->c;
    const size_t first = (size_t)digit * c->digit_limbs, n = c->n;
    const uint32_t *low = digits + first * n;
    if (c->digit_limbs == 1 || first + 1 == c->data_limbs) {
        memcpy(out, low, n * sizeof *out);
        return;
    }
    td_v32 p = prime_of(params, l);
    td_factor radix = c->limbs[l].residue_of[first];
    for (size_t i = 0; i < n; i += TD_LANES)
        td_v32_store(out + i, td_v32_load(low + i) + mul_by(td_v32_load(low + n + i), radix, p));
}

/* ---- Encrypting and rounding ---- */

static void conceal(const td_he_params *params, uint32_t l, uint32_t *restrict x,
                    const uint64_t *restrict messages, const int32_t *restrict errors,
                    size_t count) {
    const td_he_constants *restrict c = &params->c;
    for (size_t i = 0; i < count; i++)
        x[i] = td_he_conceal(c, l, x[i], messages[i], errors[i]);
}

static void residues(const td_he_params *params, uint32_t l, uint32_t *restrict x,
                     const uint64_t *restrict high, const uint32_t *restrict low) {
    const td_prime prime = params->c.limbs[l].prime;
    for (size_t i = 0, n = params->c.n; i < n; i++)
        x[i] = td_he_rounded_residue_lazy(&prime, high[i], low[i]);
}

static void round_all(const td_he_params *params, const uint32_t *restrict a,
                      uint64_t *restrict high, uint32_t *restrict low) {
    const td_he_constants c = params->c;
    for (size_t i = 0; i < c.n; i++)
        high[i] = td_he_round(&c, td_he_to_torus(&c, a + i, c.n), TD_HE_A_EXTRA_BITS, low + i);
}

const td_he_kernels TD_VARIANT(td_he_kernels) = {split,   permute,  decompose, extend,
                                                 conceal, residues, round_all};
