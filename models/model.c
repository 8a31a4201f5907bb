#include "models/model.h"

#include <string.h>

#include "models/decoder/lower.h"
#include "models/fit/built_in.h"
#include "models/formats/choose.h"
#include "models/graph/lengths.h"
#include "models/graph/values.h"
#include "models/hub/decoders.h"
#include "models/hub/encoder.h"
#include "models/kind.h"
#include "models/levelled/quantise.h"
#include "models/onnx/caveats.h"
#include "models/onnx/import.h"
#include "models/source.h"
#include "models/text/tokenizer.h"
#include "models/trees/lower.h"

static bool has_size(const td_port *port, size_t size) {
    for (uint32_t axis = 0; axis < port->rank; axis++)
        if (port->dims[axis] == size)
            return true;
    return td_port_count(port) == size ||
           (port->finish == TD_FINISH_ARGMAX && port->finish_size == size);
}

/* Where only a label is revealed, the importer has checked the labels against the scores. */
static td_status check_names(const td_offer *offer, td_reveal reveal) {
    const td_graph *graph = offer->graph;
    size_t features = 0;
    for (uint32_t i = 0; i < graph->input_count; i++)
        features += td_port_count(&graph->inputs[i]);
    TD_REQUIRE(!offer->columns.count || offer->columns.count == features, TD_EINVAL,
               "\"columns\" has %u names, but a sample has %zu values", offer->columns.count,
               features);
    bool fit = !offer->labels.count || reveal == TD_REVEAL_LABEL;
    for (uint32_t i = 0; i < graph->output_count; i++)
        fit |= has_size(&graph->outputs[i], offer->labels.count);
    TD_REQUIRE(fit, TD_EINVAL, "\"labels\" has %u names, but output '%s' has %zu values",
               offer->labels.count, graph->outputs->name, td_port_count(graph->outputs));
    return TD_OK;
}

static td_status model_new(const td_description *description, td_model **model) {
    TD_ALLOC(*model, 1);
    TD_ALLOC((*model)->offer, 1);
    td_offer *offer = (*model)->offer;
    offer->name = strdup(description->name);
    TD_REQUIRE(offer->name, TD_ENOMEM, "out of memory");
    offer->preprocess = description->preprocess;
    TD_TRY(td_names_copy(&description->labels, &offer->labels));
    return td_names_copy(&description->columns, &offer->columns);
}

static td_status publish_categories(td_model *model) {
    TD_TRY(td_categories_check(&model->categories, model->offer->graph));
    return td_categories_copy(&model->categories, &model->offer->categories);
}

/* Takes over *made. */
static td_status complete(const td_description *description, td_model **made, td_model **model) {
    TD_TRY_IN(check_names((*made)->offer, description->reveal), "%s", description->file);
    if (description->publish_categories)
        TD_TRY_IN(publish_categories(*made), "%s", description->file);
    *model = TD_TAKE(*made);
    return TD_OK;
}

static td_status import_network(td_source_file *source, const td_description *description,
                                const td_lowering *lowering, td_model *model) {
    source->onnx.shape = description->shape;
    TD_TRY(source->hub.path ? td_encoder_import(&source->hub, lowering, description->reveal, model)
                            : td_onnx_import(&source->onnx, lowering, description->reveal, model));
    TD_TRY_IN(td_lengths_check(model->offer->graph, NULL), "%s", description->file);
    return td_caveats_of_file(&source->onnx, &model->warnings);
}

/* A model of texts is measured at this length, unless its description asks for another. */
enum { SURVEYED_TOKENS = 128 };

static td_status import_real(td_source_file *source, const td_description *description,
                             bool keep_unrounded, td_model *model) {
    td_lowering real = {TD_LOWER_REAL, .keep_unrounded = keep_unrounded,
                        .tokens = description->tokens ? description->tokens : SURVEYED_TOKENS,
                        .levelled = description->protocol == TD_PROTOCOL_HE};
    return import_network(source, description, &real, model);
}

/* ---- Texts ---- */

static td_status add_tokenizer(const td_description *description, td_offer *offer) {
    const td_port *ids = td_graph_token_port(offer->graph, TD_TOKENS_IDS);
    TD_REQUIRE(ids || !description->tokenizer, TD_EINVAL,
               "%s takes no token ids, so it has no use for \"tokenizer\"", description->file);
    TD_AUTO(td_drop) char *folder = NULL;
    if (ids && !description->tokenizer && td_kind_of(description->file) == TD_KIND_HUB)
        TD_TRY(td_hub_resolve(description->file, &folder));
    if (!ids || (!description->tokenizer && !td_hub_has_tokenizer(folder)))
        return TD_OK;

    const char *path = folder ? folder : description->tokenizer;
    TD_AUTO(td_tokenizer_drop) td_tokenizer *tokenizer = NULL;
    TD_TRY(td_tokenizer_read(path, &tokenizer));
    TD_REQUIRE(td_tokenizer_id_count(tokenizer) <= ids->choices, TD_EINVAL,
               "%s: the tokeniser has %u ids, and the model only %u", path,
               td_tokenizer_id_count(tokenizer), ids->choices);
    const uint8_t *bytes = td_tokenizer_bytes(tokenizer, &offer->text.tokenizer_bytes);
    TD_ALLOC(offer->text.tokenizer, offer->text.tokenizer_bytes);
    memcpy(offer->text.tokenizer, bytes, offer->text.tokenizer_bytes);
    return TD_OK;
}

/* The first length reads the file for all. */
static td_status import_length(td_source_file *source, const td_description *description,
                               const td_lowering *lowering, td_model *model) {
    if (source->onnx.graph)
        td_onnx_file_renew(&source->onnx);
    else if (!source->hub.path)
        TD_TRY(td_source_network_read(source, description->file));
    return import_network(source, description, lowering, model);
}

/* Imports a network, and one for texts at each of its lengths. */
static td_status import_lengths(const td_description *description, td_lowering lowering,
                                td_model *model) {
    lowering.tokens = description->tokens ? description->tokens : td_length_for(1, TD_MAX_TOKENS);
    TD_AUTO(td_source_file_clear) td_source_file source = {0};
    TD_TRY(import_length(&source, description, &lowering, model));
    TD_TRY(add_tokenizer(description, model->offer));
    lowering.lender = model;
    for (td_model *last = model; !description->tokens; last = last->longer) {
        uint32_t tokens = td_graph_tokens(last->offer->graph);
        if (tokens >= model->most_tokens)
            break;
        lowering.tokens = td_length_for(tokens + 1, model->most_tokens);
        TD_TRY(td_offer_lengthen(last->offer));
        TD_ALLOC(last->longer, 1);
        *last->longer = (td_model){last->offer->longer, .fitted = model->fitted};
        TD_TRY_IN(import_length(&source, description, &lowering, last->longer), "at %u tokens",
                  lowering.tokens);
        TD_TRY_IN(td_lengths_check(last->longer->offer->graph, last->offer->graph), "%s",
                  description->file);
        last->longer->offer->graph->format = model->offer->graph->format;
    }
    return TD_OK;
}

/* ---- Networks with a format for each tensor ---- */

td_status td_model_survey(const td_description *description, td_model **survey) {
    TD_AUTO(td_model_drop) td_model *made = NULL;
    TD_AUTO(td_source_file_clear) td_source_file source = {0};
    TD_TRY(model_new(description, &made));
    TD_TRY(td_source_network_read(&source, description->file));
    TD_TRY(import_real(&source, description, description->keep_unrounded, made));
    TD_TRY(add_tokenizer(description, made->offer));
    return complete(description, &made, survey);
}

static void take_fitted(const td_formats *fitted, td_formats *formats) {
    for (uint32_t i = 0; i < fitted->count; i++) {
        td_place_format *own = td_formats_at(formats, fitted->places[i].place);
        if (own)
            own->tensor = fitted->places[i].tensor;
        if (own && fitted->places[i].has_weights)
            own->weight_bits = fitted->places[i].weight_bits;
    }
}

td_status td_model_lower(const td_description *description, const td_model *survey,
                         const td_formats *fitted, td_model **model) {
    TD_AUTO(td_model_drop) td_model *made = NULL;
    TD_TRY(model_new(description, &made));
    TD_TRY(td_formats_choose(survey, &made->formats));
    take_fitted(fitted, &made->formats);
    made->fitted = fitted->count;
    td_lowering lowering = {TD_LOWER_EACH_TENSOR, description->format, &made->formats,
                            .keep_unrounded = description->keep_unrounded};
    TD_TRY(import_lengths(description, lowering, made));
    td_graph *graph = made->offer->graph;
    for (td_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++)
        port->has_floor = made->fitted && !td_model_attends(made) &&
                          port->encoding == TD_ENCODING_FIXED &&
                          td_port_count(port) >= TD_FLOOR_VALUES;
    return complete(description, &made, model);
}

static td_status check_digest(const td_description *description) {
    uint8_t digest[TD_DIGEST_BYTES];
    TD_TRY(td_source_digest(description->file, digest));
    TD_REQUIRE(!memcmp(digest, description->fitted.digest, sizeof digest), TD_ERANGE,
               "%s: the \"format\" was fitted to other weights; remove it, or replace it with the "
               "one that `tandem check MODEL INPUT... --write FILE.json` stores",
               description->file);
    return TD_OK;
}

static td_status import_trees(td_source_file *source, const td_description *description,
                              td_model *model) {
    TD_REQUIRE(description->protocol == TD_PROTOCOL_CHEETAH, TD_EUNSUPPORTED,
               "%s: trees compare values, and \"he\" can only add and multiply; use "
               "\"protocol\": \"cheetah\"",
               description->file);
    TD_REQUIRE(!description->fitted.count, TD_EINVAL,
               "%s: \"tensors\" is for networks; remove it from \"format\"", description->file);
    if (description->iterations == TD_ITERATIONS_BEST && !source->ensemble.knows_best_iteration)
        TD_TRY(td_ensemble_warn(&source->ensemble, "the file records no best iteration, so despite "
                                                   "\"iterations\" all of its trees count"));
    TD_TRY_IN(td_ensemble_lower(&source->ensemble, description, TD_MAX_ENSEMBLE_BYTES, model), "%s",
              description->file);
    return td_caveats_of_file(&source->onnx, &model->warnings);
}

/* Sets *surveyed if the result is only a survey. */
static td_status import(const td_description *description, td_model *model, bool *surveyed) {
    TD_AUTO(td_source_file_clear) td_source_file source = {.ensemble.description = description};
    TD_TRY(td_source_file_read(&source, description->file));
    TD_REQUIRE(!description->category_columns.count || source.ensemble.reads_category_columns,
               TD_EINVAL, "%s: \"category_columns\" is for LightGBM's files; remove it",
               description->file);
    if (td_hub_is_decoder(&source.hub))
        return td_decoder_import(&source.hub, description, model);
    TD_REQUIRE(description->reveal != TD_REVEAL_TOKEN, TD_EINVAL,
               "%s: \"reveal\": \"token\" is for a model that generates; use \"label\"",
               description->file);
    TD_REQUIRE(!description->shape || (!source.trees && !source.hub.path), TD_EINVAL,
               "%s: \"shape\" is for a network in ONNX; remove it", description->file);
    if (source.trees)
        return import_trees(&source, description, model);
    TD_REQUIRE(!description->float32_features && !description->iterations, TD_EINVAL,
               "%s: \"%s\" is for tree ensembles; remove it", description->file,
               description->iterations ? "iterations" : "features");
    if (description->protocol == TD_PROTOCOL_HE) {
        TD_REQUIRE(!source.hub.path, TD_EUNSUPPORTED,
                   "%s: \"he\" can only add and multiply; use \"protocol\": \"cheetah\"",
                   description->file);
        TD_TRY(import_real(&source, description, true, model));
        TD_TRY_IN(td_levelled_quantise(description, model), "%s", description->file);
        return TD_OK;
    }
    *surveyed = !td_description_is_uniform(description);
    if (*surveyed) {
        TD_TRY(import_real(&source, description, false, model));
        return add_tokenizer(description, model->offer);
    }
    td_lowering uniform = {TD_LOWER_UNIFORM, description->format,
                           .keep_unrounded = description->keep_unrounded};
    td_source_file_clear(&source);
    source = (td_source_file){0};
    return import_lengths(description, uniform, model);
}

td_status td_model_load(const td_description *description, td_model **model) {
    TD_AUTO(td_model_drop) td_model *made = NULL;
    bool surveyed = false;
    TD_TRY(model_new(description, &made));
    TD_TRY(import(description, made, &surveyed));
    if (!surveyed)
        return complete(description, &made, model);
    if (description->fitted.count)
        TD_TRY(check_digest(description));
    if (description->fitted.count || !td_has_built_in_samples(made))
        return td_model_lower(description, made, &description->fitted, model);
    TD_AUTO(td_formats_clear) td_formats fitted = {0};
    TD_TRY(td_built_in_formats(description, made, &fitted));
    TD_TRY(td_model_lower(description, made, &fitted, model));
    (*model)->built_in_fit = true;
    return TD_OK;
}

td_status td_model_check_servable(const td_model *model) {
    TD_REQUIRE(!model->categories.required || model->offer->categories.required, TD_EINVAL,
               "the data owner must turn categories into codes, and so learns their lists; allow "
               "that with \"publish_categories\": true");
    return TD_OK;
}

bool td_model_is_exact(const td_model *model) {
    const td_graph *graph = model->offer->graph;
    bool exact = model->ensemble.trees;
    for (uint32_t i = 0; model->ensemble.ensembles && i < graph->node_count; i++)
        exact &= graph->nodes[i].op == TD_OP_INPUT || model->notes[i].place == TD_NO_PLACE;
    return exact;
}

bool td_model_tests_rounded(const td_model *model) {
    for (uint32_t i = 0; model->notes && i < model->offer->graph->node_count; i++)
        if (model->notes[i].tested)
            return true;
    return false;
}

bool td_model_attends(const td_model *model) {
    for (uint32_t i = 0; model->notes && i < model->offer->graph->node_count; i++)
        if (model->notes[i].attends)
            return true;
    return false;
}

/* All but its offer. */
static void free_length(td_model *model) {
    if (model->stages)
        td_decoder_layers_free(model->offer->decoder, model->stages);
    uint32_t count = model->layers && model->offer->graph ? model->offer->graph->node_count : 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!model->layers[i].lender) {
            td_secret_free(model->layers[i].weights);
            td_secret_free(model->layers[i].bias);
        }
        free(model->node_names[i]);
        if (model->unrounded) {
            td_secret_free(model->unrounded[i].weights);
            td_secret_free(model->unrounded[i].bias);
        }
    }
    td_categories_clear(&model->categories);
    td_categories_clear(&model->unplaced);
    td_names_clear(&model->warnings);
    td_formats_clear(&model->formats);
    td_secret_free(model->notes);
    free(model->units);
    free(model->unrounded);
    free(model->layers);
    free(model->node_names);
    free(model);
}

void td_model_free(td_model *model) {
    td_offer *offer = model ? model->offer : NULL;
    while (model) {
        td_model *longer = model->longer;
        free_length(model);
        model = longer;
    }
    td_offer_free(offer);
}
