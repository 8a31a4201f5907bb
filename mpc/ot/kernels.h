/* The loops of silent OT. They use AES under public keys as a random permutation pi: through
 * OpenSSL on the portable path, and on the others by AES instructions, with prefetches between
 * them.
 *
 * Four instances, each with its own secret and noise, run side by side on one public matrix. The
 * cost of LPN is fetching cache lines, and this way a line serves four OTs instead of one. */
#ifndef TD_MPC_OT_KERNELS_H
#define TD_MPC_OT_KERNELS_H

#include "base/cpu.h"
#include "mpc/ot/aes.h"

/* A block of each instance. */
typedef uint64_t td_quad __attribute__((vector_size(64), aligned(64)));

#define TD_QUAD_BLOCKS 4
#define TD_OT_RUN 512 /* OTs that are finished at a time */
#define TD_RUN_QUADS (TD_OT_RUN / TD_QUAD_BLOCKS)
#define TD_LPN_WEIGHT 10    /* table entries that are added to each leaf */
#define TD_LPN_ROWS 512     /* leaves whose entries are drawn at a time */
#define TD_LPN_OFFSETS 5376 /* room for those, and a few that are only prefetched */

/* A receiver's pending correction: `value` belongs on both children of node `parent` of the level
 * above. Both are secret, so it is applied under a mask as the level is read. Indices stand in both
 * words of their instance's block. */
typedef struct {
    td_quad value, parent;
} td_patch;

/* TD_RUN_QUADS leaves of a tree, on their way to being correlated OTs. Each is patched, has its low
 * bit cleared (or set, if it is leaf `noisy`), and gets its entries of the table added. */
typedef struct {
    td_patch patch;
    td_quad noisy;
    const td_quad *leaves, *table;
    size_t first, width;
    const uint32_t *offsets; /* in bytes, from the first leaf's on */
} td_ot_run;

typedef struct {
    void (*set_key)(td_aes *aes, td_block key);

    /* Keys 4 * index to 4 * index + 3 of the source, where key i is pi(i). */
    void (*derive)(const td_aes *source, uint64_t index, td_quad *keys);

    /* One level of a Half-Tree: x becomes H(x) in its place and x ^ H(x) `width` further on, with
     * H(x) = pi(s(x)) ^ s(x) and s(low, high) = (high, low ^ high). XORs every H(x) onto *sum. */
    void (*expand)(const td_aes *aes, td_quad *nodes, size_t width, const td_patch *patch,
                   td_quad *sum);

    /* A batch of the public matrix, for a table of 2^log_k. */
    void (*draw)(const td_aes *aes, uint64_t batch, uint32_t log_k, uint32_t *offsets);

    /* The correlated OTs themselves. */
    void (*encode)(const td_ot_run *run, td_quad *out);

    /* Their pads, with consecutive tweaks: the low word of pi(pi(x) ^ tweak) ^ pi(x) (Guo, Katz,
     * Wang, Yu 2020). `second` gets the pads of x ^ delta, or if delta is NULL the low bits of x.
     */
    void (*hash)(const td_ot_run *run, const td_aes *aes, uint64_t tweak, const td_quad *delta,
                 uint64_t *first, uint64_t *second);
} td_ot_kernels;

TD_DECLARE_VARIANTS(const td_ot_kernels, td_ot_kernels);

#endif
