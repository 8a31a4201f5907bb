/* Operators that rename, reshape or join values without changing them. */
#include "models/onnx/operators.h"

#include <string.h>

static td_status view_as(const td_step *step, const td_shape *shape) {
    const td_value *x = step->inputs[0];
    TD_REQUIRE(td_shape_count(shape) == td_shape_count(&x->shape), TD_EINVAL,
               "the shape %s cannot become %s", td_shape_print(&x->shape).text,
               td_shape_print(shape).text);
    if (!x->constant && (!shape->rank || shape->dims[0] != x->shape.dims[0]))
        return td_step_mixes_samples();
    const char *name = step->output->name;
    *step->output = *x;
    step->output->name = name;
    step->output->shape = *shape;
    return TD_OK;
}

td_status td_import_identity(const td_step *step) {
    return view_as(step, &step->inputs[0]->shape);
}

td_status td_import_dropout(const td_step *step) {
    td_integers training;
    TD_TRY(td_step_integers(step, "training_mode", 2, &training));
    TD_REQUIRE(!training.items[0], TD_EUNSUPPORTED,
               "it is in training mode; export the model in evaluation mode");
    return td_import_identity(step);
}

td_status td_import_flatten(const td_step *step) {
    const td_shape *in = &step->inputs[0]->shape;
    int64_t given = td_step_integer(step, "axis", 1);
    uint32_t axis = in->rank;
    if (given != in->rank)
        TD_TRY(td_shape_axis(given, in->rank, &axis));
    td_shape shape = {2, {td_shape_span(in, 0, axis), td_shape_span(in, axis, in->rank)}};
    return view_as(step, &shape);
}

td_status td_import_reshape(const td_step *step) {
    const td_shape *in = &step->inputs[0]->shape;
    bool zero_copies = !td_step_integer(step, "allowzero", 0);
    td_integers sizes;
    TD_TRY(td_step_integers(step, "shape", 1, &sizes));
    td_shape shape = {0};
    size_t *inferred = NULL;
    for (uint32_t axis = 0; axis < sizes.count; axis++) {
        int64_t size = sizes.items[axis];
        bool infer = size == -1 && !inferred;
        if (!size && zero_copies && axis < in->rank)
            size = (int64_t)in->dims[axis];
        TD_TRY(td_shape_append(&shape, infer ? 1 : size));
        if (infer)
            inferred = &shape.dims[axis];
    }
    size_t known = td_shape_count(&shape);
    if (inferred && known)
        *inferred = td_shape_count(in) / known;
    return view_as(step, &shape);
}

static td_status concat_shape(const td_step *step, uint32_t axis, td_shape *shape) {
    const td_value *first = step->inputs[0];
    size_t total = 0;
    for (size_t i = 0; i < step->input_count; i++) {
        const td_value *part = step->inputs[i];
        TD_REQUIRE(part, TD_EINVAL, "input %zu is missing", i);
        TD_REQUIRE(!part->constant == !first->constant, TD_EUNSUPPORTED,
                   "joining a constant to a computed tensor is not supported");
        td_shape rest = part->shape;
        rest.dims[axis] = first->shape.dims[axis];
        TD_REQUIRE(td_shape_equal(&rest, &first->shape), TD_EINVAL,
                   "the shapes %s and %s do not join along axis %u",
                   td_shape_print(&first->shape).text, td_shape_print(&part->shape).text, axis);
        total += part->shape.dims[axis];
    }
    for (uint32_t i = 0; i < first->shape.rank; i++)
        TD_TRY(td_shape_append(shape, (int64_t)(i == axis ? total : first->shape.dims[i])));
    return TD_OK;
}

static td_status concat_constants(const td_step *step, uint32_t axis) {
    td_value *y = step->output;
    size_t count = td_shape_count(&y->shape), row = td_shape_span(&y->shape, axis, y->shape.rank);
    double *column;
    TD_ARENA_ALLOC(&step->file->arena, column, count);
    y->constant = column;
    y->data_type = step->inputs[0]->data_type;
    for (size_t i = 0; count && i < step->input_count; i++) {
        const td_value *part = step->inputs[i];
        size_t length = td_shape_span(&part->shape, axis, part->shape.rank);
        for (size_t r = 0; length && r < count / row; r++)
            memcpy(column + r * row, part->constant + r * length, length * sizeof *column);
        column += length;
    }
    return TD_OK;
}

td_status td_import_concat(const td_step *step) {
    td_value *y = step->output;
    uint32_t axis;
    TD_REQUIRE(td_step_attribute(step, "axis"), TD_EINVAL, "'axis' is missing");
    TD_TRY(td_shape_axis(td_step_integer(step, "axis", 0), step->inputs[0]->shape.rank, &axis));
    TD_TRY(concat_shape(step, axis, &y->shape));
    if (step->inputs[0]->constant)
        return concat_constants(step, axis);
    if (!axis)
        return td_step_mixes_samples();
    td_tensor *parts;
    TD_ARENA_ALLOC(&step->file->arena, parts, step->input_count);
    for (size_t i = 0; i < step->input_count; i++)
        parts[i] = step->inputs[i]->tensor;
    return td_builder_concat(step->builder, parts, (uint32_t)step->input_count,
                             (uint32_t)td_shape_span(&y->shape, 1, axis), &y->tensor);
}

/* Before opset 13 it normalises over all axes from `axis` on. */
td_status td_import_softmax(const td_step *step) {
    const td_shape *shape = &step->inputs[0]->shape;
    bool one_axis = step->file->opset >= 13;
    uint32_t axis;
    TD_TRY(td_shape_axis(td_step_integer(step, "axis", one_axis ? -1 : 1), shape->rank, &axis));
    if (!axis)
        return td_step_mixes_samples();
    TD_TRY(td_import_identity(step));
    uint32_t end = one_axis ? axis + 1 : shape->rank;
    step->output->finish = TD_FINISH_SOFTMAX;
    step->output->finish_size = (uint32_t)td_shape_span(shape, axis, end);
    step->output->finish_inner = (uint32_t)td_shape_span(shape, end, shape->rank);
    return TD_OK;
}
