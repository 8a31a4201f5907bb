#include "models/model.h"

#include <string.h>

#include "models/formats/choose.h"
#include "models/graph/values.h"
#include "models/levelled/quantise.h"
#include "models/onnx/import.h"
#include "models/source.h"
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

/* Takes over *made. */
static td_status complete(const td_description *description, td_model **made, td_model **model) {
    TD_TRY_IN(check_names((*made)->offer, description->reveal), "%s", description->file);
    *model = TD_TAKE(*made);
    return TD_OK;
}

static td_status import_real(td_onnx_file *file, const td_description *description,
                             bool keep_unrounded, td_model *model) {
    td_lowering real = {TD_LOWER_REAL, .keep_unrounded = keep_unrounded};
    return td_onnx_import(file, &real, description->reveal, model);
}

td_status td_model_survey(const td_description *description, td_model **survey) {
    TD_AUTO(td_model_drop) td_model *made = NULL;
    TD_AUTO(td_onnx_file_clear) td_onnx_file file = {0};
    TD_TRY(model_new(description, &made));
    TD_TRY(td_onnx_file_read(&file, description->file));
    TD_TRY(import_real(&file, description, description->keep_unrounded, made));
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
    TD_AUTO(td_onnx_file_clear) td_onnx_file file = {0};
    TD_TRY(model_new(description, &made));
    TD_TRY(td_formats_choose(survey, &made->formats));
    take_fitted(fitted, &made->formats);
    made->fitted = fitted->count;
    TD_TRY(td_onnx_file_read(&file, description->file));
    td_lowering lowering = {TD_LOWER_EACH_TENSOR, description->format, &made->formats,
                            description->keep_unrounded};
    TD_TRY(td_onnx_import(&file, &lowering, description->reveal, made));
    td_graph *graph = made->offer->graph;
    for (td_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++)
        port->has_floor = made->fitted && td_port_count(port) >= TD_FLOOR_VALUES;
    return complete(description, &made, model);
}

static td_status check_digest(const td_description *description) {
    uint8_t digest[TD_DIGEST_BYTES];
    TD_TRY(td_onnx_digest(description->file, digest));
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
    TD_TRY_IN(td_ensemble_lower(&source->ensemble, description, TD_MAX_ENSEMBLE_BYTES, model), "%s",
              description->file);
    return TD_OK;
}

/* Sets *surveyed if the result is only a survey. */
static td_status import(const td_description *description, td_model *model, bool *surveyed) {
    TD_AUTO(td_source_file_clear) td_source_file source = {0};
    TD_TRY(td_source_file_read(&source, description->file));
    if (source.trees)
        return import_trees(&source, description, model);
    TD_REQUIRE(!description->float32_features, TD_EINVAL,
               "%s: \"features\" is for tree ensembles; remove it", description->file);
    if (description->protocol == TD_PROTOCOL_HE) {
        TD_TRY(import_real(&source.onnx, description, true, model));
        TD_TRY_IN(td_levelled_quantise(description, model), "%s", description->file);
        return TD_OK;
    }
    *surveyed = !td_description_is_uniform(description);
    if (*surveyed)
        return import_real(&source.onnx, description, false, model);
    td_lowering uniform = {TD_LOWER_UNIFORM, description->format,
                           .keep_unrounded = description->keep_unrounded};
    return td_onnx_import(&source.onnx, &uniform, description->reveal, model);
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
    return td_model_lower(description, made, &description->fitted, model);
}

void td_model_free(td_model *model) {
    if (!model)
        return;
    uint32_t count = model->offer && model->offer->graph ? model->offer->graph->node_count : 0;
    for (uint32_t i = 0; i < count; i++) {
        td_secret_free(model->layers[i].weights);
        td_secret_free(model->layers[i].bias);
        free(model->node_names[i]);
        if (model->unrounded) {
            td_secret_free(model->unrounded[i].weights);
            td_secret_free(model->unrounded[i].bias);
        }
    }
    td_names_free_each(model->categories, model->ensemble.features);
    td_formats_clear(&model->formats);
    td_secret_free(model->notes);
    free(model->units);
    free(model->unrounded);
    free(model->layers);
    free(model->node_names);
    td_offer_free(model->offer);
    free(model);
}
