#include "he/cpu/kernels.h"

#include "base/simd.h"
#include "he/coefficient.h"
#include "he/sampling.h"

/* The vector forms of he/modular.h, with the same bounds. */

typedef struct {
    td_v32 w, quotient, quotient_odd;
} factors;

TD_SHARED factors splat_factor(uint32_t w, uint32_t quotient) {
    return (factors){td_v32_splat(w), td_v32_splat(quotient), td_v32_splat(quotient)};
}

TD_SHARED factors root_at(td_roots roots, size_t index) {
    return splat_factor(roots.w[index], roots.quotient[index]);
}

/* The odd lanes' quotients come by a load one word on, which saves a shuffle. */
TD_SHARED factors roots_from(td_roots roots, size_t index, size_t period) {
    return (factors){td_v32_repeat(roots.w + index, period),
                     td_v32_repeat(roots.quotient + index, period),
                     td_v32_repeat(roots.quotient + index + (period > 1), period)};
}

TD_SHARED td_v32 fold(td_v32 x, td_v32 m) {
    return td_v32_min(x, x - m);
}

TD_SHARED td_v32 finish(td_v32 x, td_v32 p) {
    return fold(fold(x, p + p), p);
}

TD_SHARED td_v32 mul_lazy(td_v32 x, factors f, td_v32 p) {
    td_v32 k = td_v32_high_halves(td_v32_mul_even(x, f.quotient),
                                  td_v32_mul_even(td_v32_odd_down(x), f.quotient_odd));
    return x * f.w - k * p;
}

TD_SHARED td_v32 montgomery_lazy(td_v64 even, td_v64 odd, td_v32 p, td_v32 inverse) {
    even -= td_v32_mul_even((td_v32)td_v32_mul_even((td_v32)even, inverse), p);
    odd -= td_v32_mul_even((td_v32)td_v32_mul_even((td_v32)odd, inverse), p);
    return td_v32_high_halves(even, odd) + p;
}

TD_SHARED void butterfly(bool inverse, td_v32 *x, td_v32 *y, factors root, td_v32 p) {
    if (inverse) {
        td_v32 difference = *x + (p + p) - *y;
        *x = fold(*x + *y, p + p);
        *y = mul_lazy(difference, root, p);
    } else {
        td_v32 u = fold(*x, p + p), v = mul_lazy(*y, root, p);
        *x = u + v;
        *y = u + (p + p) - v;
    }
}

/* ---- The NTT. A layer whose blocks have 2^s elements takes root (n + position) >> s. ---- */

typedef struct {
    td_roots roots;
    td_v32 p;
    uint32_t *x;
    size_t start, count; /* start is n plus the position of x[0] */
} transform;

enum { NARROW_LAYERS = TD_LOG_LANES + 1, NARROW_RUN = 2 * TD_LANES, NARROW_WAYS = 4 };

TD_SHARED void one_layer(bool inverse, transform t, uint32_t s) {
    size_t half = (size_t)1 << (s - 1);
    for (size_t block = 0; block < t.count; block += 2 * half) {
        factors root = root_at(t.roots, (t.start + block) >> s);
        for (uint32_t *x = t.x + block, *end = x + half; x < end; x += TD_LANES) {
            td_v32 a = td_v32_load(x), b = td_v32_load(x + half);
            butterfly(inverse, &a, &b, root, t.p);
            td_v32_store(x, a);
            td_v32_store(x + half, b);
        }
    }
}

/* Layers s and s - 1 in one pass over memory. */
TD_SHARED void two_layers(bool inverse, transform t, uint32_t s) {
    size_t quarter = (size_t)1 << (s - 2);
    for (size_t block = 0; block < t.count; block += 4 * quarter) {
        size_t index = (t.start + block) >> s;
        factors outer = root_at(t.roots, index), left = root_at(t.roots, 2 * index),
                right = root_at(t.roots, 2 * index + 1);
        for (uint32_t *x = t.x + block, *end = x + quarter; x < end; x += TD_LANES) {
            td_v32 v[4];
            TD_UNROLL
            for (size_t i = 0; i < 4; i++)
                v[i] = td_v32_load(x + i * quarter);
            TD_UNROLL
            for (int stage = 0; stage < 2; stage++) {
                if (stage == inverse) {
                    butterfly(inverse, &v[0], &v[2], outer, t.p);
                    butterfly(inverse, &v[1], &v[3], outer, t.p);
                } else {
                    butterfly(inverse, &v[0], &v[1], left, t.p);
                    butterfly(inverse, &v[2], &v[3], right, t.p);
                }
            }
            TD_UNROLL
            for (size_t i = 0; i < 4; i++)
                td_v32_store(x + i * quarter, v[i]);
        }
    }
}

/* The layers within two vectors. Each perfect shuffle lines up the next layer's pairs, with their
 * roots in order and repeating, and the last one restores the order. */
TD_SHARED void narrow_layers(bool inverse, transform t, uint32_t layers) {
    for (size_t at = 0; at < t.count; at += NARROW_WAYS * (size_t)NARROW_RUN) {
        td_v32 v[2 * NARROW_WAYS];
        TD_UNROLL
        for (size_t i = 0; i < TD_COUNT(v); i++)
            v[i] = td_v32_load(t.x + at + i * TD_LANES);
        TD_UNROLL
        for (uint32_t step = 0; step < NARROW_LAYERS; step++) {
            uint32_t s = inverse ? step + 1 : NARROW_LAYERS - step;
            TD_UNROLL
            for (size_t way = 0; way < NARROW_WAYS; way++) {
                td_v32 *a = &v[2 * way], *b = a + 1;
                size_t index = ((t.start + at) >> s) + (way * NARROW_RUN >> s);
                if (inverse)
                    td_v32_unzip(a, b);
                if (s <= layers)
                    butterfly(inverse, a, b, roots_from(t.roots, index, NARROW_RUN >> s), t.p);
                if (!inverse)
                    td_v32_zip(a, b);
            }
        }
        TD_UNROLL
        for (size_t i = 0; i < TD_COUNT(v); i++)
            td_v32_store(t.x + at + i * TD_LANES, v[i]);
    }
}

TD_SHARED td_v32 prime_of(const td_he_params *params, uint32_t l) {
    return td_v32_splat(params->c.limbs[l].prime.p);
}

static void forward(const td_he_params *params, uint32_t l, uint32_t *x, size_t offset,
                    size_t count, uint32_t layers) {
    transform t = {params->forward[l], prime_of(params, l), x, params->c.n + offset, count};
    for (; layers >= NARROW_LAYERS + 2; layers -= 2)
        two_layers(false, t, layers);
    if (layers > NARROW_LAYERS)
        one_layer(false, t, layers);
    if (layers >= NARROW_LAYERS)
        narrow_layers(false, t, NARROW_LAYERS);
    else if (layers)
        narrow_layers(false, t, layers);
}

static void backward(const td_he_params *params, uint32_t l, uint32_t *x) {
    transform t = {params->backward[l], prime_of(params, l), x, params->c.n, params->c.n};
    narrow_layers(true, t, NARROW_LAYERS);
    uint32_t done = NARROW_LAYERS;
    for (; done + 2 <= params->c.log_n; done += 2)
        two_layers(true, t, done + 2);
    if (done < params->c.log_n)
        one_layer(true, t, done + 1);
}

/* ---- Products ---- */

static void scale(const td_he_params *params, uint32_t l, uint32_t *x, td_factor factor) {
    td_v32 p = prime_of(params, l);
    factors f = splat_factor(factor.w, factor.quotient);
    for (size_t i = 0, n = params->c.n; i < n; i += TD_LANES)
        td_v32_store(x + i, fold(mul_lazy(td_v32_load(x + i), f, p), p));
}

static void multiply(const td_he_params *params, uint32_t l, uint32_t *x, const uint32_t *y) {
    td_v32 p = prime_of(params, l), inverse = td_v32_splat(params->c.limbs[l].prime.inverse);
    for (size_t i = 0, n = params->c.n; i < n; i += TD_LANES) {
        td_v32 a = td_v32_load(x + i), b = td_v32_load(y + i);
        td_v64 odd = td_v32_mul_even(td_v32_odd_down(a), td_v32_odd_down(b));
        td_v32_store(x + i, finish(montgomery_lazy(td_v32_mul_even(a, b), odd, p, inverse), p));
    }
}

/* The sum of 8 products is below 2p * 2^32, so its reduction is below 3p, and lazy with one
 * residue more. */
static void dot(const td_he_params *params, uint32_t l, const td_he_dot *d, size_t offset,
                size_t count, uint32_t *b, uint32_t *a) {
    td_v32 p = prime_of(params, l), inverse = td_v32_splat(params->c.limbs[l].prime.inverse);
    const td_he_dot terms = *d;
    for (size_t i = 0, at = offset; i < count; i += TD_LANES, at += TD_LANES) {
        td_v64 b_even = {0}, b_odd = {0}, a_even = {0}, a_odd = {0};
        for (uint32_t k = 0; k < terms.terms; k++) {
            td_v32 f = finish(td_v32_load(terms.factor[k] + i), p), f_odd = td_v32_odd_down(f);
            td_v32 vb = td_v32_load(terms.b[k] + at), va = td_v32_load(terms.a[k] + at);
            b_even += td_v32_mul_even(f, vb);
            b_odd += td_v32_mul_even(f_odd, td_v32_odd_down(vb));
            a_even += td_v32_mul_even(f, va);
            a_odd += td_v32_mul_even(f_odd, td_v32_odd_down(va));
        }
        td_v32_store(b + at,
                     finish(td_v32_load(b + at) + montgomery_lazy(b_even, b_odd, p, inverse), p));
        td_v32_store(a + at,
                     finish(td_v32_load(a + at) + montgomery_lazy(a_even, a_odd, p, inverse), p));
    }
}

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

/* ---- Sampling and rounding ---- */

static size_t sift(const td_he_params *params, uint32_t l, uint32_t *x, size_t start) {
    const uint32_t p = params->c.limbs[l].prime.p, n = params->c.n;
    for (size_t run = start / TD_HE_RUN * TD_HE_RUN; run < n; run += TD_HE_RUN) {
        uint32_t largest = 0;
        for (size_t i = run; i < run + TD_HE_RUN; i++) {
            x[i] = td_uniform_candidate(x[i]);
            largest = TD_MAX(largest, x[i]);
        }
        for (size_t i = run; largest >= p && i < run + TD_HE_RUN; i++)
            if (x[i] >= p)
                return i;
    }
    return n;
}

/* The compiler vectorises these three. */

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

const td_he_kernels TD_VARIANT(td_he_kernels) = {forward, backward, scale,     multiply, dot,
                                                 split,   permute,  decompose, extend,   sift,
                                                 conceal, residues, round_all};
