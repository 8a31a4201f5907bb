/* The ONNX operators that Tandem knows. */
#ifndef TD_MODELS_ONNX_OPERATORS_H
#define TD_MODELS_ONNX_OPERATORS_H

#include "models/onnx/step.h"

/* Fills in the step's output. */
typedef td_status td_import(const td_step *step);

typedef enum {
    TD_ROLE_COMPUTE,
    TD_ROLE_VIEW,    /* passes its first input's values on as they are */
    TD_ROLE_MEASURE, /* reads its input's shape only */
    TD_ROLE_FINISH,  /* left to the data owner, so only views may follow */
} td_role;

typedef struct {
    const char *name;
    td_import *lower; /* if an input is computed; NULL where that is not supported */
    td_import *fold;  /* if all are constants; likewise */
    size_t min_inputs, max_inputs;
    /* Each as "name:kind ", with i, f, s or t for an integer, a float, a string or a tensor, and I
     * or F for a list. */
    const char *attributes;
    td_role role;
} td_operator;

/* NULL for an unknown operator. */
const td_operator *td_operator_find(const Onnx__Node *node);

/* Refuses missing or extra inputs, and attributes that are unknown or of the wrong kind. */
TD_RESULT td_operator_check(const td_operator *op, const Onnx__Node *node);

/* linear.c */
td_import td_lower_conv, td_lower_gemm, td_lower_matmul, td_lower_batch_norm, td_lower_add,
    td_lower_relu;
/* windows.c */
td_import td_lower_max_pool, td_lower_average_pool, td_lower_global_average_pool,
    td_lower_reduce_mean;
/* layout.c: these take constants and computed tensors alike */
td_import td_import_identity, td_import_dropout, td_import_flatten, td_import_reshape,
    td_import_concat, td_import_softmax;
/* fold.c */
td_import td_fold_constant, td_fold_constant_of_shape, td_fold_shape, td_fold_cast, td_fold_gather,
    td_fold_slice, td_fold_squeeze, td_fold_unsqueeze, td_fold_transpose, td_fold_expand,
    td_fold_arithmetic;

/* The windows of a convolution or a pool over the first input, whose 1-D form has height 1. */
typedef struct {
    td_axis axes[2];
    uint32_t end_pads[2];
} td_windows;

/* Reads the attributes and sets the output's shape. `weights` is NULL for a pool. */
TD_RESULT td_step_windows(const td_step *step, const td_shape *weights, td_windows *windows);

#endif
