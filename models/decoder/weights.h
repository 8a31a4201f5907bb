/* From a file's weights to a layer's integers, a few outputs at a time, with no copy in between. */
#ifndef TD_MODELS_DECODER_WEIGHTS_H
#define TD_MODELS_DECODER_WEIGHTS_H

#include "base/element.h"
#include "models/decoder/plain.h"

/* Element (o, i) is at o * output_step + i * input_step, and one of those steps is 1. */
typedef struct {
    const uint8_t *bytes; /* NULL for a bias or a shift that is absent */
    td_element element;
    size_t output_step, input_step;
    uint32_t outputs, inputs;
} td_stored_matrix;

/* A norm's gains and shifts, or a layer's weights and bias. A vector has one input. */
typedef struct {
    td_stored_matrix times, plus;
} td_stored_layer;

enum { TD_MOST_LAYER_PARTS = 3 };

/* One layer, as the stages want it. */
typedef struct {
    td_stored_layer parts[TD_MOST_LAYER_PARTS];
    uint32_t part_count;
    bool side_by_side;           /* the parts have the same outputs, and not the same inputs */
    bool centres;                /* its results then have a mean of zero */
    const td_stored_layer *norm; /* NULL, or the norm whose gains and shifts it takes in */
    const double *input_bounds;  /* NULL, or one for each input */
} td_layer_recipe;

/* Of one output. `reach` is the sum of its weights' magnitudes times the inputs' bounds. */
typedef struct {
    double length, largest, reach, bias;
} td_output_sizes;

/* Secret memory, which starts zeroed. */
typedef struct {
    td_layer_recipe recipe;
    uint32_t inputs, outputs;
    double *means, *gains, *shifts;
    td_output_sizes *sizes;
} td_measured_layer;

TD_RESULT td_layer_measure(td_measured_layer *layer, const td_layer_recipe *recipe,
                           td_workers *workers);
void td_measured_layer_clear(td_measured_layer *layer);

/* Multiplies a part's weights by its scale, and its bias by that and `input_scale`. Any further
 * `outputs` are zero. */
TD_RESULT td_layer_round(const td_measured_layer *layer, const double *part_scales,
                         double input_scale, size_t outputs, td_workers *workers, td_dense *dense);

#endif
