/* `tandem check`: gathers the report. */
#include <string.h>

#include "client/commands/check_levelled.h"
#include "client/commands/commands.h"
#include "client/terminal.h"
#include "client/trial.h"
#include "engine/cost.h"
#include "models/graph/numbers.h"
#include "models/graph/values.h"

static void put_format(td_json_builder *report, cJSON *parent, const td_format *format) {
    char text[TD_FORMAT_TEXT_BYTES];
    td_put(report, parent, "format", cJSON_CreateRaw(td_format_text(format, text)));
    td_put_number(report, parent, "limit", td_format_limit(format));
}

/* ---- With inputs ---- */

void td_check_put_outcome(td_json_builder *report, cJSON *parent, const td_drift *drift) {
    td_put_bool(report, parent, "in_range", drift->load < 1);
    td_put_number(report, parent, "error", drift->error);
    if (drift->has_classes)
        td_put_count(report, parent, "agreeing", drift->agreeing);
}

/* Several nodes of the graph may serve one of the file, whose result is in the last of them. */
static bool ends_layer(const td_model *model, uint32_t node, double *load, bool *computes,
                       const td_drift *drift) {
    const td_graph *graph = model->offer->graph;
    *load = 0;
    *computes = false;
    for (uint32_t i = graph->node_count; i--;) {
        if (strcmp(model->node_names[i], model->node_names[node]) != 0)
            continue;
        if (i > node)
            return false;
        *load = TD_MAX(*load, drift->nodes[i].load);
        *computes |= !td_op_describe(graph->nodes[i].op).only_moves;
    }
    return true;
}

static void put_layers(td_json_builder *report, cJSON *parent, const td_model *model,
                       const td_drift *drift) {
    const char *first_drifting = NULL, *first_outside = NULL;
    cJSON *layers = td_put_array(report, parent, "layers");
    for (uint32_t node = 0; node < model->offer->graph->node_count; node++) {
        const td_node_drift *measured = &drift->nodes[node];
        const char *name = model->node_names[node];
        double load;
        bool computes;
        if (!ends_layer(model, node, &load, &computes, drift) || !computes)
            continue;
        cJSON *layer = td_put_object(report, layers, NULL);
        td_put_text(report, layer, "name", name);
        td_put_number(report, layer, "low", measured->low);
        td_put_number(report, layer, "high", measured->high);
        td_put_number(report, layer, "error", measured->error);
        td_put_bool(report, layer, "in_range", load < 1);
        if (!first_drifting && measured->error > TD_DRIFT_TOLERANCE)
            first_drifting = name;
        if (!first_outside && load >= 1)
            first_outside = name;
    }
    td_put_text(report, parent, "first_drifting", first_drifting);
    td_put_text(report, parent, "first_out_of_range", first_outside);
}

/* Measures the format in which the model was loaded, and then looks for a better one. */
static td_status try_inputs(td_json_builder *report, td_operands *operands) {
    td_fit *fit = &operands->fit;
    TD_TRY(td_operands_open_scores(operands));
    td_progress *progress = td_progress_new();
    td_progress_set(progress, "comparing with floating point");
    td_status status = td_drift_measure(fit->model, &operands->samples, TD_ROUND_ALL, &fit->drift);
    td_progress_free(progress);
    TD_TRY(status);
    cJSON *measured = td_put_object(report, report->root, "measured");
    put_format(report, measured, &fit->model->offer->graph->format);
    td_check_put_outcome(report, measured, &fit->drift);
    put_layers(report, measured, fit->model, &fit->drift);
    if (!td_drift_is_slight(&fit->drift))
        TD_TRY(td_operands_fit(operands));
    td_check_put_outcome(report, report->root, &fit->drift);
    return td_operands_close_scores(operands);
}

/* ---- The whole ---- */

static td_status put_cost(td_json_builder *report, const td_graph *graph, td_plan_key key) {
    td_cost cost;
    TD_TRY(td_graph_cost(graph, key, &cost));
    uint64_t weights = 0;
    for (const td_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->op == TD_OP_LINEAR)
            weights += node->conv.out_channels * td_conv_fan_in(&node->conv);
    td_put_count(report, report->root, "batch", key.batch);
    td_put_count(report, report->root, "threads", key.threads);
    td_put_text(report, report->root, "link", key.shape == TD_CIRCUIT_TREE ? "wan" : "lan");
    td_put_count(report, report->root, "bytes", cost.bytes);
    td_put_count(report, report->root, "online_bytes", cost.online_bytes);
    td_put_count(report, report->root, "rounds", cost.rounds);
    td_put_count(report, report->root, "memory_bytes", cost.memory_bytes);
    td_put_count(report, report->root, "weight_bytes", weights * sizeof(int32_t));
    return TD_OK;
}

static td_status gather(td_json_builder *report, td_operands *operands, const td_options *options) {
    TD_TRY(td_operands_init(operands, options, true));
    const td_description *description = operands->description;
    bool wan = options->link && !strcmp(options->link, "wan");
    bool levelled = !td_numbers_of(description->protocol)->has_ring;
    td_plan_key key = {.batch = options->batch ? options->batch : 1,
                       .threads = td_trial_threads(options),
                       .shape = wan ? TD_CIRCUIT_TREE : TD_CIRCUIT_RIPPLE};
    td_put_text(report, report->root, "model", description->name);
    td_put_text(report, report->root, "kind",
                operands->fit.model->ensemble.trees ? "trees" : "network");
    td_put_text(report, report->root, "protocol", td_numbers_of(description->protocol)->name);
    td_check_put_ports(report, operands->fit.model->offer->graph);
    td_put_count(report, report->root, "samples", operands->samples.count);
    if (levelled) {
        TD_TRY(td_check_levelled(report, operands, key));
    } else if (td_operands_has_format(operands)) {
        if (operands->samples.count)
            TD_TRY(try_inputs(report, operands));
        const td_format *format = &operands->fit.model->offer->graph->format;
        put_format(report, report->root, format);
        td_put_bool(report, report->root, "format_differs",
                    !td_format_same_bits(format, &description->format));
        td_check_alternative(report, operands, key);
    }
    TD_TRY_IN(put_cost(report, operands->fit.model->offer->graph, key), "%s", description->file);
    td_check_put_disclosure(report, operands);
    return td_json_builder_check(report);
}

td_status td_command_check(const td_options *options) {
    TD_AUTO(td_json_builder_clear) td_json_builder report = td_json_builder_start();
    TD_AUTO(td_operands_clear) td_operands operands = {0};
    td_error problem;
    td_error_save(&problem, gather(&report, &operands, options));
    td_put_bool(&report, report.root, "runs", !problem.code);
    if (problem.code)
        td_check_put_problem(&report, &operands, &problem);
    TD_TRY(td_json_builder_check(&report));
    if (options->json)
        TD_TRY(td_json_builder_print(&report));
    else
        td_check_print(report.root);
    return td_error_raise(&problem);
}
