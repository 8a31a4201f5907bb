#include "models/decoder/decoder.h"

#include <math.h>

enum {
    MOST_WIDTH = 1 << 14,
    MOST_INNER = 1 << 16,
    MOST_HEADS = 128,
    MOST_VOCABULARY = 1 << 18,
    MOST_SQUARES_BITS = 52,
    MOST_INPUT_MAGNITUDE = 30, /* the plain reference multiplies 32-bit integers */
};

static td_status check_sizes(const td_decoder_sizes *is) {
    const struct {
        const char *name;
        uint32_t value, least, most;
    } sizes[] = {{"number of blocks", is->blocks, 1, TD_MAX_DECODER_BLOCKS},
                 {"width", is->width, 2, MOST_WIDTH},
                 {"number of heads", is->heads, 1, MOST_HEADS},
                 {"number of heads for keys", is->key_heads, 1, MOST_HEADS},
                 {"size of a head", is->head_size, 1, TD_MAX_HEAD_SIZE},
                 {"inner width", is->inner, 1, MOST_INNER},
                 {"vocabulary", is->vocabulary, 2, MOST_VOCABULARY},
                 {"context", is->context, 2, TD_MAX_CONTEXT},
                 {"choice of options", is->rotates | is->gates | is->reveals_scores, 0, 1},
                 {"activation's index", is->curve_bits, 2, TD_MAX_LOOKUP_BITS},
                 {"activation's step", is->curve_shift, 0, TD_GATE_BITS}};
    for (size_t i = 0; i < TD_COUNT(sizes); i++)
        TD_REQUIRE(sizes[i].value >= sizes[i].least && sizes[i].value <= sizes[i].most, TD_ELIMIT,
                   "its %s is %u, and must be from %u to %u", sizes[i].name, sizes[i].value,
                   sizes[i].least, sizes[i].most);
    TD_REQUIRE(is->heads % is->key_heads == 0, TD_EINVAL,
               "its %u heads cannot share %u for the keys", is->heads, is->key_heads);
    TD_REQUIRE(!is->rotates || is->head_size % 2 == 0, TD_EINVAL,
               "rotary positions need heads of an even size");
    return TD_OK;
}

td_status td_decoder_new(const td_decoder_sizes *is, td_decoder **decoder) {
    TD_TRY(check_sizes(is));
    TD_AUTO(td_decoder_drop) td_decoder *d = NULL;
    TD_ALLOC(d, 1);
    d->is = *is;
    TD_ALLOC(d->stages, is->blocks + 1);
    TD_ALLOC(d->curve, (size_t)1 << is->curve_bits);
    TD_ALLOC(d->powers, (size_t)1 << TD_POWER_INDEX_BITS);
    TD_ALLOC(d->turns, is->head_size);
    *decoder = TD_TAKE(d);
    return TD_OK;
}

void td_decoder_free(td_decoder *d) {
    if (!d)
        return;
    free(d->stages);
    free(d->curve);
    free(d->powers);
    free(d->turns);
    free(d);
}

/* ---- Widths ---- */

static uint32_t all_squares_bits(const td_decoder *d, const td_sum_format *sum) {
    return 2 * (sum->layer.cut.magnitude - TD_COARSER_BITS) + td_ceil_log2(d->is.width) + 1;
}

uint32_t td_squares_bits(const td_decoder *d, const td_sum_format *sum) {
    return TD_MIN(all_squares_bits(d, sum), (uint32_t)MOST_SQUARES_BITS);
}

uint32_t td_norm_factor_bits(const td_decoder *d, const td_sum_format *sum) {
    return (td_squares_bits(d, sum) - td_ceil_log2(d->is.width) + 2) / 2 + TD_COARSE_FACTOR_BITS +
           TD_FINE_FACTOR_BITS - 1;
}

/* Rounding the coarser copy shortens a row of the least spread by 4.5% at most. */
double td_normed_length(const td_decoder *d) {
    return sqrt(d->is.width) * (1.0625 * (1 << TD_NORMED_BITS) + 1);
}

td_cut td_norm_cut(const td_decoder *d, const td_sum_format *sum) {
    uint32_t magnitude = td_ceil_log2((uint64_t)td_normed_length(d) + 2);
    uint32_t shift = td_norm_factor_bits(d, sum) + TD_COARSER_BITS - TD_NORMED_BITS;
    return (td_cut){shift + magnitude, shift, magnitude};
}

td_cut td_mix_cut(const td_decoder *d, uint32_t stage) {
    uint32_t magnitude = d->stages[stage - 1].project.cut.magnitude + td_ceil_log2(d->is.context);
    return (td_cut){TD_POWER_BITS + magnitude, TD_POWER_BITS, magnitude};
}

td_cut td_mix_scale_cut(const td_decoder *d, uint32_t stage) {
    uint32_t magnitude = d->stages[stage - 1].project.cut.magnitude + 1;
    uint32_t shift = td_ceil_log2(d->is.context) + TD_COARSE_FACTOR_BITS + TD_FINE_FACTOR_BITS;
    return (td_cut){shift + magnitude, shift, magnitude};
}

/* ---- Products ---- */

static td_product weights(size_t inputs, size_t outputs, const td_dense_format *format) {
    return (td_product){TD_BY_WEIGHTS,
                        {1, 1, (uint32_t)outputs, (uint32_t)inputs},
                        td_cut_ring(format->cut),
                        format->norm_bits};
}

static td_product secrets(td_product_form form, td_matmul shape, uint32_t ring_bits) {
    return (td_product){form, shape, ring_bits, 0};
}

td_product td_decoder_product(const td_decoder *d, uint32_t stage, td_product_name name) {
    const td_decoder_sizes *is = &d->is;
    const td_stage_format *f = &d->stages[stage];
    const td_sum_format *sum = name < TD_PRODUCT_FED ? &f->attended : &f->fed;
    uint32_t sharing = is->heads / is->key_heads;
    if (!stage && name < TD_PRODUCT_FED)
        return (td_product){.form = TD_BY_ABSENT};
    switch (name) {
    case TD_PRODUCT_SCORES:
        return secrets(TD_BY_KEYS, (td_matmul){is->key_heads, sharing, 0, is->head_size},
                       td_cut_ring(f->scores));
    case TD_PRODUCT_MIX:
        return secrets(TD_BY_VALUES, (td_matmul){is->key_heads, sharing, is->head_size, 0},
                       td_cut_ring(td_mix_cut(d, stage)));
    case TD_PRODUCT_MIX_SCALE:
        return secrets(TD_BY_SECRETS, (td_matmul){is->heads, is->head_size, 1, 1},
                       td_cut_ring(td_mix_scale_cut(d, stage)));
    case TD_PRODUCT_ATTENDED: return weights(td_query_width(d), is->width, &sum->layer);
    case TD_PRODUCT_ATTENDED_SQUARES:
    case TD_PRODUCT_FED_SQUARES:
        return secrets(TD_BY_SQUARE, (td_matmul){1, 1, 1, is->width}, all_squares_bits(d, sum) + 2);
    case TD_PRODUCT_ATTENDED_SCALE:
    case TD_PRODUCT_FED_SCALE:
        return secrets(TD_BY_SECRETS, (td_matmul){1, is->width, 1, 1},
                       td_cut_ring(td_norm_cut(d, sum)));
    case TD_PRODUCT_EXPAND: return weights(is->width, is->inner << is->gates, &f->expand);
    case TD_PRODUCT_FED:
        return weights(stage ? is->inner : is->vocabulary + !is->rotates * is->context, is->width,
                       &sum->layer);
    case TD_PRODUCT_PROJECT:
        return weights(is->width,
                       stage < is->blocks ? td_query_width(d) + 2 * td_key_width(d)
                                          : td_round_up(is->vocabulary, TD_LOGITS_MULTIPLE),
                       &f->project);
    case TD_PRODUCTS: break;
    }
    abort();
}

uint64_t td_decoder_weight_count(const td_decoder *d) {
    uint64_t count = 0;
    for (uint32_t stage = 0; stage <= d->is.blocks; stage++)
        for (td_product_name name = 0; name < TD_PRODUCTS; name++) {
            td_product p = td_decoder_product(d, stage, name);
            count += p.form == TD_BY_WEIGHTS ? (uint64_t)p.shape.columns * p.shape.inner : 0;
        }
    return count;
}

/* ---- Checking ---- */

static bool is_cut(td_cut cut, uint32_t least_magnitude, uint32_t most_magnitude) {
    return cut.bits <= TD_WIDEST_NOISY_RING && cut.shift <= TD_WIDEST_NOISY_RING &&
           cut.magnitude >= least_magnitude && cut.magnitude <= most_magnitude &&
           td_cut_ring(cut) <= TD_WIDEST_NOISY_RING;
}

static bool is_dense(const td_dense_format *f, uint32_t least_magnitude) {
    return f->norm_bits <= TD_WEIGHT_NORM_BITS &&
           is_cut(f->cut, least_magnitude, MOST_INPUT_MAGNITUDE);
}

static bool is_sum(const td_decoder *d, const td_sum_format *sum) {
    return is_dense(&sum->layer, TD_COARSER_BITS + TD_LEAST_SQUARE_BITS + 2) &&
           sum->lift < TD_WIDEST_NOISY_RING && all_squares_bits(d, sum) <= 62 &&
           sum->epsilon < UINT64_C(1) << (all_squares_bits(d, sum) - 1) &&
           td_cut_ring(td_norm_cut(d, sum)) <= TD_WIDEST_NOISY_RING;
}

static bool is_stage(const td_decoder *d, uint32_t stage) {
    const td_stage_format *f = &d->stages[stage];
    if (!is_sum(d, &f->fed) || !is_dense(&f->project, 2) || td_cut_guards(f->project.cut))
        return false;
    return !stage ||
           (is_cut(f->scores, TD_POWER_INDEX_BITS, MOST_INPUT_MAGNITUDE) &&
            is_cut(td_mix_cut(d, stage), 1, 63) &&
            is_cut(td_mix_scale_cut(d, stage), 1, MOST_INPUT_MAGNITUDE) &&
            is_sum(d, &f->attended) && is_dense(&f->expand, d->is.curve_bits + d->is.curve_shift) &&
            !td_cut_guards(f->expand.cut) &&
            (!d->is.gates || is_cut(f->gated, 1, MOST_INPUT_MAGNITUDE)));
}

td_status td_decoder_check(const td_decoder *d) {
    for (uint32_t stage = 0; stage <= d->is.blocks; stage++)
        TD_REQUIRE(is_stage(d, stage), TD_ERANGE, "the numbers of stage %u do not fit 64 bits",
                   stage);
    uint32_t too_large = 0;
    for (size_t i = 0; i < (size_t)1 << d->is.curve_bits; i++)
        too_large |= d->curve[i] >> TD_GATE_BITS;
    for (size_t i = 0; i < (size_t)1 << TD_POWER_INDEX_BITS; i++)
        too_large |= d->powers[i] >> TD_POWER_BITS;
    TD_REQUIRE(!too_large, TD_EINVAL, "an entry of its tables is too large");
    for (const double *turn = d->turns; d->is.rotates && turn < d->turns + d->is.head_size;
         turn += 2)
        TD_REQUIRE(fabs(turn[0] * turn[0] + turn[1] * turn[1] - 1) < 1e-12, TD_EINVAL,
                   "one of its rotations is none");
    return TD_OK;
}
