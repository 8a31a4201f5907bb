#include "models/model.h"

#include <string.h>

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

static td_status import(const td_description *description, td_model *model) {
    TD_AUTO(td_source_file_clear) td_source_file source = {0};
    TD_TRY(td_source_file_read(&source, description->file));
    if (source.trees) {
        TD_REQUIRE(description->protocol == TD_PROTOCOL_CHEETAH, TD_EUNSUPPORTED,
                   "%s: trees compare values, and \"he\" can only add and multiply; use "
                   "\"protocol\": \"cheetah\"",
                   description->file);
        TD_TRY_IN(td_ensemble_lower(&source.ensemble, description, TD_MAX_ENSEMBLE_BYTES, model),
                  "%s", description->file);
        return TD_OK;
    }
    TD_REQUIRE(!description->float32_features, TD_EINVAL,
               "%s: \"features\" is for tree ensembles; remove it", description->file);
    if (description->protocol == TD_PROTOCOL_CHEETAH)
        return td_onnx_import(&source.onnx, description, model);
    td_description unrounded = *description;
    unrounded.format = TD_LEVELLED_IMPORT_FORMAT;
    unrounded.format.protocol = TD_PROTOCOL_HE;
    TD_TRY(td_onnx_import(&source.onnx, &unrounded, model));
    TD_TRY_IN(td_levelled_quantise(description, model), "%s", description->file);
    return TD_OK;
}

td_status td_model_load(const td_description *description, td_model **model) {
    TD_AUTO(td_model_drop) td_model *made = NULL;
    TD_ALLOC(made, 1);
    TD_ALLOC(made->offer, 1);
    td_offer *offer = made->offer;
    offer->name = strdup(description->name);
    TD_REQUIRE(offer->name, TD_ENOMEM, "out of memory");
    offer->preprocess = description->preprocess;
    TD_TRY(td_names_copy(&description->labels, &offer->labels));
    TD_TRY(td_names_copy(&description->columns, &offer->columns));
    TD_TRY(import(description, made));
    TD_TRY_IN(check_names(offer, description->reveal), "%s", description->file);
    *model = TD_TAKE(made);
    return TD_OK;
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
    free(model->units);
    free(model->unrounded);
    free(model->layers);
    free(model->node_names);
    td_offer_free(model->offer);
    free(model);
}
