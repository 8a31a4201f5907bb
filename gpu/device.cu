/* Device memory, streams, and copies through pinned chunks. Each call has a stream of its own, so
 * one call's copies run beside another's kernels. */
#include "gpu/device.cuh"

extern "C" {
#include "base/clock.h"
#include "base/trace.h"
}

enum { MAX_SPACES = 6, GROWTH_BYTES = 32 << 20 };
enum { BEGUN, UPLOADED, COMPUTED, FINISHED };

static void account(td_gpu *gpu, int64_t change_bytes) {
    pthread_mutex_lock(&gpu->lock);
    gpu->held_bytes += change_bytes;
    gpu->peak_bytes = TD_MAX(gpu->peak_bytes, gpu->held_bytes);
    pthread_mutex_unlock(&gpu->lock);
}

/* Errors are dropped here: nothing can be wiped or freed on a device that has failed. */
static void buffer_clear(td_gpu *gpu, td_gpu_buffer *buffer) {
    if (!buffer->bytes)
        return;
    cudaSetDevice(gpu->device);
    cudaMemsetAsync(buffer->bytes, 0, buffer->cap_bytes, 0);
    cudaStreamSynchronize(0);
    cudaFree(buffer->bytes);
    account(gpu, -(int64_t)buffer->cap_bytes);
    *buffer = td_gpu_buffer{};
}

static td_status buffer_allocate(td_gpu *gpu, td_gpu_buffer *buffer, size_t len_bytes) {
    buffer_clear(gpu, buffer);
    TD_CUDA(cudaSetDevice(gpu->device));
    cudaError_t error = cudaMalloc(&buffer->bytes, len_bytes);
    if (error != cudaSuccess) {
        cudaGetLastError();
        buffer->bytes = NULL;
        return td_fail(TD_EDEVICE, "the GPU cannot give %zu MB more: %s", len_bytes >> 20,
                       cudaGetErrorString(error));
    }
    buffer->cap_bytes = len_bytes;
    account(gpu, (int64_t)len_bytes);
    return TD_OK;
}

static void resident_destroy(td_resident *resident) {
    td_gpu_resident *r = (td_gpu_resident *)resident;
    buffer_clear(r->gpu, &r->memory);
    free(r);
}

td_status td_gpu_resident_new(td_backend *backend, size_t len_bytes, td_resident **resident) {
    td_gpu_resident *r;
    TD_ALLOC(r, 1);
    r->base.destroy = resident_destroy;
    r->gpu = (td_gpu *)backend;
    TD_AUTO(td_resident_drop) td_resident *made = &r->base;
    TD_TRY(buffer_allocate(r->gpu, &r->memory, len_bytes));
    r->words = (uint32_t *)r->memory.bytes;
    *resident = TD_TAKE(made);
    return TD_OK;
}

/* Makes whatever the space still lacks. */
static td_status space_prepare(td_gpu *gpu, td_gpu_space *space, bool plain, size_t memory_bytes) {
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
                                             !plain && i == COMPUTED ? cudaEventBlockingSync : 0));
    if (!space->pinned)
        TD_CUDA(cudaMallocHost(&space->pinned, TD_GPU_CHUNKS * TD_GPU_CHUNK_BYTES));
    if (memory_bytes > space->memory.cap_bytes)
        TD_TRY(buffer_allocate(gpu, &space->memory, td_round_up(memory_bytes, GROWTH_BYTES)));
    return TD_OK;
}

static td_gpu_space *take_space(td_gpu *gpu, bool plain) {
    pthread_mutex_lock(&gpu->lock);
    bool waits = !gpu->idle[plain] && gpu->spaces[plain] == MAX_SPACES;
    if (waits)
        td_gate_pause();
    while (!gpu->idle[plain] && gpu->spaces[plain] == MAX_SPACES)
        pthread_cond_wait(&gpu->returned, &gpu->lock);
    td_gpu_space *space = gpu->idle[plain];
    if (space)
        gpu->idle[plain] = space->next;
    else if ((space = (td_gpu_space *)calloc(1, sizeof *space)))
        space->index = gpu->spaces[plain]++;
    pthread_mutex_unlock(&gpu->lock);
    if (waits)
        td_gate_resume();
    return space;
}

static td_status mark(td_gpu_call *call, int which) {
    if (td_trace_enabled() || (which == COMPUTED && !call->plain))
        TD_CUDA(cudaEventRecord(call->space->marks[which], call->stream));
    return TD_OK;
}

td_status td_gpu_call_begin(td_gpu_call *call, td_backend *backend, const char *name, bool plain,
                            size_t memory_bytes) {
    call->gpu = (td_gpu *)backend;
    call->plain = plain;
    call->name = name;
    call->space = take_space(call->gpu, plain);
    TD_REQUIRE(call->space, TD_ENOMEM, "out of memory");
    TD_TRY(space_prepare(call->gpu, call->space, plain, memory_bytes));
    call->stream = call->space->stream;
    call->memory = call->space->memory.bytes;
    return mark(call, BEGUN);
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

static uint8_t *chunk_of(const td_gpu_space *space, size_t index) {
    return space->pinned + index % TD_GPU_CHUNKS * TD_GPU_CHUNK_BYTES;
}

td_status td_gpu_upload(td_gpu_call *call, void *to, const void *from, size_t len_bytes) {
    td_gpu_space *space = call->space;
    for (size_t at = 0; at < len_bytes; at += TD_GPU_CHUNK_BYTES) {
        size_t chunk = space->next_chunk++ % TD_GPU_CHUNKS;
        size_t take = TD_MIN(len_bytes - at, (size_t)TD_GPU_CHUNK_BYTES);
        TD_CUDA(cudaEventSynchronize(space->copied[chunk]));
        memcpy(chunk_of(space, chunk), (const uint8_t *)from + at, take);
        TD_CUDA(cudaMemcpyAsync((uint8_t *)to + at, chunk_of(space, chunk), take,
                                cudaMemcpyHostToDevice, call->stream));
        TD_CUDA(cudaEventRecord(space->copied[chunk], call->stream));
    }
    return TD_OK;
}

td_status td_gpu_launching(td_gpu_call *call) {
    return mark(call, UPLOADED);
}

td_status td_gpu_launched(td_gpu_call *call) {
    TD_CUDA(cudaGetLastError());
    TD_TRY(mark(call, COMPUTED));
    if (call->plain)
        return TD_OK;
    td_gate_pause();
    cudaError_t kernels = cudaEventSynchronize(call->space->marks[COMPUTED]);
    td_gate_resume();
    TD_CUDA(kernels);
    return TD_OK;
}

/* The stream orders these copies after any upload from the same chunks. */
td_status td_gpu_download(td_gpu_call *call, const void *from, size_t words, td_gpu_sink *sink,
                          void *context) {
    td_gpu_space *space = call->space;
    size_t chunk_words = TD_GPU_CHUNK_BYTES / 8, chunks = td_ceil_div(words, chunk_words);
    for (size_t asked = 0, taken = 0; taken < chunks; taken++) {
        for (; asked < TD_MIN(chunks, taken + TD_GPU_CHUNKS); asked++) {
            size_t at = asked * chunk_words;
            TD_CUDA(cudaMemcpyAsync(chunk_of(space, asked), (const uint64_t *)from + at,
                                    8 * TD_MIN(chunk_words, words - at), cudaMemcpyDeviceToHost,
                                    call->stream));
            TD_CUDA(cudaEventRecord(space->copied[asked % TD_GPU_CHUNKS], call->stream));
        }
        TD_CUDA(cudaEventSynchronize(space->copied[taken % TD_GPU_CHUNKS]));
        sink(context, (uint64_t *)chunk_of(space, taken), taken * chunk_words,
             TD_MIN((taken + 1) * chunk_words, words));
    }
    return TD_OK;
}

void td_gpu_sink_copy(void *context, uint64_t *words, size_t begin, size_t end) {
    memcpy((uint64_t *)context + begin, words, 8 * (end - begin));
}

struct share_sink {
    const td_piece *piece;
    uint64_t *share;
};

static void scatter(void *context, uint64_t *words, size_t begin, size_t end) {
    const share_sink *to = (const share_sink *)context;
    td_piece_scatter(to->piece, words, begin, end, to->share);
    td_wipe(words, 8 * (end - begin));
}

td_status td_gpu_download_share(td_gpu_call *call, const td_piece *piece, const uint64_t *values,
                                uint64_t *share) {
    share_sink to = {piece, share};
    return td_gpu_download(call, values, td_piece_reply(piece).b_count, scatter, &to);
}

/* The device's clock gives the lengths, and the host's the end. */
static td_status trace_call(const td_gpu_call *call) {
    double now = td_clock_seconds(), at[TD_GPU_MARKS];
    for (int i = 0; i < TD_GPU_MARKS; i++) {
        float before_ms;
        TD_CUDA(
            cudaEventElapsedTime(&before_ms, call->space->marks[i], call->space->marks[FINISHED]));
        at[i] = now - before_ms * 1e-3;
    }
    const char *row = call->plain ? "gpu plain" : "gpu stream";
    const char *names[] = {"upload", call->name, "download"};
    for (int i = 0; i < FINISHED; i++)
        td_trace_span_on(row, call->space->index, "gpu", names[i], at[i], at[i + 1]);
    return TD_OK;
}

td_status td_gpu_finish(td_gpu_call *call, size_t secret_bytes) {
    TD_TRY(mark(call, FINISHED));
    TD_CUDA(cudaStreamSynchronize(call->stream));
    if (td_trace_enabled())
        TD_TRY(trace_call(call));
    if (secret_bytes)
        TD_CUDA(cudaMemsetAsync(call->memory, 0, secret_bytes, call->stream));
    return TD_OK;
}

void td_gpu_release_spaces(td_gpu *gpu) {
    cudaSetDevice(gpu->device);
    for (int plain = 0; plain < 2; plain++) {
        while (td_gpu_space *space = gpu->idle[plain]) {
            gpu->idle[plain] = space->next;
            buffer_clear(gpu, &space->memory);
            if (space->pinned)
                td_wipe(space->pinned, TD_GPU_CHUNKS * TD_GPU_CHUNK_BYTES);
            cudaFreeHost(space->pinned);
            for (int i = 0; i < TD_GPU_CHUNKS && space->copied[i]; i++)
                cudaEventDestroy(space->copied[i]);
            for (int i = 0; i < TD_GPU_MARKS && space->marks[i]; i++)
                cudaEventDestroy(space->marks[i]);
            if (space->stream)
                cudaStreamDestroy(space->stream);
            free(space);
        }
    }
}
