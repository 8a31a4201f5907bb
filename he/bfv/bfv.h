/* Levelled BFV on arrays of ciphertexts that stay on a device. Given the same seeds, every back end
 * gives the same bytes.
 *
 * An engine is one queue of work on one device, for one thread at a time. A call may return before
 * its work is done, but never needs its host arguments afterwards; calls that fill host memory
 * wait. A device's failure surfaces in a later call, at the latest in td_bfv_wait.
 *
 * `plain` picks the plaintext modulus, params->t[plain]. Slots are n to a ciphertext, and any
 * int64_t stands for its residue mod t. Every `seed` must be fresh and secret. Wire buffers are
 * aligned to 8 bytes; their sizes are in he/bfv/params.h, and any bytes at all are safe to load. */
#ifndef TD_HE_BFV_BFV_H
#define TD_HE_BFV_BFV_H

#include "he/backend.h"
#include "he/bfv/params.h"

typedef struct td_bfv td_bfv;

/* The engine holds td_bfv_engine_bytes on the device. It works through a batch in chunks that fit
 * `workspace_bytes`, which is raised to what one ciphertext needs: 512 MB keep a large card busy,
 * and 0 suits a CPU. `threads` encode and decode slots on the host. The back end and the parameters
 * must outlive the engine, and the engine all that is made with it. */
TD_RESULT td_bfv_new(td_backend *backend, const td_bfv_params *params, size_t workspace_bytes,
                     unsigned threads, td_bfv **engine);
void td_bfv_free(td_bfv *engine);
TD_DEFINE_DROP(td_bfv)
size_t td_bfv_engine_bytes(const td_bfv_spec *spec, size_t workspace_bytes);
TD_RESULT td_bfv_wait(td_bfv *engine);

/* ---- Arrays ---- */

/* A view of ciphertexts, passed by value: [count][parts][limbs][n] reduced coefficients. A product
 * has three parts until it is relinearised, and all else two. */
typedef struct {
    td_bfv *engine;
    uint32_t *words; /* on the device */
    size_t count;
    uint32_t parts, limbs;
} td_bfv_cts;

/* Allocating and freeing are slow on a card: take a block once, and lay views over it. */
TD_RESULT td_bfv_memory_new(td_bfv *engine, size_t len_bytes, td_resident **memory,
                            uint32_t **words);
TD_RESULT td_bfv_cts_new(td_bfv *engine, size_t count, uint32_t parts, uint32_t limbs,
                         td_resident **memory, td_bfv_cts *cts);
td_bfv_cts td_bfv_slice(td_bfv_cts cts, size_t first, size_t count);

/* Within an engine, or between two with equal specs: directly where the devices allow it, else
 * through pinned host memory. Between two it uses both, and waits for both. */
TD_RESULT td_bfv_copy(td_bfv_cts out, td_bfv_cts in);

typedef struct {
    uint64_t direct_bytes, staged_bytes;
} td_bfv_traffic;

/* What the engine has received from other engines. */
td_bfv_traffic td_bfv_received(const td_bfv *engine);

TD_RESULT td_bfv_store(td_bfv_cts in, uint64_t *wire);
TD_RESULT td_bfv_load(td_bfv_cts out, const uint64_t *wire);
TD_RESULT td_bfv_load_seeded(td_bfv_cts out, const uint64_t *wire);

/* ---- Keys ---- */

typedef td_resident td_bfv_secret;
typedef td_resident td_bfv_keys;

/* Slots form two rows of n / 2. A step of k moves slot i + k of each row to slot i. */
#define TD_BFV_SWAP_ROWS INT32_MIN
#define TD_BFV_MAX_ROTATIONS 32

/* Which keys there are beside the public one. */
typedef struct {
    bool relinearise;
    uint32_t rotations;
    int32_t steps[TD_BFV_MAX_ROTATIONS];
} td_bfv_key_set;

size_t td_bfv_keys_wire_bytes(const td_bfv_spec *spec, const td_bfv_key_set *set);
size_t td_bfv_keys_held_bytes(const td_bfv_spec *spec, const td_bfv_key_set *set);

/* One seed gives the same secret on every engine. */
TD_RESULT td_bfv_secret_new(td_bfv *engine, const td_seed *seed, td_bfv_secret **secret);
TD_RESULT td_bfv_keys_export(const td_bfv_secret *secret, const td_bfv_key_set *set,
                             const td_seed *seed, uint64_t *wire);
TD_RESULT td_bfv_keys_import(td_bfv *engine, const td_bfv_key_set *set, const uint64_t *wire,
                             td_bfv_keys **keys);

/* ---- Encryption ---- */

/* Writes `count` ciphertexts for td_bfv_load_seeded. */
TD_RESULT td_bfv_encrypt(const td_bfv_secret *secret, uint32_t plain, uint32_t limbs, size_t count,
                         const int64_t *slots, const td_seed *seed, uint64_t *wire);
TD_RESULT td_bfv_encrypt_public(td_bfv_cts out, const td_bfv_keys *keys, uint32_t plain,
                                const int64_t *slots, const td_seed *seed);
/* The slots come out below t. */
TD_RESULT td_bfv_decrypt(td_bfv_cts in, const td_bfv_secret *secret, uint32_t plain,
                         uint64_t *slots);

/* Adds a fresh public-key encryption of zero, and uniform noise of up to 1/4, so that the holder of
 * the secret key learns the slots and no more (td_bfv_flood_distance). */
TD_RESULT td_bfv_flood(td_bfv_cts cts, const td_bfv_keys *keys, uint32_t plain,
                       const td_seed *seed);

/* ---- Arithmetic, element by element. All arrays and keys of a call belong to one engine. `out`
 * may be the very same view as an input, but must not otherwise overlap one. ---- */

TD_RESULT td_bfv_add(td_bfv_cts out, td_bfv_cts a, td_bfv_cts b);
TD_RESULT td_bfv_subtract(td_bfv_cts out, td_bfv_cts a, td_bfv_cts b);
TD_RESULT td_bfv_scale(td_bfv_cts out, td_bfv_cts in, int64_t scalar);
TD_RESULT td_bfv_add_plain(td_bfv_cts cts, uint32_t plain, const int64_t *slots);
TD_RESULT td_bfv_multiply_plain(td_bfv_cts cts, uint32_t plain, const int64_t *slots);

/* Two parts by two. `out` has three parts, or two if `keys` is given. Passing one view twice
 * squares, which is cheaper. */
TD_RESULT td_bfv_multiply(td_bfv_cts out, td_bfv_cts a, td_bfv_cts b, uint32_t plain,
                          const td_bfv_keys *keys);
TD_RESULT td_bfv_relinearise(td_bfv_cts out, td_bfv_cts in, const td_bfv_keys *keys);
TD_RESULT td_bfv_rotate(td_bfv_cts out, td_bfv_cts in, int32_t step, const td_bfv_keys *keys);
/* Modulus switching, to out.limbs. Everything works on any number of limbs, with the same keys. */
TD_RESULT td_bfv_drop_limbs(td_bfv_cts out, td_bfv_cts in);

/* A convolution, dense layer or pool, or a tile of one. For each position p and filter f,
 *   out[p * position_pitch + f * filter_pitch] =
 *       bias[f] + the sum over k < terms of weights[f * weight_pitch + k] * in[sources[p][k]].
 * Each input that is read serves up to 16 filters. The arrays are on the host. */
typedef struct {
    uint32_t positions, filters, terms;
    size_t position_pitch, filter_pitch, weight_pitch;
    const int32_t *sources; /* [positions][terms]; negative for padding; public */

    const int32_t *weights; /* a filter's magnitudes sum to less than 2^32; secret */
    const int64_t *bias;    /* added to every slot; may be NULL; secret */
    uint32_t plain;         /* for the bias */
    bool accumulate;        /* adds to what `out` holds */
} td_bfv_layer;

/* On two parts or three. `out` must not overlap `in`. */
TD_RESULT td_bfv_combine(td_bfv_cts out, td_bfv_cts in, const td_bfv_layer *layer);

#endif
