/* The BFV passes that are a small matrix product for each coefficient: across limbs for a change of
 * base, and across ciphertexts for a layer. A thread takes two neighbouring coefficients, and
 * reduces each sum once. */
#include "gpu/bfv.cuh"

enum { CONVERT_THREADS = 128, MIX_THREADS = 256, MIX_TERMS = 128 };

TD_DEVICE uint2 pair_at(td_bfv_span span, size_t item, size_t offset) {
    return span.words ? *(const uint2 *)td_bfv_at(span, item, offset) : uint2{};
}

/* For up to 4 * QUADS sources, which stay in registers. */
template <int QUADS>
static __global__ void __launch_bounds__(CONVERT_THREADS)
    convert(TD_CONSTANT bfv_view v, TD_CONSTANT td_bfv_convert pass) {
    const size_t index = 2 * ((size_t)blockIdx.x * CONVERT_THREADS + threadIdx.x);
    const size_t item = index >> v.log_n;
    const uint32_t at = (uint32_t)index & (v.n - 1), *in = td_bfv_at(pass.in, item, at);
    uint2 y[4 * QUADS];
    TD_EACH (k, 4 * QUADS)
        y[k] = k < (int)pass.sources ? *(const uint2 *)(in + k * v.n) : uint2{};
    uint64_t fractions[2] = {};
    TD_EACH (k, 4 * QUADS) {
        uint4 words = __ldg((const uint4 *)pass.table + k);
        td_bfv_source source = {{words.x, words.y}, words.z, words.w};
        y[k].x = td_mod_mul(y[k].x, source.factor, source.p);
        y[k].y = td_mod_mul(y[k].y, source.factor, source.p);
        fractions[0] += (uint64_t)y[k].x * source.fraction;
        fractions[1] += (uint64_t)y[k].y * source.fraction;
    }
    const uint2 wraps = {td_bfv_wraps(fractions[0]), td_bfv_wraps(fractions[1])};
    const uint4 *row = (const uint4 *)pass.rows;
    for (uint32_t j = 0; j < v.batch.limbs; j++, row += td_bfv_row_words(pass.sources) / 4) {
        const uint2 own = pair_at(pass.own, item, j * v.n + at);
        const uint2 add = pair_at(pass.add, item, j * v.n + at);
        const uint4 words = __ldg(row);
        const td_bfv_target target = {words.x, words.y, words.z, words.w};
        const td_prime prime = {target.p, target.inverse, {}, {}};
        uint64_t sums[2] = {(uint64_t)wraps.x * target.wraps, (uint64_t)wraps.y * target.wraps};
        TD_EACH (quad, QUADS) {
            if (4 * quad >= (int)pass.sources)
                break;
            uint32_t weights[4];
            split_quad(weights, __ldg(row + 1 + quad));
            TD_EACH (i, quad && quad % 2 == 0 ? 2 : 0)
                sums[i] = td_mod_shrink(sums[i], prime.p);
            TD_EACH (i, 4) {
                sums[0] += (uint64_t)y[4 * quad + i].x * weights[i];
                sums[1] += (uint64_t)y[4 * quad + i].y * weights[i];
            }
        }
        *(uint2 *)td_bfv_at(pass.out, item, j * v.n + at) =
            uint2{td_bfv_sum_finish(sums[0] + (uint64_t)own.x * target.own, add.x, &prime),
                  td_bfv_sum_finish(sums[1] + (uint64_t)own.y * target.own, add.y, &prime)};
    }
}

td_status td_gpu_convert(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_convert *pass) {
    auto kernel = pass->sources <= 4    ? convert<1>
                  : pass->sources <= 8  ? convert<2>
                  : pass->sources <= 16 ? convert<4>
                                        : convert<TD_BFV_MAX_SOURCES / 4>;
    return launch(q, batch, kernel,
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
