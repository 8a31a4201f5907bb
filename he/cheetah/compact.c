#include "he/cheetah/compact.h"

/* Where the whole tensor would start, were the piece's samples in their place at `samples`. */
static uint64_t *tensor_around(const td_piece *piece, const uint64_t *samples) {
    size_t before = piece->first_sample * td_conv_out_count(&piece->t.layer);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (uint64_t *)((uintptr_t)samples - before * sizeof *samples);
}

td_status td_compact_apply(td_backend *b, const td_compact_call *call, td_scratch *room,
                           uint64_t *reply, uint64_t *part) {
    const td_piece *piece = call->piece;
    const size_t count = piece->samples * td_conv_out_count(&piece->t.layer);
    TD_TRY(td_scratch_reserve(room, (count << call->has_fractions) * sizeof *part));
    const uint64_t *samples = (const uint64_t *)room->bytes;
    const td_he_share share = {tensor_around(piece, samples),
                               call->has_fractions ? tensor_around(piece, samples + count) : NULL};
    td_status status =
        b->apply(b, call->keys, call->weights, piece, call->seed, call->request, reply, share);
    td_piece_take(piece, share.values, part);
    if (share.fractions)
        td_piece_take(piece, share.fractions, part + td_piece_output_count(piece));
    return status;
}

void td_compact_scatter(const td_piece *piece, const uint64_t *part, size_t first, size_t count,
                        td_he_share share) {
    td_piece_scatter(piece, part, first, first + count, share.values);
    if (share.fractions)
        td_piece_scatter(piece, part + count, first, first + count, share.fractions);
}
