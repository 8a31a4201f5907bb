#include "engine/run.h"

#include "base/random.h"

td_status td_run_new(uint64_t id, td_served *served, const td_plan *plan, td_run **run) {
    *run = calloc(1, sizeof **run);
    if (!*run) {
        td_served_put_plan(served, plan);
        return td_fail(TD_ENOMEM, "out of memory");
    }
    (*run)->id = id;
    (*run)->served = served;
    (*run)->plan = plan;
    return TD_OK;
}

td_status td_run_reserve(td_run *run, td_budget *budget) {
    const td_plan *plan = run->plan;
    TD_ALLOC(run->tensors, plan->graph->node_count);
    TD_ALLOC_SECRET(run->mask, 1);
    TD_TRY(td_random_bytes(run->mask, sizeof *run->mask));
    TD_ALLOC_SECRET(run->digests, plan->key.batch);
    TD_ALLOC_SECRET(run->in_range, plan->key.batch);
    TD_ALLOC(run->pieces_applied, plan->step_count);
    TD_ALLOC(run->pieces_done, plan->step_count);
    TD_ALLOC(run->costs, plan->step_count);
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        TD_ALLOC(run->states[kind], plan->task_count[kind]);

    if (run->served->host_bytes)
        TD_TRY(td_seats_new(&run->seats));

    TD_TRY(td_budget_take(budget, plan->bytes, &run->block));
    if (!run->block->pin)
        run->block->pin =
            td_backend_try_pin(run->served->gpu, run->block->bytes, plan->tensor_bytes);
    for (uint32_t i = 0; i < plan->graph->node_count; i++)
        run->tensors[i] = (uint64_t *)(run->block->bytes + plan->tensor_at[i]);
    run->results = (uint64_t *)(run->block->bytes + plan->results_at);
    return TD_OK;
}

void td_run_free(td_run *run) {
    if (!run)
        return;
    const td_plan *plan = run->plan;
    /* Material is wiped as it is spent, and the room to evaluate in is clean until it is used. */
    bool clean = td_plan_is_levelled(plan)
                     ? !run->taken[TD_TASK_EVALUATE]
                     : run->done[TD_TASK_EVALUATE] == plan->task_count[TD_TASK_EVALUATE];
    if (run->block)
        td_budget_give(run->block, clean ? plan->tensor_bytes : plan->bytes);
    td_served_put_plan(run->served, plan);
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        free(run->states[kind]);
    td_seats_free(run->seats);
    free(run->tensors);
    td_secret_free(run->mask);
    td_secret_free((void *)run->digests);
    td_secret_free(run->in_range);
    free((void *)run->pieces_applied);
    free(run->pieces_done);
    free(run->costs);
    free(run);
}
