#include "models/onnx/survey.h"

#include <string.h>

static int has_name(const void *name, const void *symbol) {
    return strcmp(name, ((const td_symbol *)symbol)->value.use.name);
}

static int by_name(const void *a, const void *b) {
    return has_name(((const td_symbol *)a)->value.use.name, b);
}

td_symbol *td_survey_find(const td_survey *survey, const char *name) {
    return bsearch(name, survey->symbols, survey->symbol_count, sizeof(td_symbol), has_name);
}

static void declare(td_survey *survey, td_symbol symbol) {
    if (symbol.value.use.name[0])
        survey->symbols[survey->symbol_count++] = symbol;
}

/* Old files list each initializer among the inputs too. No other name may come twice. */
static td_status merge_symbols(td_survey *survey) {
    qsort(survey->symbols, survey->symbol_count, sizeof *survey->symbols, by_name);
    size_t count = 0;
    for (size_t i = 0; i < survey->symbol_count; i++) {
        td_symbol symbol = survey->symbols[i];
        td_symbol *last = count ? &survey->symbols[count - 1] : NULL;
        if (!last || by_name(last, &symbol)) {
            survey->symbols[count++] = symbol;
            continue;
        }
        TD_REQUIRE((last->initializer && symbol.input) || (last->input && symbol.initializer),
                   TD_EINVAL, "the tensor '%s' is defined twice", symbol.value.use.name);
        if (symbol.initializer)
            *last = symbol;
    }
    survey->symbol_count = count;
    return TD_OK;
}

static td_status collect_symbols(td_onnx_file *file, td_survey *survey) {
    const Onnx__Graph *graph = file->graph;
    size_t count = graph->n_initializers + graph->n_inputs;
    for (size_t i = 0; i < graph->n_nodes; i++)
        count += graph->nodes[i]->n_outputs;
    TD_ARENA_ALLOC(&file->arena, survey->symbols, count);
    TD_ARENA_ALLOC(&file->arena, survey->nodes, graph->n_nodes);
    survey->node_count = graph->n_nodes;

    for (size_t i = 0; i < graph->n_initializers; i++)
        declare(survey, (td_symbol){.value.use.name = graph->initializers[i]->name,
                                    .initializer = graph->initializers[i]});
    for (size_t i = 0; i < graph->n_inputs; i++)
        declare(survey, (td_symbol){.value.use.name = graph->inputs[i]->name,
                                    .input = graph->inputs[i],
                                    .computed = true});
    for (size_t i = 0; i < graph->n_nodes; i++) {
        const Onnx__Node *node = graph->nodes[i];
        survey->nodes[i] = (td_surveyed_node){
            .node = node,
            .name = node->name[0] || !node->n_outputs ? node->name : node->outputs[0],
            .op = td_operator_find(node)};
        for (size_t j = 0; j < node->n_outputs; j++)
            declare(survey,
                    (td_symbol){.value.use.name = node->outputs[j], .maker = &survey->nodes[i]});
    }
    return merge_symbols(survey);
}

/* Whether the node computes with its input `index`, or passes it on to one that does. */
static bool computes_with(const td_survey *survey, const td_surveyed_node *reader, size_t index) {
    unsigned traits = reader->op && !index ? reader->op->traits : 0;
    const td_symbol *output = td_survey_find(survey, reader->node->outputs[0]);
    if (traits & TD_TRAIT_PASSES)
        return output && output->value.use.inner;
    return !(traits & TD_TRAIT_CHOOSES);
}

static bool measures(const td_surveyed_node *reader, size_t index) {
    return reader->op && td_operator_input_in(reader->op->measured, index);
}

/* `reader` is NULL for an output of the graph. */
static void need(const td_survey *survey, td_symbol *symbol, const td_surveyed_node *reader,
                 size_t index) {
    symbol->value.use.needed = true;
    if (symbol->maker)
        symbol->maker->needed = true;
    if (reader && measures(reader, index))
        return;
    symbol->value.use.inner |= reader && computes_with(survey, reader, index);
    symbol->readers++;
    symbol->last_reader = reader;
}

static td_status mark_needed(const Onnx__Graph *graph, td_survey *survey) {
    TD_REQUIRE(graph->n_outputs, TD_EINVAL, "the model has no output");
    for (size_t i = 0; i < graph->n_outputs; i++) {
        td_symbol *symbol = td_survey_find(survey, graph->outputs[i]->name);
        TD_REQUIRE(symbol, TD_EINVAL, "no node makes the output '%s'", graph->outputs[i]->name);
        need(survey, symbol, NULL, 0);
    }
    for (size_t i = survey->node_count; i--;) {
        const td_surveyed_node *reader = &survey->nodes[i];
        for (size_t j = 0; reader->needed && j < reader->node->n_inputs; j++) {
            const char *name = reader->node->inputs[j];
            td_symbol *symbol = td_survey_find(survey, name);
            TD_REQUIRE(symbol || !name[0], TD_EINVAL, "node '%s' reads '%s', which nothing makes",
                       reader->name, name);
            if (!symbol)
                continue;
            TD_REQUIRE(!symbol->maker || symbol->maker < reader, TD_EINVAL,
                       "node '%s' reads '%s' before it is made: the graph has a cycle or is out of "
                       "order",
                       reader->name, name);
            need(survey, symbol, reader, j);
        }
    }
    return TD_OK;
}

static const Onnx__Node *made_by(const td_survey *survey, const char *name, const char *op_type) {
    const td_symbol *symbol = td_survey_find(survey, name);
    const td_surveyed_node *maker = symbol ? symbol->maker : NULL;
    return maker && maker->op && maker->node->n_inputs && !strcmp(maker->op->name, op_type)
               ? maker->node
               : NULL;
}

static bool sums_columns(const td_survey *survey, const Onnx__Node *sum) {
    const Onnx__Attribute *keep = td_onnx_attribute(sum, "keepdims");
    const Onnx__Attribute *axes = td_onnx_attribute(sum, "axes");
    const td_symbol *given = sum->n_inputs > 1 ? td_survey_find(survey, sum->inputs[1]) : NULL;
    const Onnx__Tensor *list = given ? given->initializer : NULL;
    return (!keep || keep->integer) &&
           (axes ? axes->n_integers == 1 && axes->integers[0] == 1
                 : list && list->n_int64_data == 1 && list->int64_data[0] == 1);
}

/* For float64, skl2onnx writes its Normalizer as x / ReduceSum(Abs(x)), after a Sigmoid or a
 * Softmax. The Div then stands for all three. */
static td_status fuse_normalizer(td_onnx_file *file, const td_survey *survey,
                                 td_surveyed_node *at) {
    static const td_operator fused = {
        "Div", td_lower_normalizer, NULL, 1, 1, "", .traits = TD_TRAIT_ENDS | TD_TRAIT_PASSES};
    if (!at->op || strcmp(at->op->name, "Div") != 0 || at->node->n_inputs != 2)
        return TD_OK;
    const char *x = at->node->inputs[0];
    const Onnx__Node *sum = made_by(survey, at->node->inputs[1], "ReduceSum");
    const Onnx__Node *abs = sum ? made_by(survey, sum->inputs[0], "Abs") : NULL;
    if (!abs || strcmp(abs->inputs[0], x) != 0 || !sums_columns(survey, sum) ||
        !(made_by(survey, x, "Sigmoid") || made_by(survey, x, "Softmax")))
        return TD_OK;
    Onnx__Node *node;
    TD_ARENA_ALLOC(&file->arena, node, 1);
    *node = *at->node;
    node->n_inputs = 1;
    at->node = node;
    at->op = &fused;
    return TD_OK;
}

static void mark_computed(const td_survey *survey, td_surveyed_node *at) {
    const Onnx__Node *node = at->node;
    at->computed = !at->op && !node->n_inputs;
    for (size_t i = 0; i < node->n_inputs; i++) {
        const td_symbol *input = td_survey_find(survey, node->inputs[i]);
        at->computed |= input && input->computed && !measures(at, i);
    }
    for (size_t i = 0; i < node->n_outputs; i++) {
        td_symbol *output = td_survey_find(survey, node->outputs[i]);
        if (output)
            output->computed = at->computed;
    }
}

td_status td_survey_make(td_onnx_file *file, td_survey *survey) {
    *survey = (td_survey){0};
    TD_TRY(collect_symbols(file, survey));
    for (size_t i = 0; i < survey->node_count; i++)
        TD_TRY(fuse_normalizer(file, survey, &survey->nodes[i]));
    TD_TRY(mark_needed(file->graph, survey));
    for (size_t i = 0; i < survey->node_count; i++)
        mark_computed(survey, &survey->nodes[i]);
    return TD_OK;
}
