/* A scale here is the number of steps in 1. Bounds are in steps, unless they are called real. */
#include "models/decoder/lower.h"

#include <math.h>
#include <string.h>

enum {
    SAMPLE_TOKENS = 24,
    NORM_BITS = 21,           /* a layer's longest row of weights is about 2^this long */
    EMBEDDING_NORM_BITS = 25, /* its rows span the vocabulary */
    WIDEST_BITS = TD_WIDEST_NOISY_RING - 2,
    SPREAD_BITS = 11, /* the sample's least deviation has between 2^this steps and twice that */
    HEADROOM_BITS = 3,
    LEAST_HEAD_BITS = 17,
    MOST_HEAD_BITS = 21,
    MOST_SCORE_BITS = TD_SCORE_BITS + 15,
    GATED_BITS = 11, /* of a typical gated value */
    MOST_GATED_BITS = 30,
};

typedef struct {
    const td_decoder_source *source;
    td_decoder *decoder;
    td_stage_layers *layers;
    td_workers *workers;
    td_plain *plain;
    td_machine *machine;
    td_row_state state;
    td_measured_layer measured;
    double residual_scale, residual_bound; /* the second is real */
    /* Of the next layer's inputs, if those are no norm's. */
    double input_scale, *input_bounds;
    double *bounds; /* of the last layer's outputs */
} lowering;

static void lowering_clear(lowering *l) {
    td_plain_free(l->plain);
    td_workers_free(l->workers);
    td_measured_layer_clear(&l->measured);
    td_secret_free(l->input_bounds);
    td_secret_free(l->bounds);
}

/* The least k with x < 2^k, and the largest power of two that is at most x. */
static int bits_above(double x) {
    return ilogb(fmax(x, 0x1p-60)) + 1;
}

static double power_below(double x) {
    return ldexp(1, bits_above(fmin(x, 0x1p60)) - 1);
}

static uint32_t log2_of(double power) {
    return (uint32_t)TD_MAX(ilogb(power), 0);
}

static double largest(const double *values, size_t count) {
    double most = 0;
    for (size_t i = 0; i < count; i++)
        most = fmax(most, values[i]);
    return most;
}

static td_stage_format *format_of(const lowering *l) {
    return &l->decoder->stages[l->machine->stage];
}

/* ---- Layers ---- */

static td_status measure(lowering *l, td_layer_recipe recipe) {
    td_measured_layer_clear(&l->measured);
    return td_layer_measure(&l->measured, &recipe, l->workers);
}

/* Real sizes of some outputs of the measured layer: their longest row, a typical one, and the most
 * that they can be. */
typedef struct {
    double longest, typical, bound;
} part_sizes;

static double real_bound(const lowering *l, const td_output_sizes *s) {
    const td_layer_recipe *recipe = &l->measured.recipe;
    double weighed = recipe->norm ? s->length * ldexp(td_normed_length(l->decoder), -TD_NORMED_BITS)
                     : recipe->input_bounds ? s->reach / l->input_scale
                                            : s->largest * recipe->part_count;
    return weighed + fabs(s->bias);
}

static part_sizes sizes_of(const lowering *l, size_t first, size_t count) {
    part_sizes p = {0x1p-40, 0, 0x1p-40};
    for (const td_output_sizes *s = l->measured.sizes + first, *end = s + count; s < end; s++) {
        p.longest = fmax(p.longest, s->length);
        p.bound = fmax(p.bound, real_bound(l, s));
        p.typical += log2(fmax(s->length, 0x1p-20)) / (double)count;
    }
    p.typical = exp2(p.typical);
    return p;
}

/* Rounds the measured layer, and leaves the bounds of its outputs. Rounding moves a weight by a
 * half at most. */
static td_status round_layer(lowering *l, td_product_name name, const double *scales,
                             td_dense_format *format) {
    const td_measured_layer *layer = &l->measured;
    const td_layer_recipe *recipe = &layer->recipe;
    double input_scale = recipe->norm ? 1 << TD_NORMED_BITS : l->input_scale;
    double slack = sqrt(layer->inputs) / 2, longest = 1;
    double moved = recipe->norm ? slack * td_normed_length(l->decoder) : 1;
    for (size_t i = 0; recipe->input_bounds && i < layer->inputs; i++)
        moved += recipe->input_bounds[i] / 2;
    for (uint32_t o = 0, part = 0, end = recipe->parts->times.outputs; o < layer->outputs; o++) {
        if (o == end)
            end += recipe->parts[++part].times.outputs;
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): each part has a scale
        const double scale = scales[part];
        longest = fmax(longest, layer->sizes[o].length * scale + slack);
        l->bounds[o] =
            real_bound(l, &layer->sizes[o]) * scale * input_scale * (1 + 0x1p-20) + moved + 1;
    }
    format->norm_bits = (uint32_t)bits_above(longest);
    TD_REQUIRE(format->norm_bits <= TD_WEIGHT_NORM_BITS &&
                   largest(l->bounds, layer->outputs) < ldexp(1, WIDEST_BITS),
               TD_ERANGE, "its weights are too large for 64 bits");
    return td_layer_round(layer, scales, input_scale,
                          td_decoder_product(l->decoder, l->machine->stage, name).shape.columns,
                          l->workers, &l->layers[l->machine->stage][name]);
}

/* The cut that needs no guard. It leaves the bounds as they are after it. */
static td_cut cut_within(double *bounds, size_t count, uint32_t shift, uint32_t least_magnitude) {
    for (size_t i = 0; i < count; i++)
        bounds[i] = ldexp(bounds[i], -(int)shift) + 1;
    uint32_t magnitude = TD_MAX((uint32_t)bits_above(largest(bounds, count)), least_magnitude);
    return (td_cut){shift + magnitude, shift, magnitude};
}

/* ---- The residual ---- */

/* Its steps suit the sample's faintest row, unless the range would then be too narrow. */
static void choose_residual(lowering *l, td_sum_format *sum, double scale, td_words x) {
    const size_t width = l->decoder->is.width;
    const double epsilon = l->source->epsilon;
    double least = INFINITY, most = 0;
    for (const uint64_t *row = x.at; row < x.at + x.count; row += width) {
        double squares = 0;
        for (size_t i = 0; i < width; i++) {
            double value = (double)(int64_t)row[i] / scale;
            squares += value * value;
        }
        least = fmin(least, sqrt(squares / (double)width + epsilon));
        most = fmax(most, sqrt(squares));
    }
    uint32_t widest = (61 - td_ceil_log2(width)) / 2 + TD_COARSER_BITS;
    l->residual_scale = power_below(fmin(fmin(ldexp(2, SPREAD_BITS) / least, scale),
                                         ldexp(1, (int)widest - HEADROOM_BITS) / most));
    double coarse_scale = ldexp(l->residual_scale, -TD_COARSER_BITS);
    sum->epsilon = (uint32_t)llrint(epsilon * (double)width * coarse_scale * coarse_scale);

    td_cut *cut = &sum->layer.cut;
    double bound = l->residual_bound * l->residual_scale + 1;
    *cut = cut_within(&bound, 1, 0, SPREAD_BITS + HEADROOM_BITS + 1);
    cut->shift = log2_of(scale / l->residual_scale);
    cut->bits += cut->shift;
    cut->magnitude = TD_MIN(cut->magnitude, TD_MIN(widest, 30u));
    l->residual_bound = fmin(bound, ldexp(1, (int)cut->magnitude)) / l->residual_scale;
}

/* Makes a layer that adds to the residual, and runs the sample through it and the norm. `normed` is
 * the last norm's result, and becomes this one's. */
static td_status add_to_residual(lowering *l, td_product_name name, td_layer_recipe recipe,
                                 td_words *normed) {
    td_machine *m = l->machine;
    td_sum_format *sum = name == TD_PRODUCT_FED ? &format_of(l)->fed : &format_of(l)->attended;
    recipe.centres = l->source->centres;
    recipe.input_bounds = m->stage ? l->input_bounds : NULL;
    TD_TRY(measure(l, recipe));
    part_sizes p = sizes_of(l, 0, l->measured.outputs);
    double norm = ldexp(0.9, m->stage ? NORM_BITS : EMBEDDING_NORM_BITS);
    double scale = power_below(fmin(norm / p.longest * l->input_scale,
                                    ldexp(0.9, WIDEST_BITS) / (l->residual_bound + p.bound)));
    scale = fmax(scale, l->residual_scale);
    TD_TRY(round_layer(l, name, (double[]){scale / l->input_scale}, &sum->layer));
    sum->lift = m->stage ? log2_of(scale / l->residual_scale) : 0;
    l->residual_bound += largest(l->bounds, l->measured.outputs) / scale;

    td_words x =
        name == TD_PRODUCT_FED ? td_stage_feed(m, l->state, *normed) : td_stage_attend(m, l->state);
    TD_TRY(m->status);
    choose_residual(l, sum, scale, x);
    *normed = td_stage_norm(m, name, l->state, x);
    TD_TRY(m->status);
    TD_REQUIRE(td_plain_in_range(l->plain), TD_ERANGE,
               "its values lie too far apart for 64 bits, or are all zero");
    return TD_OK;
}

/* ---- Attention ---- */

/* The most that a head's score can be, by Cauchy and Schwarz. A rotation keeps lengths, but for its
 * rounding. */
static double score_bound(const lowering *l) {
    const td_decoder_sizes *is = &l->decoder->is;
    double most = 0;
    for (size_t head = 0; head < is->heads; head++) {
        const double *q = l->bounds + head * is->head_size;
        const double *k =
            l->bounds + (is->heads + head / (is->heads / is->key_heads)) * is->head_size;
        double qq = 0, kk = 0;
        for (size_t i = 0; i < is->head_size; i++) {
            qq += (q[i] + 1) * (q[i] + 1);
            kk += (k[i] + 1) * (k[i] + 1);
        }
        most = fmax(most, sqrt(qq * kk) * 1.001);
    }
    return most;
}

/* The three parts share a cut. They get as many bits as keep a score's error under its step. */
static td_status project(lowering *l, const td_stored_block *block) {
    const td_decoder *d = l->decoder;
    const size_t widths[] = {td_query_width(d), td_key_width(d), td_key_width(d)};
    TD_TRY(measure(l, (td_layer_recipe){{block->query, block->key, block->value},
                                        3,
                                        .norm = &block->attention_norm}));
    const part_sizes parts[] = {sizes_of(l, 0, widths[0]), sizes_of(l, widths[0], widths[1]),
                                sizes_of(l, widths[0] + widths[1], widths[2])};
    const double octaves[] = {M_LOG2E / sqrt(d->is.head_size), 1, 1};
    double spread =
        parts[0].bound * octaves[0] * parts[1].bound * sqrt(1.0 * d->is.head_size / d->is.width);
    int bits = TD_MIN(TD_MAX(bits_above(spread) + TD_SCORE_BITS, LEAST_HEAD_BITS), MOST_HEAD_BITS);
    double results[3], scales[3], raise = INFINITY;
    for (size_t i = 0; i < 3; i++) {
        results[i] = fmin(power_below(ldexp(0.99, bits) / (parts[i].bound * octaves[i])), 0x1p22);
        raise =
            fmin(raise, ldexp(0.9, NORM_BITS + 1) / (parts[i].longest * octaves[i] * results[i]));
    }
    raise = fmin(power_below(raise), ldexp(1, WIDEST_BITS - TD_NORMED_BITS - bits - 1));
    for (size_t i = 0; i < 3; i++)
        scales[i] = results[i] * raise * octaves[i];
    td_dense_format *format = &format_of(l)->project;
    TD_TRY(round_layer(l, TD_PRODUCT_PROJECT, scales, format));
    format->cut =
        cut_within(l->bounds, l->measured.outputs, log2_of(ldexp(raise, TD_NORMED_BITS)), 2);

    double score_steps = ldexp(results[0] * results[1], -TD_SCORE_BITS), bound = score_bound(l);
    TD_REQUIRE(score_steps >= 1, TD_ERANGE, "its queries and keys are too large for 64 bits");
    td_cut *scores = &format_of(l)[1].scores;
    *scores = cut_within(&bound, 1, log2_of(score_steps), TD_POWER_INDEX_BITS);
    scores->magnitude = TD_MIN(scores->magnitude, (uint32_t)MOST_SCORE_BITS);

    /* A mean of values is no larger than they are, but for the reciprocal's error. */
    const size_t size = d->is.head_size, sharing = d->is.heads / d->is.key_heads;
    const double *values = l->bounds + widths[0] + widths[1];
    for (size_t i = 0; i < widths[0]; i++)
        l->input_bounds[i] = values[i / size / sharing * size + i % size] * 1.004 + 2;
    l->input_scale = results[2];
    return TD_OK;
}

/* ---- The feed-forward half ---- */

static void choose_gated(lowering *l, double typical, double other_scale) {
    const size_t inner = l->decoder->is.inner;
    for (size_t i = 0; i < inner; i++)
        l->input_bounds[i] *= l->bounds[inner + i];
    double scale = ldexp(other_scale, TD_GATE_BITS);
    l->input_scale = power_below(fmin(ldexp(2, GATED_BITS) / typical, scale));
    td_cut *cut = &format_of(l)->gated;
    *cut = cut_within(l->input_bounds, inner, log2_of(scale / l->input_scale), 1);
    cut->magnitude = TD_MIN(cut->magnitude, (uint32_t)MOST_GATED_BITS);
    for (size_t i = 0; i < inner; i++)
        l->input_bounds[i] = fmin(l->input_bounds[i], ldexp(1, (int)cut->magnitude));
}

/* The other half shares the gates' cut, in which it has half the range. */
static td_status expand(lowering *l, const td_stored_block *block) {
    const td_decoder_sizes *is = &l->decoder->is;
    TD_TRY(measure(l, (td_layer_recipe){{block->gate, block->other_half},
                                        1 + is->gates,
                                        .norm = &block->feed_norm}));
    part_sizes gates = sizes_of(l, 0, is->inner), others = gates;
    uint32_t magnitude = (uint32_t)TD_MAX(bits_above(gates.bound * 1.01) + TD_GATE_BITS,
                                          (int)(is->curve_bits + is->curve_shift));
    double raise = ldexp(0.9, NORM_BITS - TD_GATE_BITS) / gates.longest, other_scale = 0;
    if (is->gates) {
        others = sizes_of(l, is->inner, is->inner);
        other_scale = fmin(power_below(ldexp(0.49, (int)magnitude) / others.bound), 0x1p24);
        raise = fmin(raise, ldexp(0.9, NORM_BITS + 1) / (others.longest * other_scale));
    }
    raise = power_below(fmin(raise, ldexp(1, WIDEST_BITS - TD_NORMED_BITS - (int)magnitude - 1)));
    td_dense_format *format = &format_of(l)->expand;
    TD_TRY(round_layer(l, TD_PRODUCT_EXPAND,
                       (double[]){ldexp(raise, TD_GATE_BITS), other_scale * raise}, format));
    for (size_t i = is->inner; i < l->measured.outputs; i++)
        l->bounds[i] *= 2;
    format->cut = cut_within(l->bounds, l->measured.outputs, log2_of(ldexp(raise, TD_NORMED_BITS)),
                             magnitude);
    for (size_t i = is->inner; i < l->measured.outputs; i++)
        l->bounds[i] = l->bounds[i] / 2 + 1;

    l->input_scale = 1 << TD_GATE_BITS;
    for (size_t i = 0; i < is->inner; i++)
        l->input_bounds[i] = fmax(l->bounds[i], l->input_scale);
    if (is->gates)
        choose_gated(l, gates.typical * others.typical / 2, other_scale);
    return TD_OK;
}

static td_status score_tokens(lowering *l) {
    const td_decoder_source *source = l->source;
    TD_TRY(measure(l, (td_layer_recipe){{source->logits}, 1, .norm = &source->last_norm}));
    part_sizes p = sizes_of(l, 0, l->measured.outputs);
    double scale = power_below(fmin(ldexp(0.9, NORM_BITS + 1) / p.longest,
                                    ldexp(0.4, WIDEST_BITS - TD_NORMED_BITS) / fmax(p.bound, 1)));
    td_dense_format *format = &format_of(l)->project;
    TD_REQUIRE(scale >= 1, TD_ERANGE, "its weights are too large for 64 bits");
    TD_TRY(round_layer(l, TD_PRODUCT_PROJECT, &scale, format));
    format->cut = cut_within(l->bounds, l->measured.outputs,
                             log2_of(ldexp(scale, TD_NORMED_BITS - TD_LOGIT_BITS)), 2);
    return TD_OK;
}

/* ---- The whole ---- */

static td_status lower_stage(lowering *l, uint32_t stage) {
    const td_decoder_source *source = l->source;
    td_words normed = {0};
    td_plain_enter(l->plain, stage);
    td_layer_recipe last = {
        {source->tokens, source->positions}, 2 - source->is.rotates, .side_by_side = true};
    if (stage) {
        const td_stored_block *block = &source->blocks[stage - 1];
        TD_TRY(add_to_residual(l, TD_PRODUCT_ATTENDED,
                               (td_layer_recipe){{block->attended}, .part_count = 1}, &normed));
        TD_TRY(expand(l, block));
        last = (td_layer_recipe){{block->contract}, .part_count = 1};
    }
    TD_TRY(add_to_residual(l, TD_PRODUCT_FED, last, &normed));
    if (stage == source->is.blocks)
        return score_tokens(l);
    TD_TRY(project(l, &source->blocks[stage]));
    td_stage_project(l->machine, l->state, normed);
    return l->machine->status;
}

/* The activation's table reaches to where its entries are zero. */
static void choose_curve(double (*activation)(double), td_decoder_sizes *is) {
    enum { STEP_BITS = 8 };
    uint32_t span_bits = 2;
    while (fabs(activation(-ldexp(1, (int)span_bits))) > ldexp(1, -TD_GATE_BITS))
        span_bits++;
    is->curve_bits = TD_MIN(span_bits + STEP_BITS, (uint32_t)TD_MAX_LOOKUP_BITS);
    is->curve_shift = TD_GATE_BITS + span_bits - is->curve_bits;
}

static void fill_tables(const td_decoder_source *source, td_decoder *d) {
    uint32_t last = (uint32_t)td_low_mask(d->is.curve_bits);
    for (uint32_t i = 1; i <= last; i++) {
        double distance = ldexp(last - i, (int)d->is.curve_shift - TD_GATE_BITS);
        d->curve[i] = (uint32_t)lrint(ldexp(-source->activation(-distance), TD_GATE_BITS));
    }
    last = (uint32_t)td_low_mask(TD_POWER_INDEX_BITS);
    for (uint32_t i = 1; i <= last; i++)
        d->powers[i] = (uint32_t)lrint((double)td_low_mask(TD_POWER_BITS) *
                                       exp2(-ldexp(last - i, -TD_SCORE_BITS)));
    for (size_t i = 0; d->is.rotates && i < d->is.head_size / 2; i++) {
        d->turns[2 * i] = cos(source->frequencies[i]);
        d->turns[2 * i + 1] = sin(source->frequencies[i]);
    }
}

/* Vocabularies start with their markers and bytes, and go on from common tokens to rare ones. */
static void begin_sample(lowering *l, uint32_t count) {
    uint32_t tokens[SAMPLE_TOKENS], vocabulary = l->decoder->is.vocabulary;
    for (uint32_t i = 0; i < count; i++)
        tokens[i] = (uint32_t)pow(0.9 * vocabulary, 0.5 + (i * 7 % count + 1) / (2.0 * count));
    l->machine = td_plain_begin(l->plain, tokens, count, &l->state);
}

td_status td_decoder_lower(const td_decoder_source *source, unsigned threads, td_decoder **decoder,
                           td_stage_layers **layers) {
    td_decoder_sizes is = source->is;
    choose_curve(source->activation, &is);
    TD_TRY(td_decoder_new(&is, decoder));
    TD_ALLOC(*layers, is.blocks + 1);
    fill_tables(source, *decoder);

    TD_AUTO(lowering_clear) lowering l = {source, *decoder, *layers, .input_scale = 1};
    size_t widest = TD_MAX(TD_MAX(3 * td_query_width(*decoder), 2 * (size_t)is.inner),
                           (size_t)TD_MAX(is.vocabulary, is.width));
    uint32_t count = TD_MIN((uint32_t)SAMPLE_TOKENS, is.context);
    TD_ALLOC_SECRET(l.bounds, widest);
    TD_ALLOC_SECRET(l.input_bounds, widest);
    TD_TRY(td_workers_new(threads, NULL, false, &l.workers));
    TD_TRY(td_plain_new(*decoder, *layers, count, l.workers, &l.plain));
    begin_sample(&l, count);
    TD_TRY_IN(lower_stage(&l, 0), "the embeddings or the first block");
    for (uint32_t stage = 1; stage <= is.blocks; stage++)
        TD_TRY_IN(lower_stage(&l, stage), "block %u or the layer after it", stage - 1);
    return td_decoder_check(*decoder);
}

void td_decoder_layers_free(const td_decoder *decoder, td_stage_layers *layers) {
    for (uint32_t stage = 0; layers && stage <= decoder->is.blocks; stage++)
        for (td_dense *layer = layers[stage]; layer < layers[stage] + TD_PRODUCTS; layer++) {
            td_secret_free(layer->weights);
            td_secret_free(layer->bias);
        }
    free(layers);
}
