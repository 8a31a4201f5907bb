#include "engine/budget.h"

static td_budget_block *unlink_spare(td_budget *budget, td_budget_block **link) {
    td_budget_block *block = *link;
    *link = block->next;
    budget->spare_bytes -= block->cap_bytes;
    return block;
}

static void drop_spare(td_budget *budget) {
    td_budget_block *block = unlink_spare(budget, &budget->spare);
    td_resident_free(block->pin);
    td_secret_free(block->bytes);
    free(block);
}

td_status td_budget_take(td_budget *budget, size_t len_bytes, td_budget_block **taken) {
    td_budget_block **link = &budget->spare;
    while (*link &&
           ((*link)->cap_bytes < len_bytes || (*link)->cap_bytes > len_bytes + len_bytes / 8))
        link = &(*link)->next;
    if (*link) {
        *taken = unlink_spare(budget, link);
    } else {
        while (budget->spare && !td_budget_has(budget, budget->spare_bytes + len_bytes))
            drop_spare(budget);
        TD_AUTO(td_drop) td_budget_block *block = NULL;
        TD_ALLOC(block, 1);
        TD_ALLOC_SECRET(block->bytes, len_bytes);
        block->cap_bytes = len_bytes;
        block->budget = budget;
        *taken = TD_TAKE(block);
    }
    budget->held_bytes += (*taken)->cap_bytes;
    return TD_OK;
}

static void wipe(uv_work_t *request) {
    td_budget_block *block = request->data;
    td_wipe(block->bytes, block->dirty_bytes);
}

static void wiped(uv_work_t *request, int status) {
    (void)status;
    td_budget_block *block = request->data;
    td_budget *budget = block->budget;
    budget->held_bytes -= block->cap_bytes;
    budget->wiping_bytes -= block->cap_bytes;
    budget->spare_bytes += block->cap_bytes;
    block->next = budget->spare;
    budget->spare = block;
    budget->freed(budget);
}

void td_budget_give(td_budget_block *block, size_t dirty_bytes) {
    block->dirty_bytes = dirty_bytes;
    block->wiping.data = block;
    block->budget->wiping_bytes += block->cap_bytes;
    uv_queue_work(block->budget->loop, &block->wiping, wipe, wiped); /* fails only without `wipe` */
}

void td_budget_clear(td_budget *budget) {
    while (budget->spare)
        drop_spare(budget);
}
