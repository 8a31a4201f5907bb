/* Formats from a network's weights alone. */
#ifndef TD_MODELS_FORMATS_CHOOSE_H
#define TD_MODELS_FORMATS_CHOOSE_H

#include "models/model.h"

/* For each place of a td_model_survey. Clear the result even after a failure. */
TD_RESULT td_formats_choose(const td_model *survey, td_formats *formats);

/* A table's columns may come as separate inputs, each with a scaler of its own. This gives all its
 * inputs one format, and all layers that read them another, so that no column's size shows. */
void td_formats_tie_columns(const td_model *survey, td_formats *formats);

/* For one sample: its inputs, and the results of its layers, sums, products and maxima. Width costs
 * next to nothing in a small network, and little in a modest one. */
double td_network_values(const td_model *survey);
enum { TD_SMALL_VALUES = 4096, TD_MODEST_VALUES = 1 << 15 };

/* The fewest fraction bits that hold a layer's weights to 0.5%, and each feature's if it reads the
 * model's input. Weights that cannot move the result by a step of its own do not count. */
int td_least_weight_bits(const td_node_notes *layer, int input_range_bits, int fraction_bits);

/* The least k with |x| < 2^k, or a very low one for zero. */
int td_bits_above(double x);

#endif
