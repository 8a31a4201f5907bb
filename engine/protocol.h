/* The table of protocols. Each fills it from its own folder, and the rest of the engine and the
 * daemon know a protocol only through it. models/graph/numbers.h has what a protocol means for a
 * graph. */
#ifndef TD_ENGINE_PROTOCOL_H
#define TD_ENGINE_PROTOCOL_H

#include "engine/cost.h"
#include "engine/run.h"

typedef struct td_protocol_ops {
    /* A run sends as much, and takes as much of the model owner's memory, whatever its batch.
     * It evaluates all of that batch. A run of any other protocol may leave samples out. */
    bool flat_cost;
    /* Each step is one flight that takes as long as the model owner computes, so no lane can time
     * it. Such a task raises its worker's `beats` instead. */
    bool untimed_steps;
    /* Whether a model fits depends on the cards, and not on the budget alone. */
    bool evaluates_on_cards;

    /* Sets served->own and the counts of layers. At the model owner it puts the weights on the
     * devices, and refuses a model that cannot run in the budget. */
    td_status (*load)(td_served *served, td_devices *devices, uint64_t budget_bytes);
    void (*unload)(td_served *served); /* if `own` is set */
    uint32_t (*largest_batch)(const td_served *served);

    /* Fails with TD_ELIMIT, stating the need in *needed_bytes too, if the run takes more than
     * limit_bytes. Any thread may call it. */
    td_status (*plan)(const td_served *served, td_plan_key key, uint64_t limit_bytes,
                      uint64_t *needed_bytes, td_plan **plan);
    void (*free_plan)(void *own);
    td_status (*cost)(const td_graph *graph, td_plan_key key, td_cost *cost);
    uint64_t (*traffic)(const td_plan *plan); /* the `bytes` of that, for a plan at hand */

    /* Makes and sends a model's keys, or receives them, unless those of another will do. *keys is
     * NULL at first, and is to be freed even after a failure. */
    td_status (*add_keys)(void **keys, td_worker *worker, const td_served *served);
    void (*free_keys)(void *keys);
    uint64_t (*keys_bytes)(const td_served *served); /* about, at the model owner */

    /* Sets run->own, once the run has its memory. `end_run` follows even after a failure, and tells
     * whether the memory past the tensors is all zeros. */
    td_status (*start_run)(td_run *run);
    bool (*end_run)(td_run *run);
    td_status (*run_task)(const td_task *task);
} td_protocol_ops;

const td_protocol_ops *td_protocol_ops_of(td_protocol protocol);

/* A decoder has an entry of its own, which shares Cheetah's keys. Its runs are planned by
 * engine/generation/conversation.h, so it has no `plan` or `cost`. */
const td_protocol_ops *td_protocol_ops_for(const td_offer *offer);

#endif
