/* The triples of a product of two secret matrices (mpc/matmul.h), from the layers' encryption.
 *
 * R B and A S are its two sides. Each is a grouped linear layer on the data owner's mask, with the
 * model owner's mask for weights. A weight must be short, so that mask is drawn as digits,
 * B = sum of 2^(d j) B_j, and the layer reads an input for each digit. Those inputs are independent
 * masks R_j, which the request gives for free. R is R_0, and for the others the data owner sends
 * 2^(d j) R - R_j, which the model owner multiplies by B_j in the clear.
 * Where the masks are given, as a cache's are, R is none of the R_j, and all differences are sent.
 * Learns: the model owner, requests and those differences, each under its own R_j; the data owner,
 *         replies. The shares are noisy, as a layer's are, with an error that depends on A and B.
 */
#ifndef TD_ENGINE_CHEETAH_MATMUL_H
#define TD_ENGINE_CHEETAH_MATMUL_H

#include "engine/run.h"

/* It follows from the node alone, so a session knows which keys it needs. */
typedef struct {
    td_matmul part; /* the groups that one task prepares */
    uint32_t digits, digit_bits;
    uint32_t side_count; /* 1 for a square */
    bool given;          /* the masks; else they are drawn */
    td_he_layer sides[2];
} td_matmul_layers;

/* `gain` is as in td_noisiness. */
td_matmul_layers td_matmul_layers_of(const td_node *node, uint32_t gain);
td_matmul_layers td_matmul_layers_given(td_matmul shape, uint32_t ring_bits, bool square);

typedef struct {
    td_matmul_layers layers;
    td_tiling tilings[2];
    size_t masks_at[2]; /* in a run's memory */
} td_matmul_plan;

/* Sets the tilings, and gives the deviation of the result's error. */
TD_RESULT td_matmul_tile(td_matmul_plan *plan, double byte_cost, double *deviation);

/* One task. `masks` are this party's for the two operands of `layers.part`. */
TD_RESULT td_matmul_prepare(td_worker *worker, const td_matmul_plan *plan, uint64_t *const masks[2],
                            td_he_share share);

/* Of one task, in both directions. */
uint64_t td_matmul_prepared_bytes(const td_matmul_plan *plan);

#endif
