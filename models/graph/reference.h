/* The plain fixed-point evaluation that graph.h defines, always with exact rounding. */
#ifndef TD_MODELS_GRAPH_REFERENCE_H
#define TD_MODELS_GRAPH_REFERENCE_H

#include "models/model.h"

/* inputs[i] and outputs[i] hold the ring values of port i, sample after sample; outputs are
 * reduced mod 2^ring. out_of_range[s] tells whether the guard fired for sample s, whose outputs
 * then mean nothing. */
TD_RESULT td_reference_run(const td_model *model, size_t samples, const uint64_t *const *inputs,
                           uint64_t *const *outputs, bool *out_of_range);

#endif
