/* Sums, products and the piecewise linear functions, value by value. */
#include "models/lower/draft.h"

#include <math.h>

static td_status add_signed(td_builder *builder, td_tensor a, td_tensor b, int sign, td_tensor *y) {
    td_tensor parts[2] = {a, b};
    td_facts facts = {.non_negative = sign > 0};
    TD_TRY(td_draft_agree(builder, parts, 2, &facts.factor));
    facts.shift =
        TD_MAX(builder->drafts[parts[0]].facts.shift, builder->drafts[parts[1]].facts.shift);

    td_term terms[2];
    for (int i = 0; i < 2; i++) {
        if (!td_builder_is_product(builder, parts[i])) {
            uint32_t room = TD_MIN(TD_TERMS_SCALABLE, TD_TERMS_GUARDABLE - facts.terms);
            TD_TRY(td_draft_settle(builder, parts[i], room, &parts[i]));
            facts.terms += builder->drafts[parts[i]].facts.terms;
        }
        const td_facts *part = &builder->drafts[parts[i]].facts;
        facts.non_negative &= part->non_negative;
        terms[i] =
            (td_term){parts[i], (i ? sign : 1) * (INT64_C(1) << (facts.shift - part->shift))};
    }
    return td_draft_sum(builder, terms, 2, 0, facts, y);
}

td_status td_builder_add(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    return add_signed(builder, a, b, 1, y);
}

td_status td_builder_subtract(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    return add_signed(builder, a, b, -1, y);
}

/* The range holds its lower end but not its upper one, so a negation counts as one more term. */
td_status td_builder_negate(td_builder *builder, td_tensor x, td_tensor *y) {
    if (!td_builder_is_product(builder, x))
        TD_TRY(td_draft_settle(builder, x, TD_TERMS_SCALABLE, &x));
    td_facts facts = builder->drafts[x].facts;
    facts.terms += !facts.non_negative;
    facts.non_negative = false;
    return td_draft_sum(builder, TD_TERMS({x, -1}), 0, facts, y);
}

/* A product has room for weight_bits more bits. Where activation_bits is more than that, each
 * operand gives up half of the excess. */
td_status td_builder_multiply(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    const td_format *format = &builder->format;
    uint32_t excess =
        format->activation_bits - TD_MIN(format->activation_bits, format->weight_bits);
    uint32_t dropped = (excess + 1) / 2;
    td_tensor parts[2] = {a, b};
    td_facts facts = {
        .shift = (int)(format->activation_bits - 2 * dropped), .factor = 1, .terms = TD_TERMS_MANY};
    for (int i = 0; i < 2; i++) {
        if (i && a == b) {
            parts[1] = parts[0];
        } else {
            TD_TRY(td_draft_settle(builder, parts[i], TD_TERMS_SCALABLE, &parts[i]));
            if (dropped)
                TD_TRY(td_draft_truncate(builder, parts[i], dropped,
                                         td_format_magnitude_bits(format) + 2 - dropped, false,
                                         &parts[i]));
        }
        facts.factor *= builder->drafts[parts[i]].facts.factor;
    }
    return td_draft_add(builder, TD_OP_MULTIPLY, builder->drafts[a].node.count, parts, 2, facts, y);
}

/* Brings two tensors into the safe range with one factor, and gives the facts of either. */
static td_status settle_pair(td_builder *builder, td_tensor parts[2], td_facts *facts) {
    *facts = (td_facts){.terms = TD_TERMS_SAFE};
    TD_TRY(td_draft_agree(builder, parts, 2, &facts->factor));
    TD_TRY(td_draft_settle(builder, parts[0], TD_TERMS_SAFE, &parts[0]));
    return td_draft_settle(builder, parts[1], TD_TERMS_SAFE, &parts[1]);
}

td_status td_builder_max(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    td_tensor parts[2] = {a, b};
    td_facts facts;
    TD_TRY(settle_pair(builder, parts, &facts));
    TD_TRY(td_draft_add(builder, TD_OP_MAX, builder->drafts[a].node.count, parts, 2, facts, y));
    builder->drafts[*y].node.max.magnitude = td_format_magnitude_bits(&builder->format);
    return TD_OK;
}

td_status td_builder_min(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    TD_TRY(td_builder_max(builder, a, b, y));
    const td_draft *larger = &builder->drafts[*y];
    const td_tensor *parts = larger->node.inputs;
    return td_draft_sum(builder, TD_TERMS({parts[0], 1}, {parts[1], 1}, {*y, -1}), 0, larger->facts,
                        y);
}

td_status td_builder_select(td_builder *builder, td_tensor bit, td_tensor a, td_tensor b,
                            td_tensor *y) {
    td_tensor parts[2] = {a, b}, pair[2] = {bit};
    td_facts facts;
    TD_TRY(settle_pair(builder, parts, &facts));
    TD_TRY(td_draft_sum(builder, TD_TERMS({parts[0], 1}, {parts[1], -1}), 0, facts, &pair[1]));
    TD_TRY(td_draft_add(builder, TD_OP_MULTIPLY, builder->drafts[a].node.count, pair, 2, facts, y));
    return td_draft_sum(builder, TD_TERMS({parts[1], 1}, {*y, 1}), 0, facts, y);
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
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SAFE, &x));
    TD_TRY(td_builder_relu(builder, x, y));
    td_facts facts = builder->drafts[*y].facts;
    facts.terms = TD_TERMS_SCALABLE;
    return td_draft_sum(builder, TD_TERMS({*y, 2}, {x, -1}), 0, facts, y);
}

td_status td_builder_leaky_relu(td_builder *builder, td_tensor x, td_runs slope, td_tensor *y) {
    td_tensor above, below;
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SAFE, &x));
    TD_TRY(td_builder_relu(builder, x, &above));
    td_facts facts = builder->drafts[x].facts;
    facts.non_negative = false;
    TD_TRY(td_draft_sum(builder, TD_TERMS({x, 1}, {above, -1}), 0, facts, &below));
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
    double limit = -td_builder_lowest(builder, rise) - td_draft_unit(builder, rise);
    TD_REQUIRE(fabs(low) <= limit, TD_ERANGE,
               "its lower bound is outside the safe range; set a wider \"ring\" in the model's "
               "\"format\"");
    double width = fmin(fmax(high - low, 0), limit);
    TD_TRY(td_draft_constant(builder, TD_SCALAR(width), count, facts, &bound));
    TD_TRY(td_draft_sum(builder, TD_TERMS({bound, 1}, {rise, -1}), 0, facts, y));
    TD_TRY(td_draft_truncate(builder, *y, 0, td_format_magnitude_bits(&builder->format), true, y));
    TD_TRY(td_draft_constant(builder, TD_SCALAR(fmin(high, low + width)), count, facts, &bound));
    return td_draft_sum(builder, TD_TERMS({bound, 1}, {*y, -1}), 0, facts, y);
}
