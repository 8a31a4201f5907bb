#ifndef TD_MPC_TRANSPOSE_H
#define TD_MPC_TRANSPOSE_H

#include "base/util.h"

/* The low `half` bits of every 2 * half. */
#define TD_TRANSPOSE_MASK(half) (~UINT64_C(0) / ((UINT64_C(1) << (half)) + 1))

/* One of the six steps that transpose a 64 x 64 bit matrix, in any order: swaps bit `half` of the
 * row's index with that of the column's, in the first `count` rows. Rows are words, or vectors of
 * them that stand for several matrices. */
#define TD_TRANSPOSE_STEP(rows, count, half)                                                       \
    for (size_t first_ = 0; first_ < (count); first_ += 2 * (size_t)(half)) {                      \
        for (size_t i_ = first_; i_ < first_ + (half); i_++) {                                     \
            __typeof__((rows)[0]) swap_ =                                                          \
                ((rows)[i_] >> (half) ^ (rows)[i_ + (half)]) & TD_TRANSPOSE_MASK(half);            \
            (rows)[i_] ^= swap_ << (half);                                                         \
            (rows)[i_ + (half)] ^= swap_;                                                          \
        }                                                                                          \
    }

#endif
