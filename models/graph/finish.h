/* What the data owner computes in the clear from an output's revealed values. */
#ifndef TD_MODELS_GRAPH_FINISH_H
#define TD_MODELS_GRAPH_FINISH_H

#include "models/graph/graph.h"

/* In place, on `count` real values. Not for TD_FINISH_ARGMAX, which changes the count. */
void td_finish_apply(const td_port *port, double *values, size_t count);

#endif
