/* The plain evaluation of a network of models/levelled/network.h, in exact integers. */
#ifndef TD_MODELS_LEVELLED_REFERENCE_H
#define TD_MODELS_LEVELLED_REFERENCE_H

#include "models/levelled/network.h"
#include "models/model.h"

/* One sample, from its encoded input to the last tensor's integers. */
TD_RESULT td_levelled_integers(const td_model *model, const uint64_t *input, uint64_t *integers);

/* td_reference_run for this protocol, which has no guard to fire. */
TD_RESULT td_levelled_reference(const td_model *model, size_t samples, const uint64_t *input,
                                uint64_t *const *outputs);

#endif
