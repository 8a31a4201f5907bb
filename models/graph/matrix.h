/* The product of two matrices of ring values, for values and for shares alike. */
#ifndef TD_MODELS_GRAPH_MATRIX_H
#define TD_MODELS_GRAPH_MATRIX_H

#include "base/cpu.h"
#include "models/graph/graph.h"

/* Adds what td_matmul defines to `out`, mod 2^64. */
typedef void td_matrix_product_fn(td_matmul shape, const uint64_t *x, const uint64_t *y,
                                  uint64_t *out);
TD_DECLARE_VARIANTS(td_matrix_product_fn, td_matrix_product);

/* Values in all groups of the first operand, or of the second. */
TD_SHARED size_t td_matmul_operand_count(td_matmul shape, uint32_t which) {
    return (size_t)shape.groups * shape.inner * (which ? shape.columns : shape.rows);
}

TD_SHARED size_t td_matmul_result_count(td_matmul shape) {
    return (size_t)shape.groups * shape.rows * shape.columns;
}

#endif
