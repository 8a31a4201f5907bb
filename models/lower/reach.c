/* Bounds on the drafts' integers, as the proof of the rings will find them. They are worked out
 * when first asked for, since a draft's parameters follow its making. */
#include "models/lower/draft.h"

td_bounds td_draft_bounds(td_builder *builder, td_tensor x) {
    for (; builder->bounded_count <= x; builder->bounded_count++) {
        const td_node *node = &builder->drafts[builder->bounded_count].node;
        builder->bounds[builder->bounded_count] = td_node_bounds(node, builder->bounds);
    }
    return builder->bounds[x];
}

uint32_t td_draft_magnitude(td_builder *builder, td_tensor x) {
    return td_bounds_magnitude(td_draft_bounds(builder, x));
}

int td_draft_reach_bits(td_builder *builder, td_tensor x) {
    td_bounds bounds = td_draft_bounds(builder, x);
    return (int)td_bounds_magnitude((td_bounds){TD_MIN(bounds.low, 0), TD_MAX(bounds.high - 1, 0)});
}

void td_draft_state(td_builder *builder, td_tensor x, td_bounds bounds) {
    td_node *node = &builder->drafts[x].node;
    td_node_state(node, bounds);
    td_draft_bounds(builder, x);
    builder->bounds[x] = td_node_bounds(node, builder->bounds);
}
