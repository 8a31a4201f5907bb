/* Operators with weights, sums, and ReLU. */
#include "models/onnx/operators.h"

#include <math.h>

typedef struct {
    uint32_t channels, height, width;
} td_planes;

/* A sample with its axis 1 as the channels. */
static td_planes planes_of(const td_shape *shape) {
    uint32_t rank = shape->rank;
    return (td_planes){.channels = rank > 1 ? (uint32_t)shape->dims[1] : 1,
                       .height = rank > 2 ? (uint32_t)td_shape_span(shape, 2, rank - 1) : 1,
                       .width = rank > 2 ? (uint32_t)shape->dims[rank - 1] : 1};
}

/* Adds gain * bias to the step's output, over whose shape the constant must broadcast. */
static td_status add_bias(const td_step *step, const td_value *bias, double gain) {
    td_value *y = step->output;
    td_shape varying;
    TD_REQUIRE(!td_shape_broadcast(&y->shape, &bias->shape, &varying).code &&
                   td_shape_equal(&varying, &y->shape),
               TD_EINVAL, "the bias '%s' has the shape %s, which does not fit the result's %s",
               bias->name, td_shape_print(&bias->shape).text, td_shape_print(&y->shape).text);
    ptrdiff_t steps[TD_MAX_AXES];
    td_shape_steps(&bias->shape, y->shape.rank, steps);
    if (steps[0])
        return td_step_mixes_samples();
    varying.dims[0] = 1;
    while (varying.rank > 1 && !steps[varying.rank - 1])
        varying.rank--;

    double *values;
    TD_TRY(td_step_gather(step, bias->constant, &varying, steps, &values));
    for (size_t i = 0, count = td_shape_count(&varying); i < count; i++)
        values[i] *= gain;
    td_runs shift = {values, (uint32_t)td_shape_span(&y->shape, varying.rank, y->shape.rank),
                     (uint32_t)td_shape_count(&varying), 1};
    return td_builder_shift(step->builder, y->tensor, shift, &y->tensor);
}

static td_status need_per_channel(const td_value *value, size_t channels) {
    TD_TRY(td_step_need_constant(value));
    TD_REQUIRE(value->shape.rank == 1 && value->shape.dims[0] == channels, TD_EINVAL,
               "'%s' has the shape %s, but there are %zu channels; export the model again",
               value->name, td_shape_print(&value->shape).text, channels);
    return TD_OK;
}

td_status td_lower_conv(const td_step *step) {
    const td_value *x = step->inputs[0], *w = step->inputs[1], *bias = td_step_input(step, 2);
    td_value *y = step->output;
    TD_TRY(td_step_need_computed(x, 3));
    TD_TRY(td_step_need_constant(w));
    int64_t groups = td_step_integer(step, "group", 1);
    size_t channels = x->shape.dims[1], filters = w->shape.dims[0];
    TD_REQUIRE(w->shape.rank == x->shape.rank && groups >= 1 && channels % (size_t)groups == 0 &&
                   w->shape.dims[1] == channels / (size_t)groups && filters % (size_t)groups == 0 &&
                   filters <= TD_MAX_TENSOR_COUNT,
               TD_EINVAL,
               "the weights '%s' have the shape %s, which does not fit the input's %s with "
               "'group' %lld",
               w->name, td_shape_print(&w->shape).text, td_shape_print(&x->shape).text,
               (long long)groups);
    td_windows windows;
    TD_TRY(td_step_windows(step, &w->shape, &windows));
    td_conv conv = {(uint32_t)channels, (uint32_t)filters, (uint32_t)groups, windows.axes[0],
                    windows.axes[1]};
    td_weights weights = {w->constant, td_conv_fan_in(&conv), 1, 1};
    TD_TRY(td_builder_linear(step->builder, x->tensor, &conv, weights, &y->tensor));
    if (!bias)
        return TD_OK;
    TD_TRY(need_per_channel(bias, filters));
    td_runs shift = {bias->constant, conv.y.out * conv.x.out, conv.out_channels, 1};
    return td_builder_shift(step->builder, y->tensor, shift, &y->tensor);
}

static td_status transpose(td_builder *builder, td_tensor x, size_t rows, size_t columns,
                           td_tensor *y) {
    *y = x;
    if (rows == 1 || columns == 1)
        return TD_OK;
    return td_builder_move(
        builder, x, 2,
        (td_walk[]){{.size = columns, .step = 1}, {.size = rows, .step = (ptrdiff_t)columns}}, y);
}

/* The rows of x, along its last axis, times a constant matrix or vector. */
static td_status lower_product(const td_step *step, bool transposed, double gain) {
    const td_value *x = step->inputs[0], *w = step->inputs[1];
    td_value *y = step->output;
    TD_TRY(td_step_need_computed(x, 2));
    TD_TRY(td_step_need_constant(w));
    TD_REQUIRE(w->shape.rank == 1 || w->shape.rank == 2, TD_EUNSUPPORTED,
               "the weights '%s' have the shape %s, but must be a matrix or a vector", w->name,
               td_shape_print(&w->shape).text);
    uint32_t last = x->shape.rank - 1;
    size_t rows = td_shape_span(&x->shape, 1, last), depth = x->shape.dims[last];
    size_t width = w->shape.rank == 2 ? w->shape.dims[!transposed] : 1;
    TD_REQUIRE(w->shape.dims[transposed] == depth && width <= TD_MAX_TENSOR_COUNT, TD_EINVAL,
               "the weights '%s' have the shape %s, which does not fit the input's %s", w->name,
               td_shape_print(&w->shape).text, td_shape_print(&x->shape).text);
    y->shape = x->shape;
    y->shape.rank--;
    if (w->shape.rank == 2)
        TD_TRY(td_shape_append(&y->shape, (int64_t)width));

    td_conv conv = {(uint32_t)depth, (uint32_t)width, 1, td_axis_pointwise(1),
                    td_axis_pointwise((uint32_t)rows)};
    td_weights weights = {w->constant, transposed ? depth : 1, transposed ? 1 : width, gain};
    TD_TRY(transpose(step->builder, x->tensor, rows, depth, &y->tensor));
    TD_TRY(td_builder_linear(step->builder, y->tensor, &conv, weights, &y->tensor));
    return transpose(step->builder, y->tensor, width, rows, &y->tensor);
}

td_status td_lower_matmul(const td_step *step) {
    return lower_product(step, false, 1);
}

td_status td_lower_gemm(const td_step *step) {
    const td_value *bias = td_step_input(step, 2);
    TD_REQUIRE(step->inputs[0]->shape.rank == 2 && step->inputs[1]->shape.rank == 2, TD_EINVAL,
               "it needs two matrices, not the shapes %s and %s",
               td_shape_print(&step->inputs[0]->shape).text,
               td_shape_print(&step->inputs[1]->shape).text);
    TD_REQUIRE(!td_step_integer(step, "transA", 0), TD_EUNSUPPORTED,
               "'transA' is not supported: the first axis must stay the batch");
    TD_TRY(lower_product(step, td_step_integer(step, "transB", 0), td_step_real(step, "alpha", 1)));
    if (!bias)
        return TD_OK;
    TD_TRY(td_step_need_constant(bias));
    return add_bias(step, bias, td_step_real(step, "beta", 1));
}

td_status td_lower_batch_norm(const td_step *step) {
    const td_value *x = step->inputs[0];
    TD_TRY(td_step_need_computed(x, 2));
    TD_REQUIRE(!td_step_integer(step, "training_mode", 0), TD_EUNSUPPORTED,
               "it is in training mode; export the model in evaluation mode");
    td_planes planes = planes_of(&x->shape);
    for (size_t i = 1; i < step->input_count; i++)
        TD_TRY(need_per_channel(step->inputs[i], planes.channels));

    const double *gamma = step->inputs[1]->constant, *beta = step->inputs[2]->constant;
    const double *mean = step->inputs[3]->constant, *variance = step->inputs[4]->constant;
    double epsilon = td_step_real(step, "epsilon", 1e-5), *scale, *shift;
    TD_ARENA_ALLOC(&step->file->arena, scale, planes.channels);
    TD_ARENA_ALLOC(&step->file->arena, shift, planes.channels);
    for (uint32_t c = 0; c < planes.channels; c++) {
        scale[c] = gamma[c] / sqrt(variance[c] + epsilon);
        shift[c] = beta[c] - mean[c] * scale[c];
    }
    step->output->shape = x->shape;
    td_tensor *y = &step->output->tensor;
    td_runs runs = {scale, planes.height * planes.width, planes.channels, 1};
    TD_TRY(td_builder_scale(step->builder, x->tensor, runs, y));
    runs.values = shift;
    return td_builder_shift(step->builder, *y, runs, y);
}

/* Repeats a computed tensor to the shape of the step's output. */
static td_status broadcast(const td_step *step, const td_value *x, td_tensor *y) {
    const td_shape *shape = &step->output->shape;
    if (x->shape.rank != shape->rank || x->shape.dims[0] != shape->dims[0])
        return td_step_mixes_samples();
    *y = x->tensor;
    if (td_shape_equal(&x->shape, shape))
        return TD_OK;
    ptrdiff_t steps[TD_MAX_AXES];
    td_shape_steps(&x->shape, shape->rank, steps);
    td_walk walks[TD_MAX_AXES];
    for (uint32_t i = 0; i < shape->rank; i++)
        walks[i] = (td_walk){.size = shape->dims[i], .step = steps[i]};
    return td_builder_move(step->builder, x->tensor, shape->rank - 1, walks + 1, y);
}

td_status td_lower_add(const td_step *step) {
    bool swap = step->inputs[0]->constant;
    const td_value *x = step->inputs[swap], *other = step->inputs[!swap];
    td_value *y = step->output;
    TD_TRY_IN(td_shape_broadcast(&x->shape, &other->shape, &y->shape), "'%s' and '%s'", x->name,
              other->name);
    TD_TRY(broadcast(step, x, &y->tensor));
    if (other->constant)
        return add_bias(step, other, 1);
    td_tensor addend = other->tensor;
    TD_TRY(broadcast(step, other, &addend));
    return td_builder_add(step->builder, y->tensor, addend, &y->tensor);
}

td_status td_lower_relu(const td_step *step) {
    step->output->shape = step->inputs[0]->shape;
    return td_builder_relu(step->builder, step->inputs[0]->tensor, &step->output->tensor);
}
