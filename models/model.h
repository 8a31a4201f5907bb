/* A model as its owner holds it: the public offer and the secret layers. */
#ifndef TD_MODELS_MODEL_H
#define TD_MODELS_MODEL_H

#include "models/decoder/plain.h"
#include "models/description.h"
#include "models/graph/offer.h"

/* What a td_layer holds, in its layout and scale, before rounding. Secret memory. */
typedef struct {
    double *weights, *bias;
} td_unrounded;

/* What the lowering knows of a node beyond the graph. Secret memory. */
typedef struct {
    uint32_t place;       /* TD_NO_PLACE unless its format is its own */
    bool ends_layer;      /* it is a layer's result, which may be a sum of limbs */
    bool tested;          /* a threshold of trees or an edge of bins reads it */
    bool raw;             /* it holds exact integers, whatever the formats */
    bool decides;         /* an ArgMax or a comparison reads it */
    bool reads_features;  /* a layer on the model's input, but for moves and sums */
    bool scales_features; /* a scaler of those, or its part that need not be a power of two */
    /* In a survey: a layer's, or as `bias` the largest constant that a sum adds. */
    td_layer_sizes sizes;
    /* Shares of a layer's weights, or of one feature's, that rounding them changes; and what
     * rounding the input does to a scaler's result. */
    double weight_error, feature_error;
    bool drowned;       /* its bias leaves its results steps that are too large for its weights */
    double error_bound; /* as a real number; see td_model_error_bound */
    /* Unless NULL, it is within curve_error of this function of an earlier node's real values. */
    double (*curve)(double), curve_error;
    uint32_t curve_input;
    bool curve_magnified; /* a layer has blown up an earlier curve's error in that node */
    bool steep;           /* that function is a root or a reciprocal, whose error is relative */
    /* Unless 0, it is a guard against values below this, which meet the lower end of its range. */
    double floor;
    bool recurs;          /* a step of a recurrent layer computes it */
    bool may_be_faint;    /* and no bias is known to keep that layer's state well above its steps */
    bool attends;         /* a product of a softmax and another tensor */
    uint64_t fingerprint; /* of a layer that other lengths may borrow; else 0 */
} td_node_notes;

/* All that a tree ensemble's graph shows beyond its ports. */
typedef struct {
    uint32_t trees; /* 0 for any other model */
    uint32_t size;  /* to which every tree's leaves and comparisons are padded */
    uint32_t features, scores;
    bool float64;
    /* The scores' largest, which bounds the leaves' size; 0 where only a label is revealed. */
    double unit;
    bool needs_float64; /* for its categories */
    /* Unless 0, the model is a pipeline with this many ensembles. The trees and scores are then
     * those of all, and the rest is the largest of any. */
    uint32_t ensembles;
} td_tree_sizes;

typedef struct td_model {
    td_offer *offer;
    td_stage_layers *stages; /* of a decoder, which has none of the arrays by node */
    td_layer *layers;        /* by node; empty unless the node is TD_OP_LINEAR */
    char **node_names;       /* by node: the ONNX node behind it, for the owner's messages only */
    double *units;           /* by node: a real value is the integer times this; NULL for "he" */
    td_unrounded *unrounded; /* by node; NULL without keep_unrounded, and for "he" */
    td_node_notes *notes;    /* by node; NULL for "he" */
    td_formats formats;      /* empty unless each tensor has its own */
    bool fitted;             /* they come from samples */
    bool built_in_fit;       /* and those were not the user's (models/fit/built_in.h) */
    bool skips_rounding;     /* its file rounds computed tensors to 8 bits, and it does not */
    bool lost_missing_rules; /* NaN may reach trees whose converter dropped their rules for it */
    td_tree_sizes ensemble;
    td_categories categories; /* the offer has a copy only with "publish_categories" */
    td_categories unplaced;   /* lists of numbers that may be these columns', which take codes */
    td_names warnings; /* where results may differ from those of its own library; for its owner */
    uint32_t most_tokens;    /* 0 unless it reads texts */
    struct td_model *longer; /* for texts: the model of offer->longer, which this one owns */
} td_model;

/* Imports the description's file in its format, or without one in formats that it chooses from the
 * weights. Errors name the file and the node. TD_ERANGE means that another format would do. */
TD_RESULT td_model_load(const td_description *description, td_model **model);

/* The two steps of that for a network with a format for each tensor. The survey is in real numbers
 * and cannot be served. Where `fitted` has no entry, the choice from the weights stands. */
TD_RESULT td_model_survey(const td_description *description, td_model **survey);
TD_RESULT td_model_lower(const td_description *description, const td_model *survey,
                         const td_formats *fitted, td_model **model);

/* Fails for a model that needs "publish_categories" and lacks it. */
TD_RESULT td_model_check_servable(const td_model *model);

/* Whether it is trees with nothing around them that a format would round. */
bool td_model_is_exact(const td_model *model);

/* Whether trees or bins in it compare values that its formats round. */
bool td_model_tests_rounded(const td_model *model);

/* Whether it is a transformer. */
bool td_model_attends(const td_model *model);

/* Wipes the weights. */
void td_model_free(td_model *model);
TD_DEFINE_DROP(td_model)

#endif
