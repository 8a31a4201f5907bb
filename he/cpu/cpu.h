/* What the parts of the CPU back end share. A polynomial is its limbs one after the other. */
#ifndef TD_HE_CPU_CPU_H
#define TD_HE_CPU_CPU_H

#include <pthread.h>

#include "base/random.h"
#include "base/workers.h"
#include "he/backend.h"
#include "he/cpu/kernels.h"
#include "he/sampling.h"

/* The memory of one call. It is kept for the next, so a warm back end allocates nothing. */
typedef struct td_cpu_space {
    struct td_cpu_space *next;
    struct td_cpu *owner;
    td_scratch thread; /* the calling thread's, for parallel loops */
    td_scratch shared;
} td_cpu_space;

typedef struct td_cpu {
    td_backend base;
    td_workers *background, *urgent;
    unsigned threads;
    pthread_mutex_t lock;
    td_cpu_space *idle[2]; /* for encrypted work, and for the plain product */
} td_cpu;

/* A secret key, or the keys made from one: NTT domain, times 2^32. */
typedef struct {
    td_resident base;
    const td_he_params *params;
    uint32_t *words;
} td_cpu_key;

typedef struct {
    td_resident base;
    td_conv conv;
    const int32_t *values;
} td_cpu_weights;

/* Holds a space until it leaves scope. */
typedef struct {
    td_cpu_space *space;
    bool plain;
} td_cpu_call;

TD_RESULT td_cpu_call_begin(td_cpu_call *call, td_backend *backend, bool plain,
                            size_t shared_bytes);
void td_cpu_call_end(td_cpu_call *call);
TD_RESULT td_cpu_call_run(const td_cpu_call *call, size_t scratch_bytes, size_t count,
                          td_item_fn *item, void *context);

static inline __attribute__((unused)) const td_he_kernels *td_cpu_kernels(void) {
    return TD_DISPATCH(td_he_kernels);
}

/* Key `key`'s b on limb l; its a follows. */
static inline __attribute__((unused)) uint32_t *td_cpu_key_limb(const td_cpu_key *keys,
                                                                uint32_t key, uint32_t l) {
    return keys->words + ((size_t)key * TD_HE_LIMBS + l) * 2 * keys->params->c.n;
}

/* he/cpu/keys.c */
void td_cpu_sample_uniform(const td_he_params *params, const td_seed *seed, uint32_t polynomial,
                           uint32_t l, uint32_t *out);
/* `use` is ternary or error. `out` needs room for 2n words, and gets n samples. */
void td_cpu_sample_small(const td_he_params *params, const td_seed *seed, td_stream_use use,
                         uint32_t polynomial, int32_t *out);
/* The lazy NTT of a polynomial with small coefficients. */
void td_cpu_transform_small(const td_he_params *params, uint32_t l, const int32_t *small,
                            uint32_t *out);
td_status td_cpu_secret_new(td_backend *b, const td_he_params *params, const td_seed *seed,
                            td_he_secret **secret);
td_status td_cpu_keys_export(td_backend *b, const td_he_secret *secret, const td_seed *seed,
                             uint64_t *wire);
td_status td_cpu_keys_import(td_backend *b, const td_he_params *params, const uint64_t *wire,
                             td_he_keys **keys);

/* he/cpu/pack.c. A ciphertext mod qP is its b and then its a, reduced, in the NTT domain.
 * Merges: even = (even + X^h odd) + automorphism(even - X^h odd), with h = 2^level, and spoils odd.
 * `scratch` holds TD_CPU_MERGE_LIMBS limbs. */
#define TD_CPU_MERGE_LIMBS (TD_HE_LIMBS + TD_HE_MAX_DIGITS)
void td_cpu_merge(const td_cpu_key *keys, uint32_t level, uint32_t *even, uint32_t *odd,
                  uint32_t *scratch);

/* he/cpu/encrypt.c, apply.c and product.c */
td_status td_cpu_encrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const td_seed *mask, const td_seed *seed, uint64_t *request);
td_status td_cpu_decrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const uint64_t *reply, uint64_t *share);
td_status td_cpu_apply(td_backend *b, const td_he_keys *keys, const td_he_weights *weights,
                       const td_piece *piece, const td_seed *seed, const uint64_t *request,
                       uint64_t *reply, uint64_t *share);
td_status td_cpu_product(td_backend *b, const td_he_weights *weights, uint32_t ring_bits,
                         uint32_t batch, const uint64_t *x, uint64_t *y);

#endif
