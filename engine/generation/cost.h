/* What a conversation will cost, from the offer alone. */
#ifndef TD_ENGINE_GENERATION_COST_H
#define TD_ENGINE_GENERATION_COST_H

#include "engine/generation/conversation.h"

/* Sets `work_bytes`, so that it can pass a block of its prompt at once, or a token each of several
 * conversations. */
TD_RESULT td_conversation_find_room(const td_served *served, td_plan_key key, uint32_t prompt_end,
                                    td_conversation_sizes *sizes);

/* The memory of `prompt` is that of a conversation which ends there, and the memory of `token` that
 * of one which fills the context. */
typedef struct {
    td_cost prompt, token;
} td_generation_cost;

/* For a prompt that is padded to this many tokens, and the first block of tokens after it. */
TD_RESULT td_generation_predict(const td_offer *offer, td_plan_key key, uint32_t tokens,
                                td_generation_cost *cost);

#endif
