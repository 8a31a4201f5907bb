/* A model as its owner holds it: the public offer and the secret layers. */
#ifndef TD_MODELS_MODEL_H
#define TD_MODELS_MODEL_H

#include "models/description.h"
#include "models/offer.h"

typedef struct {
    td_offer *offer;
    td_layer *layers;  /* by node; empty unless the node is TD_OP_LINEAR */
    char **node_names; /* by node: the ONNX node behind it, for the owner's messages only */
} td_model;

/* Imports the description's file in its format. Errors name the file and the node. */
TD_RESULT td_model_load(const td_description *description, td_model **model);

/* Wipes the weights. */
void td_model_free(td_model *model);
TD_DEFINE_DROP(td_model)

#endif
