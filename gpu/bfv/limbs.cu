/* The BFV passes that take each coefficient of each limb by itself. */
#include "gpu/bfv/bfv.cuh"

static __global__ void __launch_bounds__(QUAD_THREADS)
    pack(TD_CONSTANT bfv_view v, td_bfv_span wire, td_bfv_span in) {
    quad_place c = find_quad(v, v.log_n);
    const uint32_t words = v.n / 32 * TD_PRIME_BITS, *x = td_bfv_at(in, c.item, c.k * v.n);
    for (uint32_t word = c.at; word < min(c.at + 4, words); word++) {
        uint32_t i = 32 * word / TD_PRIME_BITS, used = 32 * word % TD_PRIME_BITS;
        *td_bfv_at(wire, c.item, c.k * words + word) = x[i] >> used | x[i + 1]
                                                                          << (TD_PRIME_BITS - used);
    }
}

td_status td_gpu_pack_limbs(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span wire, td_bfv_span in) {
    return launch(q, batch, pack, quad_grid(batch, q->params->spec.log_n), QUAD_THREADS, wire, in);
}

static __global__ void __launch_bounds__(QUAD_THREADS)
    unpack(TD_CONSTANT bfv_view v, td_bfv_span out, td_bfv_span wire) {
    quad_place c = find_quad(v, v.log_n);
    const uint64_t *words = (const uint64_t *)td_bfv_at(wire, c.item, 0);
    uint32_t x[4];
    TD_EACH (j, 4)
        x[j] = td_mod_fold((uint32_t)td_packed_get(words, c.k * v.n + c.at + j, TD_PRIME_BITS),
                           c.constants.prime.p);
    store_quad(td_bfv_at(out, c.item, c.k * v.n + c.at), x);
}

td_status td_gpu_unpack_limbs(td_bfv_queue *q, td_bfv_batch batch, td_bfv_span out,
                              td_bfv_span wire) {
    return launch(q, batch, unpack, quad_grid(batch, q->params->spec.log_n), QUAD_THREADS, out,
                  wire);
}

static __global__ void __launch_bounds__(QUAD_THREADS)
    blend(TD_CONSTANT bfv_view v, TD_CONSTANT td_bfv_blend pass) {
    quad_place c = find_quad(v, v.log_n);
    const uint32_t limb = c.k * v.n;
    const td_prime prime = c.constants.prime;
    uint32_t x[4], add[4] = {};
    if (pass.add.words)
        load_quad(add, td_bfv_at(pass.add, c.item, limb + c.at));
    if (pass.wide) {
        TD_EACH (j, 4)
            x[j] =
                td_bfv_residue(((const int64_t *)td_bfv_at(pass.in, c.item, 0))[c.at + j], &prime);
    } else if (pass.galois) {
        TD_EACH (j, 4)
            x[j] = td_bfv_automorphism(td_bfv_at(pass.in, c.item, limb), v.n, pass.galois, c.at + j,
                                       prime.p);
    } else {
        load_quad(x, td_bfv_at(pass.in, c.item, limb + c.at));
    }
    TD_EACH (j, 4)
        x[j] = td_bfv_blend_one(x[j], pass.factors[c.k], add[j], &prime);
    store_quad(td_bfv_at(pass.out, c.item, limb + c.at), x);
}

td_status td_gpu_blend(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_blend *pass) {
    return launch(q, batch, blend, quad_grid(batch, q->params->spec.log_n), QUAD_THREADS, *pass);
}

/* A thread takes a run of one item on every limb. Grid: item, runs. */
enum { SAMPLE_THREADS = 64 };

static __global__ void __launch_bounds__(SAMPLE_THREADS)
    sample(TD_CONSTANT bfv_view v, TD_CONSTANT td_bfv_sample pass) {
    const uint32_t item = blockIdx.x, first_run = blockIdx.y * SAMPLE_THREADS;
    const uint32_t run = first_run + threadIdx.x;
    uint32_t small[RUN] = {};
    if (pass.use == TD_STREAM_TERNARY || pass.use == TD_STREAM_ERROR)
        sample_small(small, pass.seed, pass.use, pass.first + item, 0, first_run);
    for (uint32_t k = 0; k < v.batch.limbs; k++) {
        const uint32_t index = td_bfv_prime_at(v.batch, k);
        const td_prime prime = v.primes[index].prime;
        uint32_t x[RUN], *out = td_bfv_at(pass.out, item, k * v.n + RUN * run);
        TD_EACH (j, RUN)
            x[j] = td_mod_fold(small[j] + prime.p, prime.p);
        if (pass.use == TD_STREAM_UNIFORM)
            sample_uniform(x, *(const td_seed *)td_bfv_at(pass.seeds, item, 0), index, 0, prime.p,
                           first_run);
        for (uint32_t word = 0; 32 * word < pass.flood_bits; word++) {
            uint32_t random[RUN];
            td_chacha_block(random, &pass.seed, td_bfv_flood_stream(pass.first + item, word), run);
            TD_EACH (j, RUN)
                x[j] = td_bfv_flood_step(x[j], random[j], word, pass.flood_bits, &prime);
        }
        TD_EACH (quad, 4) {
            uint32_t y[4] = {};
            if (pass.use == TD_STREAM_ERROR || pass.use == TD_STREAM_FLOOD)
                load_quad(y, out + 4 * quad);
            TD_EACH (j, 4)
                y[j] = td_mod_fold(y[j] + x[4 * quad + j], prime.p);
            store_quad(out + 4 * quad, y);
        }
    }
}

td_status td_gpu_sample(td_bfv_queue *q, td_bfv_batch batch, const td_bfv_sample *pass) {
    return launch(q, batch, sample,
                  dim3((unsigned)batch.count, q->params->n / RUN / SAMPLE_THREADS), SAMPLE_THREADS,
                  *pass);
}
