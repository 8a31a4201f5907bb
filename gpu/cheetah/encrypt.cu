/* The data owner's side: encrypting masks and decrypting results. */
#include "gpu/runs.cuh"

enum { FLAT_THREADS = 256, BLOCK_WORDS = 8 };

/* A thread for each ChaCha block. */
static __global__ void expand_mask(TD_CONSTANT td_seed seed, uint64_t first_block, size_t blocks,
                                   uint4 *mask) {
    size_t block = (size_t)blockIdx.x * FLAT_THREADS + threadIdx.x;
    if (block >= blocks)
        return;
    uint32_t w[16];
    td_chacha_block(w, &seed, td_stream(TD_STREAM_MASK, 0), first_block + block);
    TD_EACH (c, 4)
        mask[4 * block + c] = make_uint4(w[4 * c], w[4 * c + 1], w[4 * c + 2], w[4 * c + 3]);
}

/* Grid: input. A thread makes 16 consecutive values of each limb on the wire. */
static __global__ void __launch_bounds__(THREADS)
    encrypt_inputs(TD_CONSTANT td_he_constants c, TD_CONSTANT td_piece piece,
                   TD_CONSTANT td_seed seed, TD_CONSTANT td_seed public_seed, const uint4 *roots,
                   const uint32_t *secret, const uint64_t *mask, uint64_t *request) {
    TD_SHARED_LIMB(shared);
    td_input in = td_piece_input(&piece, blockIdx.x);
    uint32_t first = RUN * threadIdx.x, count = in.slots * in.planes;
    uint64_t messages[RUN];
    uint32_t places[RUN]; /* the exponent in the low half, and the error in the high */
    sample_small(places, seed, TD_STREAM_ERROR, blockIdx.x, 0);
    TD_EACH (j, RUN) {
        uint32_t i = min(first + j, count - 1), slot = i / in.planes, plane = i % in.planes;
        uint64_t value = td_source_value(&piece.t.conv, mask, td_slot_source(&piece, in.tile, slot),
                                         td_plane_source(&piece.t, &in, plane));
        messages[j] = slot == 0 && plane > 0 ? 0 - value : value;
        places[j] = places[j] << 16 | swizzle(td_input_exponent(&piece.t, slot, plane));
    }
    for (uint32_t l = 0; l < c.data_limbs; l++) {
        limb_view v = view_of(c, roots, l, shared);
        uint32_t x[RUN];
        sample_uniform(x, public_seed, blockIdx.x, l, v.p);
        multiply(x, secret + l * N, c.limbs[l].prime);
        backward(x, v);
        TD_EACH (j, RUN)
            shared[swizzle(spread(j))] = x[j];
        __syncthreads();
        TD_EACH (j, RUN) {
            uint32_t b = td_he_conceal(&c, l, shared[places[j] & 0xffff], messages[j],
                                       (int32_t)places[j] >> 16);
            x[j] = first + j < count ? b : 0;
        }
        pack_residues(request + in.word + l * in.limb_words, in.limb_words, x);
    }
    if (blockIdx.x == 0 && threadIdx.x == 0)
        *(td_seed *)request = public_seed;
}

td_status td_gpu_encrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const td_seed *mask_seed, const td_seed *seed, uint64_t *request) {
    const td_gpu_resident *key = (const td_gpu_resident *)secret;
    size_t sample = td_conv_in_count(&piece->t.conv), first = piece->first_sample * sample;
    size_t blocks = td_ceil_div(first % BLOCK_WORDS + piece->samples * sample, BLOCK_WORDS);
    size_t request_bytes = td_piece_request_bytes(piece), total = 0;
    size_t mask_at = td_gpu_carve(&total, blocks * BLOCK_WORDS * 8);
    size_t wire_at = td_gpu_carve(&total, request_bytes);

    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(td_gpu_call_begin(&call, b, "encrypt", false, total, request_bytes));
    uint64_t *mask = (uint64_t *)(call.memory + mask_at),
             *wire = (uint64_t *)(call.memory + wire_at);
    TD_TRY(td_gpu_launching(&call));
    expand_mask<<<td_ceil_div(blocks, FLAT_THREADS), FLAT_THREADS, 0, call.stream>>>(
        *mask_seed, first / BLOCK_WORDS, blocks, (uint4 *)mask);
    encrypt_inputs<<<piece->tiles * piece->tile_inputs, THREADS, 0, call.stream>>>(
        key->params->c, *piece, *seed, td_seed_derive(seed, td_stream(TD_STREAM_PUBLIC, 0)),
        key->roots, key->words, mask + first % BLOCK_WORDS, wire);
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(td_gpu_download(&call, request, wire, request_bytes / 8, td_gpu_sink_copy, NULL));
    return td_gpu_finish(&call, wire_at);
}

/* Grid: result, limb. */
static __global__ void __launch_bounds__(THREADS)
    multiply_by_secret(TD_CONSTANT td_he_constants c, TD_CONSTANT td_reply layout,
                       const uint4 *roots, const uint32_t *secret, const uint64_t *reply,
                       uint32_t *products) {
    TD_SHARED_LIMB(shared);
    uint32_t l = blockIdx.y, x[RUN];
    size_t first = (size_t)blockIdx.x * N;
    limb_view v = view_of(c, roots, l, shared);
    forward(x, v, LOG_N, false, [&](uint32_t i) {
        return td_he_rounded_residue_lazy(
            &c.limbs[l].prime, td_packed_get(reply, first + i, c.ring_bits),
            (uint32_t)td_packed_get(reply + layout.a_low, first + i, TD_HE_A_EXTRA_BITS));
    });
    multiply(x, secret + l * N, c.limbs[l].prime);
    backward(x, v);
    TD_EACH (j, RUN)
        products[first * TD_HE_DECRYPT_LIMBS + l * N + spread(j)] = x[j];
}

/* Grid: result, part of its outputs. */
static __global__ void decode(TD_CONSTANT td_he_constants c, TD_CONSTANT td_piece piece,
                              TD_CONSTANT td_reply layout, const uint32_t *products,
                              const uint64_t *reply, uint64_t *values) {
    td_result r = td_piece_result(&piece, blockIdx.x);
    uint32_t i = blockIdx.y * FLAT_THREADS + threadIdx.x;
    if (i >= r.leaves * r.outputs)
        return;
    uint32_t leaf = i / r.outputs, output = i % r.outputs;
    size_t at = td_output_index(&piece, &r, leaf, output);
    const uint32_t *product = products + (size_t)blockIdx.x * TD_HE_DECRYPT_LIMBS * N +
                              td_output_exponent(&piece, &r, output) +
                              td_leaf_exponent(&piece.t, leaf);
    values[at] =
        td_he_decode(&c, product, N, td_packed_get(reply + layout.b_high, at, c.ring_bits),
                     (uint32_t)td_packed_get(reply + layout.b_low, at, TD_HE_B_EXTRA_BITS));
}

td_status td_gpu_decrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const uint64_t *reply, uint64_t *share) {
    const td_gpu_resident *key = (const td_gpu_resident *)secret;
    td_reply layout = td_piece_reply(piece);
    uint32_t results = piece->tiles * piece->tile_results;
    size_t total = 0;
    size_t products_at = td_gpu_carve(&total, layout.a_count * TD_HE_DECRYPT_LIMBS * 4);
    size_t values_at = td_gpu_carve(&total, layout.b_count * 8);
    size_t wire_at = td_gpu_carve(&total, layout.words * 8);

    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(td_gpu_call_begin(&call, b, "decrypt", false, total,
                             8 * TD_MAX(layout.words, layout.b_count)));
    uint32_t *products = (uint32_t *)(call.memory + products_at);
    uint64_t *values = (uint64_t *)(call.memory + values_at),
             *wire = (uint64_t *)(call.memory + wire_at);
    TD_TRY(td_gpu_upload(&call, wire, reply, layout.words * 8));
    TD_TRY(td_gpu_launching(&call));
    multiply_by_secret<<<dim3(results, TD_HE_DECRYPT_LIMBS), THREADS, 0, call.stream>>>(
        key->params->c, layout, key->roots, key->words, wire, products);
    decode<<<dim3(results, N / FLAT_THREADS), FLAT_THREADS, 0, call.stream>>>(
        key->params->c, *piece, layout, products, wire, values);
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(td_gpu_download(&call, share, values, layout.b_count, td_gpu_sink_share, piece));
    return td_gpu_finish(&call, wire_at);
}
