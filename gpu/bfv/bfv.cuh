/* What the CUDA passes of he/bfv/ops.h share. */
#ifndef TD_GPU_BFV_BFV_CUH
#define TD_GPU_BFV_BFV_CUH

#include "gpu/runs.cuh"

extern "C" {
#include "he/bfv/steps.h"
}

/* A block transforms N coefficients (gpu/ntt.cuh). A limb of higher degree is cut into pieces: its
 * residues mod X^N - z for each of two or four z. One of half that degree is held twice over. */
enum { MAX_PIECES = (1 << TD_BFV_MAX_LOG_N) / N };

/* What ends an inverse NTT: a factor of 1, -1 or 2^32, over the degree. */
enum ending { AS_IS, NEGATED, RAISED, ENDINGS };

struct prime_constants {
    td_prime prime;
    td_factor endings[ENDINGS];
    td_factor joins[MAX_PIECES];             /* the inverse NTT's roots across pieces, from 1 */
    uint32_t powers[MAX_PIECES][MAX_PIECES]; /* of each piece's z; raised */
    uint32_t weights[TD_BFV_MAX_LIMBS];      /* td_bfv_digit_weight; raised */
};

/* The first argument of every kernel. */
struct bfv_view {
    const prime_constants *primes;
    const uint4 *roots; /* a limb_view's, for each piece of each prime */
    uint32_t log_n, n, digit_limbs;
    td_bfv_batch batch;
};

struct td_gpu_queue {
    td_bfv_queue base;
    int device;
    cudaStream_t stream;
    td_resident *tables;
    bfv_view view;
};

template <class... Parameters, class... Arguments>
static td_status launch(td_bfv_queue *queue, td_bfv_batch batch,
                        void (*kernel)(bfv_view, Parameters...), dim3 grid, unsigned threads,
                        const Arguments &...arguments) {
    td_gpu_queue *q = (td_gpu_queue *)queue;
    q->view.batch = batch;
    TD_CUDA(cudaSetDevice(q->device));
    kernel<<<grid, threads, 0, q->stream>>>(q->view, arguments...);
    TD_CUDA(cudaGetLastError());
    return TD_OK;
}

/* Passes that take a limb at a time give each thread four words: quad `at` of limb k of an item. */
enum { QUAD_THREADS = 256, LOG_QUAD_BLOCK = 10 };

struct quad_place {
    size_t item;
    uint32_t k, at;
    const prime_constants &constants;
};

/* For limbs of 2^log_words words. */
static inline dim3 quad_grid(td_bfv_batch batch, uint32_t log_words) {
    return dim3((unsigned)(batch.count * batch.limbs << (log_words - LOG_QUAD_BLOCK)));
}

TD_DEVICE quad_place find_quad(const bfv_view &v, uint32_t log_words) {
    uint32_t limb = blockIdx.x >> (log_words - LOG_QUAD_BLOCK), k = limb % v.batch.limbs;
    uint32_t at = ((blockIdx.x << LOG_QUAD_BLOCK) + 4 * threadIdx.x) & ((1u << log_words) - 1);
    return quad_place{limb / v.batch.limbs, k, at, v.primes[td_bfv_prime_at(v.batch, k)]};
}

TD_DEVICE void load_quad(uint32_t *x, const uint32_t *from) {
    split_quad(x, *(const uint4 *)from);
}

TD_DEVICE void store_quad(uint32_t *to, const uint32_t *x) {
    *(uint4 *)to = make_uint4(x[0], x[1], x[2], x[3]);
}

/* gpu/bfv/transform.cu */
td_status td_gpu_transform(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out, td_bfv_span in);
td_status td_gpu_dot(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_dot *pass);
td_status td_gpu_tensor(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_tensor *pass);

/* gpu/bfv/limbs.cu */
td_status td_gpu_pack_limbs(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span wire, td_bfv_span in);
td_status td_gpu_unpack_limbs(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out,
                              td_bfv_span wire);
td_status td_gpu_sample(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_sample *pass);
td_status td_gpu_blend(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_blend *pass);

/* gpu/bfv/matrix.cu */
td_status td_gpu_convert(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_convert *pass);
td_status td_gpu_mix(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_mix *pass);

#endif
