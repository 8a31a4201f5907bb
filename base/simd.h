/* Vectors of the width that a *.simd.c file is being compiled for. The portable variant uses no
 * intrinsics: the compiler lowers its vectors to whatever the target has. */
#ifndef TD_BASE_SIMD_H
#define TD_BASE_SIMD_H

#include <string.h>

#include "base/cpu.h"
#include "base/util.h"

/* The shuffles that interleave two vectors' lanes, and undo that. */
#if defined(__AVX512F__)
#include <immintrin.h>
#define TD_LOG_LANES 4
#define TD_ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define TD_ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define TD_EVEN 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define TD_ODD 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#define TD_HIGH_HALVES 1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31
#define TD_IOTA 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#elif defined(__AVX2__)
#include <immintrin.h>
#define TD_LOG_LANES 3
#define TD_ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define TD_ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#define TD_EVEN 0, 2, 4, 6, 8, 10, 12, 14
#define TD_ODD 1, 3, 5, 7, 9, 11, 13, 15
#define TD_HIGH_HALVES 1, 9, 3, 11, 5, 13, 7, 15
#define TD_IOTA 0, 1, 2, 3, 4, 5, 6, 7
#else
#define TD_LOG_LANES 2
#define TD_ZIP_LOW 0, 4, 1, 5
#define TD_ZIP_HIGH 2, 6, 3, 7
#define TD_EVEN 0, 2, 4, 6
#define TD_ODD 1, 3, 5, 7
#define TD_HIGH_HALVES 1, 5, 3, 7
#define TD_IOTA 0, 1, 2, 3
#endif

#define TD_LANES ((size_t)1 << TD_LOG_LANES) /* of 32 bits */
#ifdef TD_SANITIZED /* checks on every unrolled access take minutes to compile */
#define TD_UNROLL
#else
#define TD_UNROLL _Pragma("GCC unroll 16")
#endif

typedef uint32_t td_v32 __attribute__((vector_size(4 * TD_LANES)));
typedef uint64_t td_v64 __attribute__((vector_size(4 * TD_LANES)));

#ifdef __clang__
#define TD_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TD_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

TD_SHARED td_v32 td_v32_load(const void *from) {
    td_v32 v;
    memcpy(&v, from, sizeof v);
    return v;
}

TD_SHARED void td_v32_store(void *to, td_v32 v) {
    memcpy(to, &v, sizeof v);
}

TD_SHARED td_v32 td_v32_splat(uint32_t x) {
    return (td_v32){0} + x;
}

TD_SHARED void td_v32_zip(td_v32 *a, td_v32 *b) {
    td_v32 low = TD_SHUFFLE(*a, *b, TD_ZIP_LOW);
    *b = TD_SHUFFLE(*a, *b, TD_ZIP_HIGH);
    *a = low;
}

TD_SHARED void td_v32_unzip(td_v32 *a, td_v32 *b) {
    td_v32 even = TD_SHUFFLE(*a, *b, TD_EVEN);
    *b = TD_SHUFFLE(*a, *b, TD_ODD);
    *a = even;
}

TD_SHARED td_v32 td_v32_min(td_v32 a, td_v32 b) {
#if defined(__AVX512F__)
    return (td_v32)_mm512_min_epu32((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (td_v32)_mm256_min_epu32((__m256i)a, (__m256i)b);
#else
    return b ^ ((a ^ b) & (td_v32)(a < b));
#endif
}

/* The full products of the even lanes. */
TD_SHARED td_v64 td_v32_mul_even(td_v32 a, td_v32 b) {
#if defined(__AVX512F__)
    return (td_v64)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (td_v64)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
    return (td_v64){(uint64_t)a[0] * b[0], (uint64_t)a[2] * b[2]};
#endif
}

/* Moves each odd lane to the even one below it; the odd lanes are then unspecified. */
TD_SHARED td_v32 td_v32_odd_down(td_v32 a) {
#if defined(__AVX512F__) /* a shuffle, since shifts share a port with the multiplier */
    return (td_v32)_mm512_shuffle_epi32((__m512i)a, _MM_PERM_DDBB);
#else
    return (td_v32)((td_v64)a >> 32);
#endif
}

/* Puts the high halves of the even lanes' and odd lanes' products back in lane order. */
TD_SHARED td_v32 td_v32_high_halves(td_v64 even, td_v64 odd) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    return (td_v32)_mm256_blend_epi32((__m256i)(even >> 32), (__m256i)odd, 0xaa);
#else
    return TD_SHUFFLE((td_v32)even, (td_v32)odd, TD_HIGH_HALVES);
#endif
}

/* Lane i gets from[i % period], for a constant power of two up to TD_LANES. */
TD_SHARED td_v32 td_v32_repeat(const uint32_t *from, size_t period) {
    if (period == TD_LANES)
        return td_v32_load(from);
    if (period == 1)
        return td_v32_splat(*from);
    if (period == 2) {
        uint64_t pair;
        memcpy(&pair, from, sizeof pair);
        return (td_v32)((td_v64){0} + pair);
    }
#if defined(__AVX512F__)
    if (period == 8)
        return (td_v32)_mm512_broadcast_i32x8(_mm256_loadu_si256((const __m256i *)from));
    return (td_v32)_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)from));
#elif defined(__AVX2__)
    return (td_v32)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from));
#else
    __builtin_unreachable();
#endif
}

/* Lane i gets v[index[i] % TD_LANES]. */
TD_SHARED td_v32 td_v32_permute(td_v32 v, td_v32 index) {
#if defined(__AVX512F__)
    return (td_v32)_mm512_permutexvar_epi32((__m512i)index, (__m512i)v);
#elif defined(__AVX2__)
    return (td_v32)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)index);
#else
    return (td_v32){v[index[0] & 3], v[index[1] & 3], v[index[2] & 3], v[index[3] & 3]};
#endif
}

#endif
