#include "daemon/loop_budget.h"

static void wipe(uv_work_t *request) {
    td_budget_wipe(request->data);
}

static void on_wiped(uv_work_t *request, int status) {
    (void)status;
    td_budget_block *block = request->data;
    td_loop_budget *budget = (td_loop_budget *)block->budget;
    free(request);
    td_budget_reuse(block);
    budget->freed(budget);
}

/* With no memory for a request, the loop wipes it after all, and the next tick finds the room. */
static void wipe_elsewhere(td_budget_block *block) {
    uv_work_t *request = malloc(sizeof *request);
    if (!request) {
        td_budget_wipe(block);
        td_budget_reuse(block);
        return;
    }
    request->data = block;
    uv_queue_work(((td_loop_budget *)block->budget)->loop, request, wipe, on_wiped);
}

td_loop_budget td_loop_budget_of(uv_loop_t *loop, uint64_t limit_bytes,
                                 void (*freed)(td_loop_budget *budget)) {
    return (td_loop_budget){
        {.limit_bytes = limit_bytes, .wipe_elsewhere = wipe_elsewhere}, loop, freed};
}
