/* The product of two secret tensors, value by value. */
#include "engine/cheetah/primitive.h"

static void list_needs(const td_operation *operation, size_t values, td_needs *needs) {
    (void)operation;
    needs->triple_blocks = td_triples_blocks(values);
}

static td_status evaluate(const td_slice *slice) {
    return td_multiply(&slice->worker->party, slice->operation->node->ring_bits, slice->triples,
                       td_slice_input(slice, 0), td_slice_input(slice, 1), td_slice_output(slice),
                       slice->count);
}

static td_cost cost(const td_operation *operation, size_t values) {
    uint32_t ring_bits = operation->node->ring_bits;
    return (td_cost){.online_bytes = 4 * td_packed_bytes(values, ring_bits), .rounds = 1};
}

const td_primitive td_multiply_primitive = {TD_STEP_SLICED, .needs = list_needs,
                                            .evaluate = evaluate, .cost = cost};
