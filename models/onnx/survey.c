#include "models/onnx/survey.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static int by_name(const void *a, const void *b) {
    return strcmp(((const td_symbol *)a)->value.name, ((const td_symbol *)b)->value.name);
}

td_symbol *td_survey_find(const td_survey *survey, const char *name) {
    td_symbol key = {.value.name = name};
    return bsearch(&key, survey->symbols, survey->symbol_count, sizeof key, by_name);
}

static void declare(td_survey *survey, td_symbol symbol) {
    if (symbol.value.name[0])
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
                   TD_EINVAL, "the tensor '%s' is defined twice", symbol.value.name);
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
        declare(survey, (td_symbol){.value.name = graph->initializers[i]->name,
                                    .initializer = graph->initializers[i]});
    for (size_t i = 0; i < graph->n_inputs; i++)
        declare(survey, (td_symbol){.value.name = graph->inputs[i]->name,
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
                    (td_symbol){.value.name = node->outputs[j], .maker = &survey->nodes[i]});
    }
    return merge_symbols(survey);
}

static void need(td_symbol *symbol, const td_surveyed_node *reader) {
    symbol->needed = true;
    if (symbol->maker)
        symbol->maker->needed = true;
    if (reader && reader->op && reader->op->role == TD_ROLE_MEASURE)
        return;
    symbol->readers++;
    symbol->last_reader = reader;
}

static td_status mark_needed(const Onnx__Graph *graph, td_survey *survey) {
    TD_REQUIRE(graph->n_outputs, TD_EINVAL, "the model has no output");
    for (size_t i = 0; i < graph->n_outputs; i++) {
        td_symbol *symbol = td_survey_find(survey, graph->outputs[i]->name);
        TD_REQUIRE(symbol, TD_EINVAL, "no node makes the output '%s'", graph->outputs[i]->name);
        need(symbol, NULL);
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
            need(symbol, reader);
        }
    }
    return TD_OK;
}

/* Chooses between folding and lowering, or gives a refusal. */
static void classify(const td_survey *survey, td_surveyed_node *at) {
    const Onnx__Node *node = at->node;
    td_role role = at->op ? at->op->role : TD_ROLE_COMPUTE;
    td_surveyed_node *finisher = role == TD_ROLE_FINISH ? at : NULL;
    bool computed = !at->op && !node->n_inputs;
    for (size_t i = 0; role != TD_ROLE_MEASURE && i < node->n_inputs; i++) {
        const td_symbol *input = td_survey_find(survey, node->inputs[i]);
        computed |= input && input->computed;
        if (input && input->finisher && role == TD_ROLE_VIEW)
            finisher = input->finisher;
        else if (input && input->finisher)
            input->finisher->refusal = " before the end of the model";
    }
    if (at->op)
        at->import = computed ? at->op->lower : at->op->fold;
    if (!at->import)
        at->refusal = at->op && !computed ? " of constants" : "";

    for (size_t i = 0; i < node->n_outputs; i++) {
        td_symbol *output = td_survey_find(survey, node->outputs[i]);
        if (!output)
            continue;
        output->computed = computed;
        output->finisher = finisher;
        if (!i)
            at->output = output;
        else if (output->needed && !at->refusal)
            at->refusal = " with a second output";
    }
}

/* Leaves room in an error for the file's name. */
typedef struct {
    char text[TD_ERROR_BYTES * 3 / 4];
    size_t used;
} listing;

static TD_PRINTF(2) void append(listing *list, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(list->text + list->used, sizeof list->text - list->used, format, args);
    va_end(args);
    list->used = strlen(list->text);
}

static bool refused_alike(const td_surveyed_node *a, const td_surveyed_node *b) {
    return a->refusal && !strcmp(a->refusal, b->refusal) &&
           !strcmp(a->node->op_type, b->node->op_type) && !strcmp(a->node->domain, b->node->domain);
}

/* Names the nodes refused like `first` until the text has reached `until`, and counts the rest. */
static void list_kind(const td_survey *survey, const td_surveyed_node *first, size_t until,
                      listing *list) {
    const char *domain = first->node->domain;
    size_t unnamed = 0;
    append(list, "%s%.30s%s%.40s%s at node '%.100s'", list->used ? "; " : "", domain,
           domain[0] ? "." : "", first->node->op_type, first->refusal, first->name);
    for (const td_surveyed_node *at = first + 1; at < survey->nodes + survey->node_count; at++) {
        if (!refused_alike(at, first))
            continue;
        if (list->used + strlen(at->name) + sizeof ", '' and 99999 more" <= until)
            append(list, ", '%s'", at->name);
        else
            unnamed++;
    }
    if (unnamed)
        append(list, " and %zu more", unnamed);
}

static td_status report_refusals(const td_survey *survey) {
    const td_surveyed_node *kinds[48];
    size_t kind_count = 0;
    for (size_t i = 0; i < survey->node_count && kind_count < TD_COUNT(kinds); i++) {
        const td_surveyed_node *at = &survey->nodes[i];
        bool new_kind = at->refusal;
        for (size_t k = 0; k < kind_count; k++)
            new_kind = new_kind && !refused_alike(at, kinds[k]);
        if (new_kind)
            kinds[kind_count++] = at;
    }
    listing list = {0};
    for (size_t k = 0; k < kind_count; k++)
        list_kind(survey, kinds[k], list.used + (sizeof list.text - list.used) / (kind_count - k),
                  &list);
    TD_REQUIRE(!kind_count, TD_EUNSUPPORTED,
               "unsupported operators: %s. Export the model without them", list.text);
    return TD_OK;
}

td_status td_survey_make(td_onnx_file *file, td_survey *survey) {
    *survey = (td_survey){0};
    TD_TRY(collect_symbols(file, survey));
    TD_TRY(mark_needed(file->graph, survey));
    for (size_t i = 0; i < survey->node_count; i++)
        if (survey->nodes[i].needed)
            classify(survey, &survey->nodes[i]);
    return report_refusals(survey);
}
