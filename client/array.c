#include "client/array.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"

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

td_dims td_dims_of_sample(const td_dims *batch) {
    td_dims sample = {.rank = batch->rank - 1};
    memcpy(sample.dims, batch->dims + 1, sample.rank * sizeof *sample.dims);
    return sample;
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

bool td_element_supported(td_element element) {
    bool word = element.bytes == 2 || element.bytes == 4 || element.bytes == 8;
    switch (element.kind) {
    case 'f': return word;
    case 'i':
    case 'u': return word || element.bytes == 1;
    case 'b': return element.bytes == 1;
    default: return false;
    }
}

typedef union {
    uint64_t bits;
    float f32;
    double f64;
} word;

double td_element_load(td_element element, const uint8_t *bytes) {
    word w = {0};
    memcpy(&w, bytes, element.bytes);
    if (element.kind == 'i')
        return (double)td_signed(w.bits, 8 * element.bytes);
    if (element.kind != 'f')
        return (double)w.bits;
    if (element.bytes == 2)
        return td_half_value((uint16_t)w.bits);
    return element.bytes == 4 ? w.f32 : w.f64;
}

static uint64_t integer_bits(td_element element, double value) {
    bool is_signed = element.kind == 'i';
    unsigned magnitude_bits = element.kind == 'b' ? 1 : 8 * element.bytes - is_signed;
    double bound = ldexp(1, (int)magnitude_bits), rounded = nearbyint(value);
    if (rounded >= bound)
        return td_low_mask(magnitude_bits);
    if (rounded >= 0)
        return (uint64_t)rounded;
    return is_signed && rounded < 0 ? (uint64_t)(int64_t)fmax(rounded, -bound) : 0;
}

void td_element_store(td_element element, double value, uint8_t *bytes) {
    word w = {0};
    if (element.kind != 'f')
        w.bits = integer_bits(element, value);
    else if (element.bytes == 2)
        w.bits = td_half_nearest(value);
    else if (element.bytes == 4)
        w.f32 = (float)value;
    else
        w.f64 = value;
    memcpy(bytes, &w, element.bytes);
}
