/* The larger of two values, by a ReLU of their difference. */
#include "engine/cheetah/primitive.h"
#include "mpc/truncate.h"

static void describe(const td_format *format, const td_node *node, td_truncation *spec) {
    (void)format;
    spec->relu = true;
    spec->magnitude_bits = node->max.magnitude + 1; /* a difference takes a bit more */
}

static td_status evaluate(const td_slice *slice) {
    return td_maximum(&slice->worker->party, slice->operation->circuit, slice->ots,
                      td_slice_input(slice, 0), td_slice_input(slice, 1), td_slice_output(slice),
                      slice->count);
}

const td_primitive td_maximum_primitive = {TD_STEP_SLICED, .circuit = describe,
                                           .needs = td_circuit_needs, .evaluate = evaluate,
                                           .cost = td_circuit_cost};
