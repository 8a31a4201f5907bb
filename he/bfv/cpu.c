/* The passes of he/bfv/ops.h on the CPU back end's threads. An operand is the NTT, times 2^32. */
#include "he/cpu.h"
#include "base/random.h"
#include "he/ring/polynomials.h"

#include <string.h>

#include "base/bits.h"
#include "he/bfv/kernels.h"
#include "he/ring/primes.h"

enum { STAGING_WORDS = 1 << 20, BLOCK = 8 * TD_BFV_STRIP, MIX_FILTERS = 64, DOT_TERMS = 4 };

static const td_bfv_kernels *kernels(void) {
    return TD_DISPATCH(td_bfv_kernels);
}

static td_status open_queue(td_backend *backend, const td_bfv_params *params, td_bfv_queue **q) {
    TD_ALLOC(*q, 1);
    **q = (td_bfv_queue){&td_bfv_cpu_ops, backend, params, NULL, STAGING_WORDS};
    TD_ALLOC_SECRET((*q)->staging, STAGING_WORDS);
    return TD_OK;
}

static void close_queue(td_bfv_queue *q) {
    td_secret_free(q->staging);
    free(q);
}

static td_status wait_for(td_bfv_queue *q) {
    (void)q;
    return TD_OK;
}

typedef struct {
    td_resident base;
    uint32_t *words;
} block;

static void block_destroy(td_resident *resident) {
    td_secret_free(((block *)resident)->words);
    free(resident);
}

static td_status allocate(td_bfv_queue *q, size_t len_bytes, td_resident **memory,
                          uint32_t **words) {
    (void)q;
    TD_AUTO(td_drop) block *made = NULL;
    TD_ALLOC(made, 1);
    TD_ALLOC_SECRET(made->words, td_ceil_div(len_bytes, 4));
    made->base.destroy = block_destroy;
    *words = made->words;
    *memory = &TD_TAKE(made)->base;
    return TD_OK;
}

static td_status clear(td_bfv_queue *q, uint32_t *words, size_t count) {
    (void)q;
    td_wipe(words, 4 * count);
    return TD_OK;
}

static bool reaches(td_bfv_queue *q, const td_bfv_queue *other) {
    (void)q, (void)other;
    return true;
}

static td_status copy(td_bfv_queue *q, td_bfv_span to, td_bfv_span from, size_t words,
                      size_t count) {
    (void)q;
    for (size_t i = 0; i < count; i++)
        memcpy(td_bfv_at(to, i, 0), td_bfv_at(from, i, 0), 4 * words);
    return TD_OK;
}

/* ---- Passes that go limb by limb ---- */

typedef struct {
    const td_bfv_params *params;
    td_bfv_batch batch;
    const void *pass;
    size_t item, n, offset; /* the limb starts at this offset in its item */
    uint32_t k, index;      /* its place in the batch, and its prime's in the parameters */
    const td_he_params *ring;
    const td_prime *prime;
    uint32_t *scratch;
} limb;

typedef struct {
    limb common;
    void (*run)(const limb *l);
    size_t secret_limbs;
} limb_work;

static void run_limb(void *context, size_t index, void *scratch) {
    const limb_work *w = context;
    limb l = w->common;
    l.item = index % l.batch.count;
    l.k = (uint32_t)(index / l.batch.count);
    l.offset = l.k * l.n;
    l.index = td_bfv_prime_at(l.batch, l.k);
    l.ring = &l.params->rings[l.index];
    l.prime = td_bfv_prime(l.params, l.index);
    l.scratch = scratch;
    w->run(&l);
    td_wipe(scratch, 4 * w->secret_limbs * l.n);
}

static td_status run_items(td_bfv_queue *q, size_t scratch_bytes, size_t count, td_item_fn *item,
                           void *context) {
    TD_AUTO(td_cpu_call_end) td_cpu_call call = {0};
    TD_TRY(td_cpu_call_begin(&call, q->backend, false, 0));
    return td_cpu_call_run(&call, scratch_bytes, count, item, context);
}

static td_status each_limb(td_bfv_queue *q, td_bfv_batch batch, const void *pass,
                           void (*run)(const limb *l), size_t scratch_limbs, bool secret) {
    limb_work w = {{q->params, batch, pass, .n = q->params->n}, run, secret ? scratch_limbs : 0};
    return run_items(q, 4 * scratch_limbs * q->params->n, batch.count * batch.limbs, run_limb, &w);
}

static uint32_t *limb_of(const limb *l, td_bfv_span span) {
    return td_bfv_at(span, l->item, l->offset);
}

static uint64_t *packed_limb_of(const limb *l, td_bfv_span wire) {
    return (uint64_t *)td_bfv_at(wire, l->item, l->offset / 32 * TD_PRIME_BITS);
}

static uint32_t *operand_of(const limb *l, td_bfv_span span) {
    return td_bfv_at(span, l->item, l->k * td_bfv_operand_words(&l->params->spec));
}

static void forward(const limb *l, uint32_t *out, const uint32_t *in) {
    if (out != in)
        memcpy(out, in, 4 * l->n);
    td_ntt()->forward(l->ring, 0, out, 0, l->n, l->ring->c.log_n);
}

/* The inverse NTT, times `factor`. */
static void backward(const limb *l, uint32_t *x, uint32_t factor) {
    uint32_t p = l->prime->p;
    td_ntt()->backward(l->ring, 0, x);
    td_ntt()->scale(l->ring, 0, x,
                    td_factor_of(td_mod_mul(factor, l->ring->c.limbs[0].n_inverse, p), p));
}

static void pack_limb(const limb *l) {
    const td_bfv_span *spans = l->pass;
    td_pack32(packed_limb_of(l, spans[0]), limb_of(l, spans[1]), l->n, TD_PRIME_BITS);
}

static td_status pack(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span wire, td_bfv_span in) {
    return each_limb(q, batch, (td_bfv_span[]){wire, in}, pack_limb, 0, false);
}

static void unpack_limb(const limb *l) {
    const td_bfv_span *spans = l->pass;
    td_unpack32(limb_of(l, spans[0]), packed_limb_of(l, spans[1]), l->n, TD_PRIME_BITS);
    td_ntt()->scale(l->ring, 0, limb_of(l, spans[0]), l->prime->one);
}

static td_status unpack(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out, td_bfv_span wire) {
    return each_limb(q, batch, (td_bfv_span[]){out, wire}, unpack_limb, 0, false);
}

static void transform_limb(const limb *l) {
    const td_bfv_span *spans = l->pass;
    forward(l, operand_of(l, spans[0]), limb_of(l, spans[1]));
    td_ntt()->scale(l->ring, 0, operand_of(l, spans[0]), l->prime->word);
}

static td_status transform(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out, td_bfv_span in) {
    return each_limb(q, batch, (td_bfv_span[]){out, in}, transform_limb, 0, false);
}

static void uniform_limb(const limb *l) {
    const td_bfv_sample *pass = l->pass;
    td_cpu_sample_uniform(l->ring, (const td_seed *)td_bfv_at(pass->seeds, l->item, 0), l->index, 0,
                          limb_of(l, pass->out));
}

static void flood_limb(const limb *l) {
    const td_bfv_sample *pass = l->pass;
    uint32_t *sum = l->scratch, *random = sum + l->n, *out = limb_of(l, pass->out);
    for (uint32_t word = 0; 32 * word < pass->flood_bits; word++) {
        td_random_stream(&pass->seed, td_bfv_flood_stream(pass->first + (uint32_t)l->item, word), 0,
                         random, 4 * l->n);
        for (size_t i = 0; i < l->n; i++)
            sum[i] = td_bfv_flood_step(sum[i], random[i], word, pass->flood_bits, l->prime);
    }
    kernels()->blend(l->prime, l->n, out, sum, l->prime->word.w, out);
}

/* Draws once for all the limbs of an item. */
static void small_item(const limb *l) {
    const td_bfv_sample *pass = l->pass;
    const td_bfv_batch *all = &l->batch;
    int32_t *small = (int32_t *)l->scratch;
    uint32_t *x = l->scratch + l->n;
    td_cpu_sample_small(l->ring, &pass->seed, pass->use, pass->first + (uint32_t)l->item, small);
    for (uint32_t k = 0; k < all->limbs; k++) {
        const td_prime *prime = td_bfv_prime(l->params, td_bfv_prime_at(*all, k));
        uint32_t *out = td_bfv_at(pass->out, l->item, k * l->n);
        for (size_t i = 0; i < l->n; i++)
            x[i] = prime->p + (uint32_t)small[i];
        kernels()->blend(prime, l->n, out, x, prime->word.w,
                         pass->use == TD_STREAM_ERROR ? out : NULL);
    }
}

static td_status sample(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_sample *pass) {
    if (pass->use == TD_STREAM_UNIFORM)
        return each_limb(q, batch, pass, uniform_limb, 0, false);
    if (pass->use == TD_STREAM_FLOOD)
        return each_limb(q, batch, pass, flood_limb, 2, true);
    limb_work w = {{q->params, batch, pass, .n = q->params->n}, small_item, 2};
    return run_items(q, 8 * w.common.n, batch.count, run_limb, &w);
}

static void blend_limb(const limb *l) {
    const td_bfv_blend *pass = l->pass;
    const uint32_t *in = pass->wide ? td_bfv_at(pass->in, l->item, 0) : limb_of(l, pass->in);
    for (uint32_t i = 0; pass->wide && i < l->n; i++)
        l->scratch[i] = td_bfv_residue(((const int64_t *)in)[i], l->prime);
    for (uint32_t i = 0; pass->galois && i < l->n; i++)
        l->scratch[i] = td_bfv_automorphism(in, (uint32_t)l->n, pass->galois, i, l->prime->p);
    kernels()->blend(l->prime, l->n, limb_of(l, pass->out),
                     pass->wide || pass->galois ? l->scratch : in, pass->factors[l->k],
                     pass->add.words ? limb_of(l, pass->add) : NULL);
}

static td_status blend(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_blend *pass) {
    return each_limb(q, batch, pass, blend_limb, pass->wide || pass->galois, true);
}

/* The NTT of term d. */
static void take_term(const limb *l, uint32_t d, uint32_t *out) {
    const td_bfv_dot *pass = l->pass;
    uint32_t width = l->params->spec.digit_limbs, first = d * width;
    const uint32_t *in =
        pass->digits_of ? td_bfv_at(pass->in, l->item, first * l->n) : limb_of(l, pass->in);
    bool weighted = pass->digits_of && width > 1;
    for (uint32_t i = 0; weighted && i < width && first + i < pass->digits_of; i++) {
        uint32_t weight = td_bfv_digit_weight(l->params, first + i, l->index);
        kernels()->blend(l->prime, l->n, out, in + i * l->n, td_bfv_raise(weight, l->prime),
                         i ? out : NULL);
    }
    forward(l, out, weighted ? out : in);
}

static void dot_limb(const limb *l) {
    const td_bfv_dot *pass = l->pass;
    uint32_t *b = limb_of(l, pass->out), *a = b + l->batch.limbs * l->n;
    const uint32_t *operand = operand_of(l, pass->operands);
    uint32_t sign = pass->negate ? l->prime->p - 1 : 1;
    if (pass->outputs == 1) {
        take_term(l, 0, b);
        td_ntt()->multiply(l->ring, 0, b, operand);
        backward(l, b, sign);
        return;
    }
    uint32_t terms = pass->digits_of ? td_bfv_digits(&l->params->spec, pass->digits_of) : 1;
    memset(b, 0, 4 * l->n);
    memset(a, 0, 4 * l->n);
    for (uint32_t d = 0; d < terms;) {
        td_he_dot some = {0};
        for (; d < terms && some.terms < DOT_TERMS; d++, some.terms++) {
            take_term(l, d, l->scratch + some.terms * l->n);
            some.factor[some.terms] = l->scratch + some.terms * l->n;
            some.b[some.terms] = operand + 2 * d * pass->operand_pitch;
            some.a[some.terms] = some.b[some.terms] + pass->operand_pitch;
        }
        td_ntt()->dot(l->ring, 0, &some, 0, l->n, b, a);
    }
    backward(l, b, sign);
    backward(l, a, sign);
}

static td_status dot(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_dot *pass) {
    return each_limb(q, batch, pass, dot_limb, pass->digits_of ? DOT_TERMS : pass->outputs - 1,
                     !pass->digits_of);
}

static void tensor_limb(const limb *l) {
    const td_bfv_tensor *pass = l->pass;
    uint32_t *x[4] = {[3] = l->scratch};
    for (size_t i = 0; i < 3; i++)
        x[i] = td_bfv_at(pass->out, 3 * l->item + i, l->offset);
    for (size_t i = 0; i < 2; i++) {
        forward(l, x[i], td_bfv_at(pass->a, 2 * l->item + i, l->offset));
        if (pass->a.words == pass->b.words)
            memcpy(x[2 + i], x[i], 4 * l->n);
        else
            forward(l, x[2 + i], td_bfv_at(pass->b, 2 * l->item + i, l->offset));
    }
    kernels()->tensor(l->prime, l->n, x[0], x[1], x[2], x[3]);
    for (size_t i = 0; i < 3; i++)
        backward(l, x[i], l->prime->word.w);
}

static td_status tensor(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_tensor *pass) {
    return each_limb(q, batch, pass, tensor_limb, 1, false);
}

/* ---- Passes that go by blocks of coefficients ---- */

static void convert_block(void *context, size_t index, void *scratch) {
    (void)scratch;
    const limb *l = context;
    for (size_t at = index * BLOCK; at < (index + 1) * BLOCK; at += TD_BFV_STRIP)
        kernels()->convert(l->pass, l->n, l->batch.limbs, at / l->n, at % l->n);
}

static td_status convert(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_convert *pass) {
    limb all = {q->params, batch, pass, .n = q->params->n};
    return run_items(q, 0, batch.count * all.n / BLOCK, convert_block, &all);
}

/* Neighbouring items share inputs: they are the positions of one block. */
static void mix_block(void *context, size_t index, void *scratch) {
    const limb *l = context;
    const td_bfv_mix *pass = l->pass;
    size_t position = index % pass->positions, start = index / pass->positions * BLOCK;
    uint32_t k = (uint32_t)(start / l->n % l->batch.limbs);
    const td_prime *prime = td_bfv_prime(l->params, td_bfv_prime_at(l->batch, k));
    for (size_t at = start; at < start + BLOCK; at += TD_BFV_STRIP)
        for (size_t f = 0; f < pass->filters; f += MIX_FILTERS)
            kernels()->mix(pass, prime, position, f, TD_MIN(pass->filters - f, MIX_FILTERS), at,
                           scratch);
    for (size_t f = 0; pass->bias && start == k * l->n && f < pass->filters; f++) {
        uint32_t *out = td_bfv_mix_out(pass, position, f, start);
        *out = td_mod_fold(*out + pass->bias[f * l->batch.limbs + k], prime->p);
    }
}

static td_status mix(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_mix *pass) {
    limb all = {q->params, batch, pass, .n = q->params->n};
    return run_items(q, sizeof(uint64_t) * MIX_FILTERS * TD_BFV_STRIP,
                     pass->out.pitch / BLOCK * pass->positions, mix_block, &all);
}

const td_bfv_ops td_bfv_cpu_ops = {open_queue, close_queue, wait_for, allocate,  clear,  reaches,
                                   copy,       pack,        unpack,   transform, sample, blend,
                                   dot,        tensor,      convert,  mix};
