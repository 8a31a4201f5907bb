/* The BFV passes that go through the NTT domain, which stays on the chip. A block takes one piece
 * of one limb (gpu/bfv/bfv.cuh). It reduces the limb to that piece as it reads it; the pieces of a
 * result are joined by a second kernel. */
#include "gpu/bfv/bfv.cuh"

/* Blocks that run together are this many items by some limbs, so both their inputs and their keys
 * are shared in the cache. */
enum { GROUP = 8 };

struct piece {
    size_t item;
    uint32_t k, index;
    const prime_constants &constants;
    limb_view limb;
};

template <int PIECES> TD_DEVICE piece find_piece(const bfv_view &v, uint32_t *shared) {
    uint32_t k = blockIdx.y / PIECES, index = blockIdx.y % PIECES;
    uint32_t prime = td_bfv_prime_at(v.batch, k);
    return piece{(size_t)blockIdx.z * GROUP + blockIdx.x, k, index, v.primes[prime],
                 limb_view{v.roots + (prime * PIECES + index) * 2 * ROOT_TABLE,
                           v.primes[prime].prime.p, shared}};
}

/* A thread reads four quads of N coefficients, which pair up in the NTT's first layer. */
TD_DEVICE uint32_t quad_start(int quad) {
    return quad / 2 * 4 * THREADS + quad % 2 * (N / 2);
}

template <int PIECES>
TD_DEVICE void fetch_quad(uint32_t x[4], const bfv_view &v, const uint32_t *from, int quad) {
    bool exists = PIECES > 1 || quad % 2 == 0 || v.n == N;
    split_quad(x, exists ? *(const uint4 *)(from + quad_start(quad) + 4 * threadIdx.x) : uint4{});
}

/* The piece of one limb. Lazy. */
template <int PIECES>
TD_DEVICE void fetch(uint32_t x[RUN], const bfv_view &v, const piece &c, const uint32_t *limb) {
    TD_EACH (quad, 4) {
        uint32_t y[PIECES][4];
        TD_EACH (h, PIECES)
            fetch_quad<PIECES>(y[h], v, limb + h * N, quad);
        TD_EACH (j, 4) {
            uint64_t sum = 0;
            TD_EACH (h, PIECES - 1)
                sum += (uint64_t)y[h + 1][j] * c.constants.powers[c.index][h + 1];
            x[4 * quad + j] =
                y[0][j] + (PIECES > 1 ? td_mod_montgomery_lazy(sum, &c.constants.prime) : 0);
        }
    }
}

/* The piece of a digit: `count` limbs from `first` on, weighted. Lazy. */
template <int PIECES>
TD_DEVICE void fetch_digit(uint32_t x[RUN], const bfv_view &v, const piece &c,
                           const uint32_t *limbs, uint32_t first, uint32_t count) {
    TD_EACH (half, 2) {
        uint64_t sums[8] = {};
#pragma unroll 1
        for (uint32_t i = first; i < first + count; i++) {
            TD_EACH (h, PIECES) {
                uint64_t product =
                    (uint64_t)c.constants.powers[c.index][h] * c.constants.weights[i];
                uint32_t y[8], factor = td_bfv_reduce(product, &c.constants.prime);
                TD_EACH (quad, 2)
                    fetch_quad<PIECES>(y + 4 * quad, v, limbs + i * v.n + h * N, 2 * half + quad);
                TD_EACH (j, 8)
                    sums[j] += (uint64_t)y[j] * factor;
            }
        }
        TD_EACH (j, 8)
            x[8 * half + j] = td_mod_montgomery_lazy(sums[j], &c.constants.prime);
    }
}

/* From what was fetched to the thread's run of its NTT. Lazy. */
TD_DEVICE void forward_fetched(uint32_t x[RUN], const piece &c) {
    td_factor root = root_of(c.limb.roots, 1, 1);
    TD_EACH (j, 8)
        td_mod_forward(&x[j + j / 4 * 4], &x[j + j / 4 * 4 + 4], root, c.limb.p);
    __syncthreads();
    TD_EACH (quad, 4)
        store_quad(c.limb.shared + slot(4 * threadIdx.x, quad_start(quad)), x + 4 * quad);
    __syncthreads();
    TD_EACH (j, RUN)
        x[j] = c.limb.shared[coarse_slot(j)];
    forward_from_coarse(x, c.limb, 4);
    forward_from_middle(x, c.limb, 4);
    forward_pass(x, c.limb, THREADS + threadIdx.x, 4);
}

/* In: below 2p. Writes coefficients, or a piece for `join`. */
template <int PIECES>
TD_DEVICE void write_backward(uint32_t *limb, uint32_t x[RUN], const bfv_view &v, const piece &c,
                              ending end) {
    backward(x, c.limb);
    if (PIECES == 1)
        scale(x, c.constants.endings[end], c.limb.p);
    TD_EACH (j, RUN)
        if (PIECES > 1 || j < RUN / 2 || v.n == N)
            limb[c.index * N + spread(j)] = x[j];
}

/* The inverse NTT's layers across pieces. An item is `parts` polynomials, `gap` words apart. */
template <int PIECES>
static __global__ void __launch_bounds__(QUAD_THREADS)
    join(TD_CONSTANT bfv_view v, td_bfv_span out, size_t gap, ending end) {
    quad_place c = find_quad(v, LOG_N);
    uint32_t *at = td_bfv_at(out, c.item, blockIdx.y * gap + c.k * v.n + c.at), x[PIECES][4];
    const uint32_t p = c.constants.prime.p;
    TD_EACH (h, PIECES)
        load_quad(x[h], at + h * N);
    TD_EACH (j, 4) {
        TD_EACH (h, PIECES / 4 * 2)
            td_mod_backward(&x[2 * h][j], &x[2 * h + 1][j], c.constants.joins[2 + h], p);
        TD_EACH (h, PIECES / 2)
            td_mod_backward(&x[h][j], &x[h + PIECES / 2][j], c.constants.joins[1], p);
        TD_EACH (h, PIECES)
            x[h][j] = td_mod_mul(x[h][j], c.constants.endings[end], p);
    }
    TD_EACH (h, PIECES)
        store_quad(at + h * N, x[h]);
}

template <int PIECES>
static __global__ void __launch_bounds__(THREADS)
    transform(TD_CONSTANT bfv_view v, td_bfv_span out, td_bfv_span in) {
    TD_SHARED_LIMB(shared);
    piece c = find_piece<PIECES>(v, shared);
    if (c.item >= v.batch.count)
        return;
    uint32_t x[RUN];
    fetch<PIECES>(x, v, c, td_bfv_at(in, c.item, c.k * v.n));
    forward_fetched(x, c);
    scale(x, c.constants.prime.word, c.limb.p);
    run_store(td_bfv_at(out, c.item, blockIdx.y * N), x);
}

template <int PIECES>
static __global__ void __launch_bounds__(THREADS, 1)
    dot(TD_CONSTANT bfv_view v, TD_CONSTANT td_bfv_dot pass) {
    TD_SHARED_LIMB(shared);
    piece c = find_piece<PIECES>(v, shared);
    if (c.item >= v.batch.count)
        return;
    const td_prime prime = c.constants.prime;
    const uint32_t *operand = td_bfv_at(pass.operands, c.item, blockIdx.y * N);
    /* With one output, the second sum repeats the first. */
    const size_t gap = (pass.outputs - 1) * pass.operand_pitch;
    const uint32_t begin = pass.digits_of ? 0 : c.k,
                   end = pass.digits_of ? pass.digits_of : c.k + 1;
    const bool weighted = pass.digits_of && v.digit_limbs > 1;
    uint32_t x[RUN], sums[2][RUN] = {}; /* below 2p; 64-bit sums leave too few registers */

#pragma unroll 1
    for (uint32_t first = begin; first < end; first += v.digit_limbs) {
        if (weighted)
            fetch_digit<PIECES>(x, v, c, td_bfv_at(pass.in, c.item, 0), first,
                                min(v.digit_limbs, end - first));
        else
            fetch<PIECES>(x, v, c, td_bfv_at(pass.in, c.item, first * v.n));
        forward_fetched(x, c);

        TD_EACH (output, 2) {
            TD_EACH (quad, 4) {
                uint32_t y[4];
                split_quad(y, __ldcg((const uint4 *)(operand + output * gap) + spread(quad)));
                TD_EACH (j, 4) {
                    uint32_t &sum = sums[output][4 * quad + j];
                    sum += td_mod_montgomery_lazy((uint64_t)x[4 * quad + j] * y[j], &prime);
                    sum = td_mod_fold(sum, 2 * prime.p);
                }
            }
        }

        operand += 2 * pass.operand_pitch;
    }

#pragma unroll 1
    for (uint32_t output = 0; output < pass.outputs; output++) {
        write_backward<PIECES>(td_bfv_at(pass.out, c.item, (output * v.batch.limbs + c.k) * v.n),
                               sums[0], v, c, pass.negate ? NEGATED : AS_IS);
        TD_EACH (j, RUN)
            sums[0][j] = sums[1][j];
    }
}

/* The loops pass registers along so that they need not be unrolled. */
template <int PIECES>
static __global__ void __launch_bounds__(THREADS, 1)
    tensor(TD_CONSTANT bfv_view v, TD_CONSTANT td_bfv_tensor pass) {
    TD_SHARED_LIMB(shared);
    piece c = find_piece<PIECES>(v, shared);
    if (c.item >= v.batch.count)
        return;
    const bool square = pass.a.words == pass.b.words;
    uint32_t x[4][RUN] = {};
#pragma unroll 1
    for (uint32_t i = square ? 2 : 0; i < 4; i++) {
        TD_EACH (j, 3 * RUN)
            x[j / RUN][j % RUN] = x[j / RUN + 1][j % RUN];
        fetch<PIECES>(x[3], v, c,
                      td_bfv_at(i < 2 ? pass.a : pass.b, 2 * c.item + i % 2, c.k * v.n));
        forward_fetched(x[3], c);
    }
    const td_prime prime = c.constants.prime;
    TD_EACH (j, RUN) {
        x[0][j] = square ? x[2][j] : x[0][j];
        x[1][j] = square ? x[3][j] : x[1][j];
        td_bfv_tensor_one(&x[0][j], &x[1][j], &x[2][j], x[3][j], &prime);
    }
#pragma unroll 1
    for (uint32_t i = 0; i < 3; i++) {
        write_backward<PIECES>(td_bfv_at(pass.out, 3 * c.item + i, c.k * v.n), x[0], v, c, RAISED);
        TD_EACH (j, 2 * RUN)
            x[j / RUN][j % RUN] = x[j / RUN + 1][j % RUN];
    }
}

#define FOR_DEGREE(q, kernel)                                                                      \
    ((q)->params->n <= N ? kernel<1> : (q)->params->n == 2 * N ? kernel<2> : kernel<4>)

static dim3 piece_grid(const td_bfv_queue *q, td_bfv_batch batch) {
    return dim3((unsigned)TD_MIN(batch.count, (size_t)GROUP),
                batch.limbs * (unsigned)td_ceil_div(q->params->n, N),
                (unsigned)td_ceil_div(batch.count, GROUP));
}

static td_status join_pieces(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out, uint32_t parts,
                             size_t gap, ending end) {
    if (q->params->n <= N)
        return TD_OK;
    return launch(q, batch, q->params->n == 2 * N ? join<2> : join<4>,
                  dim3(quad_grid(batch, LOG_N).x, parts), QUAD_THREADS, out, gap, end);
}

td_status td_gpu_transform(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out, td_bfv_span in) {
    return launch(q, batch, FOR_DEGREE(q, transform), piece_grid(q, batch), THREADS, out, in);
}

td_status td_gpu_dot(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_dot *pass) {
    TD_TRY(launch(q, batch, FOR_DEGREE(q, dot), piece_grid(q, batch), THREADS, *pass));
    return join_pieces(q, batch, pass->out, pass->outputs, (size_t)batch.limbs * q->params->n,
                       pass->negate ? NEGATED : AS_IS);
}

td_status td_gpu_tensor(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_tensor *pass) {
    TD_TRY(launch(q, batch, FOR_DEGREE(q, tensor), piece_grid(q, batch), THREADS, *pass));
    return join_pieces(q, batch, td_bfv_span{pass->out.words, 3 * pass->out.pitch}, 3,
                       pass->out.pitch, RAISED);
}
