/* The model owner's side: from a request to a reply. The arithmetic is that of he/cheetah/apply.c.
 */
#include "gpu/runs.cuh"

enum { FLAT_THREADS = 256, CIPHERTEXT = 2 * TD_HE_LIMBS * N, WAVE_LEAVES = 512 };
static_assert(WAVE_LEAVES % (1 << TD_HE_MAX_LOG_PACK) == 0, "a wave holds whole results");

/* Grid: input, data limb. The inputs lie [limb][input][b, a]. */
static __global__ void __launch_bounds__(THREADS)
    load_inputs(TD_CONSTANT td_he_constants c, TD_CONSTANT td_piece piece, const uint4 *roots,
                const uint64_t *request, uint32_t *inputs) {
    TD_SHARED_LIMB(shared);
    uint32_t l = blockIdx.y, log_g = piece.t.log_g, x[RUN];
    limb_view v = view_of(c, roots, l, shared);
    td_input in = td_piece_input(&piece, blockIdx.x);
    const uint64_t *sent = request + in.word + l * in.limb_words;
    uint32_t *b = inputs + ((size_t)l * gridDim.x + blockIdx.x) * 2 * N;
    forward(x, v, LOG_N, false, [&](uint32_t i) {
        uint32_t plane = (0 - i) & ((1u << log_g) - 1), slot = ((i + plane) & (N - 1)) >> log_g;
        return plane < in.planes && slot < in.slots
                   ? (uint32_t)td_packed_get(sent, slot * in.planes + plane, TD_PRIME_BITS)
                   : 0;
    });
    scale(x, c.limbs[l].lift[piece.t.log_pack], v.p);
    run_store(b, x);
    sample_uniform(x, *(const td_seed *)request, blockIdx.x, l, v.p);
    scale(x, c.limbs[l].lift[piece.t.log_pack], v.p);
    run_store(b + N, x);
}

/* Puts a weight polynomial's coefficients in shared memory. */
TD_DEVICE void stage_weights(const td_tiling &t, uint32_t polynomial, uint32_t layers,
                             const int32_t *weights, limb_view v) {
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < 1u << layers; i += THREADS)
        v.shared[swizzle(i)] = 0;
    __syncthreads();
    for (uint32_t term = threadIdx.x; term < td_weight_terms(&t, polynomial); term += THREADS) {
        uint32_t exponent;
        int32_t source = td_weight_term(&t, polynomial, term, &exponent);
        if (source >= 0)
            v.shared[swizzle(exponent)] = v.p + weights[source];
    }
    __syncthreads();
}

/* Grid: leaf, limb. The weights stay integers in memory and are transformed on the way to the
 * product. A pointwise layer's polynomials are runs of its weights as they lie. */
template <bool pointwise>
static __global__ void __launch_bounds__(THREADS)
    multiply_weights(TD_CONSTANT td_he_constants c, TD_CONSTANT td_piece piece,
                     TD_CONSTANT td_gpu_wave wave, uint32_t layers, const uint4 *roots,
                     const int32_t *weights, const uint32_t *inputs) {
    TD_SHARED_LIMB(shared);
    const td_tiling &t = piece.t;
    uint32_t tile = (wave.start + blockIdx.x) / wave.padded;
    uint32_t leaf = (wave.start + blockIdx.x) % wave.padded, l = blockIdx.y, x[RUN];
    if (leaf >= piece.tile_leaves)
        return;
    limb_view v = view_of(c, roots, l, shared);
    weights += (size_t)(piece.first_group * t.group_outputs + leaf) * td_conv_fan_in(&t.conv);
    inputs += ((size_t)(l * piece.tiles + tile) * piece.tile_inputs +
               leaf / t.group_outputs * t.group_inputs) *
              2 * N;

    sums s = {};
    uint32_t polynomials = l < c.data_limbs ? t.group_inputs : 0; /* times P, the rest is zero */
    for (uint32_t polynomial = 0; polynomial < polynomials; polynomial++) {
        if (pointwise) {
            forward(x, v, layers, false, [&](uint32_t i) {
                uint32_t plane = (polynomial << layers) + i;
                return plane < t.planes ? v.p + __ldg(weights + plane) : 0;
            });
        } else {
            stage_weights(t, polynomial, layers, weights, v);
            forward(x, v, layers, true, [&](uint32_t i) { return shared[swizzle(i)]; });
        }
        if (polynomial % 8 == 0 && polynomial)
            sums_shrink(s, v.p);
        sums_add(s, x, inputs + (size_t)polynomial * 2 * N, v.p);
    }
    uint32_t *b = wave.leaves + (size_t)blockIdx.x * CIPHERTEXT + l * N;
    sum_reduce(x, s.b, c.limbs[l].prime);
    run_store(b, x);
    sum_reduce(x, s.a, c.limbs[l].prime);
    run_store(b + TD_HE_LIMBS * N, x);
}

/* The wave's result number blockIdx.x: its ciphertext or NULL, and its number in the piece. */
TD_DEVICE uint32_t *find_result(const td_piece &piece, const td_gpu_wave &wave, uint32_t *result) {
    uint32_t first = blockIdx.x << piece.t.log_pack, leaf = (wave.start + first) % wave.padded;
    *result = (wave.start + first) / wave.padded * piece.tile_results + (leaf >> piece.t.log_pack);
    return leaf < piece.tile_leaves ? wave.leaves + (size_t)first * CIPHERTEXT : NULL;
}

/* Grid: result, limb of b or of a. Adds an encryption of zero, and leaves coefficients times n. */
static __global__ void __launch_bounds__(THREADS)
    rerandomise(TD_CONSTANT td_he_constants c, TD_CONSTANT td_piece piece,
                TD_CONSTANT td_gpu_wave wave, TD_CONSTANT td_seed seed, const uint4 *roots,
                const uint32_t *public_key) {
    TD_SHARED_LIMB(shared);
    uint32_t result, *limb = find_result(piece, wave, &result), x[RUN];
    if (!limb)
        return;
    uint32_t l = blockIdx.y % TD_HE_LIMBS, is_a = blockIdx.y / TD_HE_LIMBS;
    limb_view v = view_of(c, roots, l, shared);
    limb += blockIdx.y * N;
    sample_small(x, seed, TD_STREAM_TERNARY, result, v.p);
    forward_runs(x, v);
    multiply(x, public_key + (2 * l + is_a) * N, c.limbs[l].prime);
    add_limb(x, limb, v.p);
    backward(x, v);
    if (is_a) {
        uint32_t errors[RUN];
        sample_small(errors, seed, TD_STREAM_ERROR, result, 0);
        __syncthreads();
        run_to_shared(shared, errors);
        __syncthreads();
        TD_EACH (j, RUN)
            x[j] += v.p + shared[swizzle(spread(j))] * N;
    }
    TD_EACH (j, RUN)
        limb[spread(j)] = x[j];
}

/* The four arrays of a reply before they are packed, and the masks. */
struct rounded {
    uint64_t *a_high, *a_low, *b_high, *b_low, *masks;
};

/* Grid: result, part of its coefficients. */
static __global__ void round_results(TD_CONSTANT td_he_constants c, TD_CONSTANT td_piece piece,
                                     TD_CONSTANT td_gpu_wave wave, TD_CONSTANT td_seed seed,
                                     TD_CONSTANT rounded out) {
    uint32_t result, low, i = blockIdx.y * FLAT_THREADS + threadIdx.x;
    const uint32_t *ciphertext = find_result(piece, wave, &result);
    if (!ciphertext)
        return;
    td_torus x = td_he_to_torus(&c, ciphertext + TD_HE_LIMBS * N + i, N);
    out.a_high[(size_t)result * N + i] = td_he_round(&c, x, TD_HE_A_EXTRA_BITS, &low);
    out.a_low[(size_t)result * N + i] = low;

    td_result r = td_piece_result(&piece, result);
    if (i >= r.leaves * r.outputs)
        return;
    uint32_t leaf = i / r.outputs, output = i % r.outputs, words[16];
    size_t at = td_output_index(&piece, &r, leaf, output);
    td_chacha_block(words, &seed, td_stream(TD_STREAM_FLOOD, 0), at / 2);
    TD_EACH (j, TD_FLOOD_WORDS)
        words[j] = at % 2 ? words[TD_FLOOD_WORDS + j] : words[j];
    x = td_he_to_torus(
        &c, ciphertext + td_output_exponent(&piece, &r, output) + td_leaf_exponent(&piece.t, leaf),
        N);
    out.masks[at] = td_he_flood(&c, &x, words);
    out.b_high[at] = td_he_round(&c, x, TD_HE_B_EXTRA_BITS, &low);
    out.b_low[at] = low;
}

/* One word of a packed array, from values that have no bits beyond `bits`. */
TD_DEVICE uint64_t packed_word(const uint64_t *values, size_t count, uint32_t bits, size_t word) {
    size_t i = word * 64 / bits;
    int shift = (int)(i * bits - word * 64);
    uint64_t packed = values[i++] >> -shift;
    for (shift += bits; shift < 64 && i < count; shift += bits)
        packed |= values[i++] << shift;
    return packed;
}

/* A thread for each word of the reply. */
static __global__ void pack_reply(TD_CONSTANT td_reply layout, TD_CONSTANT rounded in,
                                  uint32_t ring_bits, uint64_t *reply) {
    size_t w = (size_t)blockIdx.x * FLAT_THREADS + threadIdx.x;
    if (w < layout.a_low)
        reply[w] = packed_word(in.a_high, layout.a_count, ring_bits, w);
    else if (w < layout.b_high)
        reply[w] = packed_word(in.a_low, layout.a_count, TD_HE_A_EXTRA_BITS, w - layout.a_low);
    else if (w < layout.b_low)
        reply[w] = packed_word(in.b_high, layout.b_count, ring_bits, w - layout.b_high);
    else if (w < layout.words)
        reply[w] = packed_word(in.b_low, layout.b_count, TD_HE_B_EXTRA_BITS, w - layout.b_low);
}

static void launch_wave(cudaStream_t stream, const td_gpu_resident *keys, const int32_t *weights,
                        const td_piece &piece, const td_seed &seed, const uint32_t *inputs,
                        td_gpu_wave wave, rounded out) {
    const td_he_constants &c = keys->params->c;
    const td_tiling &t = piece.t;
    bool pointwise = t.conv.y.kernel == 1 && t.conv.x.kernel == 1;
    (pointwise ? multiply_weights<true>
               : multiply_weights<false>)<<<dim3(wave.count, TD_HE_LIMBS), THREADS, 0, stream>>>(
        c, piece, wave, td_weight_log_degree(&t), keys->roots, weights, inputs);
    td_gpu_pack(stream, keys, wave, t.log_g, t.log_pack);

    uint32_t results = wave.count >> t.log_pack;
    const uint32_t *public_key = keys->words + (size_t)(td_he_key_count(&c) - 1) * CIPHERTEXT;
    rerandomise<<<dim3(results, 2 * TD_HE_LIMBS), THREADS, 0, stream>>>(c, piece, wave, seed,
                                                                        keys->roots, public_key);
    round_results<<<dim3(results, N / FLAT_THREADS), FLAT_THREADS, 0, stream>>>(c, piece, wave,
                                                                                seed, out);
}

td_status td_gpu_apply(td_backend *b, const td_he_keys *he_keys, const td_he_weights *weights,
                       const td_piece *piece, const td_seed *seed, const uint64_t *request,
                       uint64_t *reply, uint64_t *share) {
    const td_gpu_resident *keys = (const td_gpu_resident *)he_keys;
    const td_he_constants &c = keys->params->c;
    td_reply layout = td_piece_reply(piece);
    td_gpu_wave wave = {};
    wave.padded = td_padded_leaves(piece, 1u << piece->t.log_pack);
    wave.tile_leaves = piece->tile_leaves;
    uint32_t leaves = piece->tiles * wave.padded, inputs = piece->tiles * piece->tile_inputs;
    size_t held = TD_MIN(leaves, (uint32_t)WAVE_LEAVES),
           request_bytes = td_piece_request_bytes(piece);

    size_t total = 0;
    size_t masks_at = td_gpu_carve(&total, layout.b_count * 8);
    size_t wire_at = td_gpu_carve(&total, TD_MAX(request_bytes, layout.words * 8));
    size_t rounded_at = td_gpu_carve(&total, (layout.a_count + layout.b_count) * 16);
    size_t inputs_at = td_gpu_carve(&total, (size_t)inputs * c.data_limbs * 2 * N * 4);
    size_t leaves_at = td_gpu_carve(&total, held * CIPHERTEXT * 4);
    size_t digits_at = td_gpu_carve(&total, held / 2 * TD_HE_LIMBS * N * 4);

    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(td_gpu_call_begin(&call, b, "apply", false, total,
                             TD_MAX(request_bytes, 8 * (layout.words + layout.b_count))));
    uint64_t *wire = (uint64_t *)(call.memory + wire_at);
    uint32_t *expanded = (uint32_t *)(call.memory + inputs_at);
    wave.leaves = (uint32_t *)(call.memory + leaves_at);
    wave.digits = (uint32_t *)(call.memory + digits_at);
    rounded out;
    out.masks = (uint64_t *)(call.memory + masks_at);
    out.a_high = (uint64_t *)(call.memory + rounded_at);
    out.a_low = out.a_high + layout.a_count;
    out.b_high = out.a_low + layout.a_count;
    out.b_low = out.b_high + layout.b_count;

    TD_TRY(td_gpu_upload(&call, wire, request, request_bytes));
    TD_TRY(td_gpu_launching(&call));
    load_inputs<<<dim3(inputs, c.data_limbs), THREADS, 0, call.stream>>>(c, *piece, keys->roots,
                                                                         wire, expanded);
    for (; wave.start < leaves; wave.start += wave.count) {
        wave.count = TD_MIN(leaves - wave.start, (uint32_t)WAVE_LEAVES);
        launch_wave(call.stream, keys, (const int32_t *)((const td_gpu_resident *)weights)->words,
                    *piece, *seed, expanded, wave, out);
    }
    pack_reply<<<td_ceil_div(layout.words, FLAT_THREADS), FLAT_THREADS, 0, call.stream>>>(
        layout, out, c.ring_bits, wire);
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(td_gpu_download(&call, reply, wire, layout.words, td_gpu_sink_copy, NULL));
    TD_TRY(td_gpu_download(&call, share, out.masks, layout.b_count, td_gpu_sink_share, piece));
    return td_gpu_finish(&call, wire_at);
}
