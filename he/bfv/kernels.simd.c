/* The compiler vectorises all but `accumulate`. */
#include "he/bfv/kernels.h"

#include "base/simd.h"

enum { STRIP = TD_BFV_STRIP, WIDE_LANES = TD_LANES / 2, WAYS = 8, PANEL_TERMS = 24 };

/* A sum holds 16 products of a 30-bit value and a residue, or this many more once it is shrunk. */
enum { SUM_ROOM = 12 };

static const uint32_t zeros[STRIP];

/* sums += the sum of weights[k] * panel[k], mod 2^64. The panel's values have 32 bits. */
static void accumulate(uint64_t *sums, uint64_t (*panel)[STRIP], const uint32_t *weights,
                       size_t terms) {
    for (size_t at = 0; at < STRIP; at += (size_t)WAYS * WIDE_LANES) {
        td_v64 v[WAYS];
        TD_UNROLL
        for (size_t i = 0; i < WAYS; i++)
            v[i] = (td_v64)td_v32_load(sums + at + i * WIDE_LANES);
        for (size_t k = 0; k < terms; k++) {
            td_v32 w = td_v32_splat(weights[k]);
            TD_UNROLL
            for (size_t i = 0; i < WAYS; i++)
                v[i] += td_v32_mul_even(w, td_v32_load(panel[k] + at + i * WIDE_LANES));
        }
        TD_UNROLL
        for (size_t i = 0; i < WAYS; i++)
            td_v32_store(sums + at + i * WIDE_LANES, (td_v32)v[i]);
    }
}

static void blend(const td_prime *limb, size_t n, uint32_t *out, const uint32_t *in,
                  uint32_t factor, const uint32_t *add) {
    const td_prime prime = *limb;
    for (size_t at = 0; at < n; at += STRIP) {
        const uint32_t *more = add ? add + at : zeros;
        uint32_t x[STRIP];
        for (size_t i = 0; i < STRIP; i++)
            x[i] = td_bfv_blend_one(in[at + i], factor, more[i], &prime);
        memcpy(out + at, x, sizeof x);
    }
}

static void tensor(const td_prime *limb, size_t n, uint32_t *restrict a0, uint32_t *restrict a1,
                   uint32_t *restrict b0, const uint32_t *restrict b1) {
    const td_prime prime = *limb;
    for (size_t i = 0; i < n; i++)
        td_bfv_tensor_one(a0 + i, a1 + i, b0 + i, b1[i], &prime);
}

static const uint32_t *strip_of(td_bfv_span span, size_t item, size_t offset) {
    return span.words ? td_bfv_at(span, item, offset) : zeros;
}

static void convert(const td_bfv_convert *pass, size_t n, uint32_t targets, size_t item,
                    size_t offset) {
    _Alignas(64) uint64_t y[TD_BFV_MAX_SOURCES][STRIP], extra[2][STRIP], sums[STRIP] = {0};
    for (uint32_t k = 0; k < pass->sources; k++) {
        const td_bfv_source source = ((const td_bfv_source *)pass->table)[k];
        const uint32_t *x = td_bfv_at(pass->in, item, k * n + offset);
        for (size_t i = 0; i < STRIP; i++)
            y[k][i] = td_mod_mul(x[i], source.factor, source.p);
        accumulate(sums, &y[k], &source.fraction, 1);
    }
    for (size_t i = 0; i < STRIP; i++)
        extra[1][i] = td_bfv_wraps(sums[i]);
    for (uint32_t j = 0; j < targets; j++) {
        const uint32_t *row = pass->rows + j * td_bfv_row_words(pass->sources);
        const td_bfv_target target = *(const td_bfv_target *)row;
        const td_prime prime = {.p = target.p, .inverse = target.inverse};
        const uint32_t *own = strip_of(pass->own, item, j * n + offset);
        const uint32_t *add = strip_of(pass->add, item, j * n + offset);
        for (size_t i = 0; i < STRIP; i++)
            extra[0][i] = own[i], sums[i] = 0;
        accumulate(sums, extra, (const uint32_t[]){target.own, target.wraps}, 2);
        for (uint32_t k = 0; k < pass->sources; k += SUM_ROOM) {
            for (size_t i = 0; k && i < STRIP; i++)
                sums[i] = td_mod_shrink(sums[i], prime.p);
            accumulate(sums, &y[k], row + 4 + k, TD_MIN(pass->sources - k, SUM_ROOM));
        }
        uint32_t x[STRIP];
        for (size_t i = 0; i < STRIP; i++)
            x[i] = td_mod_fold(td_bfv_reduce(td_mod_shrink(sums[i], prime.p), &prime) + add[i],
                               prime.p);
        memcpy(td_bfv_at(pass->out, item, j * n + offset), x, sizeof x);
    }
}

/* The products are unsigned, so 2^31 is added to each weight, and 2^31 times the inputs' sum taken
 * off again. The true sum fits 64 bits, so wrapping on the way does no harm. */
static void mix(const td_bfv_mix *pass, const td_prime *limb, size_t position, size_t first,
                size_t filters, size_t offset, uint64_t *sums) {
    const td_prime prime = *limb;
    _Alignas(64) uint64_t panel[PANEL_TERMS][STRIP], total[STRIP] = {0};
    uint32_t weights[PANEL_TERMS], x[STRIP];
    memset(sums, 0, filters * sizeof total);
    for (size_t at = 0; at < pass->terms; at += PANEL_TERMS) {
        size_t terms = TD_MIN(pass->terms - at, PANEL_TERMS);
        for (size_t k = 0; k < terms; k++) {
            int32_t source = pass->sources[position * pass->terms + at + k];
            const uint32_t *in = source < 0 ? zeros : td_bfv_at(pass->in, (size_t)source, offset);
            for (size_t i = 0; i < STRIP; i++)
                total[i] += panel[k][i] = in[i];
        }
        for (size_t f = 0; f < filters; f++) {
            for (size_t k = 0; k < terms; k++)
                weights[k] = (uint32_t)pass->weights[(first + f) * pass->terms + at + k] ^ 1u << 31;
            accumulate(sums + f * STRIP, panel, weights, terms);
        }
    }
    td_wipe(weights, sizeof weights);
    for (size_t f = 0; f < filters; f++, sums += STRIP) {
        uint32_t *out = td_bfv_mix_out(pass, position, first + f, offset);
        const uint32_t *add = pass->accumulate ? out : zeros;
        for (size_t i = 0; i < STRIP; i++)
            x[i] = td_bfv_residue((int64_t)(sums[i] - (total[i] << 31) + add[i]), &prime);
        memcpy(out, x, sizeof x);
    }
}

const td_bfv_kernels TD_VARIANT(td_bfv_kernels) = {blend, tensor, convert, mix};
