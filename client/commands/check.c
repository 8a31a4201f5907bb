/* `tandem check`: gathers the report. */
#include <string.h>
#include <unistd.h>

#include "client/commands/check_format.h"
#include "client/commands/check_levelled.h"
#include "client/commands/commands.h"
#include "client/system.h"
#include "client/trial.h"
#include "engine/generation/cost.h"
#include "models/graph/lengths.h"
#include "models/graph/numbers.h"
#include "models/kind.h"

void td_check_put_outcome(td_json_builder *report, cJSON *parent, const td_drift *drift) {
    td_put_bool(report, parent, "in_range", drift->load < 1);
    td_put_count(report, parent, "compared", drift->samples);
    td_put_number(report, parent, "tolerance", drift->tolerance);
    td_put_number(report, parent, "error", drift->error);
    if (drift->nodes)
        td_put_number(report, parent, "sample_error", drift->sample_error);
    if (drift->has_classes)
        td_put_count(report, parent, "agreeing", drift->agreeing);
}

static void put_figures(td_json_builder *report, cJSON *parent, td_cost cost) {
    td_put_count(report, parent, "bytes", cost.bytes);
    td_put_count(report, parent, "online_bytes", cost.online_bytes);
    td_put_count(report, parent, "rounds", cost.rounds);
    td_put_count(report, parent, "memory_bytes", cost.memory_bytes);
}

static td_status put_run(td_json_builder *report, cJSON *parent, const td_graph *graph,
                         td_plan_key key) {
    td_cost cost;
    TD_TRY(td_graph_cost(graph, key, &cost));
    if (td_graph_tokens(graph))
        td_put_count(report, parent, "tokens", td_graph_tokens(graph));
    put_figures(report, parent, cost);
    return TD_OK;
}

static td_status put_generation(td_json_builder *report, const td_model *model, td_plan_key key,
                                uint32_t tokens) {
    const td_offer *offer = model->offer;
    td_generation_cost cost;
    tokens = td_length_for(tokens, UINT32_MAX);
    TD_TRY(td_generation_predict(offer, key, tokens, &cost));
    td_put_count(report, report->root, "batch", 1);
    td_put_count(report, report->root, "threads", key.threads);
    td_put_count(report, report->root, "tokens", tokens);
    put_figures(report, report->root, cost.prompt);
    td_put_count(report, report->root, "weight_bytes",
                 td_decoder_weight_count(offer->decoder) * sizeof(int32_t));
    cJSON *later = td_put_object(report, report->root, "generation");
    put_figures(report, later, cost.token);
    td_put_count(report, later, "context", offer->decoder->is.context);
    if (td_chat_form_check(&offer->text.chat).code)
        td_put_text(report, later, "chat_problem", td_error_text());
    else
        td_put_text(report, later, "chat_form", offer->text.chat.texts[TD_CHAT_NAME]);
    cJSON *warnings = td_put_array(report, report->root, "warnings");
    for (uint32_t i = 0; i < model->warnings.count; i++)
        td_put_text(report, warnings, NULL, model->warnings.items[i]);
    return TD_OK;
}

/* For texts the root has the length that holds `tokens`, or else the longest. */
static td_status put_cost(td_json_builder *report, const td_offer *offer, td_plan_key key,
                          uint32_t tokens) {
    const td_offer *chosen = offer;
    while (chosen->longer && td_graph_tokens(chosen->graph) < tokens)
        chosen = chosen->longer;
    td_put_count(report, report->root, "batch", key.batch);
    td_put_count(report, report->root, "threads", key.threads);
    TD_TRY(put_run(report, report->root, chosen->graph, key));
    td_put_count(report, report->root, "weight_bytes",
                 td_graph_weight_count(offer->graph) * sizeof(int32_t));
    if (!td_graph_tokens(offer->graph))
        return TD_OK;
    for (cJSON *list = td_put_array(report, report->root, "lengths"); offer; offer = offer->longer)
        TD_TRY(put_run(report, td_put_object(report, list, NULL), offer->graph, key));
    return TD_OK;
}

static td_status choose_tokens(const td_operands *operands, const td_options *options,
                               uint32_t *tokens) {
    *tokens = options->tokens ? options->tokens : td_operands_length(operands);
    *tokens = *tokens ? *tokens : TD_USUAL_TOKENS;
    return td_operands_check_tokens(operands, options);
}

/* Only another description may be replaced. */
static td_status check_target(const char *path) {
    TD_AUTO(td_description_drop) td_description *earlier = NULL;
    TD_TRY(td_check_writable(path));
    TD_REQUIRE(access(path, F_OK) != 0 ||
                   (td_kind_of(path) == TD_KIND_JSON && !td_description_open(path, &earlier).code),
               TD_EINVAL, "%s exists and is no model description; give --write another name", path);
    return TD_OK;
}

/* It measures nothing, so it predicts for parties without a card unless it is told of one. */
static td_status put_setting(td_json_builder *report, const td_options *options, td_plan_key *key) {
    const char *link_name = options->link ? options->link : "lan";
    bool cards = options->device && !strcmp(options->device, "cuda");
    uint32_t threads = td_trial_threads(options);
    td_party_speed speed = cards ? td_speed_of_card() : td_speed_of_cpu(threads);
    td_link_speed link;
    TD_TRY(td_link_speed_parse(link_name, &link));
    *key = (td_plan_key){options->batch ? options->batch : 1, threads,
                         td_tuning_for(link, threads, speed, speed)};
    td_put_text(report, report->root, "link", link_name);
    td_put_text(report, report->root, "device", cards ? "cuda" : "cpu");
    return TD_OK;
}

static td_status gather(td_json_builder *report, td_operands *operands, const td_options *options) {
    if (options->write)
        TD_TRY(check_target(options->write));
    TD_TRY(td_operands_init(operands, options, true));
    const td_description *description = operands->description;
    bool levelled = !td_numbers_of(description->protocol)->has_ring;
    td_plan_key key;
    uint32_t tokens;
    TD_TRY(choose_tokens(operands, options, &tokens));
    TD_TRY(put_setting(report, options, &key));
    td_put_text(report, report->root, "model", description->name);
    td_put_text(report, report->root, "kind",
                operands->model->ensemble.trees ? "trees" : "network");
    td_put_text(report, report->root, "protocol", td_numbers_of(description->protocol)->name);
    td_check_put_ports(report, operands);
    td_put_count(report, report->root, "samples", operands->samples.count);
    if (levelled) {
        TD_TRY(td_check_levelled(report, operands, key));
    } else if (td_operands_has_format(operands)) {
        TD_TRY(td_check_format(report, operands, options->write));
        td_check_alternative(report, operands, key);
    }
    TD_TRY_IN(operands->model->offer->decoder
                  ? put_generation(report, operands->model, key,
                                   TD_MIN(tokens, operands->model->most_tokens))
                  : put_cost(report, operands->model->offer, key, tokens),
              "%s", description->file);
    td_check_put_disclosure(report, operands);
    return td_json_builder_check(report);
}

static td_status store(td_json_builder *report, const td_operands *operands, const char *path) {
    TD_TRY_IN(td_operands_check_drift(operands), "no format holds, so %s is not written", path);
    TD_TRY(td_description_write(operands->description, path));
    td_put_text(report, report->root, "written", path);
    return TD_OK;
}

td_status td_command_check(const td_options *options) {
    TD_AUTO(td_json_builder_clear) td_json_builder report = td_json_builder_start();
    TD_AUTO(td_operands_clear) td_operands operands = {0};
    td_error problem;
    td_error_save(&problem, gather(&report, &operands, options));
    td_put_bool(&report, report.root, "runs", !problem.code);
    if (problem.code)
        td_check_put_problem(&report, &operands, &problem);
    else if (options->write)
        td_error_save(&problem, store(&report, &operands, options->write));
    TD_TRY(td_json_builder_check(&report));
    if (options->json)
        TD_TRY(td_json_builder_print(&report));
    else
        td_check_print(report.root);
    return td_error_raise(&problem);
}
