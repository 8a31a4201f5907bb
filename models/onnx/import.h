#ifndef TD_MODELS_ONNX_IMPORT_H
#define TD_MODELS_ONNX_IMPORT_H

#include "models/model.h"

/* Fills in the model's graph, layers and node names from an ONNX file, which errors name. On
 * failure, what it has filled in is for td_model_free. */
TD_RESULT td_onnx_import(const char *path, const td_format *format, td_model *model);

#endif
