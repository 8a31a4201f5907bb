/* The CUDA back end. The runtime is linked statically and looks for the driver only when asked, so
 * a program with this in it starts on any machine. */
#ifndef TD_GPU_GPU_H
#define TD_GPU_GPU_H

#include "he/backend.h"

/* Fails with TD_EDEVICE and the reason if there is no usable card, and with TD_EUNSUPPORTED if the
 * driver is too old. */
TD_RESULT td_gpu_count(unsigned *count);

/* It may use budget_bytes, or with 0 all that is free, and past that a call fails with TD_ENOMEM. A
 * card may be opened more than once. */
TD_RESULT td_backend_cuda_new(unsigned device, uint64_t budget_bytes, td_backend **backend);

/* For a thread that hands the card's memory to another library. */
TD_RESULT td_gpu_make_current(unsigned device);

/* Seconds of device time for one operation in a large batch. */
typedef struct {
    double ntt, key_switch;
} td_gpu_rates;

/* `keys` belong to `backend`, which must be a CUDA one. */
TD_RESULT td_gpu_measure(td_backend *backend, const td_he_keys *keys, td_gpu_rates *rates);

#endif
