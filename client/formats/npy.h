/* NumPy's .npy format, versions 1 to 3. */
#ifndef TD_CLIENT_FORMATS_NPY_H
#define TD_CLIENT_FORMATS_NPY_H

#include "client/library/array.h"

bool td_npy_recognise(const uint8_t *bytes, size_t len_bytes);

/* Reads floats, integers, booleans, or complex numbers that are real, in either axis order and byte
 * order. Allocates only for values that the file really holds. */
TD_RESULT td_npy_parse(const uint8_t *bytes, size_t len_bytes, td_array *array);

TD_RESULT td_npy_write(const char *path, const td_array *array, td_element element);
/* An array of strings, each one of the UTF-8 `texts`. */
TD_RESULT td_npy_write_texts(const char *path, const td_array *indices, char *const *texts,
                             size_t text_count);

#endif
