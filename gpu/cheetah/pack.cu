/* Packing: each level of the tree is three kernels over all its pairs. The arithmetic is that of
 * he/cheetah/pack.c. */
#include "gpu/runs.cuh"

enum { FLAT_THREADS = 256, CIPHERTEXT = 2 * TD_HE_LIMBS * N };

struct pair {
    uint32_t *even;
    const uint32_t *odd; /* NULL where a tile's leaves have run out, which stands for zero */
    uint32_t *digits;
};

TD_DEVICE bool find_pair(const td_gpu_wave &wave, uint32_t height, pair *found) {
    uint32_t even = blockIdx.x << (height + 1), leaf = (wave.start + even) % wave.padded;
    found->even = wave.leaves + (size_t)even * CIPHERTEXT;
    found->odd = leaf + (1u << height) < wave.tile_leaves
                     ? found->even + ((size_t)CIPHERTEXT << height)
                     : NULL;
    found->digits = wave.digits + (size_t)blockIdx.x * TD_HE_LIMBS * N;
    return leaf < wave.tile_leaves;
}

/* X^(2^level) at element i is plus or minus root (N + i) >> (level + 1). */
TD_DEVICE td_factor monomial(limb_view v, uint32_t level, int j) {
    uint32_t index = (N + RUN * threadIdx.x + j) >> (level + 1);
    uint32_t depth = level < 3 ? 3 - level : 0;
    uint32_t entry = (1u << depth) + (index & ((1u << depth) - 1));
    uint2 root =
        __ldg((const uint2 *)v.roots + (entry / 2 * ROOT_NODES + (index >> depth)) * 2 + entry % 2);
    return td_factor{root.x, root.y};
}

/* sum = even + X^h odd, and turned = automorphism(even - X^h odd), on the limb at `offset`. */
TD_DEVICE void split(uint32_t sum[RUN], uint32_t turned[RUN], const pair &two, size_t offset,
                     limb_view v, uint32_t level) {
    run_load(sum, two.even + offset);
    TD_EACH (j, RUN)
        turned[j] = 0;
    if (two.odd)
        run_load(turned, two.odd + offset);
    TD_EACH (j, RUN) {
        uint32_t o = td_mod_mul(turned[j], monomial(v, level, j), v.p);
        o = (RUN * threadIdx.x + j) >> level & 1 ? v.p - o : o;
        turned[j] = td_mod_fold(sum[j] + v.p - o, v.p);
        sum[j] = td_mod_fold(sum[j] + o, v.p);
    }
    automorphism(turned, v.shared, level);
}

/* Grid: pair, limb. */
static __global__ void __launch_bounds__(THREADS, 2)
    turn_a(TD_CONSTANT td_he_constants c, TD_CONSTANT td_gpu_wave wave, uint32_t height,
           uint32_t level, const uint4 *roots) {
    TD_SHARED_LIMB(shared);
    pair two;
    if (!find_pair(wave, height, &two))
        return;
    uint32_t l = blockIdx.y, sum[RUN], x[RUN];
    limb_view v = view_of(c, roots, l, shared);
    split(sum, x, two, (TD_HE_LIMBS + l) * N, v, level);
    run_store(two.even + (TD_HE_LIMBS + l) * N, sum);
    backward(x, v);
    TD_EACH (j, RUN)
        two.digits[l * N + spread(j)] = x[j];
}

/* Grid: pair, part of its coefficients. */
static __global__ void decompose(TD_CONSTANT td_he_constants c, TD_CONSTANT td_gpu_wave wave,
                                 uint32_t height) {
    pair two;
    if (!find_pair(wave, height, &two))
        return;
    uint32_t *x = two.digits + blockIdx.y * FLAT_THREADS + threadIdx.x;
    if (c.digit_limbs == 2)
        td_he_decompose(&c, 2, x, N);
    else
        td_he_decompose(&c, 1, x, N);
}

/* Grid: pair, limb. */
static __global__ void __launch_bounds__(THREADS)
    switch_key(TD_CONSTANT td_he_constants c, TD_CONSTANT td_gpu_wave wave, uint32_t height,
               uint32_t level, const uint4 *roots, const uint32_t *keys) {
    TD_SHARED_LIMB(shared);
    pair two;
    if (!find_pair(wave, height, &two))
        return;
    uint32_t l = blockIdx.y, x[RUN];
    const td_he_limb &limb = c.limbs[l];
    limb_view v = view_of(c, roots, l, shared);
    sums s = {};
    for (uint32_t d = 0; d < c.digits; d++) {
        uint32_t first = d * c.digit_limbs;
        bool wide = c.digit_limbs == 2 && first + 1 < c.data_limbs;
        const uint32_t *low = two.digits + first * N;
        forward(x, v, LOG_N, false, [&](uint32_t i) {
            return td_he_mixed_radix_lazy(&limb, first, low[i], wide ? low[N + i] : 0);
        });
        sums_add(s, x, keys + (size_t)((level * c.digits + d) * TD_HE_LIMBS + l) * 2 * N, v.p);
    }
    uint32_t *b = two.even + l * N, *a = b + TD_HE_LIMBS * N;
    sum_reduce(x, s.a, limb.prime);
    add_limb(x, a, v.p);
    run_store(a, x);

    uint32_t sum[RUN], turned[RUN];
    sum_reduce(x, s.b, limb.prime);
    split(sum, turned, two, l * N, v, level);
    TD_EACH (j, RUN)
        x[j] = td_mod_finish(x[j] + sum[j] + turned[j], v.p);
    run_store(b, x);
}

void td_gpu_pack(cudaStream_t stream, const td_gpu_resident *keys, td_gpu_wave wave, uint32_t log_g,
                 uint32_t log_pack) {
    const td_he_constants &c = keys->params->c;
    for (uint32_t height = 0; height < log_pack; height++) {
        uint32_t pairs = wave.count >> (height + 1), level = log_g - 1 - height;
        turn_a<<<dim3(pairs, TD_HE_LIMBS), THREADS, 0, stream>>>(c, wave, height, level,
                                                                 keys->roots);
        decompose<<<dim3(pairs, N / FLAT_THREADS), FLAT_THREADS, 0, stream>>>(c, wave, height);
        switch_key<<<dim3(pairs, TD_HE_LIMBS), THREADS, 0, stream>>>(c, wave, height, level,
                                                                     keys->roots, keys->words);
    }
}
