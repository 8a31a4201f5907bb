/* Operators on constants, evaluated at load. */
#include "models/onnx/operators.h"

#include <math.h>
#include <string.h>

#include "models/values.h"

/* Makes the output a constant of its shape, with values for the caller to fill in. */
static td_status make_constant(const td_step *step, int32_t data_type, double **values) {
    TD_ARENA_ALLOC(&step->file->arena, *values, td_shape_count(&step->output->shape));
    step->output->constant = *values;
    step->output->data_type = data_type;
    return TD_OK;
}

/* Fills the output's shape from a constant, starting at `offset`. */
static td_status fill_from(const td_step *step, const td_value *from, ptrdiff_t offset,
                           const ptrdiff_t *steps) {
    td_value *y = step->output;
    double *values;
    TD_TRY(td_step_gather(step, from->constant + (td_shape_count(&y->shape) ? offset : 0),
                          &y->shape, steps, &values));
    y->constant = values;
    y->data_type = from->data_type;
    return TD_OK;
}

static void keep_values(const td_step *step) {
    step->output->constant = step->inputs[0]->constant;
    step->output->data_type = step->inputs[0]->data_type;
}

static td_status read_shape(const td_step *step, size_t input, td_shape *shape) {
    td_integers sizes;
    TD_TRY(td_step_integers(step, "shape", input, &sizes));
    for (uint32_t axis = 0; axis < sizes.count; axis++)
        TD_TRY(td_shape_append(shape, sizes.items[axis]));
    return TD_OK;
}

static td_status read_tensor(const td_step *step, const Onnx__Attribute *given, td_value *value) {
    TD_REQUIRE(given->tensor, TD_EINVAL, "its value is missing");
    value->data_type = given->tensor->data_type;
    return td_onnx_file_tensor(step->file, given->tensor, &value->shape, &value->constant);
}

td_status td_fold_constant(const td_step *step) {
    TD_REQUIRE(step->node->n_attributes == 1, TD_EINVAL, "it must have one value");
    const Onnx__Attribute *given = step->node->attributes[0];
    if (td_step_attribute(step, "value"))
        return read_tensor(step, given, step->output);
    bool real = strstr(given->name, "float");
    bool list = td_step_attribute(step, real ? "value_floats" : "value_ints");
    size_t count = !list ? 1 : real ? given->n_reals : given->n_integers;
    const float *reals = list ? given->reals : &given->real;
    const int64_t *integers = list ? given->integers : &given->integer;
    double *values;
    step->output->shape = (td_shape){list, {count}};
    TD_TRY(make_constant(step, real ? TD_ONNX_FLOAT : TD_ONNX_INT64, &values));
    for (size_t i = 0; i < count; i++)
        values[i] = real ? reals[i] : (double)integers[i];
    return TD_OK;
}

td_status td_fold_constant_of_shape(const td_step *step) {
    td_value filler = {.constant = &(double){0}, .data_type = TD_ONNX_FLOAT};
    const Onnx__Attribute *given = td_step_attribute(step, "value");
    if (given)
        TD_TRY(read_tensor(step, given, &filler));
    TD_REQUIRE(td_shape_count(&filler.shape) == 1, TD_EINVAL, "'value' must be one number");
    TD_TRY(read_shape(step, 0, &step->output->shape));
    return fill_from(step, &filler, 0, (ptrdiff_t[TD_MAX_AXES]){0});
}

/* Python's rule for the ends of a slice. */
static int64_t clamp_index(int64_t index, int64_t size, int64_t low, int64_t high) {
    index += index < 0 ? size : 0;
    return TD_MIN(TD_MAX(index, low), high);
}

td_status td_fold_shape(const td_step *step) {
    const td_shape *shape = &step->inputs[0]->shape;
    int64_t rank = shape->rank;
    int64_t start = clamp_index(td_step_integer(step, "start", 0), rank, 0, rank);
    int64_t end = clamp_index(td_step_integer(step, "end", rank), rank, start, rank);
    double *values;
    TD_TRY(td_shape_append(&step->output->shape, end - start));
    TD_TRY(make_constant(step, TD_ONNX_INT64, &values));
    for (int64_t axis = start; axis < end; axis++)
        values[axis - start] = (double)shape->dims[axis];
    return TD_OK;
}

td_status td_fold_cast(const td_step *step) {
    const td_value *x = step->inputs[0], *like = td_step_input(step, 1);
    int64_t to = like ? like->data_type : td_step_integer(step, "to", 0);
    td_type type;
    bool real = td_onnx_real_type(to, &type);
    TD_REQUIRE(real || to == TD_ONNX_INT32 || to == TD_ONNX_INT64, TD_EUNSUPPORTED,
               "a cast to ONNX element type %lld is not supported", (long long)to);
    double *values;
    step->output->shape = x->shape;
    TD_TRY(make_constant(step, (int32_t)to, &values));
    for (size_t i = 0, count = td_shape_count(&x->shape); i < count; i++) {
        uint64_t element;
        td_type_write(type, &x->constant[i], 1, &element);
        if (real)
            td_type_read(type, &element, 1, &values[i]);
        else
            values[i] = trunc(x->constant[i]);
    }
    return TD_OK;
}

td_status td_fold_gather(const td_step *step) {
    const td_value *x = step->inputs[0], *indices = step->inputs[1];
    td_shape *shape = &step->output->shape;
    uint32_t axis;
    TD_TRY(td_shape_axis(td_step_integer(step, "axis", 0), x->shape.rank, &axis));
    for (uint32_t i = 0; i < x->shape.rank; i++)
        for (uint32_t j = 0; j < (i == axis ? indices->shape.rank : 1); j++)
            TD_TRY(td_shape_append(
                shape, (int64_t)(i == axis ? indices->shape.dims[j] : x->shape.dims[i])));

    double *values;
    TD_TRY(make_constant(step, x->data_type, &values));
    size_t inner = td_shape_span(&x->shape, axis + 1, x->shape.rank);
    size_t index_count = td_shape_count(&indices->shape), count = td_shape_count(shape);
    int64_t size = (int64_t)x->shape.dims[axis];
    for (size_t row = 0; row * inner < count; row++) {
        int64_t index = td_value_integer(indices, row % index_count);
        TD_REQUIRE(index >= -size && index < size, TD_EINVAL, "an index is out of range");
        size_t from = row / index_count * (size_t)size + (size_t)(index < 0 ? index + size : index);
        memcpy(values + row * inner, x->constant + from * inner, inner * sizeof *values);
    }
    return TD_OK;
}

/* Resolves a list of different axes below `rank`, and marks them in *chosen. */
static td_status resolve_axes(td_integers *axes, uint32_t rank, uint32_t *chosen) {
    *chosen = 0;
    for (uint32_t i = 0; i < axes->count; i++) {
        uint32_t axis;
        TD_TRY(td_shape_axis(axes->items[i], rank, &axis));
        TD_REQUIRE(!(*chosen >> axis & 1), TD_EINVAL, "it names axis %u twice", axis);
        axes->items[i] = axis;
        *chosen |= 1u << axis;
    }
    return TD_OK;
}

td_status td_fold_slice(const td_step *step) {
    const td_value *x = step->inputs[0];
    td_integers starts, ends, axes, strides;
    uint32_t chosen;
    TD_TRY(td_step_integers(step, "starts", 1, &starts));
    TD_TRY(td_step_integers(step, "ends", 2, &ends));
    TD_TRY(td_step_integers(step, "axes", 3, &axes));
    TD_TRY(td_step_integers(step, "steps", 4, &strides));
    for (; !axes.present && axes.count < starts.count; axes.count++)
        axes.items[axes.count] = axes.count;
    TD_REQUIRE(ends.count == starts.count && axes.count == starts.count &&
                   (!strides.present || strides.count == starts.count),
               TD_EINVAL, "its lists differ in length");
    TD_TRY(resolve_axes(&axes, x->shape.rank, &chosen));

    ptrdiff_t steps[TD_MAX_AXES], offset = 0;
    td_shape *shape = &step->output->shape;
    *shape = x->shape;
    td_shape_steps(shape, shape->rank, steps);
    for (uint32_t i = 0; i < axes.count; i++) {
        int64_t axis = axes.items[i], size = (int64_t)shape->dims[axis];
        int64_t stride = strides.present ? strides.items[i] : 1, back = stride < 0;
        TD_REQUIRE(stride, TD_EINVAL, "a step is zero");
        int64_t start = clamp_index(starts.items[i], size, 0, size - back);
        int64_t end = clamp_index(ends.items[i], size, -back, size - back);
        int64_t distance = back ? start - end : end - start;
        shape->dims[axis] = distance > 0 ? (size_t)((distance - 1) / llabs(stride) + 1) : 0;
        offset += start * steps[axis];
        steps[axis] *= shape->dims[axis] > 1 ? stride : 0;
    }
    return fill_from(step, x, offset, steps);
}

td_status td_fold_squeeze(const td_step *step) {
    const td_shape *in = &step->inputs[0]->shape;
    td_integers axes;
    uint32_t chosen;
    TD_TRY(td_step_integers(step, "axes", 1, &axes));
    TD_TRY(resolve_axes(&axes, in->rank, &chosen));
    for (uint32_t axis = 0; axis < in->rank; axis++) {
        bool dropped = chosen ? chosen >> axis & 1 : in->dims[axis] == 1;
        TD_REQUIRE(!dropped || in->dims[axis] == 1, TD_EINVAL, "axis %u is not of size one", axis);
        if (!dropped)
            TD_TRY(td_shape_append(&step->output->shape, (int64_t)in->dims[axis]));
    }
    keep_values(step);
    return TD_OK;
}

td_status td_fold_unsqueeze(const td_step *step) {
    const td_shape *in = &step->inputs[0]->shape;
    td_integers axes;
    uint32_t chosen;
    TD_TRY(td_step_integers(step, "axes", 1, &axes));
    TD_TRY(resolve_axes(&axes, in->rank + axes.count, &chosen));
    for (uint32_t axis = 0, next = 0; axis < in->rank + axes.count; axis++)
        TD_TRY(td_shape_append(&step->output->shape,
                               chosen >> axis & 1 ? 1 : (int64_t)in->dims[next++]));
    keep_values(step);
    return TD_OK;
}

td_status td_fold_transpose(const td_step *step) {
    const td_value *x = step->inputs[0];
    uint32_t rank = x->shape.rank, chosen;
    td_integers order;
    TD_TRY(td_step_integers(step, "perm", TD_NO_INPUT, &order));
    for (; !order.present && order.count < rank; order.count++)
        order.items[order.count] = rank - 1 - order.count;
    TD_REQUIRE(order.count == rank, TD_EINVAL, "'perm' needs %u entries", rank);
    TD_TRY(resolve_axes(&order, rank, &chosen));

    ptrdiff_t own_steps[TD_MAX_AXES], steps[TD_MAX_AXES];
    td_shape_steps(&x->shape, rank, own_steps);
    for (uint32_t axis = 0; axis < rank; axis++) {
        steps[axis] = own_steps[order.items[axis]];
        TD_TRY(td_shape_append(&step->output->shape, (int64_t)x->shape.dims[order.items[axis]]));
    }
    return fill_from(step, x, 0, steps);
}

td_status td_fold_expand(const td_step *step) {
    const td_value *x = step->inputs[0];
    td_shape target = {0};
    ptrdiff_t steps[TD_MAX_AXES];
    TD_TRY(read_shape(step, 1, &target));
    TD_TRY(td_shape_broadcast(&x->shape, &target, &step->output->shape));
    td_shape_steps(&x->shape, step->output->shape.rank, steps);
    return fill_from(step, x, 0, steps);
}

/* Add, Sub, Mul and Div. */
td_status td_fold_arithmetic(const td_step *step) {
    td_value *y = step->output;
    double *operands[2];
    TD_TRY(td_shape_broadcast(&step->inputs[0]->shape, &step->inputs[1]->shape, &y->shape));
    for (int i = 0; i < 2; i++) {
        ptrdiff_t steps[TD_MAX_AXES];
        td_shape_steps(&step->inputs[i]->shape, y->shape.rank, steps);
        TD_TRY(td_step_gather(step, step->inputs[i]->constant, &y->shape, steps, &operands[i]));
    }
    double *a = operands[0], *b = operands[1];
    y->constant = a;
    y->data_type = step->inputs[0]->data_type;
    td_type type;
    bool real = td_onnx_real_type(y->data_type, &type);
    for (size_t i = 0, count = td_shape_count(&y->shape); i < count; i++) {
        switch (step->node->op_type[0]) {
        case 'A': a[i] += b[i]; break;
        case 'S': a[i] -= b[i]; break;
        case 'M': a[i] *= b[i]; break;
        default: a[i] = real ? a[i] / b[i] : trunc(a[i] / b[i]);
        }
    }
    return TD_OK;
}
