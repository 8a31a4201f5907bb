/* From an imported network to one of models/levelled/network.h.
 *
 * Each linear layer gets the finest secret scale at which its heaviest output keeps to the public
 * gain, so all integer bounds follow from the shapes. The scales pass on from layer to layer, and
 * the last is coarsened until the real outputs' bound is a power of two. That exponent, in the
 * outputs' unit, is all that the offer tells of the weights. */
#ifndef TD_MODELS_LEVELLED_QUANTISE_H
#define TD_MODELS_LEVELLED_QUANTISE_H

#include "models/model.h"

/* Replaces the graph and the layers of a model that was lowered in real numbers. Refuses what this
 * protocol cannot run, with the node's name and the reason. */
TD_RESULT td_levelled_quantise(const td_description *description, td_model *model);

#endif
