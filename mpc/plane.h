/* Bit slicing. A block is 512 values, and a plane holds one bit of each: value i of the block is
 * bit i / 8 of lane i % 8. Planes go on the wire as they are, so messages need no packing. */
#ifndef TD_MPC_PLANE_H
#define TD_MPC_PLANE_H

#include "mpc/transpose.h"

#define TD_BLOCK_VALUES 512

typedef uint64_t td_plane __attribute__((vector_size(64), aligned(64)));

/* A block's values, or the planes of all their bits. */
typedef union {
    td_plane rows[64];
    uint64_t values[TD_BLOCK_VALUES];
} td_square;

#define TD_KEEP_LOW_HALVES(rows, half)                                                             \
    for (size_t i_ = 0; i_ < (half); i_++)                                                         \
    (rows)[i_] = ((rows)[i_] & TD_TRANSPOSE_MASK(half)) |                                          \
                 ((rows)[i_ + (half)] & TD_TRANSPOSE_MASK(half)) << (half)

/* Turns values into the planes of their low `bits` bits, or 64 planes into values. Fewer bits need
 * fewer rows, which saves most of the work. */
TD_SHARED void td_square_transpose(td_square *square, uint32_t bits) {
    td_plane *rows = square->rows;
    size_t count = bits <= 8 ? 8 : bits <= 16 ? 16 : bits <= 32 ? 32 : 64;
    if (count <= 32)
        TD_KEEP_LOW_HALVES(rows, 32);
    else
        TD_TRANSPOSE_STEP(rows, count, 32)
    if (count <= 16)
        TD_KEEP_LOW_HALVES(rows, 16);
    else
        TD_TRANSPOSE_STEP(rows, count, 16)
    if (count <= 8)
        TD_KEEP_LOW_HALVES(rows, 8);
    else
        TD_TRANSPOSE_STEP(rows, count, 8)
    for (td_plane *eight = rows; eight < rows + count; eight += 8) {
        TD_TRANSPOSE_STEP(eight, 8, 4)
        TD_TRANSPOSE_STEP(eight, 8, 2)
        TD_TRANSPOSE_STEP(eight, 8, 1)
    }
}

#endif
