/* Formats from a network's weights alone. */
#ifndef TD_MODELS_FORMATS_CHOOSE_H
#define TD_MODELS_FORMATS_CHOOSE_H

#include "models/model.h"

/* For each place of a td_model_survey. Clear the result even after a failure. */
TD_RESULT td_formats_choose(const td_model *survey, td_formats *formats);

/* Whether it has so few values and weights that their width costs next to nothing. */
bool td_network_is_small(const td_graph *graph);

/* The fewest fraction bits that hold a layer's weights to 0.5%, and each feature's if it reads the
 * model's input. Weights that cannot move the result by a step of its own do not count. */
int td_least_weight_bits(const td_node_notes *layer, int input_range_bits, int fraction_bits);

/* The least k with |x| < 2^k, or a very low one for zero. */
int td_bits_above(double x);

#endif
