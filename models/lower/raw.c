/* Integer nodes as the caller gives them. */
#include "models/lower/draft.h"

#include <string.h>

static td_status copy_table(const void *table, size_t len_bytes, void *address) {
    uint8_t *copy;
    TD_ALLOC(copy, len_bytes);
    memcpy(copy, table, len_bytes);
    memcpy(address, &copy, sizeof copy);
    return TD_OK;
}

td_status td_builder_raw(td_builder *builder, const td_node *node, td_layer *layer, td_tensor *y) {
    td_tensor made;
    TD_TRY(td_draft_add(builder, node->op, node->count, node->inputs, node->input_count,
                        td_draft_whole(builder), &made));
    td_draft *draft = &builder->drafts[made];
    td_node copy = *node;
    copy.inputs = draft->node.inputs;
    if (node->op == TD_OP_ADD)
        TD_TRY(
            copy_table(node->add.factors, node->input_count * sizeof(int64_t), &copy.add.factors));
    if (node->op == TD_OP_POOL)
        TD_TRY(copy_table(node->pool.scale, sizeof(uint32_t) * node->pool.y.out * node->pool.x.out,
                          &copy.pool.scale));
    if (node->op == TD_OP_MOVE) {
        size_t count = 0;
        for (uint32_t axis = 0; axis < node->move.rank; axis++)
            count += node->move.dims[axis];
        TD_TRY(td_draft_reserve_table(builder, count, builder->drafts[node->inputs[0]].node.count));
        TD_TRY(copy_table(node->move.offsets, count * sizeof(int32_t), &copy.move.offsets));
    }
    draft->node = copy;
    if (layer) {
        draft->raw = *layer;
        draft->layer.bias_run = layer->bias_run;
        *layer = (td_layer){0};
    }
    *y = made;
    return TD_OK;
}

td_status td_builder_raw_input(td_builder *builder, const td_port *port, td_tensor *y) {
    TD_TRY(td_draft_add(builder, TD_OP_INPUT, (double)td_port_words(port), NULL, 0,
                        td_draft_whole(builder), y));
    return td_draft_port(builder, port, true, *y);
}

td_status td_builder_raw_output(td_builder *builder, const td_port *port, td_tensor x) {
    return td_draft_port(builder, port, false, x);
}
