#ifndef TD_MODELS_ONNX_IMPORT_H
#define TD_MODELS_ONNX_IMPORT_H

#include "models/model.h"
#include "models/onnx/file.h"

/* Fills in the model's graph and its arrays by node from a network's file, which errors name. On
 * failure, what it has filled in is for td_model_free. */
TD_RESULT td_onnx_import(td_onnx_file *file, const td_description *description, td_model *model);

#endif
