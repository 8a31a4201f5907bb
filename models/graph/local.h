/* The operators that are linear with public coefficients. They act on additive shares exactly as
 * on values, so each party runs them alone. */
#ifndef TD_MODELS_GRAPH_LOCAL_H
#define TD_MODELS_GRAPH_LOCAL_H

#include "base/cpu.h"
#include "models/graph/graph.h"

/* Computes values [begin, end) of tensor `node`, mod 2^64. tensors[i] holds the samples of tensor
 * i one after the other, and the range counts through them. `layers` is NULL for the data owner,
 * whose share of a constant is zero. */
void td_local_run(const td_graph *graph, const td_layer *layers, uint32_t node,
                  uint64_t *const *tensors, size_t begin, size_t end);

/* Its sums and constants. */
typedef void td_local_elementwise_fn(const td_node *node, const td_layer *layer,
                                     uint64_t *const *tensors, uint64_t *out, size_t begin,
                                     size_t end);
TD_DECLARE_VARIANTS(td_local_elementwise_fn, td_local_elementwise);

#endif
