/* `tandem infer`, and `tandem run`, which does the same between daemons of its own. */
#include <math.h>

#include "client/budget.h"
#include "client/commands/check_levelled.h"
#include "client/commands/commands.h"
#include "client/daemons.h"
#include "client/jobs.h"
#include "client/operands.h"
#include "client/system.h"
#include "models/graph/numbers.h"

td_status td_command_infer(const td_options *options) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_AUTO(td_results_clear) td_results results = {0};
    TD_AUTO(td_signature_clear) td_signature signature = {0};
    TD_AUTO(td_inputs_clear) td_inputs inputs = {0};
    TD_TRY(td_check_writable(options->output));
    TD_TRY(td_remote_connect_tls(options->api, &options->tls, &client));
    TD_TRY(td_remote_model_fetch(client, options->operands[0], options->model_version, true,
                                 &results.model));
    td_remote_model_pin(results.model);
    if (results.model->description->categories_incomplete)
        td_note("warning: the model's file lacks the list of some column's categories, so a number "
                "there is taken for a code, from `.cat.codes`; the model owner's log says more");
    TD_TRY(td_signature_of_remote(results.model, &signature));
    TD_TRY(td_tokenizer_of_remote(results.model, &signature, &results.tokenizer));
    TD_TRY(td_inputs_read(options->operands + 1, options->operand_count - 1, &signature, options,
                          &inputs));

    td_progress *progress = td_progress_new();
    td_status status = td_jobs_run(client, &inputs, options, progress, &results);
    td_progress_free(progress);
    TD_TRY(status);
    return td_results_report(&results, &inputs, options);
}

/* ---- `run` ---- */

static td_status infer_through(const td_daemons *daemons, const char *name, const td_inputs *inputs,
                               const td_options *options, td_progress *progress,
                               td_results *results) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_TRY(td_daemons_connect(daemons, TD_TRIAL_DATA_OWNER, &client));
    TD_TRY(td_remote_model_new(client, name, &results->model));
    return td_jobs_run(client, inputs, options, progress, results);
}

static td_status run_between_daemons(const td_description *description, const td_inputs *inputs,
                                     const td_options *options, uint32_t memory_mb,
                                     td_results *results) {
    TD_AUTO(td_daemons_drop) td_daemons *daemons = NULL;
    TD_AUTO(td_progress_drop) td_progress *progress = options->verbose ? NULL : td_progress_new();
    td_progress_set(progress, "starting both parties");
    TD_TRY(td_daemons_new(options, description, memory_mb, &daemons));
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        TD_TRY(td_daemons_start(daemons, party, (td_trial_mode){.prepare_ahead = 0}));
    TD_TRY(td_daemons_wait_ready(daemons));
    TD_TRY(td_daemons_explain(
        daemons, infer_through(daemons, description->name, inputs, options, progress, results)));
    TD_TRY(td_daemons_stop(daemons, TD_TRIAL_DATA_OWNER));
    return td_daemons_stop(daemons, TD_TRIAL_MODEL_OWNER);
}

static td_status choose_format(td_operands *operands) {
    bool stated = td_operands_states_format(operands) || operands->dropped_format, fitted;
    TD_TRY(td_operands_choose(operands, &fitted));
    if (fitted && stated)
        td_note(
            "the description's \"format\" does not suit these inputs, so this run fits its own; "
            "`tandem check --write` stores such formats");
    const td_drift *drift = &operands->drift;
    if (drift->load < 1 && td_drift_worst(drift) > drift->tolerance)
        td_note("warning: results differ from floating point by up to %s; "
                "`tandem check` says more",
                td_percent(td_drift_worst(drift)).text);
    return TD_OK;
}

static void warn_of_doubts(const td_model *model) {
    td_doubts doubts = td_model_doubts(model);
    for (uint32_t i = 0; i < doubts.count; i++)
        td_note("warning: %s", doubts.items[i].text);
}

/* A shorter text needs less, so where the default will do there is no need to load it again. */
static td_status choose_memory(td_operands *operands, const td_options *options,
                               uint32_t *memory_mb) {
    uint32_t loaded = td_graph_tokens(operands->model->offer->graph);
    uint32_t needed = td_operands_length(operands);
    TD_TRY(td_budget_for(operands->model, 1, options, memory_mb));
    if (options->memory_mb || operands->model->offer->decoder || needed == loaded ||
        (needed < loaded && !*memory_mb))
        return TD_OK;
    TD_TRY(td_operands_set_length(operands, needed));
    return td_budget_for(operands->model, 1, options, memory_mb);
}

/* Rows that float32 holds exactly reach the same leaves with half the comparisons. */
static bool fits_float32(const td_inputs *inputs) {
    for (size_t port = 0; port < inputs->port_count; port++)
        for (size_t i = 0; i < inputs->samples * inputs->counts[port]; i++) {
            double value = inputs->values[port][i];
            if (!isnan(value) && (float)value != value)
                return false;
        }
    return true;
}

td_status td_command_run(const td_options *options) {
    TD_AUTO(td_operands_clear) td_operands operands = {0};
    TD_AUTO(td_results_clear) td_results results = {0};
    TD_TRY(td_check_writable(options->output));
    TD_TRY(td_operands_init(&operands, options, false));
    td_description *description = operands.description;
    if (operands.model->ensemble.float64 && !operands.model->ensemble.needs_float64 &&
        fits_float32(&operands.inputs))
        description->float32_features = true;
    description->publish_categories |= operands.model->categories.required;
    if (operands.took_range)
        td_note("this run uses \"input_range\": [%.9g, %.9g], from the inputs",
                description->input_range[0], description->input_range[1]);
    if (!td_numbers_of(description->protocol)->has_ring)
        td_levelled_measure(&operands);
    if (!operands.built_in)
        TD_TRY(choose_format(&operands));
    warn_of_doubts(operands.model);
    uint32_t memory_mb;
    TD_TRY(choose_memory(&operands, options, &memory_mb));
    results.tokenizer = TD_TAKE(operands.tokenizer);
    td_model_free(TD_TAKE(operands.model));
    TD_TRY(run_between_daemons(description, &operands.inputs, options, memory_mb, &results));
    return td_results_report(&results, &operands.inputs, options);
}
