/* A model as its owner holds it: the public offer and the secret layers. */
#ifndef TD_MODELS_MODEL_H
#define TD_MODELS_MODEL_H

#include "models/description.h"
#include "models/graph/offer.h"

/* What a td_layer holds, in its layout and scale, before rounding. Secret memory. */
typedef struct {
    double *weights, *bias;
} td_unrounded;

/* All that a tree ensemble's graph shows beyond its ports. */
typedef struct {
    uint32_t trees; /* 0 for any other model */
    uint32_t size;  /* to which every tree's leaves and comparisons are padded */
    uint32_t features, scores;
    bool float64;
    double
        unit; /* of the scores, which bounds the leaves' size; 0 where only a label is revealed */
} td_tree_sizes;

typedef struct {
    td_offer *offer;
    td_layer *layers;        /* by node; empty unless the node is TD_OP_LINEAR */
    char **node_names;       /* by node: the ONNX node behind it, for the owner's messages only */
    double *units;           /* by node: a real value is the integer times this; NULL for "he" */
    td_unrounded *unrounded; /* by node; NULL without keep_unrounded, and for "he" */
    td_tree_sizes ensemble;
    td_names *categories; /* NULL, or by feature of the ensemble: its codes' texts; never offered */
} td_model;

/* Imports the description's file in its format. Errors name the file and the node. */
TD_RESULT td_model_load(const td_description *description, td_model **model);

/* Wipes the weights. */
void td_model_free(td_model *model);
TD_DEFINE_DROP(td_model)

#endif
