/* All that is public of a model that generates text: its sizes, and the formats of its integers.
 * models/decoder/stages.c has the arithmetic that they steer.
 *
 * A token is a row. It goes through one stage more than the model has blocks. The first embeds it,
 * and each later one has a block's attention and feed-forward half. A stage ends with the next
 * block's queries, keys and values, or the last with the logits. So rows meet only between stages.
 */
#ifndef TD_MODELS_DECODER_DECODER_H
#define TD_MODELS_DECODER_DECODER_H

#include "models/graph/graph.h"

enum { TD_MAX_CONTEXT = 4096, TD_MAX_DECODER_BLOCKS = 256, TD_MAX_HEAD_SIZE = 256 };

/* The cache has a slot for each token, and some for the padding that hides a prompt's length. */
enum { TD_SPARE_SLOTS = 64 };

/* Bits after the point. Scores count octaves, and their exponentials span 2^TD_SPAN_BITS of those.
 */
enum {
    TD_NORMED_BITS = 12,
    TD_ROTATION_BITS = 13,
    TD_SCORE_BITS = 6,
    TD_SPAN_BITS = 5,
    TD_POWER_BITS = 18,
    TD_GATE_BITS = 12,
    TD_LOGIT_BITS = 10,
};

/* A variance is that of a copy with steps this many bits larger, in which a row's mean square must
 * be at least 2^TD_LEAST_SQUARE_BITS. */
enum { TD_COARSER_BITS = 5, TD_LEAST_SQUARE_BITS = 7 };

/* The result of a layer has ten more bits for its noise, and must fit a word with them. */
enum { TD_WIDEST_NOISY_RING = 54 };

/* Integers within +-2^bits are divided by 2^shift and rounded. The results are in [-2^magnitude,
 * 2^magnitude): by themselves if bits <= shift + magnitude, and otherwise a guard sees to it. */
typedef struct {
    uint32_t bits, shift, magnitude;
} td_cut;

TD_SHARED uint32_t td_cut_ring(td_cut cut) {
    return TD_MAX(cut.bits, cut.shift + cut.magnitude) + 2;
}

TD_SHARED bool td_cut_guards(td_cut cut) {
    return cut.bits > cut.shift + cut.magnitude;
}

typedef struct {
    uint32_t norm_bits; /* as a td_node's */
    td_cut cut;         /* of its results */
} td_dense_format;

/* A layer that is added to the residual before the cut. A norm follows. */
typedef struct {
    td_dense_format layer;
    uint32_t lift;    /* the residual is first multiplied by 2^this */
    uint32_t epsilon; /* what the norm adds to the sum of squares */
} td_sum_format;

/* Only 32-bit words, which go on the wire in this order. The first stage has the last two alone. */
typedef struct {
    td_cut scores;
    td_sum_format attended;
    td_dense_format expand;
    td_cut gated;
    td_sum_format fed;
    td_dense_format project;
} td_stage_format;

/* Likewise. */
typedef struct {
    uint32_t blocks, width, heads, key_heads, head_size, inner, vocabulary, context;
    uint32_t rotates; /* else positions are embedded */
    uint32_t gates;   /* the activation multiplies a second half of the layer before it */
    uint32_t reveals_scores;
    uint32_t curve_bits, curve_shift; /* of the activation's index, and those that it drops */
} td_decoder_sizes;

typedef struct td_decoder {
    td_decoder_sizes is;
    td_stage_format *stages;
    uint32_t *curve;  /* the activation is ReLU less an entry; index 0 is the farthest from zero */
    uint32_t *powers; /* of two, up to just under 2^TD_POWER_BITS */
    double *turns;    /* for each pair of a head's values, the cosine and sine of one position */
} td_decoder;

#define TD_POWER_INDEX_BITS (TD_SCORE_BITS + TD_SPAN_BITS)

/* Allocates the arrays, once `is` has passed the check. */
TD_RESULT td_decoder_new(const td_decoder_sizes *is, td_decoder **decoder);
void td_decoder_free(td_decoder *decoder);
TD_DEFINE_DROP(td_decoder)

/* After this passes, every stage's circuits exist and its rings fit a word. */
TD_RESULT td_decoder_check(const td_decoder *decoder);

TD_SHARED uint32_t td_decoder_slots(const td_decoder *d) {
    return (uint32_t)td_round_up(d->is.context, TD_SPARE_SLOTS) + TD_SPARE_SLOTS;
}

TD_SHARED size_t td_query_width(const td_decoder *d) {
    return (size_t)d->is.heads * d->is.head_size;
}

TD_SHARED size_t td_key_width(const td_decoder *d) {
    return (size_t)d->is.key_heads * d->is.head_size;
}

uint64_t td_decoder_weight_count(const td_decoder *decoder);

/* ---- What a stage multiplies, in its order. All of it is prepared under encryption. ---- */

typedef enum {
    TD_PRODUCT_SCORES,
    TD_PRODUCT_MIX,       /* exponentials times values */
    TD_PRODUCT_MIX_SCALE, /* that over their sum */
    TD_PRODUCT_ATTENDED,
    TD_PRODUCT_ATTENDED_SQUARES,
    TD_PRODUCT_ATTENDED_SCALE,
    TD_PRODUCT_EXPAND,
    TD_PRODUCT_FED, /* in the first stage, the embedding */
    TD_PRODUCT_FED_SQUARES,
    TD_PRODUCT_FED_SCALE,
    TD_PRODUCT_PROJECT,
    TD_PRODUCTS
} td_product_name;

typedef enum {
    TD_BY_ABSENT,
    TD_BY_WEIGHTS, /* `columns` outputs of `inner` inputs */
    TD_BY_SECRETS,
    TD_BY_SQUARE,
    TD_BY_KEYS,  /* its columns are the slots so far */
    TD_BY_VALUES /* its inner axis is */
} td_product_form;

typedef struct {
    td_product_form form;
    td_matmul shape; /* for one row; an axis of slots is 0 */
    uint32_t ring_bits, norm_bits;
} td_product;

td_product td_decoder_product(const td_decoder *decoder, uint32_t stage, td_product_name name);

TD_SHARED bool td_product_reads_cache(td_product p) {
    return p.form == TD_BY_KEYS || p.form == TD_BY_VALUES;
}

/* Its shape for a row that attends to this many slots. */
TD_SHARED td_matmul td_product_at(td_product p, uint32_t slots) {
    p.shape.columns = p.form == TD_BY_KEYS ? slots : p.shape.columns;
    p.shape.inner = p.form == TD_BY_VALUES ? slots : p.shape.inner;
    return p.shape;
}

/* The logits' layer has zeros up to a multiple of this many outputs, so that it can be folded
 * (he/cheetah/tiling.h). */
enum { TD_LOGITS_MULTIPLE = 128 };

/* ---- Widths that follow from the formats ---- */

/* A norm's sum of squares is under 2^this, or its row is out of range. */
uint32_t td_squares_bits(const td_decoder *decoder, const td_sum_format *sum);
/* The factor that a norm finds has this many bits after the point, in its coarser copy's steps. */
uint32_t td_norm_factor_bits(const td_decoder *decoder, const td_sum_format *sum);
td_cut td_norm_cut(const td_decoder *decoder, const td_sum_format *sum);
/* The Euclidean length of a norm's integers is at most this. */
double td_normed_length(const td_decoder *decoder);

/* An inverse is the product of two factors, of which the coarse one has at least this many bits. */
enum { TD_COARSE_FACTOR_BITS = 6, TD_FINE_FACTOR_BITS = 12 };

/* These take the stage that attends. */
td_cut td_mix_cut(const td_decoder *decoder, uint32_t stage);
td_cut td_mix_scale_cut(const td_decoder *decoder, uint32_t stage);

/* A token's id fits this many bits. */
TD_SHARED uint32_t td_token_bits(const td_decoder *d) {
    return td_ceil_log2(d->is.vocabulary);
}

#endif
