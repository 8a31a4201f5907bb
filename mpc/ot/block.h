#ifndef TD_MPC_OT_BLOCK_H
#define TD_MPC_OT_BLOCK_H

#include "base/util.h"

/* 128 bits. A correlated OT gives the sender a block k, and the receiver k ^ (choice * delta), with
 * one secret delta for all of them. The low bit of k is 0 and that of delta 1, so the low bit of
 * the receiver's block is its choice. */
typedef uint64_t td_block __attribute__((vector_size(16)));

#endif
