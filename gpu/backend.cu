/* Finding the cards, and the table of functions. */
#include <stdio.h>

#include "gpu/device.cuh"
#include "gpu/ot/ot.cuh"

td_status td_gpu_make_current(unsigned device) {
    TD_CUDA(cudaSetDevice((int)device));
    TD_CUDA(cudaFree(NULL));
    return TD_OK;
}

td_status td_gpu_count(unsigned *count) {
    int found = 0;
    cudaError_t error = cudaGetDeviceCount(&found);
    *count = error == cudaSuccess ? (unsigned)found : 0;
    int driver = 0; /* which stays 0 if there is none */
    cudaDriverGetVersion(&driver);
    cudaGetLastError();
    TD_REQUIRE(
        error != cudaErrorInsufficientDriver || !driver, TD_EUNSUPPORTED,
        "NVIDIA's driver is for CUDA %d.%d, and this program was built with %d.%d; update the "
        "driver, or build with an older nvcc",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    TD_REQUIRE(error != cudaErrorInsufficientDriver, TD_EDEVICE,
               "there is no NVIDIA driver for CUDA");
    TD_REQUIRE(*count, TD_EDEVICE, "no GPU is usable: %s", cudaGetErrorString(error));
    return TD_OK;
}

static td_status weights_new(td_backend *b, const td_conv *conv, const int32_t *values,
                             td_he_weights **weights) {
    size_t len_bytes = conv->out_channels * td_conv_fan_in(conv) * sizeof *values;
    TD_AUTO(td_resident_drop) td_resident *made = NULL;
    TD_TRY(td_gpu_resident_new(b, len_bytes, &made));
    td_gpu_resident *resident = (td_gpu_resident *)made;
    resident->conv = *conv;
    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(td_gpu_call_begin(&call, b, "weights", true, 0, len_bytes));
    TD_TRY(td_gpu_upload(&call, resident->words, values, len_bytes));
    TD_TRY(td_gpu_launching(&call));
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(td_gpu_finish(&call, 0));
    *weights = TD_TAKE(made);
    return TD_OK;
}

static uint64_t peak_device_bytes(td_backend *b) {
    td_gpu *gpu = (td_gpu *)b;
    pthread_mutex_lock(&gpu->lock);
    uint64_t peak = gpu->peak_bytes;
    pthread_mutex_unlock(&gpu->lock);
    return peak;
}

static void destroy(td_backend *b) {
    td_gpu *gpu = (td_gpu *)b;
    td_gpu_release_spaces(gpu);
    pthread_cond_destroy(&gpu->returned);
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}

td_status td_backend_cuda_new(unsigned device, uint64_t budget_bytes, td_backend **backend) {
    unsigned count;
    TD_TRY(td_gpu_count(&count));
    TD_REQUIRE(device < count, TD_EDEVICE, "there is no GPU %u: this machine has %u", device,
               count);
    cudaDeviceProp properties;
    TD_CUDA(cudaGetDeviceProperties(&properties, (int)device));
    TD_CUDA(cudaSetDevice((int)device));
    size_t free_bytes, total_bytes;
    TD_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));

    td_gpu *gpu;
    TD_ALLOC(gpu, 1);
    gpu->device = (int)device;
    gpu->multiprocessors = properties.multiProcessorCount;
    pthread_mutex_init(&gpu->lock, NULL);
    pthread_cond_init(&gpu->returned, NULL);
    td_backend *b = &gpu->base;
    b->kind = "cuda";
    b->memory_bytes = budget_bytes ? TD_MIN(budget_bytes, free_bytes) : free_bytes;
    snprintf(b->name, sizeof b->name, "%s", properties.name);
    b->secret_new = td_gpu_secret_new;
    b->keys_export = td_gpu_keys_export;
    b->keys_import = td_gpu_keys_import;
    b->weights_new = weights_new;
    b->encrypt = td_gpu_encrypt;
    b->apply = td_gpu_apply;
    b->decrypt = td_gpu_decrypt;
    b->product = td_gpu_product;
    b->pin = td_gpu_pin_new;
    b->bfv = &td_gpu_bfv_ops;
    b->ots = &td_gpu_ot_ops;
    b->peak_device_bytes = peak_device_bytes;
    b->destroy = destroy;
    *backend = b;
    return TD_OK;
}
