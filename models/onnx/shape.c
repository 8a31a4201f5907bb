#include "models/onnx/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

td_status td_shape_append(td_shape *shape, int64_t size) {
    TD_REQUIRE(shape->rank < TD_MAX_AXES, TD_EUNSUPPORTED, "more than %d axes", TD_MAX_AXES);
    TD_REQUIRE(size >= 0, TD_EINVAL, "an axis has the size %" PRId64, size);
    double count = (double)TD_MAX(size, 1);
    for (uint32_t axis = 0; axis < shape->rank; axis++)
        count *= (double)TD_MAX(shape->dims[axis], 1);
    TD_REQUIRE(count <= 0x1p40, TD_ELIMIT, "the shape claims %.3g values", count);
    shape->dims[shape->rank++] = (size_t)size;
    return TD_OK;
}

size_t td_shape_span(const td_shape *shape, uint32_t begin, uint32_t end) {
    size_t count = 1;
    for (uint32_t axis = begin; axis < end; axis++)
        count *= shape->dims[axis];
    return count;
}

size_t td_shape_count(const td_shape *shape) {
    return td_shape_span(shape, 0, shape->rank);
}

bool td_shape_equal(const td_shape *a, const td_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

td_shape_text td_shape_print(const td_shape *shape) {
    td_shape_text out = {"["};
    size_t used = 1;
    for (uint32_t axis = 0; axis < shape->rank; axis++) {
        snprintf(out.text + used, sizeof out.text - used, "%s%zu", axis ? ", " : "",
                 shape->dims[axis]);
        used = strlen(out.text);
    }
    snprintf(out.text + used, sizeof out.text - used, "]");
    return out;
}

td_status td_shape_axis(int64_t axis, uint32_t rank, uint32_t *resolved) {
    TD_REQUIRE(axis >= -(int64_t)rank && axis < rank, TD_EINVAL,
               "there is no axis %" PRId64 " among %u", axis, rank);
    *resolved = (uint32_t)(axis < 0 ? axis + rank : axis);
    return TD_OK;
}

int64_t td_shape_clamp(int64_t index, int64_t size, int64_t low, int64_t high) {
    index += index < 0 ? size : 0;
    return TD_MIN(TD_MAX(index, low), high);
}

static size_t size_from_end(const td_shape *shape, uint32_t distance) {
    return distance <= shape->rank ? shape->dims[shape->rank - distance] : 1;
}

td_status td_shape_broadcast(const td_shape *a, const td_shape *b, td_shape *both) {
    td_shape made = {0};
    for (uint32_t distance = TD_MAX(a->rank, b->rank); distance; distance--) {
        size_t x = size_from_end(a, distance), y = size_from_end(b, distance);
        TD_REQUIRE(x == y || x == 1 || y == 1, TD_EINVAL, "the shapes %s and %s do not broadcast",
                   td_shape_print(a).text, td_shape_print(b).text);
        TD_TRY(td_shape_append(&made, (int64_t)(x == 1 ? y : x)));
    }
    *both = made;
    return TD_OK;
}

bool td_shape_fits(const td_shape *from, const td_shape *to) {
    td_shape both;
    return !td_shape_broadcast(from, to, &both).code && td_shape_equal(&both, to);
}

void td_shape_steps(const td_shape *from, uint32_t rank, ptrdiff_t steps[TD_MAX_AXES]) {
    size_t step = 1;
    for (uint32_t distance = 1; distance <= rank; distance++) {
        size_t size = size_from_end(from, distance);
        steps[rank - distance] = size == 1 ? 0 : (ptrdiff_t)step;
        step *= size;
    }
}
