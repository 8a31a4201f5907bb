#include "models/onnx/step.h"

#include <math.h>
#include <string.h>

const td_value *td_step_input(const td_step *step, size_t index) {
    return index < step->input_count ? step->inputs[index] : NULL;
}

const Onnx__Attribute *td_step_attribute(const td_step *step, const char *name) {
    return td_onnx_attribute(step->node, name);
}

int64_t td_step_integer(const td_step *step, const char *name, int64_t fallback) {
    const Onnx__Attribute *attribute = td_step_attribute(step, name);
    return attribute ? attribute->integer : fallback;
}

double td_step_real(const td_step *step, const char *name, double fallback) {
    const Onnx__Attribute *attribute = td_step_attribute(step, name);
    return attribute ? attribute->real : fallback;
}

int64_t td_value_integer(const td_value *value, size_t index) {
    return (int64_t)fmin(fmax(value->constant[index], -0x1p53), 0x1p53);
}

td_status td_step_integers(const td_step *step, const char *attribute, size_t input,
                           td_integers *list) {
    const int64_t limit = INT64_C(1) << 53;
    const Onnx__Attribute *given = td_step_attribute(step, attribute);
    const td_value *value = td_step_input(step, input);
    *list = (td_integers){.present = given || value};
    if (!list->present)
        return TD_OK;
    if (!given)
        TD_TRY(td_step_need_constant(value));
    size_t count = given ? given->n_integers : td_shape_count(&value->shape);
    TD_REQUIRE(count <= TD_COUNT(list->items), TD_EINVAL, "'%s' has too many entries", attribute);
    list->count = (uint32_t)count;
    for (size_t i = 0; i < count; i++)
        list->items[i] =
            given ? TD_MIN(TD_MAX(given->integers[i], -limit), limit) : td_value_integer(value, i);
    return TD_OK;
}

td_status td_step_gather(const td_step *step, const double *values, const td_shape *shape,
                         const ptrdiff_t *steps, double **gathered) {
    size_t count = td_shape_count(shape), index[TD_MAX_AXES] = {0};
    ptrdiff_t offset = 0;
    TD_ARENA_ALLOC(&step->file->arena, *gathered, count);
    for (size_t i = 0; i < count; i++) {
        (*gathered)[i] = values[offset];
        for (uint32_t axis = shape->rank; axis--;) {
            offset += steps[axis];
            if (++index[axis] < shape->dims[axis])
                break;
            offset -= steps[axis] * (ptrdiff_t)index[axis];
            index[axis] = 0;
        }
    }
    return TD_OK;
}

td_status td_step_need_constant(const td_value *value) {
    TD_REQUIRE(value->constant, TD_EUNSUPPORTED,
               "'%s' must be a constant, but depends on the model's input", value->name);
    return TD_OK;
}

td_status td_step_need_computed(const td_value *value, uint32_t min_rank) {
    TD_REQUIRE(!value->constant, TD_EUNSUPPORTED,
               "'%s' must depend on the model's input, but is a constant", value->name);
    TD_REQUIRE(value->shape.rank >= min_rank, TD_EINVAL,
               "'%s' has the shape %s, but needs at least %u axes, the first being the batch",
               value->name, td_shape_print(&value->shape).text, min_rank);
    return TD_OK;
}

td_status td_step_mixes_samples(void) {
    return td_fail(TD_EUNSUPPORTED,
                   "it works along the first axis, which must stay the batch of separate samples");
}
