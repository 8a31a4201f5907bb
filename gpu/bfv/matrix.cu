/* The BFV passes that are a small matrix product for each coefficient: across limbs for a change of
 * base, and across ciphertexts for a layer. A thread takes two neighbouring coefficients, and
 * reduces each sum once. */
#include "gpu/bfv/bfv.cuh"

enum { CONVERT_THREADS = 128, MIX_THREADS = 256, MIX_TERMS = 128 };

/* Moves on to the next limb. An absent one is zero. */
TD_DEVICE uint2 next_pair(const uint32_t *&at, bool present, uint32_t n) {
    uint2 pair = present ? *(const uint2 *)at : uint2{};
    at += n;
    return pair;
}

/* The sources, padded to 4 * QUADS, stay in registers. */
template <int QUADS>
static __global__ void __launch_bounds__(CONVERT_THREADS, 4)
    convert(TD_CONSTANT bfv_view v, TD_CONSTANT td_bfv_convert pass) {
    const size_t index = 2 * ((size_t)blockIdx.x * CONVERT_THREADS + threadIdx.x);
    const size_t item = index >> v.log_n, at = index & (v.n - 1);
    const uint32_t *in = td_bfv_at(pass.in, item, at), *owns = td_bfv_at(pass.own, item, at);
    const uint32_t *adds = td_bfv_at(pass.add, item, at);
    uint32_t y[4 * QUADS + 1][2], *out = td_bfv_at(pass.out, item, at);
    uint64_t fractions[2] = {};
    TD_EACH (k, 4 * QUADS) {
        uint2 x = next_pair(in, k < 4 * QUADS - 3 || k < (int)pass.sources, v.n);
        uint4 words = __ldg((const uint4 *)pass.table + k);
        td_bfv_source source = {{words.x, words.y}, words.z, words.w};
        TD_EACH (c, 2) {
            y[k][c] = td_mod_mul(c ? x.y : x.x, source.factor, source.p);
            fractions[c] += (uint64_t)y[k][c] * source.fraction;
        }
    }
    const uint32_t wraps[2] = {td_bfv_wraps(fractions[0]), td_bfv_wraps(fractions[1])};
    const uint4 *row = (const uint4 *)pass.rows;
    for (uint32_t j = 0; j < v.batch.limbs; j++, row += 1 + QUADS, out += v.n) {
        const uint2 own = next_pair(owns, pass.own.words, v.n);
        const uint2 add = next_pair(adds, pass.add.words, v.n);
        const uint4 words = __ldg(row);
        const td_bfv_target target = {words.x, words.y, words.z, words.w};
        const td_prime prime = {target.p, target.inverse, {}, {}};
        uint64_t sums[2][2] = {}; /* of 16 sources each */
        TD_EACH (quad, QUADS) {
            uint32_t weights[4];
            split_quad(weights, __ldg(row + 1 + quad));
            TD_EACH (i, 8)
                sums[quad / 4][i % 2] += (uint64_t)y[4 * quad + i / 2][i % 2] * weights[i / 2];
        }
        uint32_t x[2];
        TD_EACH (c, 2) { /* as large as 10 products at most */
            uint64_t sum = QUADS > 2 ? td_mod_shrink(sums[0][c], prime.p) : sums[0][c];
            sum += QUADS > 5 ? td_mod_shrink(sums[1][c], prime.p) : sums[1][c];
            sum += (uint64_t)wraps[c] * target.wraps + (uint64_t)(c ? own.y : own.x) * target.own;
            x[c] = td_mod_finish(td_mod_montgomery_lazy(sum, &prime), prime.p);
        }
        *(uint2 *)out =
            uint2{td_mod_fold(x[0] + add.x, prime.p), td_mod_fold(x[1] + add.y, prime.p)};
    }
}

td_status td_gpu_convert(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_convert *pass) {
    void (*const kernels[1 + TD_BFV_MAX_SOURCES / 4])(bfv_view, td_bfv_convert) = {
        convert<0>, convert<1>, convert<2>, convert<3>, convert<4>,
        convert<5>, convert<6>, convert<7>, convert<8>};
    return launch(q, batch, kernels[td_ceil_div(pass->sources, 4)],
                  dim3((unsigned)(batch.count * (q->params->n / 2 / CONVERT_THREADS))),
                  CONVERT_THREADS, *pass);
}

/* Grid: filters and then positions, coefficients. So blocks that run together read the same slice
 * of every input, which stays in the cache. Padding reads the first input, with a weight of 0. */
template <int FILTERS>
static __global__ void __launch_bounds__(MIX_THREADS, 2)
    mix(TD_CONSTANT bfv_view v, TD_CONSTANT td_bfv_mix pass) {
    __shared__ __align__(16) int32_t weights[MIX_TERMS][FILTERS];
    __shared__ __align__(16) size_t starts[MIX_TERMS];
    const uint32_t tiles = (pass.filters + FILTERS - 1) / FILTERS;
    const uint32_t position = blockIdx.x / tiles, first = blockIdx.x % tiles * FILTERS;
    const uint32_t offset = 2 * (blockIdx.y * MIX_THREADS + threadIdx.x);
    const int32_t *sources = pass.sources + position * pass.terms;
    const uint32_t *in = pass.in.words + offset;
    int64_t sums[FILTERS][2] = {};
    for (uint32_t begin = 0; begin < pass.terms; begin += MIX_TERMS) {
        const uint32_t terms = min(pass.terms - begin + 3, (uint32_t)MIX_TERMS) / 4 * 4;
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < terms * FILTERS; i += MIX_THREADS) {
            uint32_t k = i / FILTERS, f = i % FILTERS;
            int32_t source = begin + k < pass.terms ? sources[begin + k] : -1;
            bool counts = source >= 0 && first + f < pass.filters;
            weights[k][f] = counts ? pass.weights[(first + f) * pass.terms + begin + k] : 0;
            if (f == 0)
                starts[k] = (size_t)max(source, 0) * pass.in.pitch;
        }
        __syncthreads();
#pragma unroll 1
        for (uint32_t k = 0; k < terms; k += 4) {
            uint2 x[4];
            TD_EACH (i, 4)
                x[i] = __ldg((const uint2 *)(in + starts[k + i]));
            TD_EACH (i, 4) {
                TD_EACH (f, FILTERS) {
                    sums[f][0] += (int64_t)(int32_t)x[i].x * weights[k + i][f];
                    sums[f][1] += (int64_t)(int32_t)x[i].y * weights[k + i][f];
                }
            }
        }
    }
    const uint32_t k = (offset >> v.log_n) % v.batch.limbs;
    const td_prime prime = v.primes[td_bfv_prime_at(v.batch, k)].prime;
    TD_EACH (f, FILTERS) {
        if (first + f >= pass.filters)
            break;
        uint2 *out = (uint2 *)td_bfv_mix_out(&pass, position, first + f, offset);
        uint2 add = pass.accumulate ? *out : uint2{};
        if (pass.bias && offset == k * v.n)
            add.x = td_mod_fold(add.x + pass.bias[(first + f) * v.batch.limbs + k], prime.p);
        *out = uint2{td_bfv_residue(sums[f][0] + add.x, &prime),
                     td_bfv_residue(sums[f][1] + add.y, &prime)};
    }
}

td_status td_gpu_mix(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_mix *pass) {
    unsigned tile = pass->filters == 1 ? 1 : pass->filters <= 8 ? 8 : 16;
    dim3 grid((unsigned)td_ceil_div(pass->filters, tile) * pass->positions,
              (unsigned)(pass->out.pitch / 2 / MIX_THREADS));
    return launch(q, batch,
                  tile == 1   ? mix<1>
                  : tile == 8 ? mix<8>
                              : mix<16>,
                  grid, MIX_THREADS, *pass);
}
