/* The plain ring product, as a matrix product mod 2^64 whose columns are the output positions of
 * all samples. Where that gives too few blocks, they share out the fan-in as well.
 *
 * Tensor cores on 8-bit limbs would be faster, but this takes only about 3 ms of a ResNet-50. */
#include "gpu/device.cuh"

enum { TILE = 64, DEPTH = 16, SIDE = 16, EACH = TILE / SIDE, THREADS = SIDE * SIDE };

struct product_shape {
    td_conv conv;
    uint32_t columns, group_rows, fan_in, shift;
    uint32_t column_tiles, row_tiles, part_depth; /* row_tiles: of one group */
};

/* Grid: tile, part of the fan-in. */
static __global__ void __launch_bounds__(THREADS)
    multiply(TD_CONSTANT product_shape shape, const int32_t *weights, const uint64_t *x,
             uint64_t *y) {
    __shared__ int32_t w_tile[DEPTH][TILE + 1];
    __shared__ uint64_t x_tile[DEPTH][TILE];
    const td_conv &conv = shape.conv;
    uint32_t run = blockIdx.x / shape.column_tiles, group = run / shape.row_tiles;
    uint32_t first_row = run % shape.row_tiles * TILE,
             first_column = blockIdx.x % shape.column_tiles * TILE;
    uint32_t plane = conv.y.out * conv.x.out, taps = conv.y.kernel * conv.x.kernel;
    weights += (size_t)group * shape.group_rows * shape.fan_in;

    /* The column that this thread unfolds. */
    uint32_t column = min(first_column + threadIdx.x % TILE, shape.columns - 1);
    uint32_t top = column % plane / conv.x.out * conv.y.stride - conv.y.pad;
    uint32_t left = column % conv.x.out * conv.x.stride - conv.x.pad;
    x += column / plane * td_conv_in_count(&conv) + group * (td_conv_in_count(&conv) / conv.groups);

    uint64_t sums[EACH][EACH] = {};
    uint32_t end = min((blockIdx.y + 1) * shape.part_depth, shape.fan_in);
    for (uint32_t done = blockIdx.y * shape.part_depth; done < end; done += DEPTH) {
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < TILE * DEPTH; i += THREADS) {
            uint32_t row = first_row + i / DEPTH, k = done + i % DEPTH;
            w_tile[i % DEPTH][i / DEPTH] =
                row < shape.group_rows && k < end ? weights[(size_t)row * shape.fan_in + k] : 0;
            k = done + i / TILE;
            uint32_t iy = top + k % taps / conv.x.kernel * conv.y.dilation;
            uint32_t ix = left + k % conv.x.kernel * conv.x.dilation;
            x_tile[i / TILE][i % TILE] =
                k < end && iy < conv.y.in && ix < conv.x.in
                    ? x[((size_t)(k / taps) * conv.y.in + iy) * conv.x.in + ix]
                    : 0;
        }
        __syncthreads();
#pragma unroll 4
        for (int k = 0; k < DEPTH; k++)
            for (int r = 0; r < EACH; r++)
                for (int c = 0; c < EACH; c++)
                    sums[r][c] += (uint64_t)(int64_t)w_tile[k][r * SIDE + threadIdx.x / SIDE] *
                                  x_tile[k][c * SIDE + threadIdx.x % SIDE];
    }

#pragma unroll
    for (int i = 0; i < EACH * EACH; i++) {
        uint32_t row = first_row + i / EACH * SIDE + threadIdx.x / SIDE;
        uint32_t at = first_column + i % EACH * SIDE + threadIdx.x % SIDE;
        size_t channel = (size_t)(at / plane) * conv.out_channels + group * shape.group_rows + row;
        if (row < shape.group_rows && at < shape.columns)
            atomicAdd((unsigned long long *)y + channel * plane + at % plane,
                      sums[i / EACH][i % EACH] << shape.shift);
    }
}

enum { FEW_SAMPLES = 8, WARP_ROWS = 4, WARP = 32 };

/* A dense layer on a few samples, whose time is that of reading its weights. A warp takes some
 * rows. */
template <int SAMPLES>
static __global__ void __launch_bounds__(THREADS)
    multiply_few(TD_CONSTANT product_shape shape, const int32_t *__restrict weights,
                 const uint64_t *__restrict x, uint64_t *y) {
    uint32_t first_row = (blockIdx.x * THREADS + threadIdx.x) / WARP * WARP_ROWS;
    uint32_t rows = shape.group_rows, lane = threadIdx.x % WARP;
    uint64_t sums[WARP_ROWS][SAMPLES] = {};
#pragma unroll 4
    for (uint32_t k = lane; k < shape.fan_in; k += WARP) {
        int64_t w[WARP_ROWS];
        for (uint32_t r = 0; r < WARP_ROWS; r++)
            w[r] = weights[(size_t)min(first_row + r, rows - 1) * shape.fan_in + k];
        for (uint32_t c = 0; c < SAMPLES; c++) {
            uint64_t value = x[(size_t)min(c, shape.columns - 1) * shape.fan_in + k];
            for (int r = 0; r < WARP_ROWS; r++)
                sums[r][c] += (uint64_t)w[r] * value;
        }
    }
#pragma unroll
    for (uint32_t i = 0; i < WARP_ROWS * SAMPLES; i++) {
        uint32_t row = first_row + i / SAMPLES, sample = i % SAMPLES;
        uint64_t sum = sums[i / SAMPLES][sample];
        for (int gap = WARP / 2; gap; gap /= 2)
            sum += __shfl_xor_sync(~0u, sum, gap);
        if (lane == i && row < rows && sample < shape.columns)
            y[(size_t)sample * rows + row] += sum << shape.shift;
    }
}

static void launch(cudaStream_t stream, const product_shape &shape, const int32_t *weights,
                   const uint64_t *x, uint64_t *y) {
    if (td_conv_is_dense(&shape.conv) && shape.conv.groups == 1 && shape.columns <= FEW_SAMPLES) {
        auto kernel = shape.columns == 1   ? multiply_few<1>
                      : shape.columns <= 4 ? multiply_few<4>
                                           : multiply_few<FEW_SAMPLES>;
        kernel<<<td_ceil_div(shape.group_rows, THREADS / WARP * WARP_ROWS), THREADS, 0, stream>>>(
            shape, weights, x, y);
        return;
    }
    uint32_t tiles = shape.column_tiles * shape.row_tiles * shape.conv.groups;
    multiply<<<dim3(tiles, td_ceil_div(shape.fan_in, shape.part_depth)), THREADS, 0, stream>>>(
        shape, weights, x, y);
}

static void add_to(const void *, void *to, uint64_t *__restrict words, size_t begin, size_t end) {
    uint64_t *__restrict y = (uint64_t *)to + begin;
    for (size_t i = 0; i < end - begin; i++)
        y[i] += words[i];
}

td_status td_gpu_product(td_backend *b, const td_he_weights *he_weights, uint32_t, uint32_t shift,
                         uint32_t batch, const uint64_t *x, uint64_t *y) {
    const td_gpu_resident *weights = (const td_gpu_resident *)he_weights;
    const td_conv *conv = &weights->conv;
    product_shape shape;
    shape.conv = *conv;
    shape.shift = shift;
    shape.columns = batch * conv->y.out * conv->x.out;
    shape.group_rows = conv->out_channels / conv->groups;
    shape.fan_in = (uint32_t)td_conv_fan_in(conv);
    shape.column_tiles = (uint32_t)td_ceil_div(shape.columns, TILE);
    shape.row_tiles = (uint32_t)td_ceil_div(shape.group_rows, TILE);
    uint32_t tiles = shape.column_tiles * shape.row_tiles * conv->groups;
    uint64_t parts = td_ceil_div(3 * (uint64_t)weights->gpu->multiprocessors, tiles);
    shape.part_depth = (uint32_t)td_round_up(td_ceil_div(shape.fan_in, parts), 2 * DEPTH);

    size_t in_bytes = 8 * (batch * td_conv_in_count(conv)),
           out_bytes = 8 * (batch * td_conv_out_count(conv));
    size_t total = 0, x_at = td_gpu_carve(&total, in_bytes), y_at = td_gpu_carve(&total, out_bytes);

    /* Pinned tensors go there and back as they are. Others are staged, and then it is cheaper to
     * add to y on the way out than to send it. */
    bool direct = td_gpu_is_pinned(x, in_bytes) && td_gpu_is_pinned(y, out_bytes);
    TD_AUTO(td_gpu_call_end) td_gpu_call call = {};
    TD_TRY(td_gpu_call_begin(&call, b, "product", true, total,
                             direct ? 0 : TD_MAX(in_bytes, out_bytes)));
    uint64_t *device_x = (uint64_t *)(call.memory + x_at),
             *device_y = (uint64_t *)(call.memory + y_at);
    if (direct) {
        TD_TRY(td_gpu_copy_pinned(&call, device_x, x, in_bytes, cudaMemcpyHostToDevice));
        TD_TRY(td_gpu_copy_pinned(&call, device_y, y, out_bytes, cudaMemcpyHostToDevice));
    } else {
        TD_CUDA(cudaMemsetAsync(device_y, 0, out_bytes, call.stream));
        TD_TRY(td_gpu_upload(&call, device_x, x, in_bytes));
    }
    TD_TRY(td_gpu_launching(&call));
    launch(call.stream, shape, (const int32_t *)weights->words, device_x, device_y);
    TD_TRY(td_gpu_launched(&call));
    TD_TRY(direct ? td_gpu_copy_pinned(&call, y, device_y, out_bytes, cudaMemcpyDeviceToHost)
                  : td_gpu_download(&call, y, device_y, out_bytes / 8, add_to, NULL));
    return td_gpu_finish(&call, total);
}
