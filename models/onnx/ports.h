/* A network's inputs and outputs. */
#ifndef TD_MODELS_ONNX_PORTS_H
#define TD_MODELS_ONNX_PORTS_H

#include "models/onnx/survey.h"

/* The first input that fixes the batch does so for all. */
td_batch td_ports_batch(const Onnx__Graph *graph, const td_survey *survey);

/* In these, the step stands for the whole graph and has no node. */
TD_RESULT td_ports_input(const td_step *step, td_symbol *symbol);

/* Makes every output, or for TD_REVEAL_LABEL just the label. A classifier's classes fill `labels`
 * if that is empty. */
TD_RESULT td_ports_outputs(const td_step *step, const td_survey *survey, td_reveal reveal,
                           td_names *labels);

#endif
