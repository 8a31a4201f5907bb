/* The keys, each with the NTT's roots beside it. */
#include "gpu/runs.cuh"

enum { ROOT_QUADS = TD_HE_LIMBS * 2 * ROOT_TABLE };

void td_gpu_arrange_roots(uint4 *tables, const td_he_params *params, uint32_t l, uint32_t piece) {
    const uint32_t n = params->c.n;
    for (uint32_t node = 1; node < ROOT_NODES; node++) {
        uint32_t width = 1u << (31 - __builtin_clz(node)); /* of the node's layer */
        uint32_t root = n < N ? width / 2 + node % TD_MAX(width / 2, 1)
                              : (n / N + piece) * width + node - width;
        for (uint32_t entry = 1; entry < 16; entry++) {
            uint32_t depth = 31 - __builtin_clz(entry),
                     index = (root << depth) + entry - (1 << depth);
            td_factor *at = (td_factor *)(tables + entry / 2 * ROOT_NODES + node) + entry % 2;
            at[0] = td_factor{params->forward[l].w[index], params->forward[l].quotient[index]};
            at[2 * ROOT_TABLE] =
                td_factor{params->backward[l].w[index], params->backward[l].quotient[index]};
        }
    }
}

/* Begins `call` too. */
static td_status key_new(td_gpu_call *call, td_backend *b, const td_he_params *params, size_t limbs,
                         size_t call_bytes, td_resident **made) {
    TD_REQUIRE(params->c.log_n == LOG_N, TD_EUNSUPPORTED,
               "the GPU kernels are for degree %d, not %u", N, params->c.n);
    TD_TRY(td_gpu_resident_new(b, ROOT_QUADS * sizeof(uint4) + limbs * N * sizeof(uint32_t), made));
    td_gpu_resident *key = (td_gpu_resident *)*made;
    key->params = params;
    key->roots = (const uint4 *)key->memory.bytes;
    key->words = (uint32_t *)(key->roots + ROOT_QUADS);

    TD_AUTO(td_drop) uint4 *tables = NULL;
    TD_ALLOC(tables, ROOT_QUADS);
    for (uint32_t l = 0; l < TD_HE_LIMBS; l++)
        td_gpu_arrange_roots(tables + l * 2 * ROOT_TABLE, params, l, 0);
    TD_CUDA(
        cudaMemcpy(key->memory.bytes, tables, ROOT_QUADS * sizeof(uint4), cudaMemcpyHostToDevice));
    TD_CUDA(cudaStreamSynchronize(0));
    return td_gpu_call_begin(call, b, "keys", false, call_bytes, call_bytes);
}

/* Grid: limb. */
static __global__ void __launch_bounds__(THREADS)
    make_secret(TD_CONSTANT td_he_constants c, TD_CONSTANT td_seed seed, const uint4 *roots,
                uint32_t *secret) {
    TD_SHARED_LIMB(shared);
    uint32_t l = blockIdx.x, x[RUN];
    limb_view v = view_of(c, roots, l, shared);
    sample_small(x, seed, TD_STREAM_TERNARY, 0, v.p);
    forward_runs(x, v);
    scale(x, c.limbs[l].prime.word, v.p);
    run_store(secret + l * N, x);
}

td_status td_gpu_secret_new(td_backend *b, const td_he_params *params, const td_seed *seed,
                            td_he_secret **secret) {
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(key_new(&call, b, params, TD_HE_LIMBS, 0, &made));
    const td_gpu_resident *key = (const td_gpu_resident *)made;
    TD_TRY(td_gpu_launching(&call));
    make_secret<<<TD_HE_LIMBS, THREADS, 0, call.stream>>>(params->c, *seed, key->roots, key->words);
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(td_gpu_finish(&call, 0));
    *secret = TD_TAKE(made);
    return TD_OK;
}

/* Grid: key, limb. */
static __global__ void __launch_bounds__(THREADS)
    export_keys(TD_CONSTANT td_he_constants c, TD_CONSTANT td_seed seed,
                TD_CONSTANT td_seed public_seed, const uint4 *roots, const uint32_t *secret,
                uint64_t *wire) {
    TD_SHARED_LIMB(shared);
    uint32_t key = blockIdx.x, l = blockIdx.y, level = key / c.digits, b[RUN], x[RUN];
    const td_prime &prime = c.limbs[l].prime;
    limb_view v = view_of(c, roots, l, shared);
    sample_small(b, seed, TD_STREAM_ERROR, key, v.p);
    forward_runs(b, v);
    sample_uniform(x, public_seed, key, l, v.p);
    multiply(x, secret + l * N, prime);
    TD_EACH (j, RUN)
        b[j] = td_mod_finish(b[j], v.p) + v.p - x[j];
    if (level < LOG_N && l < c.data_limbs && l / c.digit_limbs == key % c.digits) {
        run_load(x, secret + l * N);
        automorphism(x, shared, level);
        TD_EACH (j, RUN)
            b[j] += td_mod_montgomery_lazy(x[j], &prime);
    }
    TD_EACH (j, RUN)
        b[j] = td_mod_finish(b[j], v.p);
    pack_residues(wire + td_he_key_word(&c, key, l), N, b);
    if (key == 0 && l == 0 && threadIdx.x == 0)
        *(td_seed *)wire = public_seed;
}

td_status td_gpu_keys_export(td_backend *b, const td_he_secret *secret, const td_seed *seed,
                             uint64_t *wire) {
    const td_gpu_resident *key = (const td_gpu_resident *)secret;
    const td_he_constants *c = &key->params->c;
    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(td_gpu_call_begin(&call, b, "keys", false, td_he_keys_bytes(c), td_he_keys_bytes(c)));
    TD_TRY(td_gpu_launching(&call));
    export_keys<<<dim3(td_he_key_count(c), TD_HE_LIMBS), THREADS, 0, call.stream>>>(
        *c, *seed, td_seed_derive(seed, td_stream(TD_STREAM_PUBLIC, 0)), key->roots, key->words,
        (uint64_t *)call.memory);
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(
        td_gpu_download(&call, wire, call.memory, td_he_keys_bytes(c) / 8, td_gpu_sink_copy, NULL));
    return td_gpu_finish(&call, 0);
}

/* Grid: key, limb. The keys lie [key][limb][b, a]. */
static __global__ void __launch_bounds__(THREADS)
    import_keys(TD_CONSTANT td_he_constants c, const uint64_t *wire, uint32_t *keys) {
    uint32_t key = blockIdx.x, l = blockIdx.y, x[RUN];
    const td_prime &prime = c.limbs[l].prime;
    uint32_t *b = keys + (size_t)(key * TD_HE_LIMBS + l) * 2 * N;
    TD_EACH (j, RUN)
        x[j] = (uint32_t)td_packed_get(wire + td_he_key_word(&c, key, l), RUN * threadIdx.x + j,
                                       TD_PRIME_BITS);
    scale(x, prime.word, prime.p);
    run_store(b, x);
    sample_uniform(x, *(const td_seed *)wire, key, l, prime.p);
    scale(x, prime.word, prime.p);
    run_store(b + N, x);
}

td_status td_gpu_keys_import(td_backend *b, const td_he_params *params, const uint64_t *wire,
                             td_he_keys **keys) {
    const td_he_constants *c = &params->c;
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(key_new(&call, b, params, td_he_key_count(c) * TD_HE_LIMBS * 2, td_he_keys_bytes(c),
                   &made));
    TD_TRY(td_gpu_upload(&call, call.memory, wire, td_he_keys_bytes(c)));
    TD_TRY(td_gpu_launching(&call));
    import_keys<<<dim3(td_he_key_count(c), TD_HE_LIMBS), THREADS, 0, call.stream>>>(
        *c, (const uint64_t *)call.memory, ((td_gpu_resident *)made)->words);
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(td_gpu_finish(&call, 0));
    *keys = TD_TAKE(made);
    return TD_OK;
}
