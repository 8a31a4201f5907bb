#include "client/jobs.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

td_status td_signature_of_remote(const td_remote_model *model, td_signature *signature) {
    *signature = (td_signature){.port_count = model->input_count,
                                .preprocess = model->preprocess,
                                .columns = model->description->columns,
                                .column_count = model->description->n_columns};
    TD_ALLOC(signature->ports, model->input_count);
    for (size_t i = 0; i < model->input_count; i++) {
        const td_remote_port *p = &model->inputs[i];
        signature->ports[i] =
            (td_input_port){p->name, p->sample, p->element, p->low, p->high, p->takes_missing};
    }
    return TD_OK;
}

static td_status run_job(td_grpc_client *client, const td_inputs *inputs, size_t first,
                         size_t samples, double timeout_seconds, td_progress *progress,
                         td_results *results) {
    const td_remote_model *model = results->model;
    TD_AUTO(td_drop) const double **values = NULL;
    TD_AUTO(td_drop) double **outputs = NULL;
    TD_ALLOC(values, model->input_count);
    TD_ALLOC(outputs, model->output_count);
    for (size_t i = 0; i < model->input_count; i++)
        values[i] = inputs->values[i] + first * td_dims_count(&model->inputs[i].sample);
    for (size_t i = 0; i < model->output_count; i++)
        outputs[i] = results->outputs[i].values + first * td_dims_count(&model->outputs[i].sample);

    td_remote_job job = {.samples = samples,
                         .inputs = values,
                         .outputs = outputs,
                         .in_range = results->in_range ? results->in_range + first : NULL,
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
 * limit that it does not announce, such as the peer's, is met by halving; but not a quota, whose
 * rest that would spend on results that a failed command never shows. */
td_status td_jobs_run(td_grpc_client *client, const td_inputs *inputs, const td_options *options,
                      td_progress *progress, td_results *results) {
    TD_AUTO(td_signature_clear) td_signature signature = {0};
    TD_AUTO(td_message_drop) td_remote_state *state = NULL;
    TD_TRY(td_signature_of_remote(results->model, &signature));
    if (options->partial) {
        TD_TRY(td_results_allow_gaps(results, inputs->samples, options));
        for (td_input_port *port = signature.ports; port < signature.ports + signature.port_count;
             port++) {
            port->low = -INFINITY;
            port->high = INFINITY;
        }
    }
    TD_TRY(td_inputs_check(inputs, &signature));
    TD_TRY(td_remote_status(client, &state));
    TD_TRY(allocate_outputs(results, inputs->samples));
    size_t limit = td_remote_batch_limit(state, results->model);

    td_error out_of_range = {0};
    double start = td_clock_seconds();
    for (size_t done = 0; done < inputs->samples;) {
        size_t samples = TD_MIN(limit, inputs->samples - done);
        td_progress_set(progress, "inferring samples %zu to %zu of %zu", done + 1, done + samples,
                        inputs->samples);
        td_status status =
            run_job(client, inputs, done, samples, options->timeout_seconds, progress, results);
        if (status.code == TD_ELIMIT && samples > 1 && !strstr(td_error_text(), "the quota of")) {
            limit = td_ceil_div(samples, 2);
            continue;
        }
        if (status.code != TD_ERANGE)
            TD_TRY(status);
        else if (!out_of_range.code)
            td_error_save(&out_of_range, status);
        done += samples;
    }
    results->seconds = td_clock_seconds() - start;
    TD_TRY_IN(td_error_raise(&out_of_range), "OUT_OF_RANGE");
    return TD_OK;
}
