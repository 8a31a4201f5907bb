/* Device memory, streams, and copies through pinned buffers. Each call has a stream of its own, so
 * one call's copies run beside another's kernels. */
#include "gpu/device.cuh"

extern "C" {
#include "base/clock.h"
#include "base/trace.h"
}

enum {
    MAX_SPACES = 4,
    GROWTH_BYTES = 32 << 20,
    PINNED_GROWTH_BYTES = 16 << 20,
    MIN_CHUNK_BYTES = 1 << 18,
    MAX_SPARE_BYTES = 16 << 20
};
enum { BEGUN, UPLOADED, COMPUTED, FINISHED };

/* False, with nothing changed, past the budget. */
static bool account(td_gpu *gpu, int64_t change_bytes) {
    pthread_mutex_lock(&gpu->lock);
    bool fits = gpu->held_bytes + change_bytes <= gpu->base.memory_bytes;
    gpu->held_bytes += fits ? change_bytes : 0;
    gpu->peak_bytes = TD_MAX(gpu->peak_bytes, gpu->held_bytes);
    pthread_mutex_unlock(&gpu->lock);
    return fits;
}

/* Errors are dropped here: nothing can be wiped or freed on a device that has failed. */
static void buffer_wipe(td_gpu *gpu, const td_gpu_buffer *buffer) {
    cudaSetDevice(gpu->device);
    cudaMemsetAsync(buffer->bytes, 0, buffer->cap_bytes, cudaStreamPerThread);
    cudaStreamSynchronize(cudaStreamPerThread);
    cudaGetLastError();
}

static void buffer_clear(td_gpu *gpu, td_gpu_buffer *buffer) {
    if (!buffer->bytes)
        return;
    buffer_wipe(gpu, buffer);
    cudaFree(buffer->bytes);
    cudaGetLastError();
    account(gpu, -(int64_t)buffer->cap_bytes);
    *buffer = td_gpu_buffer{};
}

/* The oldest spare of this size, or with 0 of any. It is empty if there is none. */
static td_gpu_buffer take_spare(td_gpu *gpu, size_t len_bytes) {
    td_gpu_buffer found = {};
    pthread_mutex_lock(&gpu->lock);
    for (td_gpu_buffer *at = gpu->spares; !found.bytes && at < gpu->spares + TD_GPU_SPARES; at++)
        if (!len_bytes || at->cap_bytes == len_bytes)
            found = *at, *at = td_gpu_buffer{};
    pthread_mutex_unlock(&gpu->lock);
    return found;
}

static void keep_spare(td_gpu *gpu, td_gpu_buffer buffer) {
    buffer_wipe(gpu, &buffer);
    pthread_mutex_lock(&gpu->lock);
    int gap = TD_GPU_SPARES - 1;
    while (gap && gpu->spares[gap].bytes)
        gap--;
    td_gpu_buffer oldest = gpu->spares[gap];
    memmove(gpu->spares + gap, gpu->spares + gap + 1, (TD_GPU_SPARES - 1 - gap) * sizeof buffer);
    gpu->spares[TD_GPU_SPARES - 1] = buffer;
    pthread_mutex_unlock(&gpu->lock);
    buffer_clear(gpu, &oldest);
}

static void release_spares(td_gpu *gpu) {
    for (td_gpu_buffer spare; (spare = take_spare(gpu, 0)).bytes;)
        buffer_clear(gpu, &spare);
}

static td_status try_to_allocate(td_gpu *gpu, td_gpu_buffer *buffer, size_t len_bytes) {
    TD_CUDA(cudaSetDevice(gpu->device));
    TD_REQUIRE(account(gpu, (int64_t)len_bytes), TD_ENOMEM,
               "the GPU cannot give %zu MB more of its %zu", len_bytes >> 20,
               (size_t)(gpu->base.memory_bytes >> 20));
    cudaError_t error = cudaMalloc(&buffer->bytes, len_bytes);
    if (error != cudaSuccess) {
        cudaGetLastError();
        buffer->bytes = NULL;
        account(gpu, -(int64_t)len_bytes);
        return td_fail(error == cudaErrorMemoryAllocation ? TD_ENOMEM : TD_EDEVICE,
                       "the GPU cannot give %zu MB more: %s", len_bytes >> 20,
                       cudaGetErrorString(error));
    }
    buffer->cap_bytes = len_bytes;
    return TD_OK;
}

static td_status buffer_allocate(td_gpu *gpu, td_gpu_buffer *buffer, size_t len_bytes) {
    buffer_clear(gpu, buffer);
    td_status status = try_to_allocate(gpu, buffer, len_bytes);
    if (status.code != TD_ENOMEM)
        return status;
    release_spares(gpu);
    return try_to_allocate(gpu, buffer, len_bytes);
}

static void resident_destroy(td_resident *resident) {
    td_gpu_resident *r = (td_gpu_resident *)resident;
    if (r->memory.bytes && r->conv.groups && r->memory.cap_bytes <= MAX_SPARE_BYTES)
        keep_spare(r->gpu, r->memory);
    else
        buffer_clear(r->gpu, &r->memory);
    free(r);
}

td_status td_gpu_resident_new(td_backend *backend, size_t len_bytes, td_resident **resident) {
    td_gpu_resident *r;
    TD_ALLOC(r, 1);
    r->base.destroy = resident_destroy;
    r->gpu = (td_gpu *)backend;
    TD_AUTO(td_resident_drop) td_resident *made = &r->base;
    if (!len_bytes || !(r->memory = take_spare(r->gpu, len_bytes)).bytes)
        TD_TRY(buffer_allocate(r->gpu, &r->memory, len_bytes));
    r->words = (uint32_t *)r->memory.bytes;
    *resident = TD_TAKE(made);
    return TD_OK;
}

static void unpin(td_gpu_space *space) {
    td_wipe(space->pinned, space->pinned_bytes);
    cudaFreeHost(TD_TAKE(space->pinned));
    cudaGetLastError();
    space->pinned_bytes = 0;
}

/* Makes whatever the space still lacks. */
static td_status space_prepare(td_gpu *gpu, td_gpu_space *space, bool plain, size_t memory_bytes,
                               size_t copied_bytes) {
    TD_CUDA(cudaSetDevice(gpu->device));
    if (!space->stream) {
        int lowest, highest;
        TD_CUDA(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
        TD_CUDA(cudaStreamCreateWithPriority(&space->stream, cudaStreamNonBlocking,
                                             plain ? highest : lowest));
    }
    for (int i = 0; i < TD_GPU_CHUNKS; i++)
        if (!space->copied[i])
            TD_CUDA(cudaEventCreateWithFlags(&space->copied[i], cudaEventDisableTiming));
    for (int i = 0; i < TD_GPU_MARKS; i++)
        if (!space->marks[i])
            TD_CUDA(cudaEventCreateWithFlags(&space->marks[i],
                                             !plain && i == FINISHED ? cudaEventBlockingSync : 0));
    if (copied_bytes > space->pinned_bytes) {
        unpin(space);
        size_t len_bytes = td_round_up(copied_bytes, PINNED_GROWTH_BYTES);
        TD_CUDA(cudaMallocHost(&space->pinned, len_bytes));
        space->pinned_bytes = len_bytes;
    }
    /* Growing stalls the whole card, and any space may get the largest call next. */
    pthread_mutex_lock(&gpu->lock);
    size_t largest = gpu->largest_bytes[plain] = TD_MAX(gpu->largest_bytes[plain], memory_bytes);
    pthread_mutex_unlock(&gpu->lock);
    if (memory_bytes > space->memory.cap_bytes)
        TD_TRY(buffer_allocate(gpu, &space->memory, td_round_up(largest, GROWTH_BYTES)));
    return TD_OK;
}

static td_gpu_space *take_space(td_gpu *gpu, bool plain) {
    pthread_mutex_lock(&gpu->lock);
    bool waits = !gpu->idle[plain] && gpu->spaces[plain] == MAX_SPACES;
    if (waits)
        td_throttle_pause();
    while (!gpu->idle[plain] && gpu->spaces[plain] == MAX_SPACES)
        pthread_cond_wait(&gpu->returned, &gpu->lock);
    td_gpu_space *space = gpu->idle[plain];
    if (space)
        gpu->idle[plain] = space->next;
    else if ((space = (td_gpu_space *)calloc(1, sizeof *space)))
        space->index = gpu->spaces[plain]++;
    pthread_mutex_unlock(&gpu->lock);
    if (waits)
        td_throttle_resume();
    return space;
}

static td_status mark(td_gpu_call *call, int which) {
    if (td_trace_enabled() || which == FINISHED)
        TD_CUDA(cudaEventRecord(call->space->marks[which], call->stream));
    return TD_OK;
}

td_status td_gpu_call_begin(td_gpu_call *call, td_backend *backend, const char *name, bool plain,
                            size_t memory_bytes, size_t copied_bytes) {
    call->gpu = (td_gpu *)backend;
    call->plain = plain;
    call->name = name;
    call->space = take_space(call->gpu, plain);
    TD_REQUIRE(call->space, TD_ENOMEM, "out of memory");
    TD_TRY(space_prepare(call->gpu, call->space, plain, memory_bytes, copied_bytes));
    call->stream = call->space->stream;
    call->memory = call->space->memory.bytes;
    return TD_OK;
}

void td_gpu_call_end(td_gpu_call *call) {
    if (!call->space)
        return;
    td_gpu *gpu = call->gpu;
    pthread_mutex_lock(&gpu->lock);
    call->space->next = gpu->idle[call->plain];
    gpu->idle[call->plain] = call->space;
    pthread_cond_broadcast(&gpu->returned);
    pthread_mutex_unlock(&gpu->lock);
}

static size_t chunk_bytes(const td_gpu_call *call, size_t len_bytes) {
    return call->plain ? td_round_up(td_ceil_div(len_bytes, TD_GPU_CHUNKS), MIN_CHUNK_BYTES)
                       : len_bytes;
}

td_status td_gpu_copy_pinned(td_gpu_call *call, void *to, const void *from, size_t len_bytes,
                             cudaMemcpyKind way) {
    if (way == cudaMemcpyHostToDevice && !call->uploads) {
        call->uploads = true;
        TD_TRY(mark(call, BEGUN));
    }
    TD_CUDA(cudaMemcpyAsync(to, from, len_bytes, way, call->stream));
    return TD_OK;
}

td_status td_gpu_upload(td_gpu_call *call, void *to, const void *from, size_t len_bytes) {
    uint8_t *pinned = call->space->pinned;
    for (size_t at = 0, take; at < len_bytes; at += take) {
        take = TD_MIN(len_bytes - at, chunk_bytes(call, len_bytes));
        memcpy(pinned + at, (const uint8_t *)from + at, take);
        TD_TRY(td_gpu_copy_pinned(call, (uint8_t *)to + at, pinned + at, take,
                                  cudaMemcpyHostToDevice));
    }
    return TD_OK;
}

td_status td_gpu_launching(td_gpu_call *call) {
    return mark(call, UPLOADED);
}

td_status td_gpu_launched(td_gpu_call *call) {
    TD_CUDA(cudaGetLastError());
    return mark(call, COMPUTED);
}

td_status td_gpu_download(td_gpu_call *call, void *to, const void *from, size_t words,
                          td_gpu_sink *sink, const void *context) {
    for (size_t at = 0, take; at < words; at += take) {
        take = TD_MIN(words - at, chunk_bytes(call, 8 * words) / 8);
        uint64_t *pinned = (uint64_t *)(call->space->pinned + call->pinned_used);
        TD_TRY(td_gpu_copy_pinned(call, pinned, (const uint64_t *)from + at, 8 * take,
                                  cudaMemcpyDeviceToHost));
        if (call->plain)
            TD_CUDA(cudaEventRecord(call->space->copied[call->chunk_count], call->stream));
        call->chunks[call->chunk_count++] = td_gpu_chunk{sink, context, to, pinned, at, at + take};
        call->pinned_used += 8 * take;
    }
    return TD_OK;
}

void td_gpu_sink_copy(const void *, void *to, uint64_t *words, size_t begin, size_t end) {
    memcpy((uint64_t *)to + begin, words, 8 * (end - begin));
}

void td_gpu_sink_share(const void *context, void *to, uint64_t *words, size_t begin, size_t end) {
    td_piece_scatter((const td_piece *)context, words, begin, end, (uint64_t *)to);
    td_wipe(words, 8 * (end - begin));
}

/* The device's clock gives the lengths, and the host's the end. */
static td_status trace_call(const td_gpu_call *call, double finished) {
    const char *row = call->plain ? "gpu plain" : "gpu stream";
    const char *names[] = {"upload", call->name, "download"};
    for (int i = COMPUTED; i >= (call->uploads ? BEGUN : UPLOADED); i--) {
        float ms;
        TD_CUDA(cudaEventElapsedTime(&ms, call->space->marks[i], call->space->marks[i + 1]));
        td_trace_span_on(row, call->space->index, "gpu", names[i], finished - ms * 1e-3, finished);
        finished -= ms * 1e-3;
    }
    return TD_OK;
}

td_status td_gpu_finish(td_gpu_call *call, size_t secret_bytes) {
    td_gpu_space *space = call->space;
    TD_TRY(mark(call, FINISHED));
    if (secret_bytes)
        TD_CUDA(cudaMemsetAsync(call->memory, 0, secret_bytes, call->stream));
    double finished = 0;
    if (!call->plain) {
        td_throttle_pause();
        cudaError_t work = cudaEventSynchronize(space->marks[FINISHED]);
        finished = td_clock_seconds();
        td_throttle_resume();
        TD_CUDA(work);
    }
    for (unsigned i = 0; i < call->chunk_count; i++) {
        const td_gpu_chunk *chunk = &call->chunks[i];
        if (call->plain)
            TD_CUDA(cudaEventSynchronize(space->copied[i]));
        chunk->sink(chunk->context, chunk->to, chunk->words, chunk->begin, chunk->end);
    }
    TD_CUDA(cudaEventSynchronize(space->marks[FINISHED]));
    return td_trace_enabled() ? trace_call(call, call->plain ? td_clock_seconds() : finished)
                              : TD_OK;
}

void td_gpu_release_spaces(td_gpu *gpu) {
    release_spares(gpu);
    cudaSetDevice(gpu->device);
    for (int plain = 0; plain < 2; plain++) {
        while (td_gpu_space *space = gpu->idle[plain]) {
            gpu->idle[plain] = space->next;
            buffer_clear(gpu, &space->memory);
            unpin(space);
            for (int i = 0; i < TD_GPU_CHUNKS && space->copied[i]; i++)
                cudaEventDestroy(space->copied[i]);
            for (int i = 0; i < TD_GPU_MARKS && space->marks[i]; i++)
                cudaEventDestroy(space->marks[i]);
            if (space->stream)
                cudaStreamDestroy(space->stream);
            free(space);
        }
    }
    cudaGetLastError();
}
