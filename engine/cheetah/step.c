/* 1 where a value is not negative, and else 0. */
#include "engine/cheetah/primitive.h"
#include "mpc/truncate.h"

static void describe(const td_format *format, const td_node *node, td_truncation *spec) {
    (void)format;
    spec->step = true;
    spec->magnitude_bits = node->step.magnitude;
}

static td_status evaluate(const td_slice *slice) {
    const td_plane *no_flags;
    return td_truncate(&slice->worker->party, slice->operation->circuit, slice->ots,
                       td_slice_input(slice, 0), td_slice_output(slice), slice->count, &no_flags);
}

const td_primitive td_step_primitive = {TD_STEP_SLICED, .circuit = describe,
                                        .needs = td_circuit_needs, .evaluate = evaluate,
                                        .cost = td_circuit_cost};
