#include "client/library/array.h"

#include <stdio.h>
#include <string.h>

size_t td_dims_count(const td_dims *shape) {
    size_t count = 1;
    for (uint32_t i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(count, shape->dims[i], &count))
            return SIZE_MAX;
    return count;
}

bool td_dims_equal(const td_dims *a, const td_dims *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

td_dims td_dims_batched(const td_dims *sample, size_t samples) {
    td_dims batch = {.rank = sample->rank + 1, .dims = {samples}};
    memcpy(batch.dims + 1, sample->dims, sample->rank * sizeof *sample->dims);
    return batch;
}

const char *td_dims_text(const td_dims *shape, char text[TD_DIMS_TEXT_BYTES]) {
    size_t used = 0;
    text[used++] = '[';
    for (uint32_t i = 0; i < shape->rank; i++)
        used += (size_t)snprintf(text + used, TD_DIMS_TEXT_BYTES - used, "%s%zu", i ? ", " : "",
                                 shape->dims[i]);
    memcpy(text + used, "]", sizeof "]");
    return text;
}

td_status td_array_init(td_array *array, const td_dims *shape) {
    TD_ALLOC_SECRET(array->values, td_dims_count(shape));
    array->shape = *shape;
    return TD_OK;
}

void td_array_clear(td_array *array) {
    td_secret_free(array->values);
    *array = (td_array){0};
}
