#include "models/onnx/operators.h"

#include <string.h>

#define WINDOW "auto_pad:s dilations:I kernel_shape:I pads:I strides:I "

static const td_operator operators[] = {
    {"Add", td_lower_add, td_fold_arithmetic, 2, 2, "broadcast:i ", TD_ROLE_COMPUTE},
    {"AveragePool", td_lower_average_pool, NULL, 1, 1, WINDOW "ceil_mode:i count_include_pad:i ",
     TD_ROLE_COMPUTE},
    {"BatchNormalization", td_lower_batch_norm, NULL, 5, 5,
     "epsilon:f is_test:i momentum:f spatial:i training_mode:i ", TD_ROLE_COMPUTE},
    {"Concat", td_import_concat, td_import_concat, 1, TD_MAX_NODES, "axis:i ", TD_ROLE_COMPUTE},
    {"Conv", td_lower_conv, NULL, 2, 3, WINDOW "group:i ", TD_ROLE_COMPUTE},
    {"Dropout", td_import_dropout, td_import_dropout, 1, 3, "is_test:i ratio:f seed:i ",
     TD_ROLE_VIEW},
    {"Flatten", td_import_flatten, td_import_flatten, 1, 1, "axis:i ", TD_ROLE_VIEW},
    {"Gemm", td_lower_gemm, NULL, 2, 3, "alpha:f beta:f broadcast:i transA:i transB:i ",
     TD_ROLE_COMPUTE},
    {"GlobalAveragePool", td_lower_global_average_pool, NULL, 1, 1, "", TD_ROLE_COMPUTE},
    {"Identity", td_import_identity, td_import_identity, 1, 1, "", TD_ROLE_VIEW},
    {"MatMul", td_lower_matmul, NULL, 2, 2, "", TD_ROLE_COMPUTE},
    {"MaxPool", td_lower_max_pool, NULL, 1, 1, WINDOW "ceil_mode:i storage_order:i ",
     TD_ROLE_COMPUTE},
    {"ReduceMean", td_lower_reduce_mean, NULL, 1, 2, "axes:I keepdims:i noop_with_empty_axes:i ",
     TD_ROLE_COMPUTE},
    {"Relu", td_lower_relu, NULL, 1, 1, "", TD_ROLE_COMPUTE},
    {"Reshape", td_import_reshape, td_import_reshape, 2, 2, "allowzero:i ", TD_ROLE_VIEW},
    {"Softmax", td_import_softmax, NULL, 1, 1, "axis:i ", TD_ROLE_FINISH},

    /* What exporters use to compute shapes and to arrange weights. */
    {"Cast", NULL, td_fold_cast, 1, 1, "saturate:i to:i ", TD_ROLE_COMPUTE},
    {"CastLike", NULL, td_fold_cast, 2, 2, "saturate:i ", TD_ROLE_COMPUTE},
    {"Constant", NULL, td_fold_constant, 0, 0,
     "value:t value_float:f value_floats:F value_int:i value_ints:I ", TD_ROLE_COMPUTE},
    {"ConstantOfShape", NULL, td_fold_constant_of_shape, 1, 1, "value:t ", TD_ROLE_COMPUTE},
    {"Div", NULL, td_fold_arithmetic, 2, 2, "broadcast:i ", TD_ROLE_COMPUTE},
    {"Expand", NULL, td_fold_expand, 2, 2, "", TD_ROLE_COMPUTE},
    {"Gather", NULL, td_fold_gather, 2, 2, "axis:i ", TD_ROLE_COMPUTE},
    {"Mul", NULL, td_fold_arithmetic, 2, 2, "broadcast:i ", TD_ROLE_COMPUTE},
    {"Shape", NULL, td_fold_shape, 1, 1, "end:i start:i ", TD_ROLE_MEASURE},
    {"Slice", NULL, td_fold_slice, 1, 5, "axes:I ends:I starts:I ", TD_ROLE_COMPUTE},
    {"Squeeze", NULL, td_fold_squeeze, 1, 2, "axes:I ", TD_ROLE_COMPUTE},
    {"Sub", NULL, td_fold_arithmetic, 2, 2, "broadcast:i ", TD_ROLE_COMPUTE},
    {"Transpose", NULL, td_fold_transpose, 1, 1, "perm:I ", TD_ROLE_COMPUTE},
    {"Unsqueeze", NULL, td_fold_unsqueeze, 1, 2, "axes:I ", TD_ROLE_COMPUTE},
};

const td_operator *td_operator_find(const Onnx__Node *node) {
    for (size_t i = 0; i < TD_COUNT(operators) && td_onnx_standard_domain(node->domain); i++)
        if (!strcmp(operators[i].name, node->op_type))
            return &operators[i];
    return NULL;
}

static td_status check_attribute(const td_operator *op, const Onnx__Attribute *attribute) {
    static const char kinds[] = " fist FI"; /* by ONNX's number */
    size_t length = strlen(attribute->name);
    for (const char *entry = op->attributes; *entry; entry = strchr(entry, ' ') + 1) {
        if (strcspn(entry, ":") != length || strncmp(entry, attribute->name, length) != 0)
            continue;
        TD_REQUIRE(attribute->kind == strchr(kinds, entry[length + 1]) - kinds, TD_EINVAL,
                   "the attribute '%s' has the wrong type", attribute->name);
        return TD_OK;
    }
    return td_fail(TD_EUNSUPPORTED, "the attribute '%s' is not supported", attribute->name);
}

td_status td_operator_check(const td_operator *op, const Onnx__Node *node) {
    TD_REQUIRE(node->n_inputs >= op->min_inputs && node->n_inputs <= op->max_inputs, TD_EINVAL,
               "it has %zu inputs, not %zu to %zu", node->n_inputs, op->min_inputs, op->max_inputs);
    for (size_t i = 0; i < op->min_inputs; i++)
        TD_REQUIRE(node->inputs[i][0], TD_EINVAL, "input %zu is missing", i);
    for (size_t i = 0; i < node->n_attributes; i++)
        TD_TRY(check_attribute(op, node->attributes[i]));
    return TD_OK;
}
