#include "client/formats/npy.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes) {
    TD_AUTO(td_array_clear) td_array array = {0};
    bool failed = td_npy_parse(bytes, len_bytes, &array).code;
    if (failed ? array.values != NULL : td_dims_count(&array.shape) > len_bytes)
        abort();
    return 0;
}
