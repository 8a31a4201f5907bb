#include "client/operands.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/cpu.h"
#include "base/log.h"
#include "client/system.h"
#include "client/terminal.h"
#include "client/trial.h"
#include "models/graph/numbers.h"
#include "models/graph/values.h"
#include "models/onnx/import.h"
#include "models/source.h"

/* A transformer is measured on as many of the first samples as take this many times a few seconds.
 */
enum { MEASURED_TURNS = 8 };

void td_operands_clear(td_operands *operands) {
    td_description_free(operands->description);
    td_model_free(operands->model);
    td_drift_clear(&operands->drift);
    td_inputs_clear(&operands->inputs);
    for (size_t i = 0; i < TD_MAX_PORTS; i++)
        td_secret_free(operands->coded[i]);
    td_tokens_clear(&operands->padded);
    td_tokenizer_free(operands->tokenizer);
}

static td_input_port port_of(const td_model *model, uint32_t input) {
    const td_port *port = &model->offer->graph->inputs[input];
    char kind = port->type == TD_TYPE_UINT8                                  ? 'u'
                : port->type == TD_TYPE_INT64 || port->type == TD_TYPE_INT32 ? 'i'
                                                                             : 'f';
    /* No format is chosen yet, so any finite value will do. */
    bool any = td_categories_domain(&model->categories, model->offer->graph, input).takes_missing;
    td_input_port made = {.name = port->name,
                          .sample.rank = port->rank,
                          .element = {kind, (uint32_t)(size_t)td_type_element(port->type).bytes},
                          .low = any ? -INFINITY : -DBL_MAX,
                          .high = any ? INFINITY : DBL_MAX,
                          .takes_missing = any,
                          .role = port->tokens};
    for (uint32_t axis = 0; axis < port->rank; axis++)
        made.sample.dims[axis] = port->dims[axis];
    return made;
}

/* As a data owner's daemon does. */
static td_status code_categories(td_operands *operands) {
    const td_model *model = operands->model;
    const td_inputs *inputs = &operands->inputs;
    for (uint32_t i = 0; i < inputs->port_count; i++) {
        size_t count = inputs->samples * inputs->counts[i];
        TD_ALLOC_SECRET(operands->coded[i], count);
        memcpy(operands->coded[i], inputs->values[i], count * sizeof(double));
        TD_TRY(td_inputs_locate_error(
            inputs, 0,
            td_categories_encode(&model->categories, &model->offer->columns, model->offer->graph, i,
                                 inputs->samples, operands->coded[i])));
    }
    operands->samples.inputs = (const double *const *)operands->coded;
    return TD_OK;
}

/* Only LightGBM's files leave lists unplaced, and they have one input. */
static td_status refuse_uncoded(const td_operands *operands) {
    const td_inputs *inputs = &operands->inputs;
    const td_categories *unplaced = &operands->model->unplaced;
    for (uint32_t i = 0; i < unplaced->count; i++) {
        const td_category_list *list = &unplaced->lists[i];
        bool listed = true, codes = true;
        for (size_t sample = 0; sample < inputs->samples; sample++) {
            double value = inputs->values[0][sample * inputs->counts[0] + list->column], code;
            listed &= isnan(value) || td_category_find_number(list, value, &code);
            codes &= isnan(value) || td_is_index(value, list->count);
        }
        char name[TD_COLUMN_TEXT_BYTES];
        TD_REQUIRE(codes || !listed, TD_EINVAL,
                   "column %s holds the numbers of a list of categories, and the model's file does "
                   "not say whose that list is; give their codes, or name the table's columns of "
                   "dtype category in the description's \"category_columns\"",
                   td_column_text(&operands->model->offer->columns, list->column, name));
    }
    return TD_OK;
}

static bool has_missing(const td_inputs *inputs) {
    for (size_t port = 0; port < inputs->port_count; port++)
        for (size_t i = 0; i < inputs->samples * inputs->counts[port]; i++)
            if (isnan(inputs->values[port][i]))
                return true;
    return false;
}

static td_status read_inputs(td_operands *operands, const td_options *options) {
    const td_offer *offer = operands->model->offer;
    TD_AUTO(td_signature_clear)
    td_signature signature = {.port_count = offer->graph->input_count,
                              .preprocess = offer->preprocess,
                              .columns = offer->columns.items,
                              .column_count = offer->columns.count,
                              .limits = operands->limits,
                              .tokenizer = operands->tokenizer};
    TD_ALLOC(signature.ports, signature.port_count);
    for (uint32_t i = 0; i < signature.port_count; i++)
        signature.ports[i] = port_of(operands->model, i);
    TD_TRY(td_categories_copy(&operands->model->categories, &signature.categories));
    TD_TRY(td_inputs_read(options->operands + 1, options->operand_count - 1, &signature, options,
                          &operands->inputs));
    operands->samples =
        (td_samples){.inputs = (const double *const *)operands->inputs.values,
                     .count = operands->inputs.samples,
                     .threads = options->threads ? options->threads : td_usable_cpus()};
    TD_TRY(td_inputs_check(&operands->inputs, &signature));
    TD_TRY(refuse_uncoded(operands));
    if (operands->model->lost_missing_rules)
        operands->model->lost_missing_rules = has_missing(&operands->inputs);
    return signature.categories.count ? code_categories(operands) : TD_OK;
}

/* Formats from built-in samples go into the description, so that no later load fits them again. */
static td_status load(td_operands *operands) {
    td_description *description = operands->description;
    td_model_free(TD_TAKE(operands->model));
    TD_TRY(td_model_load(description, &operands->model));
    if (!operands->model->built_in_fit)
        return TD_OK;
    td_formats formats = operands->model->formats;
    operands->built_in = true;
    TD_TRY(td_source_digest(description->file, formats.digest));
    return td_description_set_formats(description, &formats);
}

/* ---- Texts ---- */

static td_status read_text_rules(td_operands *operands) {
    const td_model *model = operands->model;
    const td_text_rules *rules = &model->offer->text;
    td_token_limits *limits = &operands->limits;
    *limits = td_token_limits_of(model->offer);
    if (limits->choices[TD_TOKENS_MASK] && operands->description->tokens) {
        limits->length_count = 0;
        for (uint32_t tokens = 0; tokens < model->most_tokens;)
            limits->lengths[limits->length_count++] = tokens =
                td_length_for(tokens + 1, model->most_tokens);
    }
    return rules->tokenizer ? td_token_limits_parse(limits, rules->tokenizer,
                                                    rules->tokenizer_bytes, &operands->tokenizer)
                            : TD_OK;
}

td_status td_operands_set_length(td_operands *operands, uint32_t tokens) {
    uint32_t loaded = td_graph_tokens(operands->model->offer->graph);
    operands->description->tokens = tokens;
    return !loaded || loaded == tokens || operands->model->offer->decoder ? TD_OK : load(operands);
}

td_status td_operands_check_tokens(const td_operands *operands, const td_options *options) {
    if (!options->tokens)
        return TD_OK;
    TD_REQUIRE(operands->limits.length_count, TD_EINVAL,
               "--tokens is for a model of texts, and this is none");
    TD_TRY_IN(td_token_limits_check_width(&operands->limits, options->tokens), "--tokens");
    return TD_OK;
}

uint32_t td_operands_length(const td_operands *operands) {
    const td_tokens *tokens = &operands->inputs.tokens;
    uint32_t longest = 0;
    for (size_t s = 0; s < tokens->samples; s++) {
        uint32_t used = td_tokens_used(tokens, s);
        longest = TD_MAX(longest, used);
    }
    return longest ? td_padded_length(&operands->limits, longest) : 0;
}

/* Only measuring and fitting need them all at one length. */
static td_status pad_texts(td_operands *operands) {
    const td_tokens *tokens = &operands->inputs.tokens;
    const td_graph *graph = operands->model->offer->graph;
    if (!tokens->samples || operands->samples.tokens)
        return TD_OK;
    operands->samples.tokens = td_padded_length(&operands->limits, tokens->width);
    TD_TRY(td_tokens_init(&operands->padded, &operands->limits, tokens->samples,
                          operands->samples.tokens));
    td_tokens_copy(tokens, &operands->padded, 0);
    for (uint32_t i = 0; i < graph->input_count; i++)
        operands->padded_by_port[i] = operands->padded.rows[graph->inputs[i].tokens];
    operands->samples.inputs = operands->padded_by_port;
    return TD_OK;
}

/* ---- Formats ---- */

/* Zero is inside, since padding adds it. */
static td_status take_range(td_operands *operands) {
    const td_graph *graph = operands->model->offer->graph;
    double low = 0, high = 0, *range = operands->description->input_range;
    for (uint32_t port = 0; port < graph->input_count; port++)
        for (size_t i = 0; i < operands->inputs.samples * td_port_count(&graph->inputs[port]);
             i++) {
            low = fmin(low, operands->samples.inputs[port][i]);
            high = fmax(high, operands->samples.inputs[port][i]);
        }
    range[0] = low;
    range[1] = low < high ? high : 1;
    return load(operands);
}

static bool may_drop_format(const td_description *description, const td_options *options,
                            bool any_format) {
    if (description->fitted.count)
        return options->write;
    return td_numbers_of(description->protocol)->has_ring &&
           td_description_is_uniform(description) &&
           (any_format || !(description->format_keys & TD_FORMAT_KEY_RING));
}

static void note_node(const char *line) {
    char escaped[TD_ERROR_BYTES];
    td_escape_controls(escaped, sizeof escaped, line);
    td_note("%s", escaped);
}

td_status td_operands_init(td_operands *operands, const td_options *options, bool for_report) {
    *operands = (td_operands){0};
    TD_TRY(td_trial_open_model(options->operands[0], options, &operands->description));
    operands->took_range = td_trial_assume_range(operands->description);
    if (!for_report)
        operands->description->tokens =
            td_length_for(options->tokens ? options->tokens : TD_USUAL_TOKENS, TD_MAX_TOKENS);
    td_status status = load(operands);
    if (status.code == TD_ERANGE && may_drop_format(operands->description, options, for_report)) {
        operands->dropped_format = true;
        TD_TRY(td_description_set_formats(operands->description, NULL));
        status = load(operands);
    }
    TD_TRY(for_report ? status
                      : td_onnx_tell_unsupported(operands->description, status, note_node));
    TD_TRY(read_text_rules(operands));
    if (options->operand_count == 1 && !options->texts.count)
        return TD_OK;
    status = read_inputs(operands, options);
    for (uint32_t i = 0; status.code && i < operands->model->warnings.count; i++) /* may say why */
        td_note("warning: %s", operands->model->warnings.items[i]);
    TD_TRY(status);
    return operands->took_range ? take_range(operands) : TD_OK;
}

bool td_operands_has_format(const td_operands *operands) {
    return !td_model_is_exact(operands->model) && !operands->model->offer->decoder &&
           td_numbers_of(operands->description->protocol)->has_ring;
}

bool td_operands_states_format(const td_operands *operands) {
    return operands->description->fitted.count || td_description_is_uniform(operands->description);
}

td_status td_operands_measure(td_operands *operands, td_model **measured) {
    td_description open = td_drift_description(operands->description);
    TD_AUTO(td_progress_drop) td_progress *progress = td_progress_new();
    td_progress_set(progress, "comparing with floating point");
    TD_TRY(pad_texts(operands));
    open.tokens = operands->samples.tokens;
    TD_TRY(td_model_load(&open, measured));
    td_samples samples = operands->samples;
    if (td_model_attends(*measured))
        samples.count = TD_MIN(samples.count,
                               MEASURED_TURNS * td_affordable_samples((*measured)->offer->graph));
    td_drift_clear(&operands->drift);
    return td_drift_measure(*measured, &samples, &operands->drift);
}

td_status td_operands_fit(td_operands *operands) {
    TD_AUTO(td_fit_clear) td_fit fit = {0};
    TD_AUTO(td_progress_drop) td_progress *progress = td_progress_new();
    td_progress_set(progress, "choosing number formats");
    TD_TRY(pad_texts(operands));
    TD_TRY(td_inputs_locate_error(&operands->inputs, 0,
                                  td_fit_samples(operands->description, &operands->samples, &fit)));
    td_drift_clear(&operands->drift);
    operands->drift = fit.drift;
    fit.drift = (td_drift){0};
    operands->built_in = false;
    TD_TRY(td_description_set_formats(operands->description, &fit.formats));
    return load(operands);
}

td_status td_operands_choose(td_operands *operands, bool *fitted) {
    const td_description *description = operands->description;
    *fitted = false;
    if (!td_operands_has_format(operands) || !operands->samples.count)
        return TD_OK;
    if (td_operands_states_format(operands) && !operands->built_in) {
        TD_AUTO(td_model_drop) td_model *measured = NULL;
        TD_TRY(td_operands_measure(operands, &measured));
        if (description->fitted.count || description->format_keys & TD_FORMAT_KEY_RING ||
            td_drift_is_slight(&operands->drift))
            return TD_OK;
    }
    *fitted = true;
    return td_operands_fit(operands);
}

td_status td_operands_check_drift(const td_operands *operands) {
    const td_drift *drift = &operands->drift;
    if (drift->load >= 1)
        return td_inputs_locate_error(
            &operands->inputs, 0,
            td_values_out_of_range(&operands->model->offer->graph->format, drift->fullest));
    TD_REQUIRE(td_drift_worst(drift) <= drift->tolerance, TD_ERANGE,
               "results for these inputs differ from floating point by up to %s; the report of "
               "`tandem check` on them has each layer's error",
               td_percent(td_drift_worst(drift)).text);
    return TD_OK;
}
