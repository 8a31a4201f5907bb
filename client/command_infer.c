/* `tandem infer`, and `tandem run`, which does the same between daemons of its own. */
#include "base/clock.h"
#include "client/commands.h"
#include "client/daemons.h"
#include "client/results.h"
#include "client/system.h"
#include "client/terminal.h"
#include "models/reference.h"
#include "models/values.h"

static td_status read_inputs(const td_options *options, size_t port_count, const td_dims *sample,
                             const td_preprocess *preprocess, td_inputs *inputs) {
    TD_REQUIRE(port_count == 1, TD_EUNSUPPORTED,
               "%s has %zu inputs and this command feeds one; use the gRPC API",
               options->operands[0], port_count);
    TD_TRY(td_inputs_read(options->operands + 1, options->operand_count - 1, sample, preprocess,
                          inputs));
    char text[TD_DIMS_TEXT_BYTES];
    if (inputs->has_pictures && !preprocess->present)
        td_note("the model has no \"preprocess\", so pictures are resized to %s and scaled to 0..1",
                td_dims_text(sample, text));
    return TD_OK;
}

/* ---- Jobs ---- */

static td_status run_job(td_grpc_client *client, const td_inputs *inputs, size_t first,
                         size_t samples, double timeout_seconds, td_progress *progress,
                         td_results *results) {
    const td_remote_model *model = results->model;
    const double *values = inputs->batch.values + first * td_dims_count(&model->inputs[0].sample);
    TD_AUTO(td_drop) double **outputs = NULL;
    TD_ALLOC(outputs, model->output_count);
    for (size_t i = 0; i < model->output_count; i++)
        outputs[i] = results->outputs[i].values + first * td_dims_count(&model->outputs[i].sample);

    td_remote_job job = {.samples = samples,
                         .inputs = &values,
                         .outputs = outputs,
                         .timeout_seconds = timeout_seconds,
                         .watch = progress ? td_progress_follow : NULL,
                         .context = progress};
    td_remote_cost cost;
    TD_TRY(td_inputs_locate_error(inputs, first, td_remote_infer(client, model, &job, &cost)));
    results->bytes += cost.bytes;
    results->online_bytes += cost.online_bytes;
    results->rounds += cost.rounds;
    results->jobs++;
    return TD_OK;
}

static td_status allocate_outputs(td_results *results, size_t samples) {
    TD_ALLOC(results->outputs, results->model->output_count);
    for (size_t i = 0; i < results->model->output_count; i++) {
        td_dims shape = td_dims_batched(&results->model->outputs[i].sample, samples);
        TD_TRY(td_array_init(&results->outputs[i], &shape));
    }
    return TD_OK;
}

/* Jobs are as large as the daemon allows, since their samples share flights and ciphertexts. A
 * limit that it does not announce, such as the peer's, is met by halving. */
static td_status run_jobs(td_grpc_client *client, const td_inputs *inputs,
                          const td_options *options, td_progress *progress, td_results *results) {
    TD_AUTO(td_message_drop) td_remote_state *state = NULL;
    TD_TRY(td_remote_status(client, &state));
    TD_TRY(allocate_outputs(results, inputs->samples));
    size_t limit = td_remote_batch_limit(state, results->model);

    double start = td_clock_seconds();
    for (size_t done = 0; done < inputs->samples;) {
        size_t samples = TD_MIN(limit, inputs->samples - done);
        td_progress_set(progress, "inferring samples %zu to %zu of %zu", done + 1, done + samples,
                        inputs->samples);
        td_status status =
            run_job(client, inputs, done, samples, options->timeout_seconds, progress, results);
        if (status.code == TD_ELIMIT && samples > 1) {
            limit = td_ceil_div(samples, 2);
        } else {
            TD_TRY(status);
            done += samples;
        }
    }
    results->seconds = td_clock_seconds() - start;
    return TD_OK;
}

td_status td_command_infer(const td_options *options) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_AUTO(td_results_clear) td_results results = {0};
    TD_AUTO(td_inputs_clear) td_inputs inputs = {0};
    TD_TRY(td_check_writable(options->output));
    TD_TRY(td_remote_connect_tls(options->api, &options->tls, &client));
    TD_TRY(td_remote_model_new(client, options->operands[0], &results.model));
    const td_remote_model *model = results.model;
    TD_TRY(read_inputs(options, model->input_count, &model->inputs[0].sample, &model->preprocess,
                       &inputs));

    td_progress *progress = td_progress_new();
    td_status status = run_jobs(client, &inputs, options, progress, &results);
    td_progress_free(progress);
    TD_TRY(status);
    return td_results_report(&results, &inputs, options);
}

/* ---- `run` ---- */

static td_status read_inputs_for(const td_description *description, const td_options *options,
                                 td_inputs *inputs) {
    /* Only the input's shape is wanted, so the model must not fail for a ring not yet chosen. */
    td_description widest = *description;
    if (!(description->format_keys & TD_FORMAT_KEY_RING))
        widest.format.ring_bits = 64;
    TD_AUTO(td_model_drop) td_model *model = NULL;
    TD_TRY(td_model_load(&widest, &model));
    const td_graph *graph = model->offer->graph;
    td_dims sample = {.rank = graph->inputs[0].rank};
    for (uint32_t i = 0; i < sample.rank; i++)
        sample.dims[i] = graph->inputs[0].dims[i];
    return read_inputs(options, graph->input_count, &sample, &description->preprocess, inputs);
}

static td_status fit_format(td_description *description, const td_inputs *inputs) {
    const double *values = inputs->batch.values;
    td_format format;
    td_progress *progress = td_progress_new();
    td_progress_set(progress, "choosing a number format");
    td_status status = td_reference_fit_format(description, inputs->samples, &values, &format);
    td_progress_free(progress);
    TD_TRY(td_inputs_locate_error(inputs, 0, status));
    if (format.ring_bits != description->format.ring_bits)
        td_note("values come near or pass the range of +-%g, so this run uses "
                "\"format\": {\"ring\": %u}",
                td_format_limit(&description->format), format.ring_bits);
    td_description_set_format(description, &format);
    return TD_OK;
}

static td_status infer_through(const td_daemons *daemons, const char *name, const td_inputs *inputs,
                               const td_options *options, td_progress *progress,
                               td_results *results) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_TRY(td_daemons_connect(daemons, TD_TRIAL_DATA_OWNER, &client));
    TD_TRY(td_remote_model_new(client, name, &results->model));
    td_dims sample = td_dims_of_sample(&inputs->batch.shape);
    TD_REQUIRE(results->model->input_count == 1 &&
                   td_dims_equal(&sample, &results->model->inputs[0].sample),
               TD_EINVAL, "%s changed while it was being loaded", options->operands[0]);
    return run_jobs(client, inputs, options, progress, results);
}

static td_status run_between_daemons(const td_description *description, const td_inputs *inputs,
                                     const td_options *options, td_results *results) {
    TD_AUTO(td_daemons_drop) td_daemons *daemons = NULL;
    TD_AUTO(td_progress_drop) td_progress *progress = options->verbose ? NULL : td_progress_new();
    td_progress_set(progress, "starting both parties");
    TD_TRY(td_daemons_new(options, description, &daemons));
    for (int party = 0; party < TD_TRIAL_PARTIES; party++)
        TD_TRY(td_daemons_start(daemons, party, (td_trial_mode){.prepare_ahead = 0}));
    TD_TRY(td_daemons_wait_ready(daemons));
    TD_TRY(td_daemons_explain(
        daemons, infer_through(daemons, description->name, inputs, options, progress, results)));
    TD_TRY(td_daemons_stop(daemons, TD_TRIAL_DATA_OWNER));
    return td_daemons_stop(daemons, TD_TRIAL_MODEL_OWNER);
}

td_status td_command_run(const td_options *options) {
    TD_AUTO(td_description_drop) td_description *description = NULL;
    TD_AUTO(td_inputs_clear) td_inputs inputs = {0};
    TD_AUTO(td_results_clear) td_results results = {0};
    TD_TRY(td_check_writable(options->output));
    TD_TRY(td_trial_open_model(options->operands[0], options, &description));
    TD_TRY(read_inputs_for(description, options, &inputs));
    if (!(description->format_keys & TD_FORMAT_KEY_RING))
        TD_TRY(fit_format(description, &inputs));
    TD_TRY(run_between_daemons(description, &inputs, options, &results));
    return td_results_report(&results, &inputs, options);
}
