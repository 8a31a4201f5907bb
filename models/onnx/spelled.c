#include "models/onnx/spelled.h"

#include <math.h>
#include <string.h>

#include "models/onnx/operators.h"

static const double probes[TD_PROBES] = {-500, -9,  -4.5, -2.7, -1.3, -0.4,
                                         0.2,  0.9, 1.8,  3.4,  7,    500};

static double silu(double x) {
    return x / (1 + exp(-x));
}

static double gelu(double x) {
    return x * (1 + erf(x / M_SQRT2)) / 2;
}

static double gelu_tanh(double x) {
    return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

void td_spelling_start(td_spelling *spelling, const td_value *origin) {
    spelling->origin = origin;
    memcpy(spelling->probes, probes, sizeof probes);
}

/* The tolerance admits constants in float16. */
static bool matches(const td_spelling *spelling, double (*function)(double)) {
    for (size_t i = 0; i < TD_PROBES; i++)
        if (!(fabs(spelling->probes[i] - function(probes[i])) <= 2e-4))
            return false;
    return true;
}

/* Only operators without corners, so that a few numbers speak for all. */
static td_function *smooth_function(const td_step *step) {
    static const char *const names[] = {"Add", "Div", "Erf",     "Mul", "Neg",
                                        "Pow", "Sub", "Sigmoid", "Tanh"};
    for (size_t i = 0; i < TD_COUNT(names); i++)
        if (td_step_is(step, names[i]))
            return td_function_find(names[i]);
    return NULL;
}

td_status td_spelling_follow(const td_step *step, const td_spelling *const inputs[2],
                             td_spelling *output) {
    td_function *function = smooth_function(step);
    const td_value *origin = NULL;
    double operands[2][TD_PROBES] = {0};
    for (size_t k = 0; function && k < step->input_count; k++) {
        const td_value *x = step->inputs[k];
        bool usable = x->constant ? td_shape_count(&x->shape) == 1
                                  : inputs[k]->origin && (!origin || origin == inputs[k]->origin);
        if (!usable)
            return TD_OK;
        origin = x->constant ? origin : inputs[k]->origin;
        for (size_t i = 0; i < TD_PROBES; i++)
            operands[k][i] = x->constant ? x->constant[0] : inputs[k]->probes[i];
    }
    if (!origin || !td_shape_equal(&origin->shape, &step->output->shape))
        return TD_OK;
    output->origin = origin;
    for (size_t i = 0; i < TD_PROBES; i++)
        output->probes[i] = function(operands[0][i], operands[1][i]);

    td_curve curve = matches(output, silu)        ? TD_CURVE_SILU
                     : matches(output, gelu)      ? TD_CURVE_GELU
                     : matches(output, gelu_tanh) ? TD_CURVE_GELU_TANH
                                                  : TD_CURVES;
    if (curve == TD_CURVES)
        return TD_OK;
    return td_builder_curve(step->builder, origin->tensor, curve, &step->output->tensor);
}
