/* Tells what is not an ONNX file from a few of its bytes, however large it is. */
#ifndef TD_MODELS_ONNX_FRAMING_H
#define TD_MODELS_ONNX_FRAMING_H

#include "base/status.h"

/* Fails for a file that people pass by mistake, and for one whose outermost fields do not end with
 * it. A file that cannot be opened passes, and is left to its reader. */
TD_RESULT td_onnx_check_framing(const char *path);

/* The failure for a file that does not parse. */
TD_RESULT td_onnx_damaged(const char *path);

#endif
