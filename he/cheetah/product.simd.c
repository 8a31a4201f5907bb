#include "he/cheetah/product.h"

#include "base/simd.h"

enum { WORDS = TD_LANES / 2 }; /* of 64 bits in a vector */

/* The accumulators that fit in the registers. */
#ifdef __AVX512IFMA__
enum { ROWS = 6, VECTORS = 4 };
#else
enum { ROWS = 4, VECTORS = 2 };
#endif

TD_SHARED td_v64 multiply_add(bool narrow, td_v64 sum, td_v64 x, int64_t weight) {
    td_v64 w = (td_v64){0} + (uint64_t)weight;
#ifdef __AVX512IFMA__
    if (narrow)
        return (td_v64)_mm512_madd52lo_epu64((__m512i)sum, (__m512i)x, (__m512i)w);
#endif
    (void)narrow;
    return sum + x * w;
}

TD_SHARED void block(bool narrow, size_t rows, size_t vectors, const int32_t *weights, size_t pitch,
                     size_t depth, const uint64_t *panel, uint64_t *sums) {
    td_v64 sum[ROWS][VECTORS];
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) {
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++)
            sum[r][v] = (td_v64)td_v32_load(sums + r * TD_PANEL_COLUMNS + v * WORDS);
    }
    for (size_t k = 0; k < depth; k++) {
        TD_UNROLL
        for (size_t r = 0; r < rows; r++) {
            TD_UNROLL
            for (size_t v = 0; v < vectors; v++) {
                td_v64 x = (td_v64)td_v32_load(panel + k * TD_PANEL_COLUMNS + v * WORDS);
                sum[r][v] = multiply_add(narrow, sum[r][v], x, weights[r * pitch + k]);
            }
        }
    }
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) {
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++)
            td_v32_store(sums + r * TD_PANEL_COLUMNS + v * WORDS, (td_v32)sum[r][v]);
    }
}

TD_SHARED void all_rows(bool narrow, size_t vectors, const int32_t *weights, size_t pitch,
                        size_t rows, size_t depth, const uint64_t *panel, uint64_t *sums) {
    size_t r = 0;
    for (; r + ROWS <= rows; r += ROWS)
        block(narrow, ROWS, vectors, weights + r * pitch, pitch, depth, panel,
              sums + r * TD_PANEL_COLUMNS);
    for (; r < rows; r++)
        block(narrow, 1, vectors, weights + r * pitch, pitch, depth, panel,
              sums + r * TD_PANEL_COLUMNS);
}

TD_SHARED void all_columns(bool narrow, const int32_t *weights, size_t pitch, size_t rows,
                           size_t depth, const uint64_t *panel, size_t columns, uint64_t *sums) {
    for (size_t at = 0; at < columns; at += (size_t)VECTORS * WORDS) {
        size_t vectors = td_ceil_div(columns - at, WORDS);
        if (vectors == 1)
            all_rows(narrow, 1, weights, pitch, rows, depth, panel + at, sums + at);
        else if (vectors < VECTORS)
            all_rows(narrow, VECTORS - 1, weights, pitch, rows, depth, panel + at, sums + at);
        else
            all_rows(narrow, VECTORS, weights, pitch, rows, depth, panel + at, sums + at);
    }
}

void TD_VARIANT(td_panel_product)(const int32_t *weights, size_t pitch, size_t rows, size_t depth,
                                  const uint64_t *panel, size_t columns, uint32_t ring_bits,
                                  uint64_t *sums) {
    if (ring_bits <= 52)
        all_columns(true, weights, pitch, rows, depth, panel, columns, sums);
    else
        all_columns(false, weights, pitch, rows, depth, panel, columns, sums);
}
