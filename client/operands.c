#include "client/operands.h"

#include <float.h>
#include <math.h>

#include "client/system.h"
#include "client/terminal.h"
#include "client/trial.h"
#include "models/graph/numbers.h"
#include "models/graph/values.h"

void td_operands_clear(td_operands *operands) {
    td_description_free(operands->description);
    td_fit_clear(&operands->fit);
    td_inputs_clear(&operands->inputs);
}

static td_input_port port_of(const td_format *format, const td_port *port) {
    char kind = port->type == TD_TYPE_UINT8                                  ? 'u'
                : port->type == TD_TYPE_INT64 || port->type == TD_TYPE_INT32 ? 'i'
                                                                             : 'f';
    /* No format is chosen yet, so any finite value will do. */
    bool any = td_values_domain(format, port).takes_missing;
    td_input_port made = {.name = port->name,
                          .sample.rank = port->rank,
                          .element = {kind, (uint32_t)(size_t)td_type_element(port->type).bytes},
                          .low = any ? -INFINITY : -DBL_MAX,
                          .high = any ? INFINITY : DBL_MAX,
                          .takes_missing = any};
    for (uint32_t axis = 0; axis < port->rank; axis++)
        made.sample.dims[axis] = port->dims[axis];
    return made;
}

static td_status read_inputs(td_operands *operands, const td_options *options) {
    const td_offer *offer = operands->fit.model->offer;
    TD_AUTO(td_signature_clear)
    td_signature signature = {.port_count = offer->graph->input_count,
                              .preprocess = offer->preprocess,
                              .columns = offer->columns.items,
                              .column_count = offer->columns.count,
                              .categories = operands->fit.model->categories};
    TD_ALLOC(signature.ports, signature.port_count);
    for (size_t i = 0; i < signature.port_count; i++)
        signature.ports[i] = port_of(&offer->graph->format, &offer->graph->inputs[i]);
    TD_TRY(td_inputs_read(options->operands + 1, options->operand_count - 1, &signature, options,
                          &operands->inputs));
    operands->samples =
        (td_samples){.inputs = (const double *const *)operands->inputs.values,
                     .count = operands->inputs.samples,
                     .threads = options->threads ? options->threads : td_usable_cpus()};
    return td_inputs_check(&operands->inputs, &signature);
}

/* Zero is inside, since padding adds it. */
static td_status take_range(td_operands *operands) {
    const td_graph *graph = operands->fit.model->offer->graph;
    double low = 0, high = 0, *range = operands->description->input_range;
    for (uint32_t port = 0; port < graph->input_count; port++)
        for (size_t i = 0; i < operands->inputs.samples * td_port_count(&graph->inputs[port]);
             i++) {
            low = fmin(low, operands->inputs.values[port][i]);
            high = fmax(high, operands->inputs.values[port][i]);
        }
    range[0] = low;
    range[1] = low < high ? high : 1;
    td_fit_clear(&operands->fit);
    return td_fit_init(&operands->fit, operands->description);
}

td_status td_operands_init(td_operands *operands, const td_options *options, bool any_format) {
    *operands = (td_operands){0};
    TD_TRY(td_trial_open_model(options->operands[0], options, &operands->description));
    if (any_format && td_numbers_of(operands->description->protocol)->has_ring)
        operands->description->format_keys &= TD_FORMAT_KEY_ROUNDING;
    operands->description->keep_unrounded =
        options->operand_count > 1 && !(operands->description->format_keys & TD_FORMAT_KEY_RING);
    operands->took_range = td_trial_assume_range(operands->description);
    TD_TRY(td_fit_init(&operands->fit, operands->description));
    if (options->operand_count == 1)
        return TD_OK;
    TD_TRY(read_inputs(operands, options));
    return operands->took_range ? take_range(operands) : TD_OK;
}

bool td_operands_has_format(const td_operands *operands) {
    return !operands->fit.model->ensemble.trees &&
           td_numbers_of(operands->description->protocol)->has_ring;
}

bool td_operands_can_fit(const td_operands *operands) {
    return td_operands_has_format(operands) &&
           !(operands->description->format_keys & TD_FORMAT_KEY_RING);
}

static td_description with_scores(const td_operands *operands) {
    td_description copy = *operands->description;
    copy.reveal = TD_REVEAL_SCORES;
    return copy;
}

td_status td_operands_open_scores(td_operands *operands) {
    td_description copy = with_scores(operands);
    if (operands->fit.model && operands->description->reveal == TD_REVEAL_SCORES)
        return TD_OK;
    td_fit_clear(&operands->fit);
    return td_fit_init(&operands->fit, &copy);
}

td_status td_operands_close_scores(td_operands *operands) {
    td_description copy = *operands->description;
    if (copy.reveal == TD_REVEAL_SCORES)
        return TD_OK;
    copy.format = operands->fit.model->offer->graph->format;
    copy.keep_unrounded = false;
    td_model_free(TD_TAKE(operands->fit.model));
    return td_model_load(&copy, &operands->fit.model);
}

td_status td_operands_fit(td_operands *operands) {
    td_description copy = with_scores(operands);
    TD_AUTO(td_progress_drop) td_progress *progress = td_progress_new();
    td_progress_set(progress, "choosing a number format");
    return td_inputs_locate_error(&operands->inputs, 0,
                                  td_fit_samples(&operands->fit, &copy, &operands->samples));
}

const char *td_format_text(const td_format *format, char text[TD_FORMAT_TEXT_BYTES]) {
    snprintf(text, TD_FORMAT_TEXT_BYTES,
             "{\"ring\": %u, \"weight_bits\": %u, \"activation_bits\": %u%s}", format->ring_bits,
             format->weight_bits, format->activation_bits,
             format->rounding == TD_ROUNDING_FAST ? ", \"rounding\": \"fast\"" : "");
    return text;
}
