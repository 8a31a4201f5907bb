/* Smooth activations. Each is something piecewise linear plus a part g that decays to zero as
 * a = |x| grows. With ramps r_k = relu(knot_k - a), g is the quadratic spline
 *
 *     sum of level_k * r_k  +  r_0 * sum of slope_k * r_k,
 *
 * which takes one product, needs no clipping, and compares few bits for every ramp but the first.
 * scripts/fit_curves.py prints the table. */
#include "models/lower/draft.h"

#include <math.h>

#include "models/graph/values.h"

enum { MAX_KNOTS = 7, LAST_KNOT_BELOW = 16, SLOPE_BITS = 13, RAMP_BITS = 12, RESULT_BITS = 20 };

typedef struct {
    double at;
    int slope; /* in units of 2^-SLOPE_BITS */
    double level;
} knot;

/* From the farthest knot inwards, with the largest error. */
static const knot splines[TD_CURVES][MAX_KNOTS] = {
    /* clang-format off */
    [TD_CURVE_SIGMOID] = { /* 0.0009 */
        {7.25, -13, 0.0001964057}, {4.3125, -97, 0.03474147}, {2.6875, -213, 0.1173802},
        {1.125, 90, -0.08540226}},
    [TD_CURVE_TANH] = { /* 0.0009 */
        {4, -51, 0.0006048867}, {2.5, -410, 0.07435627}, {1.75, -1023, 0.2873103},
        {1.125, -1403, 0.4799326}, {0.4375, 1370, -0.6371585}},
    [TD_CURVE_ERF] = { /* 0.0010 */
        {2.375, -301, 0.0005132312}, {1.6875, -1440, 0.1243766}, {1.1875, -1937, 0.2873098},
        {0.3125, 2131, -0.533553}},
    [TD_CURVE_SILU] = { /* 0.0008 */
        {9.3125, -6, -0.00138254}, {7.125, -44, 0.01624958}, {4.5, -77, 0.03826866},
        {2.3125, 395, -0.3375932}, {1.5, 761, -0.7233209}, {0.8125, 825, -0.8537398}},
    [TD_CURVE_GELU] = { /* 0.0005 */
        {3.75, -75, 0.000902275}, {2.6875, -300, 0.0356805}, {1.4375, 858, -0.2464254},
        {0.9375, 1301, -0.4400509}, {0.5625, 1210, -0.4785084}},
    [TD_CURVE_GELU_TANH] = { /* 0.0005 */
        {3.75, -79, 0.001932165}, {2.6875, -296, 0.0345145}, {1.4375, 853, -0.2438354},
        {0.9375, 1293, -0.4362783}, {0.5625, 1221, -0.4823339}},
    [TD_CURVE_SOFTPLUS] = { /* 0.0006 */
        {7.5, 9, 0.0001346581}, {4.6875, 74, -0.02582432}, {3.125, 191, -0.1027494},
        {2, 317, -0.2113244}, {1.0625, 348, -0.2709254}},
    [TD_CURVE_DECAY] = { /* 0.0005 */
        {7.625, 8, 0.0001021163}, {4.875, 60, -0.0203936}, {3.3125, 171, -0.087642},
        {2.3125, 349, -0.2243764}, {1.5625, 586, -0.4336768}, {0.9375, 886, -0.7213071},
        {0.4375, 1248, -1.095753}},
    [TD_CURVE_HARD_SWISH] = { /* 0.0001 */
        {3, 1365, -0.4998779}},
    /* clang-format on */
};

static int64_t fixed(double value, uint32_t bits) {
    return llrint(ldexp(value, (int)bits));
}

static td_facts at_bits(const td_builder *builder, uint32_t bits) {
    return (td_facts){.shift = (int)bits - (int)builder->format.activation_bits,
                      .factor = 1,
                      .terms = TD_TERMS_SAFE};
}

/* In: `first` is r_0 with `bits` fraction bits. Out: g + constant with 2 * bits + SLOPE_BITS. */
static td_status spline(td_builder *builder, td_tensor first, uint32_t bits, const knot *knots,
                        double constant, td_tensor *y) {
    td_term slopes[MAX_KNOTS], levels[MAX_KNOTS + 1];
    uint32_t count = 0;
    for (; count < MAX_KNOTS && knots[count].at > 0; count++) {
        td_tensor ramp = first;
        if (count) {
            int64_t top = fixed(knots[count].at, bits), gap = fixed(knots[0].at, bits) - top;
            uint32_t magnitude = td_ceil_log2((uint64_t)TD_MAX(top, gap) + 2);
            TD_TRY(
                td_draft_sum(builder, TD_TERMS({first, 1}), -gap, at_bits(builder, bits), &ramp));
            TD_TRY(td_draft_truncate(builder, ramp, 0, magnitude, true, &ramp));
        }
        slopes[count] = (td_term){ramp, knots[count].slope};
        levels[count] = (td_term){ramp, fixed(knots[count].level, bits + SLOPE_BITS)};
    }
    td_tensor pair[2] = {first};
    td_facts wide = at_bits(builder, 2 * bits + SLOPE_BITS);
    TD_TRY(td_draft_sum(builder, slopes, count, 0, at_bits(builder, bits + SLOPE_BITS), &pair[1]));
    levels[count].factor = 1;
    TD_TRY(td_draft_add(builder, TD_OP_MULTIPLY, builder->drafts[first].node.count, pair, 2, wide,
                        &levels[count].tensor));
    return td_draft_sum(builder, levels, count + 1, fixed(constant, 2 * bits + SLOPE_BITS), wide,
                        y);
}

/* Negates *y where x is negative. */
static td_status copy_sign(td_builder *builder, td_tensor x, td_tensor *y) {
    td_tensor pair[2] = {*y}, kept;
    td_facts facts = builder->drafts[*y].facts;
    uint32_t count = builder->drafts[x].node.count;
    TD_TRY(td_draft_add(builder, TD_OP_STEP, count, &x, 1, td_draft_whole(builder), &pair[1]));
    builder->drafts[pair[1]].node.step.magnitude = td_format_magnitude_bits(&builder->format);
    TD_TRY(td_draft_add(builder, TD_OP_MULTIPLY, count, pair, 2, facts, &kept));
    return td_draft_sum(builder, TD_TERMS({kept, 2}, {*y, -1}), 0, facts, y);
}

/* Only x needs a guard. After it, a is at most the range, the ramps are at most their knots, and
 * the spline's value is below two, which is what limits `bits` on a narrow ring. */
td_status td_builder_curve(td_builder *builder, td_tensor x, td_curve curve, td_tensor *y) {
    const td_format *format = &builder->format;
    TD_REQUIRE(
        td_format_limit(format) >= LAST_KNOT_BELOW, TD_ERANGE,
        "it needs a safe range of %d or more; set a wider \"ring\" in the model's \"format\"",
        LAST_KNOT_BELOW);
    uint32_t own_bits = format->activation_bits, result_bits = TD_MIN(own_bits, RESULT_BITS);
    uint32_t bits = TD_MIN(TD_MIN(own_bits, RAMP_BITS), (format->ring_bits - SLOPE_BITS - 3) / 2);
    bool odd = curve == TD_CURVE_SIGMOID || curve == TD_CURVE_TANH || curve == TD_CURVE_ERF;
    bool one_sided = curve == TD_CURVE_DECAY;
    double middle = curve == TD_CURVE_SIGMOID ? 0.5 : 0;
    td_facts plain = at_bits(builder, own_bits);

    td_tensor above, ramp, part;
    TD_TRY(td_draft_drop_factor(builder, x, &x));
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SAFE, &x));
    TD_TRY(td_builder_relu(builder, x, &above));
    TD_TRY(td_draft_sum(builder, TD_TERMS({x, 1}, {above, one_sided ? -1 : -2}),
                        fixed(splines[curve][0].at, own_bits), plain, &ramp));
    TD_TRY(td_draft_truncate(builder, ramp, own_bits - bits,
                             td_format_magnitude_bits(format) - (own_bits - bits), true, &ramp));
    TD_TRY(spline(builder, ramp, bits, splines[curve], odd ? 1 - middle : -one_sided, &part));
    if (odd)
        TD_TRY(copy_sign(builder, x, &part));
    TD_TRY(td_draft_truncate(builder, part, 2 * bits + SLOPE_BITS - result_bits, result_bits + 1,
                             false, &part));
    const td_term terms[] = {{part, INT64_C(1) << (own_bits - result_bits)}, {above, 1}};
    return td_draft_sum(builder, terms, odd || one_sided ? 1 : 2, fixed(middle, own_bits), plain,
                        y);
}
