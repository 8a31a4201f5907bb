#include "engine/run.h"

#include "base/clock.h"
#include "base/trace.h"
#include "engine/protocol.h"

td_status td_run_new(const td_served *served, const td_plan *plan, td_budget *budget,
                     td_run **made) {
    TD_AUTO(td_run_drop) td_run *run = NULL;
    TD_ALLOC(run, 1);
    run->served = served;
    run->plan = plan;
    run->samples = plan->key.batch;
    TD_ALLOC(run->tensors, plan->graph->node_count);
    TD_ALLOC_SECRET(run->in_range, plan->key.batch);
    if (plan->bytes) {
        TD_TRY(td_budget_take(budget, plan->bytes, &run->block));
        for (uint32_t i = 0; i < plan->graph->node_count; i++)
            run->tensors[i] = (uint64_t *)(run->block->bytes + plan->tensor_at[i]);
        run->results = (uint64_t *)(run->block->bytes + plan->results_at);
    }
    TD_TRY(plan->protocol->start_run(run));
    *made = TD_TAKE(run);
    return TD_OK;
}

void td_run_free(td_run *run) {
    if (!run)
        return;
    const td_plan *plan = run->plan;
    if (run->block)
        td_budget_give(run->block, plan->protocol->end_run(run) ? plan->tensor_bytes : plan->bytes);
    else if (!plan->bytes)
        plan->protocol->end_run(run);
    free(run->tensors);
    td_secret_free(run->in_range);
    free(run);
}

td_status td_task_run(td_worker *w, td_run *run, td_task_kind kind, uint32_t number) {
    static const char *const categories[] = {TD_TASK_KIND_NAMES};
    uint32_t index = run->plan->step_of[kind][number];
    const td_plan_step *step = &run->plan->steps[index];
    bool evaluates = kind == TD_TASK_EVALUATE;
    (td_served_is_brief(run->served, run->plan->key.batch)
         ? td_throttle_enter_briefly
         : td_throttle_enter)(w->devices->throttle, evaluates && !step->lengthy);
    double start = td_clock_seconds();
    run->evaluations_begun += evaluates;
    td_status status = run->plan->protocol->run_task(
        &(td_task){w, run, kind, index, number - step->first_task[kind]});
    run->evaluations_done += evaluates && !status.code;
    td_throttle_leave();
    td_trace_span(evaluates && step->category ? step->category : categories[kind], step->name,
                  step->named_node, start, td_clock_seconds());
    return status;
}

td_status td_keyring_add(td_keyring *keyring, td_worker *w, const td_served *served) {
    for (; served; served = served->longer)
        TD_TRY(served->protocol->add_keys(&keyring->of[served->offer->graph->format.protocol], w,
                                          served));
    return TD_OK;
}

void td_keyring_clear(td_keyring *keyring) {
    for (td_protocol protocol = 0; protocol < TD_PROTOCOLS; protocol++)
        if (keyring->of[protocol])
            td_protocol_ops_of(protocol)->free_keys(TD_TAKE(keyring->of[protocol]));
}
