#include "engine/generation/cost.h"

#include "engine/generation/protocol.h"

enum { MOST_SHARED_ROWS = 8 };

td_status td_conversation_find_room(const td_served *served, td_plan_key key, uint32_t prompt_end,
                                    td_conversation_sizes *sizes) {
    uint32_t rows = TD_MIN(sizes->block_rows, prompt_end);
    uint32_t shared = TD_MIN(sizes->block_rows / 4, (uint32_t)MOST_SHARED_ROWS);
    const td_block_order passes[] = {{prompt_end - rows, rows, 1},
                                     {sizes->slots - shared, shared, shared}};
    sizes->work_bytes = 0;
    for (size_t i = 0; i < TD_COUNT(passes); i++) {
        td_cost cost;
        TD_TRY(td_pass_cost(served, key, passes[i], &cost));
        sizes->work_bytes = TD_MAX(sizes->work_bytes, cost.memory_bytes);
    }
    return TD_OK;
}

static td_status find_memory(const td_served *served, td_plan_key key, uint32_t slots,
                             td_cost *cost) {
    td_conversation_sizes sizes = {slots, TD_USUAL_BLOCK_ROWS, 0};
    TD_TRY(td_conversation_find_room(served, key, slots, &sizes));
    cost->memory_bytes = td_conversation_bytes(served->offer->decoder, sizes);
    return TD_OK;
}

static td_status predict(const td_served *served, td_plan_key key, uint32_t tokens,
                         td_generation_cost *cost) {
    uint64_t block_bytes;
    for (uint32_t first = 0; first < tokens; first += TD_MAX_BLOCK_ROWS) {
        uint32_t rows = TD_MIN(tokens - first, (uint32_t)TD_MAX_BLOCK_ROWS);
        td_block_order order = {first, rows, first + rows == tokens};
        td_cost pass;
        TD_TRY(td_pass_cost(served, key, order, &pass));
        TD_TRY(td_block_bytes(served, key, order, &block_bytes));
        cost->prompt.bytes += pass.bytes + block_bytes;
        cost->prompt.online_bytes += pass.online_bytes;
        cost->prompt.rounds += pass.rounds;
    }
    const td_block_order block = {tokens, TD_USUAL_BLOCK_ROWS, TD_USUAL_BLOCK_ROWS};
    TD_TRY(
        td_pass_cost(served, key, (td_block_order){tokens + block.rows / 2, 1, 1}, &cost->token));
    TD_TRY(td_block_bytes(served, key, block, &block_bytes));
    cost->token.bytes += block_bytes / block.rows;
    TD_TRY(find_memory(served, key, tokens, &cost->prompt));
    return find_memory(served, key, td_decoder_slots(served->offer->decoder), &cost->token);
}

td_status td_generation_predict(const td_offer *offer, td_plan_key key, uint32_t tokens,
                                td_generation_cost *cost) {
    td_generation_model model = {0};
    *cost = (td_generation_cost){0};
    TD_TRY(td_memo_new(offer->decoder, &model.memo));
    td_status status =
        predict(&(td_served){.offer = (td_offer *)offer, .own = &model}, key, tokens, cost);
    td_memo_free(model.memo);
    return status;
}
