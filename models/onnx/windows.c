/* The attributes of sliding windows. */
#include "models/onnx/operators.h"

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

static int64_t extent_of(const td_axis *axis) {
    return (int64_t)(axis->kernel - 1) * axis->dilation + 1;
}

static bool pads_to_same(const td_step *step) {
    return td_step_says(step, "auto_pad", "SAME_UPPER") ||
           td_step_says(step, "auto_pad", "SAME_LOWER");
}

/* Settles the pads and counts the windows. */
static td_status place_windows(const td_step *step, td_axis *axis, uint32_t *end_pad) {
    int64_t in = axis->in, stride = axis->stride, begin = axis->pad, end = *end_pad;
    int64_t extent = extent_of(axis);
    bool ceil_mode = td_step_integer(step, "ceil_mode", 0), same = pads_to_same(step);
    if (same || td_step_says(step, "auto_pad", "VALID")) {
        int64_t total = same ? TD_MAX((in - 1) / stride * stride + extent - in, 0) : 0;
        begin = (total + td_step_says(step, "auto_pad", "SAME_LOWER")) / 2;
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

/* Sizes ConvTranspose's output along its spatial axis `i`, and finds where that starts. */
static td_status spread_windows(const td_step *step, td_windows *windows, uint32_t i) {
    uint32_t count = windows->count, slot = 3 - count + i;
    td_axis *axis = &windows->axes[slot];
    td_integers extra, shape;
    TD_TRY(read_sizes(step, "output_padding", count, 0, &extra));
    TD_TRY(td_step_integers(step, "output_shape", TD_NO_INPUT, &shape));
    TD_REQUIRE(!shape.present || shape.count == count || shape.count == count + 2, TD_EINVAL,
               "'output_shape' needs %u entries", count);
    int64_t full = (int64_t)(axis->in - 1) * axis->stride + extent_of(axis) + extra.items[i];
    bool valid = td_step_says(step, "auto_pad", "VALID");
    int64_t crop = valid ? 0 : axis->pad, out = full - crop - (valid ? 0 : windows->end_pads[slot]);
    if (shape.present || pads_to_same(step)) {
        out =
            shape.present ? shape.items[shape.count - count + i] : (int64_t)axis->in * axis->stride;
        TD_REQUIRE(shape.present || out <= full, TD_EUNSUPPORTED,
                   "runtimes disagree on 'auto_pad' where the kernel is smaller than the stride");
        crop = (TD_MAX(full - out, 0) + !td_step_says(step, "auto_pad", "SAME_UPPER")) / 2;
    }
    TD_REQUIRE(out >= 1 && out <= TD_MAX_TENSOR_COUNT && full <= TD_MAX_TENSOR_COUNT, TD_EINVAL,
               "its output would be empty or too large");
    axis->out = (uint32_t)out;
    axis->pad = (uint32_t)crop;
    return TD_OK;
}

td_status td_step_windows(const td_step *step, const td_shape *weights, size_t channels,
                          td_windows *windows) {
    const td_shape *in = &step->inputs[0]->shape;
    uint32_t count = in->rank - 2;
    TD_REQUIRE(count <= 3, TD_EUNSUPPORTED, "its windows have more than three dimensions");
    td_integers kernel, strides, dilations, pads;
    TD_TRY(read_kernel(step, weights, count, &kernel));
    TD_TRY(read_sizes(step, "strides", count, 1, &strides));
    TD_TRY(read_sizes(step, "dilations", count, 1, &dilations));
    TD_TRY(read_sizes(step, "pads", 2 * count, 0, &pads));

    td_shape *out = &step->output->shape;
    TD_TRY(td_shape_append(out, (int64_t)in->dims[0]));
    TD_TRY(td_shape_append(out, (int64_t)channels));
    *windows = (td_windows){.count = count, .axes = {td_axis_pointwise(1), td_axis_pointwise(1)}};
    for (uint32_t i = 0; i < count; i++) {
        td_axis *axis = &windows->axes[3 - count + i];
        uint32_t *end_pad = &windows->end_pads[3 - count + i];
        *axis = (td_axis){.in = (uint32_t)in->dims[2 + i],
                          .kernel = (uint32_t)kernel.items[i],
                          .stride = (uint32_t)strides.items[i],
                          .dilation = (uint32_t)dilations.items[i],
                          .pad = (uint32_t)pads.items[i]};
        *end_pad = (uint32_t)pads.items[count + i];
        TD_TRY(td_step_is(step, "ConvTranspose") ? spread_windows(step, windows, i)
                                                 : place_windows(step, axis, end_pad));
        TD_TRY(td_shape_append(out, axis->out));
    }
    return TD_OK;
}
