/* The data owner's side: encrypting masks and decrypting results. */
#include <string.h>

#include "he/cheetah/coefficient.h"
#include "he/cheetah/cpu.h"

enum { MASK_RUN = 1 << 15 };

typedef struct {
    const td_cpu_key *secret;
    const td_piece *piece;
    const td_seed *mask_seed, *seed;
    td_seed public_seed;
    uint64_t *mask, *request;
    size_t first_value, values;
} encrypt_work;

static void expand_mask(void *context, size_t index, void *scratch) {
    (void)scratch;
    const encrypt_work *w = context;
    size_t at = index * MASK_RUN, count = TD_MIN((size_t)MASK_RUN, w->values - at);
    td_random_stream(w->mask_seed, td_stream(TD_STREAM_MASK, 0), 8 * (w->first_value + at),
                     w->mask + at, 8 * count);
}

/* Scratch, in units of n words of 32 bits. */
enum { MESSAGES = 0, ERRORS = 2, PLANES = 4, PRODUCT = 8, SENT = 9, ENCRYPT_SCRATCH = 10 };

static void gather_messages(const encrypt_work *w, const td_input *in, td_source *planes,
                            uint64_t *messages) {
    const td_tiling *t = &w->piece->t;
    for (uint32_t plane = 0; plane < in->planes; plane++)
        planes[plane] = td_plane_source(t, in, plane);
    for (uint32_t slot = 0; slot < in->slots; slot++) {
        td_source source = td_slot_source(w->piece, in->tile, slot);
        for (uint32_t plane = 0; plane < in->planes; plane++) {
            uint64_t value = td_source_value(&t->conv, w->mask, source, planes[plane]);
            *messages++ = slot == 0 && plane > 0 ? 0 - value : value;
        }
    }
}

/* The error of the value at place i on the wire is sample i. */
static void encrypt_input(void *context, size_t index, void *scratch) {
    const encrypt_work *w = context;
    const td_he_params *params = w->secret->params;
    const td_he_kernels *k = td_cpu_kernels();
    size_t n = params->c.n;
    uint32_t *words = scratch, *product = words + PRODUCT * n, *sent = words + SENT * n;
    uint64_t *messages = (uint64_t *)(words + MESSAGES * n);
    int32_t *errors = (int32_t *)(words + ERRORS * n);

    td_input in = td_piece_input(w->piece, (uint32_t)index);
    size_t count = (size_t)in.slots * in.planes;
    gather_messages(w, &in, (td_source *)(words + PLANES * n), messages);
    td_cpu_sample_small(params, w->seed, TD_STREAM_ERROR, (uint32_t)index, errors);
    for (uint32_t l = 0; l < params->c.data_limbs; l++) {
        td_cpu_sample_uniform(params, &w->public_seed, (uint32_t)index, l, product);
        td_ntt()->multiply(params, l, product, w->secret->words + l * n);
        td_ntt()->backward(params, l, product);
        for (uint32_t slot = 0, i = 0; slot < in.slots; slot++)
            for (uint32_t plane = 0; plane < in.planes; plane++)
                sent[i++] = product[td_input_exponent(&w->piece->t, slot, plane)];
        k->conceal(params, l, sent, messages, errors, count);
        td_pack32(w->request + in.word + l * in.limb_words, sent, count, TD_PRIME_BITS);
    }
    td_wipe(scratch, ENCRYPT_SCRATCH * n * sizeof *words);
}

td_status td_cpu_encrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const td_seed *mask, const td_seed *seed, uint64_t *request) {
    size_t sample = td_conv_in_count(&piece->t.conv);
    encrypt_work w = {.secret = (const td_cpu_key *)secret,
                      .piece = piece,
                      .mask_seed = mask,
                      .seed = seed,
                      .public_seed = td_seed_derive(seed, td_stream(TD_STREAM_PUBLIC, 0)),
                      .request = request,
                      .first_value = piece->first_sample * sample,
                      .values = piece->samples * sample};
    memcpy(request, &w.public_seed, sizeof w.public_seed);
    TD_AUTO(td_cpu_call_end) td_cpu_call call = {0};
    TD_TRY(td_cpu_call_begin(&call, b, false, 8 * w.values));
    w.mask = (uint64_t *)call.space->shared.bytes;

    td_status status = td_cpu_call_run(&call, 0, td_ceil_div(w.values, MASK_RUN), expand_mask, &w);
    if (!status.code)
        status = td_cpu_call_run(&call, ENCRYPT_SCRATCH * sizeof(uint32_t) << piece->t.log_n,
                                 (size_t)piece->tiles * piece->tile_inputs, encrypt_input, &w);
    td_wipe(w.mask, 8 * w.values);
    return status;
}

typedef struct {
    const td_cpu_key *secret;
    const td_piece *piece;
    const uint64_t *reply;
    uint64_t *share;
} decrypt_work;

enum { HIGH = 0, LOW = 2, PRODUCTS = 3, DECRYPT_SCRATCH = PRODUCTS + TD_HE_DECRYPT_LIMBS };

static void decrypt_result(void *context, size_t index, void *scratch) {
    const decrypt_work *w = context;
    const td_he_params *params = w->secret->params;
    const td_he_constants *c = &params->c;
    const td_he_kernels *k = td_cpu_kernels();
    size_t n = c->n;
    uint32_t *words = scratch, *low = words + LOW * n, *products = words + PRODUCTS * n;
    uint64_t *high = (uint64_t *)(words + HIGH * n);

    td_reply reply = td_piece_reply(w->piece);
    td_unpack64(high, w->reply + index * n * c->ring_bits / 64, n, c->ring_bits);
    td_unpack32(low, w->reply + reply.a_low + index * n * TD_HE_A_EXTRA_BITS / 64, n,
                TD_HE_A_EXTRA_BITS);
    for (uint32_t l = 0; l < TD_HE_DECRYPT_LIMBS; l++) {
        uint32_t *x = products + l * n;
        k->residues(params, l, x, high, low);
        td_ntt()->forward(params, l, x, 0, n, c->log_n);
        td_ntt()->multiply(params, l, x, w->secret->words + l * n);
        td_ntt()->backward(params, l, x);
    }

    td_result r = td_piece_result(w->piece, (uint32_t)index);
    uint32_t *exponents = low;
    uint64_t *values = high;
    for (uint32_t output = 0; output < r.outputs; output++)
        exponents[output] = td_output_exponent(w->piece, &r, output);
    for (uint32_t leaf = 0; leaf < r.leaves; leaf++) {
        const uint32_t *product = products + td_leaf_exponent(&w->piece->t, leaf);
        size_t at = td_output_index(w->piece, &r, leaf, 0);
        for (uint32_t i = 0; i < r.outputs; i++)
            values[i] = td_he_decode(
                c, product + exponents[i], n,
                td_packed_get(w->reply + reply.b_high, at + i, c->ring_bits),
                (uint32_t)td_packed_get(w->reply + reply.b_low, at + i, TD_HE_B_EXTRA_BITS));
        td_piece_scatter(w->piece, values, at, at + r.outputs, w->share);
    }
    td_wipe(scratch, DECRYPT_SCRATCH * n * sizeof *words);
}

td_status td_cpu_decrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const uint64_t *reply, uint64_t *share) {
    decrypt_work w = {(const td_cpu_key *)secret, piece, reply, share};
    TD_AUTO(td_cpu_call_end) td_cpu_call call = {0};
    TD_TRY(td_cpu_call_begin(&call, b, false, 0));
    return td_cpu_call_run(&call, DECRYPT_SCRATCH * sizeof(uint32_t) << piece->t.log_n,
                           (size_t)piece->tiles * piece->tile_results, decrypt_result, &w);
}
