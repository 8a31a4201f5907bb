/* The user's numbers, whatever type their file or the API gives them. */
#ifndef TD_CLIENT_LIBRARY_ARRAY_H
#define TD_CLIENT_LIBRARY_ARRAY_H

#include "base/element.h"
#include "base/memory.h"

#define TD_ARRAY_MAX_RANK 9 /* a sample's axes and the batch */
#define TD_DIMS_TEXT_BYTES (22 * TD_ARRAY_MAX_RANK + 3)

typedef struct {
    uint32_t rank;
    size_t dims[TD_ARRAY_MAX_RANK];
} td_dims;

typedef struct {
    td_dims shape;
    double *values; /* row-major, in secret memory */
} td_array;

/* SIZE_MAX if the product overflows. */
size_t td_dims_count(const td_dims *shape);
bool td_dims_equal(const td_dims *a, const td_dims *b);

/* Adds a first axis, which the shape must have room for. */
td_dims td_dims_batched(const td_dims *sample, size_t samples);

/* Writes "[3, 224, 224]" and returns `text`. */
const char *td_dims_text(const td_dims *shape, char text[TD_DIMS_TEXT_BYTES]);

/* Zero-filled. */
TD_RESULT td_array_init(td_array *array, const td_dims *shape);
void td_array_clear(td_array *array);

#endif
