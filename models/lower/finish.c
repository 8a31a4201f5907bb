/* From drafts to a model. Interactive nodes keep their order, and each local node goes directly
 * before its first reader, where the evaluator can fuse the two. */
#include "models/lower/draft.h"

#include <string.h>

typedef struct {
    bool live;
    uint32_t position;   /* in the graph, or TD_NO_TENSOR */
    uint32_t next_input; /* the state of a walk: which input comes next, and who waits for this */
    td_tensor reader;
} placement;

/* Places `root` after those of its sources that have no place yet. */
static void place(const td_builder *builder, placement *places, td_tensor root, uint32_t *count) {
    places[root].reader = TD_NO_TENSOR;
    for (td_tensor at = root; places[root].position == TD_NO_TENSOR;) {
        const td_node *node = &builder->drafts[at].node;
        if (places[at].next_input == node->input_count) {
            places[at].position = (*count)++;
            at = places[at].reader;
            continue;
        }
        td_tensor source = node->inputs[places[at].next_input++];
        if (places[source].position == TD_NO_TENSOR) {
            places[source].reader = at;
            at = source;
        }
    }
}

static uint32_t place_all(const td_builder *builder, placement *places) {
    for (uint32_t i = 0; i < builder->output_count; i++)
        places[builder->outputs[i].tensor].live = true;
    for (td_tensor t = builder->count; t--;) {
        const td_node *node = &builder->drafts[t].node;
        places[t].position = TD_NO_TENSOR;
        places[t].live |= node->op == TD_OP_INPUT;
        for (uint32_t i = 0; i < node->input_count; i++)
            places[node->inputs[i]].live |= places[t].live;
    }
    uint32_t count = 0;
    for (td_tensor t = 0; t < builder->count; t++)
        if (places[t].live && !td_op_describe(builder->drafts[t].node.op).local)
            place(builder, places, t, &count);
    for (uint32_t i = 0; i < builder->output_count; i++)
        place(builder, places, builder->outputs[i].tensor, &count);
    return count;
}

/* The drafts keep their geometry and give up their arrays. */
static void move_graph(td_builder *builder, const placement *places, td_graph *graph) {
    for (td_tensor t = 0; t < builder->count; t++) {
        td_node *node = &builder->drafts[t].node;
        if (!places[t].live)
            continue;
        for (uint32_t i = 0; i < node->input_count; i++)
            node->inputs[i] = places[node->inputs[i]].position;
        graph->nodes[places[t].position] = *node;
        node->inputs = NULL;
        td_node_table table = td_node_table_of(node);
        if (table.array)
            *table.array = NULL;
    }
    graph->format = builder->format;
    graph->format.protocol = TD_PROTOCOL_CHEETAH; /* until td_levelled_quantise */
    graph->input_count = builder->input_count;
    graph->output_count = builder->output_count;
    graph->inputs = TD_TAKE(builder->inputs);
    graph->outputs = TD_TAKE(builder->outputs);
    for (uint32_t i = 0; i < graph->input_count; i++)
        graph->inputs[i].tensor = places[graph->inputs[i].tensor].position;
    for (uint32_t i = 0; i < graph->output_count; i++)
        graph->outputs[i].tensor = places[graph->outputs[i].tensor].position;
}

static td_status finish_layer(const td_builder *builder, const td_description *description,
                              td_draft *draft, td_model *model, uint32_t at) {
    model->layers[at].bias_run = draft->layer.bias_run;
    if (model->unrounded)
        TD_TRY(td_draft_unrounded(&builder->format, draft, &model->unrounded[at]));
    if (description->protocol == TD_PROTOCOL_HE)
        return TD_OK;
    return td_draft_round_layer(&builder->format, draft, &model->layers[at]);
}

td_status td_builder_finish(td_builder *builder, const td_description *description,
                            td_model *model) {
    TD_AUTO(td_drop) placement *places = NULL;
    TD_ALLOC(places, builder->count);
    uint32_t count = place_all(builder, places);

    TD_ALLOC(model->offer->graph, 1);
    td_graph *graph = model->offer->graph;
    TD_ALLOC(graph->nodes, count);
    TD_ALLOC(model->layers, count);
    TD_ALLOC(model->node_names, count);
    TD_ALLOC(model->units, count);
    if (description->keep_unrounded || description->protocol == TD_PROTOCOL_HE)
        TD_ALLOC(model->unrounded, count);
    graph->node_count = count;
    move_graph(builder, places, graph);
    TD_TRY_IN(td_graph_check(graph), "once lowered");

    for (td_tensor t = 0; t < builder->count; t++) {
        td_draft *draft = &builder->drafts[t];
        uint32_t at = places[t].position;
        if (!places[t].live)
            continue;
        model->units[at] = td_draft_unit(builder, t);
        model->node_names[at] = strndup(draft->name, TD_MAX_NAME_BYTES);
        TD_REQUIRE(model->node_names[at], TD_ENOMEM, "out of memory");
        if (draft->node.op == TD_OP_LINEAR || draft->node.op == TD_OP_CONSTANT)
            TD_TRY_IN(finish_layer(builder, description, draft, model, at), "node '%s'",
                      draft->name);
    }
    return TD_OK;
}
