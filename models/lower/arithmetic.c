/* Sums, products and the piecewise linear functions, value by value. */
#include "models/lower/draft.h"

#include <math.h>

static td_status add_signed(td_builder *builder, td_tensor a, td_tensor b, int sign, td_tensor *y) {
    td_tensor parts[2] = {a, b};
    td_facts facts = {.format = td_draft_place(builder).tensor, .non_negative = sign > 0};
    TD_TRY(td_draft_agree(builder, parts, 2, &facts.factor));
    for (int i = 0; i < 2; i++) {
        if (!td_builder_is_product(builder, parts[i]))
            TD_TRY(td_draft_settle(builder, parts[i], 1, &parts[i]));
        facts.non_negative &= builder->drafts[parts[i]].facts.non_negative;
    }
    TD_TRY(td_draft_total(builder, TD_TERMS({parts[0], 1}, {parts[1], sign}), facts, y));
    builder->drafts[*y].notes.place = builder->place;
    return TD_OK;
}

td_status td_builder_add(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    return add_signed(builder, a, b, 1, y);
}

td_status td_builder_subtract(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    return add_signed(builder, a, b, -1, y);
}

td_status td_builder_negate(td_builder *builder, td_tensor x, td_tensor *y) {
    if (!td_builder_is_product(builder, x))
        TD_TRY(td_draft_settle(builder, x, 1, &x));
    td_facts facts = builder->drafts[x].facts;
    facts.non_negative = false;
    return td_draft_sum(builder, TD_TERMS({x, -1}), 0, facts, y);
}

/* A uniform format's product has room for weight_bits more bits. Where activation_bits is more than
 * that, each operand gives up half of the excess. */
td_status td_builder_multiply(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    const td_format *format = &builder->format;
    uint32_t excess =
        format->activation_bits - TD_MIN(format->activation_bits, format->weight_bits);
    td_tensor parts[2] = {a, b};
    for (int i = 0; i < 1 + (a != b); i++) {
        TD_TRY(td_draft_settle(builder, parts[i], 1, &parts[i]));
        if (excess)
            TD_TRY(td_draft_truncate(builder, parts[i], (excess + 1) / 2, false, &parts[i]));
    }
    return td_draft_product(builder, parts[0], parts[a != b], y);
}

/* Settles two tensors at one scale with one factor, and gives facts that hold for either. */
static td_status settle_pair(td_builder *builder, td_tensor parts[2], td_facts *facts) {
    *facts = (td_facts){0};
    TD_TRY(td_draft_agree(builder, parts, 2, &facts->factor));
    TD_TRY(td_draft_settle(builder, parts[0], 0, &parts[0]));
    TD_TRY(td_draft_settle(builder, parts[1], 0, &parts[1]));
    return td_draft_align(builder, parts, 2, facts);
}

static td_bounds bounds_of_either(td_builder *builder, const td_tensor pair[2]) {
    return td_bounds_join(td_draft_bounds(builder, pair[0]), td_draft_bounds(builder, pair[1]));
}

td_status td_draft_max(td_builder *builder, const td_tensor pair[2], td_facts facts, td_tensor *y) {
    uint32_t magnitude = td_bounds_magnitude(bounds_of_either(builder, pair));
    TD_TRY(
        td_draft_add(builder, TD_OP_MAX, builder->drafts[pair[0]].node.count, pair, 2, facts, y));
    builder->drafts[*y].node.max.magnitude = magnitude;
    return TD_OK;
}

td_status td_builder_max(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    td_tensor parts[2] = {a, b};
    td_facts facts;
    TD_TRY(settle_pair(builder, parts, &facts));
    return td_draft_max(builder, parts, facts, y);
}

td_status td_builder_min(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    TD_TRY(td_builder_max(builder, a, b, y));
    const td_draft *larger = &builder->drafts[*y];
    const td_tensor *parts = larger->node.inputs;
    TD_TRY(td_draft_sum(builder, TD_TERMS({parts[0], 1}, {parts[1], 1}, {*y, -1}), 0, larger->facts,
                        y));
    td_draft_state(builder, *y, bounds_of_either(builder, parts));
    return TD_OK;
}

td_status td_builder_select(td_builder *builder, td_tensor bit, td_tensor a, td_tensor b,
                            td_tensor *y) {
    td_tensor parts[2] = {a, b}, pair[2] = {bit};
    td_facts facts;
    TD_TRY(settle_pair(builder, parts, &facts));
    TD_TRY(td_draft_sum(builder, TD_TERMS({parts[0], 1}, {parts[1], -1}), 0, facts, &pair[1]));
    TD_TRY(td_draft_add(builder, TD_OP_MULTIPLY, builder->drafts[a].node.count, pair, 2, facts, y));
    TD_TRY(td_draft_sum(builder, TD_TERMS({parts[1], 1}, {*y, 1}), 0, facts, y));
    td_draft_state(builder, *y, bounds_of_either(builder, parts));
    return TD_OK;
}

td_status td_builder_relu(td_builder *builder, td_tensor x, td_tensor *y) {
    const td_draft *from = &builder->drafts[x];
    if (from->facts.non_negative) {
        *y = x;
        return TD_OK;
    }
    /* A truncation that exists anyway leaves fewer bits to compare. */
    bool narrower = from->guarded != TD_NO_TENSOR && from->rectified == TD_NO_TENSOR;
    return td_draft_guard(builder, narrower ? from->guarded : x, true, y);
}

td_status td_builder_abs(td_builder *builder, td_tensor x, td_tensor *y) {
    TD_TRY(td_draft_settle(builder, x, 0, &x));
    TD_TRY(td_builder_relu(builder, x, y));
    td_bounds from = td_draft_bounds(builder, x);
    TD_TRY(td_draft_sum(builder, TD_TERMS({*y, 2}, {x, -1}), 0, builder->drafts[*y].facts, y));
    td_draft_state(builder, *y, (td_bounds){0, TD_MAX(-from.low, from.high)});
    return TD_OK;
}

td_status td_builder_leaky_relu(td_builder *builder, td_tensor x, td_runs slope, td_tensor *y) {
    td_tensor above, below;
    TD_TRY(td_draft_settle(builder, x, 0, &x));
    TD_TRY(td_builder_relu(builder, x, &above));
    td_facts facts = builder->drafts[x].facts;
    facts.non_negative = false;
    TD_TRY(td_draft_sum(builder, TD_TERMS({x, 1}, {above, -1}), 0, facts, &below));
    td_draft_state(builder, below, (td_bounds){TD_MIN(td_draft_bounds(builder, x).low, 0), 0});
    TD_TRY(td_builder_scale(builder, below, slope, &below));
    return td_builder_add(builder, above, below, y);
}

/* With r = relu(x - low), which is guarded, it is high - relu(high - low - r), which needs no
 * guard. A `high` that r cannot reach is lowered to the edge of the range. */
td_status td_builder_clip(td_builder *builder, td_tensor x, double low, double high, td_tensor *y) {
    td_tensor rise, bound;
    TD_REQUIRE(!isnan(low) && !isnan(high), TD_EINVAL, "a bound is NaN");
    TD_TRY(td_builder_shift(builder, x, TD_SCALAR(-low), &x));
    TD_TRY(td_builder_relu(builder, x, &rise));
    td_facts facts = builder->drafts[rise].facts;
    facts.non_negative = false;
    size_t count = builder->drafts[rise].node.count;
    double limit = -td_builder_lowest(builder, rise) * (1 - 0x1p-52) - td_draft_unit(builder, rise);
    limit = builder->mode == TD_LOWER_REAL ? INFINITY : limit;
    TD_REQUIRE(fabs(low) <= limit || builder->mode == TD_LOWER_EACH_TENSOR, TD_ERANGE,
               "its lower bound is outside the range; " TD_WIDER_FORMAT);
    double width = fmin(fmax(high - low, 0), limit), top = fmin(high, low + width);
    __int128 most =
        td_bounds_of_magnitude((uint32_t)TD_MAX(facts.format.range_bits + facts.bits, 1)).high;
    TD_TRY(td_draft_constant(builder, TD_SCALAR(width), count, facts, &bound));
    TD_TRY(td_draft_sum(builder, TD_TERMS({bound, 1}, {rise, -1}), 0, facts, y));
    td_draft_state(builder, *y, (td_bounds){-most, most});
    TD_TRY(td_draft_truncate(builder, *y, 0, true, y));

    TD_TRY(td_draft_hold(builder, fmax(fabs(low), fabs(top)), &facts));
    TD_TRY(td_draft_rescale(builder, *y, facts.bits, y));
    TD_TRY(td_draft_constant(builder, TD_SCALAR(top), count, facts, &bound));
    TD_TRY(td_draft_sum(builder, TD_TERMS({bound, 1}, {*y, -1}), 0, facts, y));
    td_draft_state(builder, *y, td_draft_bounds(builder, bound));
    return TD_OK;
}
