/* The user's numbers, whatever type their file or the API gives them. */
#ifndef TD_CLIENT_ARRAY_H
#define TD_CLIENT_ARRAY_H

#include "base/memory.h"
#include "base/util.h"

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

/* A stored number. `kind` is NumPy's letter: f, i, u or b. */
typedef struct {
    char kind;
    uint32_t bytes;
} td_element;

/* SIZE_MAX if the product overflows. */
size_t td_dims_count(const td_dims *shape);
bool td_dims_equal(const td_dims *a, const td_dims *b);

/* Adds or removes the first axis, which the shape must have room for, or have. */
td_dims td_dims_batched(const td_dims *sample, size_t samples);
td_dims td_dims_of_sample(const td_dims *batch);

/* Writes "[3, 224, 224]" and returns `text`. */
const char *td_dims_text(const td_dims *shape, char text[TD_DIMS_TEXT_BYTES]);

/* Zero-filled. */
TD_RESULT td_array_init(td_array *array, const td_dims *shape);
void td_array_clear(td_array *array);

bool td_element_supported(td_element element);

/* Little-endian, at any alignment. Storing rounds to the nearest float, or saturates an integer. */
double td_element_load(td_element element, const uint8_t *bytes);
void td_element_store(td_element element, double value, uint8_t *bytes);

#endif
