/* Sums of ciphertexts with integer weights. */
#include <string.h>

#include "he/bfv/engine.h"
#include "he/ring/primes.h"

td_status td_bfv_blend_by(td_bfv *e, td_bfv_batch batch, td_bfv_blend pass, int64_t scalar) {
    for (uint32_t k = 0; k < batch.limbs; k++) {
        const td_prime *prime = td_bfv_prime(e->params, td_bfv_prime_at(batch, k));
        uint64_t high = td_bfv_residue(scalar >> 32, prime);
        pass.factors[k] =
            td_bfv_raise(td_bfv_residue((int64_t)(high << 32 | (uint32_t)scalar), prime), prime);
    }
    td_status blended = TD_BFV_PASS(e, blend, batch, &pass);
    td_wipe(pass.factors, sizeof pass.factors);
    return blended;
}

/* round(Q m / t) is (Q m - r) / t, which mod a prime of Q is -r / t. */
uint64_t td_bfv_message_factors(const td_bfv *e, uint32_t plain, uint32_t limbs,
                                uint32_t *factors) {
    const uint32_t first = e->params->spec.special_limbs;
    const uint64_t t = e->params->t[plain];
    for (uint32_t k = 0; k < limbs; k++) {
        const td_prime *prime = td_bfv_prime(e->params, first + k);
        factors[k] = td_bfv_raise(prime->p - (uint32_t)td_invert_mod(t, prime->p), prime);
    }
    return td_bfv_product_mod(e->params, first, limbs, TD_BFV_NO_PRIME, t);
}

static td_status weigh(td_bfv_cts out, td_bfv_cts in, int64_t scalar, const td_bfv_cts *add) {
    TD_TRY(td_bfv_check_pair(out, in, out.parts, out.limbs));
    td_bfv_blend pass = {.out = td_bfv_polynomials(out), .in = td_bfv_polynomials(in)};
    if (add) {
        TD_TRY(td_bfv_check_pair(out, *add, out.parts, out.limbs));
        pass.add = td_bfv_polynomials(*add);
    }
    return td_bfv_blend_by(out.engine, td_bfv_data(out.engine, out.count * out.parts, 0, out.limbs),
                           pass, scalar);
}

td_status td_bfv_add(td_bfv_cts out, td_bfv_cts a, td_bfv_cts b) {
    return weigh(out, b, 1, &a);
}

td_status td_bfv_subtract(td_bfv_cts out, td_bfv_cts a, td_bfv_cts b) {
    return weigh(out, b, -1, &a);
}

td_status td_bfv_scale(td_bfv_cts out, td_bfv_cts in, int64_t scalar) {
    return weigh(out, in, scalar, NULL);
}

/* ---- Layers. One goes to the device in blocks whose tables fit the smallest workspace. ---- */

enum { BLOCK_WORDS = 1 << 18, BLOCK_TERMS = BLOCK_WORDS / 16, BLOCK_FILTERS = 4096 };

static td_status check_layer(td_bfv_cts out, td_bfv_cts in, const td_bfv_layer *layer) {
    TD_TRY(td_bfv_check(out, 0));
    TD_REQUIRE(in.engine == out.engine && in.parts == out.parts && in.limbs == out.limbs, TD_EINVAL,
               "a layer's arrays differ in their engine, parts or limbs");
    TD_REQUIRE(!td_bfv_overlap(out, in), TD_EINVAL, "the result overlaps an argument");
    TD_REQUIRE(layer->terms && in.count, TD_EINVAL, "a layer has no terms or no inputs");
    TD_TRY(layer->bias ? td_bfv_check_plain(out.engine, layer->plain) : TD_OK);
    for (size_t i = 0; i < (size_t)layer->positions * layer->terms; i++)
        TD_REQUIRE(layer->sources[i] < 0 || (size_t)layer->sources[i] < in.count, TD_ERANGE,
                   "a layer reads ciphertext %d of %zu", layer->sources[i], in.count);
    size_t last = (layer->positions - 1) * TD_MIN(layer->position_pitch, out.count) +
                  (layer->filters - 1) * TD_MIN(layer->filter_pitch, out.count);
    TD_REQUIRE(!layer->positions || !layer->filters || last < out.count, TD_ERANGE,
               "a layer writes outside its %zu ciphertexts", out.count);
    uint64_t norms = 0;
    for (size_t f = 0; f < layer->filters; f++) {
        uint64_t norm = 0;
        for (size_t k = 0; k < layer->terms; k++) {
            int64_t w = layer->weights[f * layer->weight_pitch + k];
            norm += (uint64_t)((w ^ w >> 63) - (w >> 63));
        }
        norms |= norm;
    }
    TD_REQUIRE(!(norms >> 32), TD_ERANGE, "a filter's weights sum to 2^32 or more in magnitude");
    return TD_OK;
}

/* An array has some of its ciphertexts' limbs, from `first` on. */
typedef struct {
    uint32_t first, all;
} limb_run;

static void fill_bias(td_bfv_cts cts, limb_run limbs, const td_bfv_layer *layer, size_t first,
                      size_t filters, uint32_t *out) {
    const td_bfv *e = cts.engine;
    const td_bfv_plain *plain = &e->params->plains[layer->plain];
    uint32_t factors[TD_BFV_MAX_LIMBS];
    td_wide_factor q =
        td_bfv_plain_factor(plain, td_bfv_message_factors(e, layer->plain, limbs.all, factors));
    for (size_t f = 0; f < filters; f++) {
        int64_t r = td_bfv_plain_multiply(plain, layer->bias[first + f], q);
        for (uint32_t k = limbs.first; k < limbs.first + cts.limbs; k++) {
            const td_prime *prime = td_bfv_prime(e->params, e->params->spec.special_limbs + k);
            *out++ = td_bfv_blend_one(td_bfv_residue(r, prime), factors[k], 0, prime);
        }
    }
}

static void copy_block(int32_t *to, const int32_t *from, size_t pitch, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++)
        memcpy(to + row * width, from + row * pitch, width * sizeof *to);
}

/* `pass` has the block's sizes; it starts at this position, filter and term. */
static td_status run_block(td_bfv_cts out, limb_run limbs, const td_bfv_layer *layer,
                           td_bfv_mix pass, size_t p0, size_t f0, size_t k0) {
    td_bfv *e = out.engine;
    size_t weights = (size_t)pass.positions * pass.terms;
    size_t bias = weights + (size_t)pass.filters * pass.terms;
    size_t words = bias + (size_t)pass.filters * out.limbs;
    TD_TRY(td_scratch_reserve(&e->host, 4 * words));
    int32_t *host = (int32_t *)e->host.bytes, *device = (int32_t *)e->workspace;
    copy_block(host, layer->sources + p0 * layer->terms + k0, layer->terms, pass.positions,
               pass.terms);

    copy_block(host + weights, layer->weights + f0 * layer->weight_pitch + k0, layer->weight_pitch,
               pass.filters, pass.terms);
    if (layer->bias && !k0) {
        fill_bias(out, limbs, layer, f0, pass.filters, (uint32_t *)host + bias);
        pass.bias = e->workspace + bias;
    }
    td_status uploaded = td_bfv_upload(e, e->workspace, host, words);
    td_wipe(host, 4 * words);
    TD_TRY(uploaded);
    pass.sources = device;
    pass.out =
        td_bfv_part(td_bfv_slice(out, p0 * pass.position_pitch + f0 * pass.filter_pitch, 0), 0);
    pass.weights = device + weights;
    pass.accumulate = layer->accumulate || k0;
    td_bfv_batch batch = td_bfv_data(e, out.parts, limbs.first, out.limbs);
    return TD_BFV_PASS(e, mix, batch, &pass);
}

static td_status combine(td_bfv_cts out, td_bfv_cts in, limb_run limbs, const td_bfv_layer *layer) {
    TD_TRY(check_layer(out, in, layer));
    td_bfv_mix pass = {.in = td_bfv_part(in, 0),
                       .position_pitch = layer->position_pitch,
                       .filter_pitch = layer->filter_pitch};
    for (size_t k = 0; k < layer->terms; k += pass.terms) {
        pass.terms = (uint32_t)TD_MIN(layer->terms - k, BLOCK_TERMS);
        size_t filters = TD_MIN(BLOCK_WORDS / pass.terms / 16 * 16, BLOCK_FILTERS);
        for (size_t f = 0; f < layer->filters; f += pass.filters) {
            pass.filters = (uint32_t)TD_MIN(layer->filters - f, filters);
            size_t positions = BLOCK_WORDS / TD_MAX(pass.terms, 16);
            for (size_t p = 0; p < layer->positions; p += pass.positions) {
                pass.positions = (uint32_t)TD_MIN(layer->positions - p, positions);
                TD_TRY(run_block(out, limbs, layer, pass, p, f, k));
            }
        }
    }
    return TD_OK;
}

td_status td_bfv_combine(td_bfv_cts out, td_bfv_cts in, const td_bfv_layer *layer) {
    return combine(out, in, (limb_run){0, out.limbs}, layer);
}

td_status td_bfv_team_combine(const td_bfv_team *team, const td_bfv_spread *out,
                              const td_bfv_spread *in, const td_bfv_layer *layer) {
    for (uint32_t m = 0; m < team->members && team->bounds[m] < out->limbs; m++)
        TD_TRY(combine(td_bfv_member_cts(team, out, m), td_bfv_member_cts(team, in, m),
                       (limb_run){team->bounds[m], out->limbs}, layer));
    return TD_OK;
}
