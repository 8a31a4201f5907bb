/* A layer that is larger than any member of a pool, as slices of its output channels. Each is a
 * layer of the pool's, with a home of its own. */
#ifndef TD_ENGINE_DEVICES_SLICES_H
#define TD_ENGINE_DEVICES_SLICES_H

#include "he/cheetah/compact.h"

/* A slice's channels, a power of two; 0 for a layer that fits the room, or cannot be cut. */
uint32_t td_slice_rows(const td_conv *conv, uint64_t room_bytes);

/* Whether each of the piece's results lies within a slice of that many rows. */
bool td_slices_suit(uint32_t rows, const td_piece *piece);

TD_RESULT td_slices_new(td_backend *pool, const td_conv *conv, const int32_t *values, uint32_t rows,
                        td_he_weights **weights);
bool td_slices_are(const td_he_weights *weights);

/* As in he/backend.h. The reply's bytes are not those of the whole layer, since each slice has a
 * seed of its own, but the shares add up to the same. */
TD_RESULT td_slices_apply(td_backend *pool, const td_compact_call *call, uint64_t *reply,
                          td_he_share share);
TD_RESULT td_slices_product(td_backend *pool, const td_he_weights *weights, uint32_t ring_bits,
                            uint32_t shift, uint32_t batch, const uint64_t *x, uint64_t *y);

#endif
