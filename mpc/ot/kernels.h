/* The loops of silent OT. They use AES under public keys as a random permutation pi: by VAES on the
 * AVX-512 path, and through OpenSSL on the others. */
#ifndef TD_MPC_OT_KERNELS_H
#define TD_MPC_OT_KERNELS_H

#include <openssl/evp.h>

#include "base/cpu.h"
#include "mpc/ot/block.h"

#define TD_OT_RUN 512 /* OTs that are hashed or encoded at a time */
#define TD_LPN_WEIGHT 10

typedef struct {
    td_block round_keys[11];
    EVP_CIPHER_CTX *cipher; /* AES-128-ECB under round_keys[0] */
} td_aes;

/* A receiver's pending correction: `value` belongs on both children of node `parent` of the level
 * above. Both are secret, so it is applied under a mask as the level is read. */
typedef struct {
    td_block value;
    uint64_t parent;
} td_patch;

typedef struct {
    /* Fills round_keys from the first, where this path needs them. */
    void (*schedule)(td_aes *aes);

    /* One level of a Half-Tree: x becomes H(x) in its place and x ^ H(x) `width` further on, with
     * H(x) = pi(s(x)) ^ s(x) and s(low, high) = (high, low ^ high). Returns the XOR of the H(x). */
    td_block (*expand)(const td_aes *aes, td_block *nodes, size_t width, const td_patch *patch);

    /* Patches the leaves and clears their low bits, but for leaf `noisy`'s, which is set. */
    void (*settle)(td_block *leaves, size_t width, const td_patch *patch, uint64_t noisy);

    /* Adds TD_LPN_WEIGHT entries of a table of 2^log_k to each of TD_OT_RUN blocks. Which ones is
     * public, and follows from the key and `run`. */
    void (*encode)(const td_aes *aes, uint64_t run, const td_block *table, uint32_t log_k,
                   td_block *blocks);

    /* The low words of pi(pi(x) ^ tweak) ^ pi(x) (Guo, Katz, Wang, Yu 2020), for x = block ^ offset
     * over TD_OT_RUN blocks with consecutive tweaks. */
    void (*hash)(const td_aes *aes, uint64_t tweak, const td_block *blocks, const td_block *offset,
                 uint64_t *pads);

    /* The low bits of TD_OT_RUN blocks, a word each. */
    void (*low_bits)(const td_block *blocks, uint64_t *bits);
} td_ot_kernels;

TD_DECLARE_VARIANTS(const td_ot_kernels, td_ot_kernels);

#endif
