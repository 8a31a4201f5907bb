/* Exporters spell SiLU and Gelu out in several operators, each in its own order. Run as written,
 * they would cost twice as much, and Gelu's x^3 would leave the range. So arithmetic on one tensor
 * is also done on a few numbers, and a result that matches an activation is replaced by it. */
#ifndef TD_MODELS_ONNX_SPELLED_H
#define TD_MODELS_ONNX_SPELLED_H

#include "models/onnx/step.h"

#define TD_PROBES 12

/* A tensor as a function of another, value by value. */
typedef struct {
    const td_value *origin; /* NULL if it is not known as one */
    double probes[TD_PROBES];
} td_spelling;

/* For a tensor that several nodes read, as every such activation's input is. */
void td_spelling_start(td_spelling *spelling, const td_value *origin);

/* After a step is lowered. `inputs` has the spellings of its first two inputs, or NULL. */
TD_RESULT td_spelling_follow(const td_step *step, const td_spelling *const inputs[2],
                             td_spelling *output);

#endif
