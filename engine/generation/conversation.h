/* A decoder between two parties. It takes three kinds of run.
 *
 * A conversation has no tasks, and holds all the memory: the cache, two blocks, and room to work.
 * A block prepares, under encryption, all products of some slots to come. A pass makes its OTs and
 * evaluates some rows, which may be of several conversations, in the first one's room. So once a
 * conversation has begun it never waits for memory.
 *
 * Each slot has a seed at each party, from which its masks follow. It is drawn when the slot's
 * block is made, and a pass takes a slot once. A block that goes back to an earlier slot draws all
 * later ones anew, so no value ever goes under a mask that is spent.
 *
 * These functions are for one thread. Planning checks what a peer may get wrong, and the plan is
 * for one td_run_new, before any other run of its conversations begins or ends. */
#ifndef TD_ENGINE_GENERATION_CONVERSATION_H
#define TD_ENGINE_GENERATION_CONVERSATION_H

#include "engine/cost.h"
#include "engine/run.h"

enum { TD_USUAL_BLOCK_ROWS = 32, TD_MAX_BLOCK_ROWS = 128 };

#define TD_MAX_TEMPERATURE 2

typedef struct {
    uint32_t slots, block_rows;
    uint64_t work_bytes;
} td_conversation_sizes;

/* All that it holds of the budget. */
uint64_t td_conversation_bytes(const td_decoder *decoder, td_conversation_sizes sizes);

TD_RESULT td_conversation_plan(const td_served *served, td_plan_key key,
                               td_conversation_sizes sizes, td_plan **plan);

typedef enum { TD_RUN_OF_GRAPH, TD_RUN_CONVERSATION, TD_RUN_BLOCK, TD_RUN_PASS } td_run_kind;

td_run_kind td_run_kind_of(const td_plan *plan);

typedef struct {
    td_conversation_sizes sizes;
    uint32_t filled;  /* slots that passes have finished */
    uint32_t ready;   /* the end of the prepared block that the next slot is in, or else `filled` */
    uint32_t planned; /* the end of the last block */
    bool passing;     /* a pass has some of its rows */
    bool takes_block; /* one that follows the last */
    bool broken;      /* a pass or a block of it was broken off */
} td_conversation_state;

td_conversation_state td_conversation_describe(const td_run *conversation);

/* Only the last `scored` of its rows go on to give a result. */
typedef struct {
    uint32_t first, rows, scored;
} td_block_order;

TD_RESULT td_block_plan(td_run *conversation, td_block_order order, td_plan **plan);

/* For a conversation that ends, or a block: the rows that were prepared and can no longer be
 * passed, since this last told of them. 0 for any other run. */
uint32_t td_conversation_take_wasted(td_run *run);

/* The next rows of a conversation, within a block that is prepared. */
typedef struct {
    td_run *conversation;
    uint32_t rows;
    double temperature;
} td_segment;

/* The scored rows must come last, one to a segment. Fails with TD_ELIMIT if the first conversation
 * lacks the room. */
TD_RESULT td_pass_plan(const td_segment *segments, size_t count, td_plan **plan);

/* At the data owner, before the pass is active. `counts` is as in td_token_row, and lasts as long
 * as the run. Afterwards the run has `results` and `in_range` for each scored row. */
void td_pass_set_row(td_run *pass, uint32_t row, uint32_t token, uint32_t position,
                     const uint8_t *counts);
uint32_t td_pass_scored(const td_plan *plan);

/* ---- Predictions ---- */

/* Of a pass of these rows. `memory_bytes` is the room that it works in. */
TD_RESULT td_pass_cost(const td_served *served, td_plan_key key, td_block_order rows,
                       td_cost *cost);
TD_RESULT td_block_bytes(const td_served *served, td_plan_key key, td_block_order order,
                         uint64_t *len_bytes);

#endif
