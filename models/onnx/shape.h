/* Shapes of ONNX tensors.  */
#ifndef TD_MODELS_ONNX_SHAPE_H
#define TD_MODELS_ONNX_SHAPE_H

#include "models/graph/graph.h"

#define TD_MAX_AXES (TD_MAX_RANK + 1)

typedef struct {
    uint32_t rank;
    size_t dims[TD_MAX_AXES];
} td_shape;

/* For messages, such as "[1, 3, 224, 224]". */
typedef struct {
    char text[128];
} td_shape_text;

/* Refuses a negative size, too many axes, and more than 2^40 values, so no product can wrap. */
TD_RESULT td_shape_append(td_shape *shape, int64_t size);

/* The product of dims [begin, end), and of all. */
size_t td_shape_span(const td_shape *shape, uint32_t begin, uint32_t end);
size_t td_shape_count(const td_shape *shape);

bool td_shape_equal(const td_shape *a, const td_shape *b);
td_shape_text td_shape_print(const td_shape *shape);

/* Resolves an axis that may count from the end, to one below `rank`. */
TD_RESULT td_shape_axis(int64_t axis, uint32_t rank, uint32_t *resolved);

/* Python's rule for the ends of a slice. */
int64_t td_shape_clamp(int64_t index, int64_t size, int64_t low, int64_t high);

/* NumPy's rule, and whether by it `from` repeats to exactly `to`. */
TD_RESULT td_shape_broadcast(const td_shape *a, const td_shape *b, td_shape *both);
bool td_shape_fits(const td_shape *from, const td_shape *to);

/* How far a step along each of `rank` axes moves in a row-major array shaped `from`, aligned at the
 * last axis: 0 along an axis where it has size one or is absent. */
void td_shape_steps(const td_shape *from, uint32_t rank, ptrdiff_t steps[TD_MAX_AXES]);

#endif
