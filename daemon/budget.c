#include "daemon/budget.h"

static td_arena *unlink_spare(td_budget *budget, td_arena **link) {
    td_arena *arena = *link;
    *link = arena->next;
    budget->spare_bytes -= arena->cap_bytes;
    return arena;
}

static void drop_spare(td_budget *budget) {
    td_arena *arena = unlink_spare(budget, &budget->spare);
    td_resident_free(arena->pin);
    td_secret_free(arena->bytes);
    free(arena);
}

td_status td_budget_take(td_budget *budget, size_t len_bytes, td_arena **taken) {
    td_arena **link = &budget->spare;
    while (*link &&
           ((*link)->cap_bytes < len_bytes || (*link)->cap_bytes > len_bytes + len_bytes / 8))
        link = &(*link)->next;
    if (*link) {
        *taken = unlink_spare(budget, link);
    } else {
        while (budget->spare && !td_budget_has(budget, budget->spare_bytes + len_bytes))
            drop_spare(budget);
        TD_AUTO(td_drop) td_arena *arena = NULL;
        TD_ALLOC(arena, 1);
        TD_ALLOC_SECRET(arena->bytes, len_bytes);
        arena->cap_bytes = len_bytes;
        arena->budget = budget;
        *taken = TD_TAKE(arena);
    }
    budget->held_bytes += (*taken)->cap_bytes;
    return TD_OK;
}

static void wipe(uv_work_t *request) {
    td_arena *arena = request->data;
    td_wipe(arena->bytes, arena->dirty_bytes);
}

static void wiped(uv_work_t *request, int status) {
    (void)status;
    td_arena *arena = request->data;
    td_budget *budget = arena->budget;
    budget->held_bytes -= arena->cap_bytes;
    budget->wiping_bytes -= arena->cap_bytes;
    budget->spare_bytes += arena->cap_bytes;
    arena->next = budget->spare;
    budget->spare = arena;
    budget->freed(budget);
}

void td_budget_give(td_arena *arena, size_t dirty_bytes) {
    arena->dirty_bytes = dirty_bytes;
    arena->wiping.data = arena;
    arena->budget->wiping_bytes += arena->cap_bytes;
    uv_queue_work(arena->budget->loop, &arena->wiping, wipe, wiped); /* fails only without `wipe` */
}

void td_budget_clear(td_budget *budget) {
    while (budget->spare)
        drop_spare(budget);
}
