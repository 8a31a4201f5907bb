/* A model file, read as far as it takes to know what it holds. */
#ifndef TD_MODELS_SOURCE_H
#define TD_MODELS_SOURCE_H

#include "models/onnx/file.h"
#include "models/trees/ensemble.h"

typedef struct {
    td_onnx_file onnx;    /* for an ONNX file */
    td_ensemble ensemble; /* if `trees` */
    bool trees;
} td_source_file;

/* `source` starts zeroed, and needs clearing even after a failure. Errors name the file. */
TD_RESULT td_source_file_read(td_source_file *source, const char *path);
void td_source_file_clear(td_source_file *source);

#endif
