/* Layers for the features of a raw table. An income beside a rate takes weights that lie further
 * apart than one layer's integers can. The protocol "he" scales each layer itself. */
#include "models/lower/draft.h"

#include <math.h>

#include "models/graph/values.h"

/* Weights of up to 2^this keep within the norm. */
static int largest_exponent(const td_format *format) {
    return TD_WEIGHT_NORM_BITS - (int)format->weight_bits;
}

bool td_draft_is_raw_feature(const td_builder *builder, td_tensor x) {
    enum { MAX_STEPS = 8 };
    for (int steps = 0; steps < MAX_STEPS && builder->format.protocol != TD_PROTOCOL_HE; steps++) {
        const td_node *node = &builder->drafts[x].node;
        if (node->op != TD_OP_MOVE && node->op != TD_OP_CONCAT && node->op != TD_OP_ADD)
            return node->op == TD_OP_INPUT;
        x = node->inputs[0];
    }
    return false;
}

/* It enlarges only by what the rest cannot, since a shift may yet bring the product into range. */
double td_draft_coarse_scale(const td_builder *builder, double scale) {
    int exponent, top = largest_exponent(&builder->format);
    frexp(isfinite(scale) ? scale : 1, &exponent);
    int rest = TD_MIN(TD_MAX(exponent, 0), top);
    return ldexp(1, TD_MIN(TD_MAX(exponent - rest, -(int)builder->format.weight_bits), top));
}

/* The low limbs come first. They keep any fraction, so only they are rounded. */
static td_status split(const td_builder *builder, td_tensor x, uint32_t count, int limb_bits,
                       td_weights *weights, double *limbs) {
    const td_format *format = &builder->format;
    double largest = fmax(td_format_limit(format), ldexp(1, largest_exponent(format)));
    double factor = builder->drafts[x].facts.factor;
    size_t features = builder->drafts[x].node.count, total = count * features;
    int bits = (int)format->weight_bits;
    for (size_t i = 0; i < total; i++) {
        double weight = factor * weights->scale * td_weight_at(weights, i / features, i % features);
        TD_REQUIRE(fabs(weight) <= largest || !isfinite(weight), TD_ERANGE,
                   "a weight is outside -%.15g to %.15g; set a wider \"ring\" in the model's "
                   "\"format\"",
                   largest, largest);
        double high = rint(ldexp(weight, bits - limb_bits));
        limbs[i] = weight - ldexp(high, limb_bits - bits);
        limbs[total + i] = ldexp(high, -bits);
    }
    *weights = (td_weights){limbs, features, 1, 1 / factor};
    return TD_OK;
}

td_status td_builder_linear_model(td_builder *builder, td_tensor x, td_weights weights,
                                  td_runs intercepts, uint32_t count, double *room, td_tensor *y) {
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SCALABLE, &x));
    uint32_t features = builder->drafts[x].node.count;
    uint32_t limbs = builder->format.protocol == TD_PROTOCOL_HE ? 1 : 2;
    int limb_bits = TD_WEIGHT_NORM_BITS - ((int)td_ceil_log2(features) + 1) / 2;
    if (limbs > 1)
        TD_TRY(split(builder, x, count, limb_bits, &weights, room));
    td_conv conv = {features, limbs * count, 1, td_axis_pointwise(1), td_axis_pointwise(1)};
    TD_TRY(td_builder_linear(builder, x, &conv, weights, y));
    for (uint32_t i = 0; intercepts.period && i < count; i++)
        builder->drafts[*y].layer.bias[i] = td_runs_value(intercepts, i);
    if (limbs == 1)
        return TD_OK;
    td_tensor low, high;
    TD_TRY(td_draft_gather(builder, *y, 1, &(td_walk){.size = count, .step = 1}, &low));
    TD_TRY(td_draft_gather(builder, *y, 1, &(td_walk){count, count, .step = 1}, &high));
    return td_draft_sum(builder, TD_TERMS({low, 1}, {high, INT64_C(1) << limb_bits}), 0,
                        builder->drafts[*y].facts, y);
}
