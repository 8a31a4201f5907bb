/* What the names in an ONNX graph alone tell: who makes and reads each value, which nodes the
 * outputs need, and whether all of those are supported. */
#ifndef TD_MODELS_ONNX_SURVEY_H
#define TD_MODELS_ONNX_SURVEY_H

#include "models/onnx/operators.h"

typedef struct td_surveyed_node td_surveyed_node;

typedef struct {
    td_value value; /* its name; the import fills in the rest */
    const Onnx__Tensor *initializer;
    const Onnx__Port *input;
    td_surveyed_node *maker;
    td_surveyed_node *finisher; /* the node whose finish is pending on it */
    const td_surveyed_node *last_reader;
    uint32_t readers; /* of its values, by needed nodes and the graph's outputs */
    bool needed, computed;
} td_symbol;

struct td_surveyed_node {
    const Onnx__Node *node;
    const char *name; /* its own, or else its output's */
    const td_operator *op;
    td_import *import;
    td_symbol *output;
    bool needed;
    const char *refusal; /* words to follow the operator's name; NULL if it is supported */
};

typedef struct {
    td_symbol *symbols; /* sorted by name */
    td_surveyed_node *nodes;
    size_t symbol_count, node_count;
} td_survey;

/* Lives in the file's arena. Names every unsupported node in one TD_EUNSUPPORTED message. */
TD_RESULT td_survey_make(td_onnx_file *file, td_survey *survey);

/* NULL for an unknown name, and for "", which stands for an input that is left out. */
td_symbol *td_survey_find(const td_survey *survey, const char *name);

#endif
