/* Small integer helpers, shared by the host and CUDA kernels. */
#ifndef TD_BASE_UTIL_H
#define TD_BASE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TD_VERSION "0.1.0"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "bulk data goes on the wire in memory order, which must be little-endian"
#endif

/* Marks a function that compiles for both the host and the device. */
#ifdef __CUDACC__
#define TD_SHARED static __host__ __device__ __forceinline__
#else
#define TD_SHARED static inline __attribute__((always_inline, unused))
#endif

#define TD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TD_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TD_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

TD_SHARED uint64_t td_ceil_div(uint64_t a, uint64_t b) {
    return (a + b - 1) / b;
}

TD_SHARED uint64_t td_round_up(uint64_t a, uint64_t unit) {
    return td_ceil_div(a, unit) * unit;
}

/* The low `bits` bits set, for 0 <= bits <= 64. */
TD_SHARED uint64_t td_low_mask(unsigned bits) {
    return bits >= 64 ? ~UINT64_C(0) : (UINT64_C(1) << bits) - 1;
}

/* Reads the low `bits` bits as two's complement, for 1 <= bits <= 64. */
TD_SHARED int64_t td_signed(uint64_t x, unsigned bits) {
    return (int64_t)(x << (64 - bits)) >> (64 - bits);
}

/* The least k with 2^k >= x. */
TD_SHARED unsigned td_ceil_log2(uint64_t x) {
    unsigned k = 0;
    while (k < 64 && (UINT64_C(1) << k) < x)
        k++;
    return k;
}

/* Reverses the low `bits` bits, for bits <= 32. */
TD_SHARED uint32_t td_bit_reverse(uint32_t x, unsigned bits) {
#ifdef __CUDA_ARCH__
    x = __brev(x);
#else
    x = (x & 0x55555555u) << 1 | (x >> 1 & 0x55555555u);
    x = (x & 0x33333333u) << 2 | (x >> 2 & 0x33333333u);
    x = (x & 0x0f0f0f0fu) << 4 | (x >> 4 & 0x0f0f0f0fu);
    x = __builtin_bswap32(x);
#endif
    return bits ? x >> (32 - bits) : 0;
}

#endif
