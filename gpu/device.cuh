/* What the parts of the CUDA back end share on the host: memory, and the streams that calls use. */
#ifndef TD_GPU_DEVICE_CUH
#define TD_GPU_DEVICE_CUH

#include <cuda_runtime.h>
#include <pthread.h>
#include <string.h>

extern "C" {
#include "base/random.h"
#include "gpu/gpu.h"
#include "he/bfv/ops.h"
#include "he/cheetah/coefficient.h"
#include "he/ring/sampling.h"
}

/* Clears the thread's last error, which its next launch would otherwise report, on whichever card.
 * A card or a host that is short of memory has not failed. */
static inline td_status td_cuda_status(cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return TD_OK;
    cudaGetLastError();
    if (error == cudaErrorMemoryAllocation)
        return td_fail(TD_ENOMEM, "the GPU or the host's pinned memory is exhausted (%s)", call);
    return td_fail(TD_EDEVICE, "the GPU failed: %s (%s)", cudaGetErrorString(error), call);
}

#define TD_CUDA(call) TD_TRY(td_cuda_status((call), #call))

/* A kernel argument that is read in place. */
#define TD_CONSTANT const __grid_constant__

enum { TD_GPU_CHUNKS = 12, TD_GPU_MARKS = 4, TD_GPU_SPARES = 24 };

/* Device memory that is wiped when it is released. */
struct td_gpu_buffer {
    uint8_t *bytes;
    size_t cap_bytes;
};

/* All that one call needs. It is kept for the next, so a warm back end allocates nothing. */
struct td_gpu_space {
    td_gpu_space *next;
    unsigned index;
    cudaStream_t stream;
    uint8_t *pinned;
    size_t pinned_bytes;
    cudaEvent_t copied[TD_GPU_CHUNKS], marks[TD_GPU_MARKS];
    td_gpu_buffer memory;
};

struct td_gpu {
    td_backend base;
    int device, multiprocessors;
    pthread_mutex_t lock;
    pthread_cond_t returned;
    td_gpu_space *idle[2]; /* for encrypted work, and for the plain product */
    unsigned spaces[2];
    size_t largest_bytes[2]; /* the most device memory that a call of each kind has asked for */
    /* Wiped, and oldest first. A product of secret matrices has new weights for each call, and
     * freeing memory stalls the whole card. */
    td_gpu_buffer spares[TD_GPU_SPARES];

    uint64_t held_bytes, peak_bytes;
};

/* A secret key, the keys made from one, or a layer's weights. */
struct td_gpu_resident {
    td_resident base;
    td_gpu *gpu;
    td_gpu_buffer memory;
    const td_he_params *params; /* of a key */
    const uint4 *roots;         /* of a key */
    uint32_t *words;            /* a key's limbs: NTT domain, times 2^32; or the weights */
    td_conv conv;               /* of weights */
};

/* Takes 64-bit words [begin, end) of a download. */
typedef void td_gpu_sink(const void *context, void *to, uint64_t *words, size_t begin, size_t end);

struct td_gpu_chunk {
    td_gpu_sink *sink;
    const void *context;
    void *to;
    uint64_t *words;
    size_t begin, end;
};

/* Holds a space until it leaves scope. */
struct td_gpu_call {
    td_gpu *gpu;
    td_gpu_space *space;
    bool plain;
    const char *name;
    cudaStream_t stream;
    uint8_t *memory;
    bool uploads;
    size_t pinned_used; /* uploads and downloads each start at 0: the stream keeps them apart */
    td_gpu_chunk chunks[TD_GPU_CHUNKS];
    unsigned chunk_count;
};

/* Lays buffers out in a call's memory: returns the next offset and moves it on. */
static inline size_t td_gpu_carve(size_t *total_bytes, size_t len_bytes) {
    size_t offset = *total_bytes;
    *total_bytes += td_round_up(len_bytes, 256);
    return offset;
}

/* gpu/device.cu. A call goes: begin, an upload, launching, kernels, launched, downloads, finish.
 * Only the last waits. copied_bytes bounds the upload, and the downloads together. A job is waiting
 * for the plain product, so that runs at a higher priority, copies in chunks and waits by spinning.
 */
TD_RESULT td_gpu_call_begin(td_gpu_call *call, td_backend *backend, const char *name, bool plain,
                            size_t memory_bytes, size_t copied_bytes);
TD_RESULT td_gpu_upload(td_gpu_call *call, void *to, const void *from, size_t len_bytes);
TD_RESULT td_gpu_launching(td_gpu_call *call);
TD_RESULT td_gpu_launched(td_gpu_call *call);
TD_RESULT td_gpu_download(td_gpu_call *call, void *to, const void *from, size_t words,
                          td_gpu_sink *sink, const void *context);
/* An upload or a download of pinned memory, which needs no room in copied_bytes. */
TD_RESULT td_gpu_copy_pinned(td_gpu_call *call, void *to, const void *from, size_t len_bytes,
                             cudaMemcpyKind way);
td_gpu_sink td_gpu_sink_copy;
td_gpu_sink td_gpu_sink_share; /* the outputs of the piece at `context`, into their tensor */
/* Runs the sinks, wipes the first secret_bytes of the call's memory, and reports any kernel's
 * error. */
TD_RESULT td_gpu_finish(td_gpu_call *call, size_t secret_bytes);
void td_gpu_call_end(td_gpu_call *call);

TD_RESULT td_gpu_resident_new(td_backend *backend, size_t len_bytes, td_resident **resident);
void td_gpu_release_spaces(td_gpu *gpu);

/* gpu/bfv/queue.cu */
extern const td_bfv_ops td_gpu_bfv_ops;

/* gpu/pin.cu */
td_status td_gpu_pin_new(td_backend *b, void *block, size_t len_bytes, td_resident **pin);
bool td_gpu_is_pinned(const void *bytes, size_t len_bytes);

/* gpu/cheetah/degrees.cu and product.cu */
td_status td_gpu_secret_new(td_backend *b, const td_he_params *params, const td_seed *seed,
                            td_he_secret **secret);
td_status td_gpu_keys_export(td_backend *b, const td_he_secret *secret, const td_seed *seed,
                             const td_seed *uniform, uint64_t *wire);
td_status td_gpu_keys_import(td_backend *b, const td_he_params *params, const td_seed *uniform,
                             const uint64_t *wire, td_he_keys **keys);
td_status td_gpu_encrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const td_seed *mask, const td_seed *seed, uint64_t *request,
                         uint64_t *drawn);
td_status td_gpu_decrypt(td_backend *b, const td_he_secret *secret, const td_piece *piece,
                         const uint64_t *reply, td_he_share share);
td_status td_gpu_apply(td_backend *b, const td_he_keys *keys, const td_he_weights *weights,
                       const td_piece *piece, const td_seed *seed, const uint64_t *request,
                       uint64_t *reply, td_he_share share);
td_status td_gpu_product(td_backend *b, const td_he_weights *weights, uint32_t ring_bits,
                         uint32_t shift, uint32_t batch, const uint64_t *x, uint64_t *y);

#endif
