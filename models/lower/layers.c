/* Linear layers. They stay in real numbers, taking in the scales and shifts that follow them, and
 * are rounded once at the end. */
#include "models/lower/draft.h"

#include <math.h>

td_status td_builder_linear(td_builder *builder, td_tensor x, const td_conv *conv,
                            td_weights weights, td_tensor *y) {
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SCALABLE, &x));
    double count = (double)conv->out_channels * conv->y.out * conv->x.out;
    td_facts facts = {.product = true, .factor = 1};
    TD_TRY(td_draft_add(builder, TD_OP_LINEAR, count, &x, 1, facts, y));
    builder->drafts[*y].node.conv = *conv;

    td_real_layer *layer = &builder->drafts[*y].layer;
    layer->weights = weights;
    layer->weights.scale *= builder->drafts[x].facts.factor;
    layer->bias_run = conv->y.out * conv->x.out;
    TD_ALLOC_SECRET(layer->bias, conv->out_channels);
    TD_ALLOC_SECRET(layer->gain, conv->out_channels);
    for (uint32_t c = 0; c < conv->out_channels; c++)
        layer->gain[c] = 1;
    return TD_OK;
}

/* Scale c covers `run` values, a whole number of the layer's channels. */
static void fold_scale(td_draft *draft, const double *scale, uint32_t run) {
    const td_conv *conv = &draft->node.conv;
    td_real_layer *layer = &draft->layer;
    for (uint32_t c = 0; c < conv->out_channels; c++)
        layer->gain[c] *= scale[c * conv->y.out * conv->x.out / run];
    for (uint32_t i = 0; i < draft->node.count / layer->bias_run; i++)
        layer->bias[i] *= scale[i * layer->bias_run / run];
}

static td_status fold_shift(td_draft *draft, td_runs shift) {
    td_real_layer *layer = &draft->layer;
    if (shift.run % layer->bias_run) {
        double *by_value;
        TD_ALLOC_SECRET(by_value, draft->node.count);
        for (uint32_t i = 0; i < draft->node.count; i++)
            by_value[i] = layer->bias[i / layer->bias_run];
        td_secret_free(layer->bias);
        layer->bias = by_value;
        layer->bias_run = 1;
    }
    for (uint32_t i = 0; i < draft->node.count / layer->bias_run; i++)
        layer->bias[i] += shift.values[i * layer->bias_run / shift.run];
    return TD_OK;
}

td_status td_builder_affine(td_builder *builder, td_tensor x, td_planes planes, const double *scale,
                            td_runs shift, td_tensor *y) {
    static const double one = 1;
    const td_draft *from = &builder->drafts[x];
    uint32_t plane = planes.height * planes.width;
    bool folds = from->node.op == TD_OP_LINEAR && !from->shared &&
                 (!scale || plane % (from->node.conv.y.out * from->node.conv.x.out) == 0);
    *y = x;
    if (!folds) {
        td_conv depthwise = {planes.channels, planes.channels, planes.channels,
                             td_axis_pointwise(planes.height), td_axis_pointwise(planes.width)};
        TD_TRY(td_builder_linear(builder, x, &depthwise, (td_weights){&one, 0, 0, 1}, y));
    }
    if (scale)
        fold_scale(&builder->drafts[*y], scale, plane);
    return fold_shift(&builder->drafts[*y], shift);
}

#define NOT_FINITE "a weight or bias is NaN or infinite; export the model again"

static td_status round_weights(const td_format *format, const td_draft *draft, int32_t *rounded) {
    const td_weights *real = &draft->layer.weights;
    const double max_norm = ldexp(1, TD_WEIGHT_NORM_BITS);
    size_t fan_in = td_conv_fan_in(&draft->node.conv);
    for (uint32_t c = 0; c < draft->node.conv.out_channels; c++) {
        double gain = ldexp(real->scale * draft->layer.gain[c], (int)format->weight_bits);
        double squares = 0; /* exact up to the limit */
        for (size_t k = 0; k < fan_in; k++) {
            double weight = rint(gain * real->values[c * real->channel_step + k * real->step]);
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

td_status td_draft_round_layer(const td_format *format, const td_draft *draft, td_layer *layer) {
    const td_conv *conv = &draft->node.conv;
    size_t bias_count = draft->node.count / draft->layer.bias_run;
    layer->bias_run = draft->layer.bias_run;
    TD_ALLOC_SECRET(layer->weights, conv->out_channels * td_conv_fan_in(conv));
    TD_ALLOC_SECRET(layer->bias, bias_count);
    TD_TRY(round_weights(format, draft, layer->weights));

    int scale_bits = (int)(format->activation_bits + format->weight_bits);
    double bound = ldexp(1, (int)format->ring_bits - 1);
    for (size_t i = 0; i < bias_count; i++) {
        double bias = rint(ldexp(draft->layer.bias[i], scale_bits));
        TD_REQUIRE(isfinite(bias), TD_EINVAL, NOT_FINITE);
        TD_REQUIRE(fabs(bias) < bound, TD_ERANGE,
                   "a bias is outside -%.15g to %.15g; set a wider \"ring\" in the model's "
                   "\"format\"",
                   ldexp(bound, -scale_bits), ldexp(bound, -scale_bits));
        layer->bias[i] = (uint64_t)(int64_t)bias & td_low_mask(format->ring_bits);
    }
    return TD_OK;
}
