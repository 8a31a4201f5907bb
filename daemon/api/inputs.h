/* From the tensors of a ModelInfer request to the ring values of a job. */
#ifndef TD_DAEMON_API_INPUTS_H
#define TD_DAEMON_API_INPUTS_H

#include "models/graph/graph.h"
#include "proto/inference.pb-c.h"

typedef struct {
    uint32_t samples, count;
    uint64_t **values; /* by input port, in secret memory */
    bool partial;      /* set by the caller: a value out of range does not fail the request */
    bool *outside;     /* with `partial`, by sample; such a sample runs on the nearest values */
} td_api_inputs;

/* Matches the tensors to the graph's inputs by name. `inputs` starts zeroed but for `partial`.
 * Clear it even after a failure. */
TD_RESULT td_api_inputs_read(const Inference__ModelInferRequest *request, const td_graph *graph,
                             uint32_t max_samples, td_api_inputs *inputs);
void td_api_inputs_clear(td_api_inputs *inputs);

/* Fails with TD_EINVAL and lists the names; `kind` is "input" or "output". */
TD_RESULT td_api_find_port(const td_port *ports, uint32_t count, const char *kind, const char *name,
                           uint32_t *index);

#endif
