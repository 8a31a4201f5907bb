/* Indices that leave the scores in their shares. */
#include "models/lower/draft.h"

/* A rank goes into new low bits under each score, so that one maximum finds both and ties go to
 * the highest rank. Taking the score off again leaves the winner's rank. */
static td_status argmax(td_builder *builder, td_tensor x, td_along along, uint32_t magnitude,
                        bool last, td_tensor *y) {
    uint32_t bits = TD_MAX(td_ceil_log2(along.size), 1);
    TD_REQUIRE(magnitude + bits + 3 <= builder->format.ring_bits, TD_ERANGE,
               "choosing among %u classes takes %u spare bits; raise \"weight_bits\" and \"ring\" "
               "in the model's \"format\"",
               along.size, bits + 1);
    TD_AUTO(td_drop) double *indices = NULL;
    TD_TRY(td_draft_reserve(builder, (double)along.size * sizeof *indices));
    TD_ALLOC(indices, along.size);
    for (uint32_t i = 0; i < along.size; i++)
        indices[i] = i;

    td_facts whole = td_draft_whole(builder), packed = builder->drafts[x].facts;
    packed.shift += (int)bits;
    packed.non_negative = false;
    td_tensor index, best, score;
    int64_t one = INT64_C(1) << bits, sign = last ? 1 : -1, base = last ? 0 : one - 1;
    TD_TRY(td_draft_constant(builder, (td_runs){indices, along.inner, along.size, 1},
                             builder->drafts[x].node.count, whole, &index));
    TD_TRY(td_draft_sum(builder, TD_TERMS({x, one}, {index, sign}), base, packed, &best));
    TD_TRY(td_draft_max_along(builder, best, along, magnitude + bits, &best));
    TD_TRY(td_draft_sum(builder, TD_TERMS({best, 1}), -one / 2, packed, &score));
    TD_TRY(td_draft_truncate(builder, score, bits, magnitude, false, &score));
    builder->drafts[score].node.truncate.exact = true;
    return td_draft_sum(builder, TD_TERMS({best, sign}, {score, -sign * one}), base, whole, y);
}

td_status td_builder_raw_argmax(td_builder *builder, td_tensor x, td_along along,
                                uint32_t magnitude, td_tensor *y) {
    return argmax(builder, x, along, magnitude, false, y);
}

td_status td_builder_argmax(td_builder *builder, td_tensor x, td_along along, bool last,
                            td_tensor *y) {
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SAFE, &x));
    td_node *scores = &builder->drafts[x].node;
    if (scores->op == TD_OP_TRUNCATE)
        scores->truncate.exact = true; /* a fraction would run into the rank's bits */

    return argmax(builder, x, along, td_format_magnitude_bits(&builder->format), last, y);
}

td_status td_builder_is_positive(td_builder *builder, td_tensor x, bool or_zero, td_tensor *y) {
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SAFE, &x));
    if (!or_zero)
        TD_TRY(td_draft_sum(builder, TD_TERMS({x, 1}), -1, builder->drafts[x].facts, &x));
    TD_TRY(td_draft_add(builder, TD_OP_STEP, builder->drafts[x].node.count, &x, 1,
                        td_draft_whole(builder), y));
    builder->drafts[*y].node.step.magnitude = td_format_magnitude_bits(&builder->format) + 1;
    return TD_OK;
}
