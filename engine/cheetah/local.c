/* The nodes that each party runs alone. */
#include "models/graph/local.h"
#include "engine/cheetah/primitive.h"

static td_status evaluate(const td_slice *slice) {
    const td_run *run = slice->run;
    bool owns_model = slice->worker->party.role == TD_MODEL_OWNER;
    td_local_run(run->plan->graph, owns_model ? run->served->model->layers : NULL,
                 slice->operation->index, run->tensors, slice->first, slice->first + slice->count);
    return TD_OK;
}

/* An input is in place before evaluation starts: the value at the data owner, and zero at the
 * other. The mask makes those shares uniform. */
const td_primitive td_input_primitive = {TD_STEP_SLICED, .filled_early = true, .masked = true};

const td_primitive td_sum_primitive = {TD_STEP_SLICED, .evaluate = evaluate};
const td_primitive td_gather_primitive = {TD_STEP_SLICED, .reads_anywhere = true,
                                          .evaluate = evaluate};
