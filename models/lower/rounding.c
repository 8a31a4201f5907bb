/* From real layers to integers. */
#include "models/lower/draft.h"

#include <math.h>

#define NOT_FINITE "a weight or bias is NaN or infinite; export the model again"

static size_t weight_count(const td_node *node) {
    return node->op == TD_OP_LINEAR ? node->conv.out_channels * td_conv_fan_in(&node->conv) : 0;
}

/* What turns the file's weights for one output into integers. */
static double weight_gain(const td_format *format, const td_real_layer *layer, size_t channel) {
    return ldexp(layer->weights.scale * layer->gain[channel], (int)format->weight_bits);
}

static int bias_bits(const td_format *format, const td_draft *draft) {
    return (int)format->activation_bits + draft->facts.shift;
}

static td_status round_weights(const td_format *format, const td_draft *draft, int32_t *rounded) {
    const double max_norm = ldexp(1, TD_WEIGHT_NORM_BITS);
    size_t fan_in = td_conv_fan_in(&draft->node.conv);
    for (uint32_t c = 0; c < draft->node.conv.out_channels; c++) {
        double gain = weight_gain(format, &draft->layer, c);
        double squares = 0; /* exact up to the limit */
        for (size_t k = 0; k < fan_in; k++) {
            double weight = rint(gain * td_weight_at(&draft->layer.weights, c, k));
            TD_REQUIRE(isfinite(weight), TD_EINVAL, NOT_FINITE);
            squares += weight * weight;
            TD_REQUIRE(squares <= max_norm * max_norm, TD_ERANGE,
                       "its weights are too large to stay hidden: with %u weight bits, those of "
                       "each output need a Euclidean norm of at most %g; lower \"weight_bits\" in "
                       "the model's \"format\"",
                       format->weight_bits, ldexp(max_norm, -(int)format->weight_bits));
            *rounded++ = (int32_t)weight;
        }
    }
    return TD_OK;
}

/* A bias may fill the ring, since the guard sees only the sum. A constant is an activation. */
td_status td_draft_round_layer(const td_format *format, td_draft *draft, td_layer *layer) {
    if (draft->raw.bias) {
        *layer = draft->raw;
        draft->raw = (td_layer){0};
        return TD_OK;
    }
    bool linear = draft->node.op == TD_OP_LINEAR;
    size_t bias_count = draft->node.count / layer->bias_run;
    TD_ALLOC_SECRET(layer->bias, bias_count);
    if (linear) {
        TD_ALLOC_SECRET(layer->weights, weight_count(&draft->node));
        TD_TRY(round_weights(format, draft, layer->weights));
    }
    int bits = bias_bits(format, draft);
    double bound = ldexp(1, (int)td_format_magnitude_bits(format) + draft->facts.shift + linear);
    for (size_t i = 0; i < bias_count; i++) {
        double bias = rint(ldexp(draft->layer.bias[i], bits));
        TD_REQUIRE(isfinite(draft->layer.bias[i]), TD_EINVAL, NOT_FINITE);
        TD_REQUIRE(bias >= -bound && bias < bound, TD_ERANGE,
                   "a %s is outside -%.15g to %.15g; set a wider \"ring\" in the model's "
                   "\"format\"",
                   linear ? "bias" : "constant", ldexp(bound, -bits), ldexp(bound, -bits));
        layer->bias[i] = (uint64_t)(int64_t)bias & td_low_mask(format->ring_bits);
    }
    return TD_OK;
}

td_status td_draft_unrounded(const td_format *format, const td_draft *draft, td_unrounded *layer) {
    const td_layer *raw = draft->raw.bias ? &draft->raw : NULL;
    size_t bias_count = draft->node.count / draft->layer.bias_run;
    TD_ALLOC_SECRET(layer->bias, bias_count);
    for (size_t i = 0; i < bias_count; i++) {
        layer->bias[i] = raw ? (double)td_signed(raw->bias[i], format->ring_bits)
                             : ldexp(draft->layer.bias[i], bias_bits(format, draft));
        TD_REQUIRE(isfinite(layer->bias[i]), TD_EINVAL, NOT_FINITE);
    }
    if (draft->node.op != TD_OP_LINEAR)
        return TD_OK;
    size_t fan_in = td_conv_fan_in(&draft->node.conv);
    TD_ALLOC_SECRET(layer->weights, weight_count(&draft->node));
    for (size_t c = 0, i = 0; c < draft->node.conv.out_channels; c++) {
        double gain = raw ? 1 : weight_gain(format, &draft->layer, c);
        for (size_t k = 0; k < fan_in; k++, i++) {
            layer->weights[i] =
                raw ? raw->weights[i] : gain * td_weight_at(&draft->layer.weights, c, k);
            TD_REQUIRE(isfinite(layer->weights[i]), TD_EINVAL, NOT_FINITE);
        }
    }
    return TD_OK;
}
