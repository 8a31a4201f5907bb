/* A block's preparation has a task for each product of each stage, for all of its rows at once. A
 * layer's is Cheetah's. The others are triples of matrices (engine/cheetah/matmul.h) on the slots'
 * masks. For attention, one operand is the masks of all keys or values so far, and the masks of a
 * row's exponentials are zero beyond its own slot, since later values are not yet there to cancel.
 */
#ifndef TD_ENGINE_GENERATION_BLOCK_H
#define TD_ENGINE_GENERATION_BLOCK_H

#include "engine/generation/protocol.h"

/* For a product by weights. */
td_he_layer td_product_layer(td_product product);

/* The words of a block, and unless NULL where each product starts. */
size_t td_block_lay_out(const td_decoder *decoder, td_block_order order, size_t *product_at);

/* Where a slot's shares of a product lie. Scores have room for all slots of the block. */
typedef struct {
    uint64_t *words;
    size_t row; /* among the product's */
    td_matmul shape;
} td_prepared_row;

td_prepared_row td_block_row(const td_decoder *decoder, const td_conversation_block *block,
                             uint32_t stage, td_product_name name, uint32_t slot);

#endif
