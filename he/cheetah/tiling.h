/* Cheetah's coefficient encoding: how a linear layer becomes polynomial products.
 *
 * A strided kernel is split into one plane for each phase, which leaves a stride of 1. Padded
 * planes are read row by row, strip after strip and sample after sample, as one long signal of
 * slots; a kernel's taps then lie within `halo` slots. A tile is as much of the signal as one
 * polynomial holds, with g = 2^log_g planes interleaved:
 *
 *   input    plane c at slot u                  X^(u g - c)
 *   weight   plane c, tap d slots ahead         X^((halo - d) g + c)
 *   output   at slot u, summed over c and d     X^((u + halo) g)
 *
 * The products for one output channel add up to a leaf. 2^log_pack leaves are merged into one
 * result, where leaf j's outputs move up by bit_reverse(j) g / 2^log_pack. A request holds only
 * the coefficients of `b` that matter, and a reply only `a`.
 *
 * A few samples of a dense layer would leave most slots empty, with a product and a key switch for
 * every single output. Such a layer is folded: `fold` rows of its matrix become the taps of one
 * kernel, which slides over the padded input. Tensors and weights lie as they did.
 *
 * A slot is "own" if none of its values is padding or stands anywhere else in the signal's tiles.
 * Such values can take their masks from the request (he/backend.h). The other slots go in full.
 *
 * A piece is the unit of one back-end call and one message: some tiles of some groups. */
#ifndef TD_HE_CHEETAH_TILING_H
#define TD_HE_CHEETAH_TILING_H

#include "base/bits.h"
#include "base/chacha.h"
#include "he/ring/params.h"
#include "models/graph/conv.h"

/* A share of a layer's result has this many bits after the point. */
#define TD_NOISY_BITS 10

/* Where a party's share of a whole output tensor goes. Without `fractions` each value is the share
 * times 2^TD_NOISY_BITS, so the ring must leave room for that. */
typedef struct {
    uint64_t *values, *fractions;
} td_he_share;

/* All that is public of a layer's product. */
typedef struct {
    td_conv conv;
    uint32_t ring_bits;
    uint32_t norm_bits; /* each output's weights have a Euclidean norm of at most 2^this */
    uint32_t gain;      /* by which sums may magnify the noise before a circuit takes it off */
    bool draws_masks;   /* from its request, for the own slots; needs a ring below 64 bits */
} td_he_layer;

/* Tap k of an axis belongs to phase k % phases, and lies k / phases * spacing slots ahead. */
typedef struct {
    uint32_t phases, taps, spacing; /* taps: the most in one phase */
    uint32_t out, extent;           /* of one strip: outputs, and slots with the halo */
    uint32_t first_inner, inner;    /* the slots that hold no padding and may be own */
} td_tiled_axis;

typedef struct {
    td_conv layer, conv; /* as given, and folded */
    uint32_t fold, batch, set, log_n, ring_bits, norm_bits, gain;
    uint32_t low_bits, reply_bits; /* beyond the ring's, in a request and in a reply */
    td_tiled_axis y, x;
    uint32_t strips;
    uint32_t planes, group_inputs; /* of one group: planes, and polynomials that hold them */
    uint32_t group_outputs;        /* channels */
    uint32_t log_g, log_pack;
    uint32_t halo, step; /* tile i starts at slot i * step */
    uint64_t signal;     /* slots */
    uint32_t tiles;
    uint32_t piece_tiles, piece_groups;
    uint32_t group_runs, pieces; /* pieces are numbered [run of tiles][run of groups] */
} td_tiling;

#define TD_PIECE_MAX_TILES 192

typedef struct {
    td_tiling t;
    uint32_t first_tile, tiles, first_group, groups;
    uint32_t tile_inputs, tile_leaves, tile_results; /* polynomials for one tile */
    uint32_t first_sample, samples;                  /* those that the tiles touch */
    uint64_t first_output; /* a channel's outputs are numbered through the whole signal */
    uint32_t outputs;      /* of one channel */
    uint32_t slots;        /* of all its tiles */
    uint32_t own_before[TD_PIECE_MAX_TILES + 1]; /* own slots, in its tiles before each */
} td_piece;

typedef struct {
    uint32_t set, fold, strips, log_g, log_pack; /* log_pack <= log_g */
} td_tiling_choice;

/* One given tiling; false if it or its noise does not fit. */
bool td_tiling_make(const td_he_layer *layer, uint32_t batch, td_tiling_choice choice,
                    td_tiling *tiling);

td_piece td_tiling_piece(const td_tiling *tiling, uint32_t index);

/* The same, quickly, for weighing its cost: of own_before it has only an estimate of the total. */
td_piece td_tiling_outline(const td_tiling *tiling, uint32_t index);

/* Moves values [begin, end) of a piece's outputs, which lie [leaf of a tile][outputs] and start at
 * `values`, to their places in the output tensor. */
void td_piece_scatter(const td_piece *piece, const uint64_t *values, size_t begin, size_t end,
                      uint64_t *tensor);

/* The other way, for all of them. It leaves zeros in the tensor. */
void td_piece_take(const td_piece *piece, uint64_t *tensor, uint64_t *values);

/* ---- Inputs. They are numbered [tile][group][polynomial] within a piece. ---- */

TD_SHARED uint32_t td_tile_slots(const td_tiling *t, uint32_t tile) {
    uint64_t left = t->signal - (uint64_t)tile * t->step;
    return (uint32_t)TD_MIN(left, UINT64_C(1) << (t->log_n - t->log_g));
}

TD_SHARED uint32_t td_input_planes(const td_tiling *t, uint32_t polynomial) {
    return TD_MIN(t->planes - (polynomial << t->log_g), 1u << t->log_g);
}

TD_SHARED uint32_t td_request_bits(const td_tiling *t) {
    return t->ring_bits + t->low_bits;
}

/* How many slots before this one of the signal lie in the rectangle of inner ones. */
TD_SHARED uint32_t td_inner_before(const td_tiling *t, uint32_t slot) {
    uint32_t row = slot / t->x.extent, x = slot % t->x.extent, y = row % t->y.extent;
    uint32_t rows = TD_MIN(y - TD_MIN(y, t->y.first_inner), t->y.inner);
    uint32_t columns = TD_MIN(x - TD_MIN(x, t->x.first_inner), t->x.inner);
    return (row / t->y.extent * t->y.inner + rows) * t->x.inner +
           (y - t->y.first_inner < t->y.inner ? columns : 0);
}

/* How many of a tile's slots before `slot` are own. Its neighbours hold its first and last `halo`.
 */
TD_SHARED uint32_t td_own_before(const td_tiling *t, uint32_t tile, uint32_t slot) {
    uint32_t first = tile ? t->halo : 0, end = tile + 1 < t->tiles ? TD_MIN(slot, t->step) : slot;
    return end > first ? td_inner_before(t, tile * t->step + end) -
                             td_inner_before(t, tile * t->step + first)
                       : 0;
}

/* A request is the public seed and two packed arrays: the low bits of every value, and the ring's
 * bits of those in slots that are not own. */
typedef struct {
    size_t count, full_count, own_count;
    size_t low, high, words; /* offsets and size in 64-bit words */
} td_request;

TD_SHARED td_request td_piece_request(const td_piece *piece) {
    td_request r;
    r.count = (size_t)piece->slots * piece->groups * piece->t.planes;
    r.own_count = (size_t)piece->own_before[piece->tiles] * piece->groups * piece->t.planes;
    r.full_count = r.count - r.own_count;
    r.low = sizeof(td_seed) / 8;
    r.high = r.low + td_packed_bytes(r.count, piece->t.low_bits) / 8;
    r.words = r.high + td_packed_bytes(r.full_count, piece->t.ring_bits) / 8;
    return r;
}

/* In both arrays of a request an input's values lie [slot][plane]. The masks that it draws lie
 * [plane][own slot]. */
typedef struct {
    uint32_t tile, group, polynomial; /* tile and group count through the whole layer */
    uint32_t slots, own_slots, planes;
    size_t first, first_full, first_own; /* values of the piece before its own, of each kind */
} td_input;

/* Only the layer's last tile can be short. */
TD_SHARED td_input td_piece_input(const td_piece *piece, uint32_t index) {
    const td_tiling *t = &piece->t;
    uint32_t tile = index / piece->tile_inputs, rest = index % piece->tile_inputs;
    td_input in;
    in.tile = piece->first_tile + tile;
    in.group = piece->first_group + rest / t->group_inputs;
    in.polynomial = rest % t->group_inputs;
    in.slots = td_tile_slots(t, in.tile);
    in.own_slots = piece->own_before[tile + 1] - piece->own_before[tile];
    in.planes = td_input_planes(t, in.polynomial);
    size_t planes = (size_t)piece->groups * t->planes;
    size_t before = (size_t)(rest / t->group_inputs) * t->planes + (in.polynomial << t->log_g);
    in.first = ((size_t)tile << (t->log_n - t->log_g)) * planes + before * in.slots;
    in.first_own = piece->own_before[tile] * planes + before * in.own_slots;
    in.first_full = in.first - in.first_own;
    return in;
}

/* A slot's place among its tile's own slots, or among the others. */
typedef struct {
    bool own;
    uint32_t rank;
} td_slot_place;

TD_SHARED td_slot_place td_input_slot(const td_tiling *t, const td_input *in, uint32_t slot) {
    td_slot_place place = {in->own_slots > 0, slot};
    if (in->own_slots && in->own_slots < in->slots) {
        uint32_t before = td_own_before(t, in->tile, slot);
        place.own = td_own_before(t, in->tile, slot + 1) > before;
        place.rank = place.own ? before : slot - before;
    }
    return place;
}

/* A value as the model owner receives it: its top bits are zero in an own slot. */
TD_SHARED td_u128 td_request_value(const td_tiling *t, const td_request *layout,
                                   const uint64_t *request, const td_input *in, uint32_t slot,
                                   td_slot_place place, uint32_t plane) {
    size_t at = in->first + (size_t)slot * in->planes + plane;
    td_u128 low = td_packed_get(request + layout->low, at, t->low_bits);
    if (place.own)
        return low;
    at = in->first_full + (size_t)place.rank * in->planes + plane;
    return (td_u128)td_packed_get(request + layout->high, at, t->ring_bits) << t->low_bits | low;
}

/* A mask that a request gave, as it is kept until the value is known: the top bit marks it. */
#define TD_DRAWN_MASK (UINT64_C(1) << 63)

TD_SHARED uint64_t td_drawn_mask(const td_tiling *t, uint64_t sign, uint64_t top) {
    return ((0 - sign * top) & td_low_mask(t->ring_bits)) | TD_DRAWN_MASK;
}

/* Moves the masks that one input drew, which start at `drawn`, to their places in the input tensor.
 * `scratch` has room for a word a slot. */
void td_input_keep_masks(const td_piece *piece, const td_input *in, const uint64_t *drawn,
                         size_t *scratch, uint64_t *masks);

/* The exponent that holds a slot's plane. At slot 0 it wraps around, which negates the value. */
TD_SHARED uint32_t td_input_exponent(const td_tiling *t, uint32_t slot, uint32_t plane) {
    return ((slot << t->log_g) - plane) & ((1u << t->log_n) - 1);
}

/* 1 or -1, mod 2^64. */
TD_SHARED uint64_t td_input_sign(uint32_t slot, uint32_t plane) {
    return slot == 0 && plane > 0 ? ~UINT64_C(0) : 1;
}

/* A slot's part and a plane's part of an index into the input tensor. */
typedef struct {
    size_t base;
    int32_t y, x;
} td_source;

/* `base` counts from the piece's first sample. */
TD_SHARED td_source td_slot_source(const td_piece *piece, uint32_t tile, uint32_t slot) {
    const td_tiling *t = &piece->t;
    uint32_t u = tile * t->step + slot, row = u / t->x.extent, strip = row / t->y.extent;
    td_source s;
    s.base = (strip / t->strips - piece->first_sample) * td_conv_in_count(&t->conv);
    s.y = (int32_t)(row % t->y.extent * t->conv.y.stride);
    s.x = (int32_t)((strip % t->strips * t->x.out + u % t->x.extent) * t->conv.x.stride);
    return s;
}

TD_SHARED td_source td_plane_source(const td_tiling *t, const td_input *in, uint32_t plane) {
    const td_conv *conv = &t->conv;
    uint32_t index = (in->polynomial << t->log_g) + plane, phases = t->y.phases * t->x.phases;
    uint32_t channel = in->group * (t->planes / phases) + index / phases, phase = index % phases;
    td_source s;
    s.base = (size_t)channel * conv->y.in * conv->x.in;
    s.y = (int32_t)(phase / t->x.phases * conv->y.dilation - conv->y.pad);
    s.x = (int32_t)(phase % t->x.phases * conv->x.dilation - conv->x.pad);
    return s;
}

/* False for padding. */
TD_SHARED bool td_source_index(const td_conv *conv, td_source slot, td_source plane,
                               size_t *index) {
    uint32_t y = (uint32_t)(slot.y + plane.y), x = (uint32_t)(slot.x + plane.x);
    *index = slot.base + plane.base + (size_t)y * conv->x.in + x;
    return y < conv->y.in && x < conv->x.in;
}

/* ---- Weights ---- */

/* A weight polynomial's degree is below 2^this. */
TD_SHARED uint32_t td_weight_log_degree(const td_tiling *t) {
    return t->log_g + td_ceil_log2((uint64_t)t->halo + 1);
}

TD_SHARED uint32_t td_weight_terms(const td_tiling *t, uint32_t polynomial) {
    return td_input_planes(t, polynomial) * t->y.taps * t->x.taps;
}

/* Which of an output's weights a term is, and its exponent; -1 where a phase has fewer taps. */
TD_SHARED int32_t td_weight_term(const td_tiling *t, uint32_t polynomial, uint32_t term,
                                 uint32_t *exponent) {
    uint32_t taps = t->y.taps * t->x.taps, phases = t->y.phases * t->x.phases;
    uint32_t plane = term / taps, ty = term % taps / t->x.taps, tx = term % taps % t->x.taps;
    uint32_t index = (polynomial << t->log_g) + plane, phase = index % phases;
    uint32_t ky = ty * t->y.phases + phase / t->x.phases;
    uint32_t kx = tx * t->x.phases + phase % t->x.phases;
    uint32_t ahead = ty * t->y.spacing * t->x.extent + tx * t->x.spacing;
    *exponent = ((t->halo - ahead) << t->log_g) + plane;
    if (ky >= t->conv.y.kernel || kx >= t->conv.x.kernel)
        return -1;
    if (t->fold > 1)
        return (int32_t)((t->fold - 1 - kx) * t->planes + index);
    return (int32_t)((index / phases * t->conv.y.kernel + ky) * t->conv.x.kernel + kx);
}

/* ---- Results. They are numbered [tile][result] within a piece. ---- */

/* How many of a channel's outputs lie before this slot of the signal. */
TD_SHARED uint32_t td_outputs_before(const td_tiling *t, uint64_t slot) {
    uint32_t u = (uint32_t)TD_MIN(slot, t->signal);
    uint32_t row = u / t->x.extent, x = u % t->x.extent, y = row % t->y.extent;
    return (row / t->y.extent * t->y.out + TD_MIN(y, t->y.out)) * t->x.out +
           (y < t->y.out ? TD_MIN(x, t->x.out) : 0);
}

typedef struct {
    uint32_t tile; /* within the piece */
    uint32_t first_leaf, leaves;
    uint32_t first_output, outputs; /* of each leaf; counted from the piece's first */
} td_result;

TD_SHARED td_result td_piece_result(const td_piece *piece, uint32_t index) {
    const td_tiling *t = &piece->t;
    td_result r;
    r.tile = index / piece->tile_results;
    r.first_leaf = index % piece->tile_results << t->log_pack;
    r.leaves = TD_MIN(piece->tile_leaves - r.first_leaf, 1u << t->log_pack);
    uint64_t start = (uint64_t)(piece->first_tile + r.tile) * t->step;
    uint32_t before = td_outputs_before(t, start);
    r.first_output = (uint32_t)(before - piece->first_output);
    r.outputs = td_outputs_before(t, start + t->step) - before;
    return r;
}

/* A result's output `output` of leaf `leaf` is at the sum of these two exponents. */
TD_SHARED uint32_t td_output_exponent(const td_piece *piece, const td_result *r, uint32_t output) {
    const td_tiling *t = &piece->t;
    uint32_t j = (uint32_t)piece->first_output + r->first_output + output, row = j / t->x.out;
    uint32_t u = (row / t->y.out * t->y.extent + row % t->y.out) * t->x.extent + j % t->x.out;
    return (u - (piece->first_tile + r->tile) * t->step + t->halo) << t->log_g;
}

TD_SHARED uint32_t td_leaf_exponent(const td_tiling *t, uint32_t leaf) {
    return td_bit_reverse(leaf, t->log_pack) << (t->log_g - t->log_pack);
}

/* Its place among the piece's outputs. */
TD_SHARED size_t td_output_index(const td_piece *piece, const td_result *r, uint32_t leaf,
                                 uint32_t output) {
    return (size_t)(r->first_leaf + leaf) * piece->outputs + r->first_output + output;
}

/* Back ends go through the leaves in waves. They number them [tile][leaf], with each tile padded to
 * a multiple of `unit`, itself a multiple of the leaves in a result. */
TD_SHARED uint32_t td_padded_leaves(const td_piece *piece, uint32_t unit) {
    return (piece->tile_leaves + unit - 1) / unit * unit;
}

TD_SHARED size_t td_piece_output_count(const td_piece *piece) {
    return (size_t)piece->tile_leaves * piece->outputs;
}

/* A reply is two packed arrays: the ring's bits of every `a`, and the bits below those. */
typedef struct {
    size_t count;
    size_t low, words; /* offset and size in 64-bit words; the first array is at 0 */
} td_reply;

TD_SHARED td_reply td_piece_reply(const td_piece *piece) {
    td_reply r;
    r.count = (size_t)piece->tiles * piece->tile_results << piece->t.log_n;
    r.low = td_packed_bytes(r.count, piece->t.ring_bits) / 8;
    r.words = r.low + td_packed_bytes(r.count, piece->t.reply_bits) / 8;
    return r;
}

/* The limbs that hold the integer product of a reply's `a` and the secret, with its sign. */
uint32_t td_decrypt_limbs(const td_tiling *t);

#endif
