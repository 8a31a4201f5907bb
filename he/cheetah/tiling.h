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
 * result, where leaf j's outputs move up by bit_reverse(j) g / 2^log_pack. Only the coefficients
 * of `b` that matter are sent, in either direction.
 *
 * A few samples of a dense layer would leave most slots empty, with a product and a key switch for
 * every single output. Such a layer is folded: `fold` rows of its matrix become the taps of one
 * kernel, which slides over the padded input. Tensors and weights lie as they did.
 *
 * A piece is the unit of one back-end call and one message: some tiles of some groups. */
#ifndef TD_HE_CHEETAH_TILING_H
#define TD_HE_CHEETAH_TILING_H

#include "base/bits.h"
#include "base/chacha.h"
#include "he/ring/params.h"
#include "models/graph/conv.h"

/* Tap k of an axis belongs to phase k % phases, and lies k / phases * spacing slots ahead. */
typedef struct {
    uint32_t phases, taps, spacing; /* taps: the most in one phase */
    uint32_t out, extent;           /* of one strip: outputs, and slots with the halo */
} td_tiled_axis;

typedef struct {
    td_conv layer, conv; /* as given, and folded */
    uint32_t fold, batch, log_n, ring_bits, data_limbs;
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

typedef struct {
    td_tiling t;
    uint32_t first_tile, tiles, first_group, groups;
    uint32_t tile_inputs, tile_leaves, tile_results; /* polynomials for one tile */
    uint32_t first_sample, samples;                  /* those that the tiles touch */
    uint64_t first_output; /* a channel's outputs are numbered through the whole signal */
    uint32_t outputs;      /* of one channel */
} td_piece;

/* Picks the cheapest tiling. It depends on public facts only, never on the device. */
TD_RESULT td_tiling_plan(const td_he_constants *c, const td_conv *conv, uint32_t batch,
                         td_tiling *tiling);

/* The same for a slow link, where a dense layer folds less: folding buys work with bytes. */
TD_RESULT td_tiling_plan_far(const td_he_constants *c, const td_conv *conv, uint32_t batch,
                             td_tiling *tiling);

/* One given tiling; false if it does not fit. Needs log_pack <= log_g. */
bool td_tiling_make(const td_he_constants *c, const td_conv *conv, uint32_t batch, uint32_t fold,
                    uint32_t strips, uint32_t log_g, uint32_t log_pack, td_tiling *tiling);

td_piece td_tiling_piece(const td_tiling *tiling, uint32_t index);

/* What a piece asks of a back end. `layers` counts the NTT layers of all its weight products. */
typedef struct {
    double inputs, products, layers, switches, results, bytes;
} td_piece_work;
td_piece_work td_piece_count(const td_piece *piece);

/* Rough microseconds of one core for the model owner's part of that, and for the data owner's. */
double td_work_to_apply(const td_piece_work *work);
double td_work_to_encrypt(const td_piece_work *work);

/* Moves values [begin, end) of a piece's outputs, which lie [leaf of a tile][outputs] and start at
 * `values`, to their places in the output tensor. */
void td_piece_scatter(const td_piece *piece, const uint64_t *values, size_t begin, size_t end,
                      uint64_t *tensor);

/* ---- Inputs. They are numbered [tile][group][polynomial] within a piece. ---- */

TD_SHARED uint32_t td_tile_slots(const td_tiling *t, uint32_t tile) {
    uint64_t left = t->signal - (uint64_t)tile * t->step;
    return (uint32_t)TD_MIN(left, UINT64_C(1) << (t->log_n - t->log_g));
}

TD_SHARED uint32_t td_input_planes(const td_tiling *t, uint32_t polynomial) {
    return TD_MIN(t->planes - (polynomial << t->log_g), 1u << t->log_g);
}

/* Words of 64 bits for one limb of an input. Its values lie [slot][plane]. */
TD_SHARED size_t td_input_limb_words(uint32_t slots, uint32_t planes) {
    return td_packed_bytes((size_t)slots * planes, TD_PRIME_BITS) / 8;
}

TD_SHARED size_t td_group_words(const td_tiling *t, uint32_t slots) {
    uint32_t last = t->group_inputs - 1;
    return t->data_limbs * (last * td_input_limb_words(slots, 1u << t->log_g) +
                            td_input_limb_words(slots, td_input_planes(t, last)));
}

typedef struct {
    uint32_t tile, group, polynomial; /* tile and group count through the whole layer */
    uint32_t slots, planes;
    size_t word, limb_words; /* where it starts in the request, and the size of a limb */
} td_input;

/* A request is the public seed and then the inputs. Only the layer's last tile can be short. */
TD_SHARED td_input td_piece_input(const td_piece *piece, uint32_t index) {
    const td_tiling *t = &piece->t;
    uint32_t tile = index / piece->tile_inputs, rest = index % piece->tile_inputs;
    td_input in;
    in.tile = piece->first_tile + tile;
    in.group = piece->first_group + rest / t->group_inputs;
    in.polynomial = rest % t->group_inputs;
    in.slots = td_tile_slots(t, in.tile);
    in.planes = td_input_planes(t, in.polynomial);
    in.limb_words = td_input_limb_words(in.slots, in.planes);
    in.word = sizeof(td_seed) / 8 +
              (size_t)tile * piece->groups * td_group_words(t, 1u << (t->log_n - t->log_g)) +
              rest / t->group_inputs * td_group_words(t, in.slots) +
              (size_t)in.polynomial * t->data_limbs * td_input_limb_words(in.slots, 1u << t->log_g);
    return in;
}

TD_SHARED size_t td_piece_request_bytes(const td_piece *piece) {
    td_input last = td_piece_input(piece, piece->tiles * piece->tile_inputs - 1);
    return 8 * (last.word + piece->t.data_limbs * last.limb_words);
}

/* The exponent that holds a slot's plane. At slot 0 it wraps around, which negates the value. */
TD_SHARED uint32_t td_input_exponent(const td_tiling *t, uint32_t slot, uint32_t plane) {
    return ((slot << t->log_g) - plane) & ((1u << t->log_n) - 1);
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

TD_SHARED uint64_t td_source_value(const td_conv *conv, const uint64_t *tensor, td_source slot,
                                   td_source plane) {
    uint32_t y = (uint32_t)(slot.y + plane.y), x = (uint32_t)(slot.x + plane.x);
    if (y >= conv->y.in || x >= conv->x.in)
        return 0;
    return tensor[slot.base + plane.base + (size_t)y * conv->x.in + x];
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

/* A reply is four packed arrays: the high and low bits of every `a`, and of every output's `b`. */
typedef struct {
    size_t a_count, b_count;
    size_t a_low, b_high, b_low, words; /* offsets and size in 64-bit words; a_high is at 0 */
} td_reply;

TD_SHARED td_reply td_piece_reply(const td_piece *piece) {
    td_reply r;
    r.a_count = (size_t)piece->tiles * piece->tile_results << piece->t.log_n;
    r.b_count = (size_t)piece->tile_leaves * piece->outputs;
    r.a_low = td_packed_bytes(r.a_count, piece->t.ring_bits) / 8;
    r.b_high = r.a_low + td_packed_bytes(r.a_count, TD_HE_A_EXTRA_BITS) / 8;
    r.b_low = r.b_high + td_packed_bytes(r.b_count, piece->t.ring_bits) / 8;
    r.words = r.b_low + td_packed_bytes(r.b_count, TD_HE_B_EXTRA_BITS) / 8;
    return r;
}

#endif
