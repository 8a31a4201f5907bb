/* The part of `tandem check` that says what is public. docs/protocol.md makes the same promises. */
#include "client/commands/check_report.h"

#include <stdarg.h>

#include "models/formats/doubts.h"
#include "models/graph/numbers.h"
#include "models/graph/values.h"
#include "models/levelled/network.h"

/* A pipeline's texts are codes only to the graph. */
static td_type type_for_callers(const td_model *model, const td_port *port, bool input) {
    const td_graph *graph = model->offer->graph;
    size_t first;
    if (!input || !model->categories.required)
        return port->type;
    td_categories own =
        td_categories_of_input(&model->categories, graph, (uint32_t)(port - graph->inputs), &first);
    return td_categories_have_texts(&own) ? TD_TYPE_BYTES : port->type;
}

static void put_port_list(td_json_builder *report, const td_model *model, bool inputs,
                          bool any_length) {
    const td_graph *graph = model->offer->graph;
    const td_port *ports = inputs ? graph->inputs : graph->outputs;
    uint32_t count = inputs ? graph->input_count : graph->output_count;
    cJSON *list = td_put_array(report, report->root, inputs ? "inputs" : "outputs");
    for (const td_port *port = ports; port < ports + count; port++) {
        cJSON *entry = td_put_object(report, list, NULL);
        td_put_text(report, entry, "name", port->name);
        td_put_text(report, entry, "type", td_type_name(type_for_callers(model, port, inputs)));
        cJSON *shape = td_put_array(report, entry, "shape");
        for (uint32_t axis = 0; axis < port->rank; axis++)
            td_put_number(report, shape, NULL,
                          any_length && port->tokens && !axis ? -1.0 : port->dims[axis]);
    }
}

void td_check_put_ports(td_json_builder *report, const td_operands *operands) {
    bool any_length = operands->limits.choices[TD_TOKENS_MASK];
    put_port_list(report, operands->model, true, any_length);
    put_port_list(report, operands->model, false, any_length);
    if (operands->tokenizer)
        td_put_text(report, report->root, "tokenizer", td_tokenizer_kind(operands->tokenizer));
}

static TD_PRINTF(3) void say(td_json_builder *report, cJSON *list, const char *format, ...) {
    char text[TD_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    td_put_text(report, list, NULL, text);
}

static void say_recipes(td_json_builder *report, cJSON *list, const td_graph *graph) {
    uint32_t columns = 0, required = 0;
    for (const td_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++) {
        columns += port->recipe.column_count;
        required += td_recipe_count(&port->recipe, TD_COLUMN_REQUIRED);
    }
    if (columns)
        say(report, list,
            "whether each column is computed with, compared or unused, and which may be missing "
            "(%u of %u), which it flags in the clear; but no imputed value, scale or edge",
            columns - required, columns);
}

static void say_network(td_json_builder *report, cJSON *list, const td_model *model) {
    const td_graph *graph = model->offer->graph;
    say(report, list,
        "the architecture: the kind, shape and wiring of each of %u operations, but no "
        "weight, bias or constant",
        graph->node_count);
    if (td_model_is_exact(model))
        return;
    if (model->formats.count)
        say(report, list,
            "the number formats: each tensor's range and step, and each layer's step for its "
            "weights, as powers of two; they follow the weights%s, but none is of a single "
            "feature or channel",
            model->fitted ? " and the samples that they were fitted to" : "");
    else
        say(report, list, "the number format");
    if (model->notes)
        say(report, list,
            "for each layer, a power of two above the worst case of its results, which bounds "
            "the sum of an output's weights and its bias; and one above the Euclidean norm of "
            "an "
            "output's weights");
}

static void say_decoder(td_json_builder *report, cJSON *list, const td_decoder *decoder) {
    say(report, list,
        "the architecture: the sizes of its %u blocks, its activation and its positions, but no "
        "weight or bias",
        decoder->is.blocks);
    say(report, list,
        "the number formats: powers of two that follow each layer's weights, and its sums on a "
        "built-in text; none is of a single channel");
    say(report, list, "the tokens that end a text, and the form of its chats");
}

static void say_structure(td_json_builder *report, cJSON *list, const td_model *model) {
    const td_tree_sizes *sizes = &model->ensemble;
    const td_graph *graph = model->offer->graph;
    if (model->offer->decoder)
        say_decoder(report, list, model->offer->decoder);
    else if (!sizes->trees || sizes->ensembles)
        say_network(report, list, model);
    say_recipes(report, list, graph);
    if (!sizes->trees)
        return;
    if (sizes->ensembles)
        say(report, list,
            "that it has %u trees in %u ensemble%s, and each ensemble's padded size, which is up "
            "to "
            "%u leaves, and each target's unit, up to %.3g; but no threshold, chosen feature, tree "
            "shape or leaf value",
            sizes->trees, sizes->ensembles, sizes->ensembles == 1 ? "" : "s", sizes->size,
            sizes->unit);
    else
        say(report, list,
            "that there are %u trees, each padded to %u leaves, over %u float%d features, with %u "
            "score%s; but no threshold, chosen feature, tree shape or leaf value",
            sizes->trees, sizes->size, sizes->features, sizes->float64 ? 64 : 32, sizes->scores,
            sizes->scores == 1 ? "" : "s");
    if (graph->outputs->units)
        say(report, list,
            "each target's unit, a power of 16 up to %.3g, which bounds the size of its leaf "
            "values",
            sizes->unit);
    else if (sizes->unit > 0 && !sizes->ensembles)
        say(report, list, "the scores' unit, %.3g, which bounds the size of the leaf values",
            sizes->unit);

    cJSON *ensemble = td_put_object(report, report->root, "ensemble");
    td_put_count(report, ensemble, "trees", sizes->trees);
    td_put_count(report, ensemble, "padded_leaves", sizes->size);
    td_put_count(report, ensemble, "features", sizes->features);
    td_put_count(report, ensemble, "scores", sizes->scores);
    td_put_bool(report, ensemble, "float64", sizes->float64);
    td_put_number(report, ensemble, "unit", sizes->unit);
    td_put_bool(report, ensemble, "needs_float64", sizes->needs_float64);
    if (!td_model_is_exact(model)) /* its warnings come with its format */
        return;
    td_doubts doubts = td_model_doubts(model);
    cJSON *warnings = td_put_array(report, report->root, "warnings");
    for (uint32_t i = 0; i < doubts.count; i++)
        td_put_text(report, warnings, NULL, doubts.items[i].text);
}

static void say_results(td_json_builder *report, cJSON *list, const td_graph *graph) {
    for (const td_port *port = graph->outputs; port < graph->outputs + graph->output_count;
         port++) {
        size_t words = td_port_words(port) / (port->tokens ? port->dims[0] : 1);
        say(report, list, "for each %s, output '%s'%s (%zu value%s)",
            port->tokens ? "token" : "sample", port->name,
            port->finish == TD_FINISH_NONE ? "" : " and the raw scores that it is computed from",
            words, words == 1 ? "" : "s");
        if (port->classes.count)
            say(report, list, "the %u classes of output '%s'", port->classes.count, port->name);
    }
}

static void say_categories(td_json_builder *report, cJSON *list, const td_model *model) {
    const td_categories *all = &model->categories;
    bool published = model->offer->categories.count;
    cJSON *entries = all->count ? td_put_array(report, report->root, "categories") : NULL;
    for (uint32_t i = 0; i < all->count; i++) {
        const td_category_list *own = &all->lists[i];
        cJSON *entry = td_put_object(report, entries, NULL);
        td_put_count(report, entry, "column", own->column);
        td_put_count(report, entry, "count", own->count);
        td_put_text(report, entry, "type", own->texts ? "texts" : "numbers");
        td_put_bool(report, entry, "public", published || all->required);
        char name[TD_COLUMN_TEXT_BYTES];
        if (published || all->required)
            say(report, list, "the list of the %u categories of column %s%s%s", own->count,
                td_column_text(&model->offer->columns, own->column, name),
                own->uncoded ? "" : ", which it turns into codes in the clear",
                published ? "" : "; a daemon needs \"publish_categories\" for that");
    }
}

void td_check_put_disclosure(td_json_builder *report, const td_operands *operands) {
    const td_model *model = operands->model;
    const td_offer *offer = model->offer;
    cJSON *list = td_put_array(report, report->root, "data_owner_learns");
    say(report, list,
        "the model's name, and the names, types and shapes of its inputs and outputs");
    say_structure(report, list, model);
    if (operands->tokenizer)
        say(report, list, "the whole tokeniser: %s, with its %u tokens",
            td_tokenizer_kind(operands->tokenizer), td_tokenizer_id_count(operands->tokenizer));
    if (offer->labels.count)
        say(report, list, "the %u labels", offer->labels.count);
    if (offer->columns.count)
        say(report, list, "the names of the %u columns", offer->columns.count);
    say_categories(report, list, model);
    if (offer->preprocess.present)
        say(report, list, "the steps of \"preprocess\"");
    say_results(report, list, offer->graph);
    if (!td_numbers_of(operands->description->protocol)->has_ring)
        say(report, list,
            "\"input_range\", and the worst case of the results over it, rounded up to a power of "
            "two: %.3g",
            td_levelled_bound(offer->graph, offer->graph->outputs->tensor) *
                offer->graph->outputs->unit);
    else if (!td_model_is_exact(model))
        say(report, list, "for each sample, whether a value left its range");
    if (td_operands_has_format(operands) && offer->graph->format.rounding == TD_ROUNDING_FAST)
        say(report, list,
            "with fast rounding, its own rounding coins: a few thousand repeats of one query "
            "reveal the last layer's weights; the coins also depend a little on the layers' noise");
    say(report, list,
        "in the end the model, from enough results, as with any prediction API; "
        "a quota%s limits that",
        offer->decoder ? (offer->decoder->is.reveals_scores ? " or \"reveal\": \"token\"" : "")
        : operands->description->reveal == TD_REVEAL_LABEL ? ""
                                                           : " or \"reveal\": \"label\"");

    list = td_put_array(report, report->root, "model_owner_learns");
    say(report, list, "the number, size and timing of jobs, but no input and no result");
    if (operands->limits.length_count > 1)
        say(report, list,
            "of each job, which of the %u lengths its longest text is padded to, but not that "
            "text's own length",
            operands->limits.length_count);
    if (offer->decoder)
        say(report, list,
            "how many tokens are asked for and written, the temperature, and which turns share a "
            "conversation");
}
