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
    td_node_table table = td_node_table_of(&copy);
    if (node->op == TD_OP_MOVE)
        TD_TRY(td_draft_reserve_table(builder, table.count,
                                      builder->drafts[node->inputs[0]].node.count));
    if (table.array)
        TD_TRY(copy_table(*table.array, table.count * table.each_bytes, table.array));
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
