/* The attributes of sliding windows, and the pools. */
#include "models/onnx/operators.h"

#include <string.h>

typedef enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } padding;

static td_status read_padding(const td_step *step, padding *mode) {
    static const char *const names[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    const Onnx__Attribute *attribute = td_step_attribute(step, "auto_pad");
    const char *name = attribute && attribute->text[0] ? attribute->text : names[PAD_EXPLICIT];
    for (*mode = PAD_EXPLICIT; *mode < TD_COUNT(names); ++*mode)
        if (!strcmp(name, names[*mode]))
            return TD_OK;
    return td_fail(TD_EINVAL, "unknown 'auto_pad' '%s'", name);
}

/* Reads `count` numbers of at least `least`, which is also their default. */
static td_status read_sizes(const td_step *step, const char *name, uint32_t count, int64_t least,
                            td_integers *list) {
    TD_TRY(td_step_integers(step, name, TD_NO_INPUT, list));
    TD_REQUIRE(!list->present || list->count == count, TD_EINVAL, "'%s' needs %u entries", name,
               count);
    for (uint32_t i = 0; i < count; i++) {
        if (!list->present)
            list->items[i] = least;
        TD_REQUIRE(list->items[i] >= least && list->items[i] <= TD_MAX_TENSOR_COUNT, TD_EINVAL,
                   "'%s' must be from %d to %u", name, (int)least, TD_MAX_TENSOR_COUNT);
    }
    return TD_OK;
}

static td_status read_kernel(const td_step *step, const td_shape *weights, uint32_t count,
                             td_integers *kernel) {
    TD_TRY(read_sizes(step, "kernel_shape", count, 1, kernel));
    TD_REQUIRE(weights || kernel->present, TD_EINVAL, "'kernel_shape' is missing");
    for (uint32_t i = 0; weights && i < count; i++) {
        int64_t size = (int64_t)weights->dims[2 + i];
        TD_REQUIRE(size && size <= TD_MAX_TENSOR_COUNT &&
                       (!kernel->present || kernel->items[i] == size),
                   TD_EINVAL, "'kernel_shape' does not match weights of shape %s",
                   td_shape_print(weights).text);
        kernel->items[i] = size;
    }
    return TD_OK;
}

/* Settles the pads and counts the windows. */
static td_status place_windows(padding mode, bool ceil_mode, td_axis *axis, uint32_t *end_pad) {
    int64_t in = axis->in, stride = axis->stride, begin = axis->pad, end = *end_pad;
    int64_t extent = (int64_t)(axis->kernel - 1) * axis->dilation + 1;
    if (mode != PAD_EXPLICIT) {
        int64_t total = mode == PAD_VALID ? 0 : TD_MAX((in - 1) / stride * stride + extent - in, 0);
        begin = (total + (mode == PAD_SAME_LOWER)) / 2;
        end = total - begin;
    }
    int64_t room = begin + in + end - extent + (ceil_mode ? stride - 1 : 0);
    TD_REQUIRE(room >= 0 && extent <= TD_MAX_TENSOR_COUNT, TD_EINVAL,
               "the window is larger than the padded input");
    int64_t last = room / stride;
    if (ceil_mode && last && last * stride >= begin + in)
        last--; /* it would start in the end padding */
    axis->out = (uint32_t)last + 1;
    axis->pad = (uint32_t)begin;
    *end_pad = (uint32_t)end;
    return TD_OK;
}

td_status td_step_windows(const td_step *step, const td_shape *weights, td_windows *windows) {
    const td_shape *in = &step->inputs[0]->shape;
    TD_TRY(td_step_need_computed(step->inputs[0], 3));
    uint32_t count = in->rank - 2;
    TD_REQUIRE(count <= 2, TD_EUNSUPPORTED, "%u-D windows are not supported, only 1-D and 2-D",
               count);
    td_integers kernel, strides, dilations, pads;
    padding mode;
    TD_TRY(read_kernel(step, weights, count, &kernel));
    TD_TRY(read_sizes(step, "strides", count, 1, &strides));
    TD_TRY(read_sizes(step, "dilations", count, 1, &dilations));
    TD_TRY(read_sizes(step, "pads", 2 * count, 0, &pads));
    TD_TRY(read_padding(step, &mode));

    td_shape *out = &step->output->shape;
    TD_TRY(td_shape_append(out, (int64_t)in->dims[0]));
    TD_TRY(td_shape_append(out, (int64_t)(weights ? weights->dims[0] : in->dims[1])));
    *windows = (td_windows){.axes = {td_axis_pointwise(1)}};
    for (uint32_t i = 0; i < count; i++) {
        td_axis *axis = &windows->axes[2 - count + i];
        uint32_t *end_pad = &windows->end_pads[2 - count + i];
        *axis = (td_axis){.in = (uint32_t)in->dims[2 + i],
                          .kernel = (uint32_t)kernel.items[i],
                          .stride = (uint32_t)strides.items[i],
                          .dilation = (uint32_t)dilations.items[i],
                          .pad = (uint32_t)pads.items[i]};
        *end_pad = (uint32_t)pads.items[count + i];
        TD_TRY(place_windows(mode, td_step_integer(step, "ceil_mode", 0), axis, end_pad));
        TD_TRY(td_shape_append(out, axis->out));
    }
    return TD_OK;
}

td_status td_lower_max_pool(const td_step *step) {
    const td_value *x = step->inputs[0];
    td_tensor source = x->tensor;
    td_windows windows;
    TD_TRY(td_step_windows(step, NULL, &windows));
    /* A ReLU commutes with the maximum, and is free in a truncation that the pool needs anyway. */
    if (!strcmp(step->only_reader, "Relu") && td_builder_is_product(step->builder, source))
        TD_TRY(td_builder_relu(step->builder, source, &source));
    return td_builder_max_pool(step->builder, source, (uint32_t)x->shape.dims[1], windows.axes,
                               &step->output->tensor);
}

td_status td_lower_average_pool(const td_step *step) {
    const td_value *x = step->inputs[0];
    td_windows windows;
    TD_TRY(td_step_windows(step, NULL, &windows));
    const uint32_t *end_pads =
        td_step_integer(step, "count_include_pad", 0) ? windows.end_pads : NULL;
    return td_builder_average_pool(step->builder, x->tensor, (uint32_t)x->shape.dims[1],
                                   windows.axes, end_pads, &step->output->tensor);
}

/* The mean over the adjacent axes [begin, end). */
static td_status lower_mean(const td_step *step, uint32_t begin, uint32_t end, bool keep_axes) {
    const td_value *x = step->inputs[0];
    for (uint32_t axis = 0; axis < x->shape.rank; axis++) {
        bool reduced = axis >= begin && axis < end;
        if (!reduced || keep_axes)
            TD_TRY(
                td_shape_append(&step->output->shape, reduced ? 1 : (int64_t)x->shape.dims[axis]));
    }
    uint32_t size = (uint32_t)td_shape_span(&x->shape, begin, end);
    uint32_t inner = (uint32_t)td_shape_span(&x->shape, end, x->shape.rank);
    if (size == 1) {
        step->output->tensor = x->tensor;
        return TD_OK;
    }
    td_axis whole = {.in = size, .out = 1, .kernel = size, .stride = 1, .dilation = 1};
    td_axis rest = td_axis_pointwise(inner);
    const td_axis axes[2] = {inner > 1 ? whole : rest, inner > 1 ? rest : whole};
    return td_builder_average_pool(step->builder, x->tensor,
                                   (uint32_t)td_shape_span(&x->shape, 1, begin), axes, NULL,
                                   &step->output->tensor);
}

td_status td_lower_global_average_pool(const td_step *step) {
    TD_TRY(td_step_need_computed(step->inputs[0], 3));
    return lower_mean(step, 2, step->inputs[0]->shape.rank, true);
}

td_status td_lower_reduce_mean(const td_step *step) {
    td_integers axes;
    TD_TRY(td_step_need_computed(step->inputs[0], 1));
    TD_TRY(td_step_integers(step, "axes", 1, &axes));
    if (!axes.count)
        return td_step_integer(step, "noop_with_empty_axes", 0) ? td_import_identity(step)
                                                                : td_step_mixes_samples();
    uint32_t begin = TD_MAX_AXES, end = 0, chosen = 0;
    for (uint32_t i = 0; i < axes.count; i++) {
        uint32_t axis;
        TD_TRY(td_shape_axis(axes.items[i], step->inputs[0]->shape.rank, &axis));
        begin = TD_MIN(begin, axis);
        end = TD_MAX(end, axis + 1);
        chosen |= 1u << axis;
    }
    if (!begin)
        return td_step_mixes_samples();
    TD_REQUIRE(chosen == (1u << end) - (1u << begin), TD_EUNSUPPORTED,
               "its 'axes' must be adjacent, such as those of the image");
    return lower_mean(step, begin, end, td_step_integer(step, "keepdims", 1));
}
