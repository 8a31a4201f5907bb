#include "client/workbench.h"

#include <float.h>
#include <math.h>

#include "client/system.h"
#include "client/terminal.h"
#include "client/trial.h"
#include "models/values.h"

void td_workbench_clear(td_workbench *bench) {
    td_description_free(bench->description);
    td_fit_clear(&bench->fit);
    td_inputs_clear(&bench->inputs);
}

static td_input_port port_of(const td_format *format, const td_port *port) {
    char kind = port->type == TD_TYPE_UINT8                                  ? 'u'
                : port->type == TD_TYPE_INT64 || port->type == TD_TYPE_INT32 ? 'i'
                                                                             : 'f';
    /* No format is chosen yet, so any finite value will do. */
    bool any = td_values_domain(format, port).takes_missing;
    td_input_port made = {.name = port->name,
                          .sample.rank = port->rank,
                          .element = {kind, (uint32_t)td_type_bytes(port->type)},
                          .low = any ? -INFINITY : -DBL_MAX,
                          .high = any ? INFINITY : DBL_MAX,
                          .takes_missing = any};
    for (uint32_t axis = 0; axis < port->rank; axis++)
        made.sample.dims[axis] = port->dims[axis];
    return made;
}

static td_status read_inputs(td_workbench *bench, const td_options *options) {
    const td_offer *offer = bench->fit.model->offer;
    TD_AUTO(td_signature_clear)
    td_signature signature = {.port_count = offer->graph->input_count,
                              .preprocess = offer->preprocess,
                              .columns = offer->columns.items,
                              .column_count = offer->columns.count,
                              .categories = bench->fit.model->categories};
    TD_ALLOC(signature.ports, signature.port_count);
    for (size_t i = 0; i < signature.port_count; i++)
        signature.ports[i] = port_of(&offer->graph->format, &offer->graph->inputs[i]);
    TD_TRY(td_inputs_read(options->operands + 1, options->operand_count - 1, &signature, options,
                          &bench->inputs));
    bench->samples =
        (td_samples){.inputs = (const double *const *)bench->inputs.values,
                     .count = bench->inputs.samples,
                     .threads = options->threads ? options->threads : td_usable_cpus()};
    return td_inputs_check(&bench->inputs, &signature);
}

/* Zero is inside, since padding adds it. */
static td_status take_range(td_workbench *bench) {
    const td_graph *graph = bench->fit.model->offer->graph;
    double low = 0, high = 0, *range = bench->description->input_range;
    for (uint32_t port = 0; port < graph->input_count; port++)
        for (size_t i = 0; i < bench->inputs.samples * td_port_count(&graph->inputs[port]); i++) {
            low = fmin(low, bench->inputs.values[port][i]);
            high = fmax(high, bench->inputs.values[port][i]);
        }
    range[0] = low;
    range[1] = low < high ? high : 1;
    td_fit_clear(&bench->fit);
    return td_fit_init(&bench->fit, bench->description);
}

td_status td_workbench_init(td_workbench *bench, const td_options *options, bool any_format) {
    *bench = (td_workbench){0};
    TD_TRY(td_trial_open_model(options->operands[0], options, &bench->description));
    if (any_format && bench->description->protocol == TD_PROTOCOL_CHEETAH)
        bench->description->format_keys &= TD_FORMAT_KEY_ROUNDING;
    bench->description->keep_unrounded =
        options->operand_count > 1 && !(bench->description->format_keys & TD_FORMAT_KEY_RING);
    bench->took_range = td_trial_assume_range(bench->description);
    TD_TRY(td_fit_init(&bench->fit, bench->description));
    if (options->operand_count == 1)
        return TD_OK;
    TD_TRY(read_inputs(bench, options));
    return bench->took_range ? take_range(bench) : TD_OK;
}

bool td_workbench_has_format(const td_workbench *bench) {
    return !bench->fit.model->ensemble.trees && bench->description->protocol == TD_PROTOCOL_CHEETAH;
}

static td_description with_scores(const td_workbench *bench) {
    td_description copy = *bench->description;
    copy.reveal = TD_REVEAL_SCORES;
    return copy;
}

td_status td_workbench_open_scores(td_workbench *bench) {
    td_description copy = with_scores(bench);
    if (bench->fit.model && bench->description->reveal == TD_REVEAL_SCORES)
        return TD_OK;
    td_fit_clear(&bench->fit);
    return td_fit_init(&bench->fit, &copy);
}

td_status td_workbench_close_scores(td_workbench *bench) {
    td_description copy = *bench->description;
    if (copy.reveal == TD_REVEAL_SCORES)
        return TD_OK;
    copy.format = bench->fit.model->offer->graph->format;
    copy.keep_unrounded = false;
    td_model_free(TD_TAKE(bench->fit.model));
    return td_model_load(&copy, &bench->fit.model);
}

td_status td_workbench_fit(td_workbench *bench) {
    td_description copy = with_scores(bench);
    TD_AUTO(td_progress_drop) td_progress *progress = td_progress_new();
    td_progress_set(progress, "choosing a number format");
    return td_inputs_locate_error(&bench->inputs, 0,
                                  td_fit_samples(&bench->fit, &copy, &bench->samples));
}

const char *td_format_text(const td_format *format, char text[TD_FORMAT_TEXT_BYTES]) {
    snprintf(text, TD_FORMAT_TEXT_BYTES,
             "{\"ring\": %u, \"weight_bits\": %u, \"activation_bits\": %u%s}", format->ring_bits,
             format->weight_bits, format->activation_bits,
             format->rounding == TD_ROUNDING_FAST ? ", \"rounding\": \"fast\"" : "");
    return text;
}
