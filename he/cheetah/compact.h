/* A piece's part of a share by itself, for work that is done away from the tensor. It is the values
 * as [leaf of a tile][outputs], and then any fractions likewise. */
#ifndef TD_HE_CHEETAH_COMPACT_H
#define TD_HE_CHEETAH_COMPACT_H

#include "he/backend.h"

typedef struct {
    const td_he_keys *keys;
    const td_he_weights *weights;
    const td_piece *piece;
    const td_seed *seed;
    const uint64_t *request;
    bool has_fractions;
} td_compact_call;

/* As the back end's `apply`. It works in `room`, and leaves nothing there. */
TD_RESULT td_compact_apply(td_backend *b, const td_compact_call *call, td_scratch *room,
                           uint64_t *reply, uint64_t *part);

/* Moves a part with `count` of a piece's outputs, from `first` on, to the whole tensor. */
void td_compact_scatter(const td_piece *piece, const uint64_t *part, size_t first, size_t count,
                        td_he_share share);

#endif
