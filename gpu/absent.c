/* Stands for the rest of this folder in a build without nvcc. */
#include "gpu/gpu.h"

static td_status absent(void) {
    return td_fail(TD_EDEVICE, "this program was built without CUDA");
}

td_status td_gpu_count(unsigned *count) {
    *count = 0;
    return absent();
}

td_status td_backend_cuda_new(unsigned device, uint64_t budget_bytes, td_backend **backend) {
    (void)device;
    (void)budget_bytes;
    *backend = NULL;
    return absent();
}

td_status td_gpu_make_current(unsigned device) {
    (void)device;
    return absent();
}

td_status td_gpu_measure(td_backend *backend, const td_he_keys *keys, td_gpu_rates *rates) {
    (void)backend;
    (void)keys;
    (void)rates;
    return absent();
}
