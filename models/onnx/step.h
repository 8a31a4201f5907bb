/* One ONNX node as an operator's import function sees it. */
#ifndef TD_MODELS_ONNX_STEP_H
#define TD_MODELS_ONNX_STEP_H

#include "models/lower/builder.h"
#include "models/onnx/file.h"

/* A constant, or a tensor computed from the model's inputs. */
typedef struct {
    const char *name;
    td_shape shape;
    const double *constant; /* NULL for a computed tensor */
    int32_t data_type;      /* of a constant */
    td_tensor tensor;
    td_finish finish; /* still to be applied to the tensor; see td_port */
    uint32_t finish_size, finish_inner;
} td_value;

typedef struct {
    td_onnx_file *file;
    td_builder *builder;
    const Onnx__Node *node;
    const td_value *const *inputs; /* as many as the operator needs at least, none of those NULL */
    size_t input_count;
    td_value *output;
    const char *only_reader; /* the operator of the output's one reader, or "" */
} td_step;

/* A list of integers from an attribute or an input: a shape, axes, or pads. */
typedef struct {
    bool present;
    uint32_t count;
    int64_t items[2 * TD_MAX_AXES];
} td_integers;

/* NULL for an optional input that is left out. */
const td_value *td_step_input(const td_step *step, size_t index);

/* Attributes have been checked against the operator's list, so these need not fail. */
const Onnx__Attribute *td_step_attribute(const td_step *step, const char *name);
int64_t td_step_integer(const td_step *step, const char *name, int64_t fallback);
double td_step_real(const td_step *step, const char *name, double fallback);

/* Reads the attribute, or else the constant input that later opsets have in its place. */
#define TD_NO_INPUT SIZE_MAX
TD_RESULT td_step_integers(const td_step *step, const char *attribute, size_t input,
                           td_integers *list);

/* A constant's element as an integer, saturated. */
int64_t td_value_integer(const td_value *value, size_t index);

/* Copies values[i0 * steps[0] + i1 * steps[1] + ...] over `shape` into the arena. */
TD_RESULT td_step_gather(const td_step *step, const double *values, const td_shape *shape,
                         const ptrdiff_t *steps, double **gathered);

/* Fail unless the input is of that kind. A computed tensor must have min_rank axes. */
TD_RESULT td_step_need_constant(const td_value *value);
TD_RESULT td_step_need_computed(const td_value *value, uint32_t min_rank);

/* The failure for an operation along the batch axis. */
TD_RESULT td_step_mixes_samples(void);

#endif
