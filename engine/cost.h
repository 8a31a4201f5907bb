/* What a run will cost, from its plan alone. Tests hold it to what real runs report. */
#ifndef TD_ENGINE_COST_H
#define TD_ENGINE_COST_H

#include "engine/plan.h"

typedef struct {
    uint64_t bytes, online_bytes; /* payload in both directions: all of it, and evaluation's */
    uint64_t rounds;              /* evaluation's flights in sequence */
    uint64_t ots;
    uint64_t memory_bytes; /* of each party's budget */
} td_cost;

/* For Cheetah. */
td_cost td_plan_cost(const td_plan *plan);

/* Plans with no limit on memory. `graph` has passed td_graph_check. */
TD_RESULT td_graph_cost(const td_graph *graph, td_plan_key key, td_cost *cost);

/* The least batch at which a model's graph for "he" sends fewer bytes than its graph for Cheetah,
 * or 0 if there is none. The key's batch is ignored. */
TD_RESULT td_break_even(const td_graph *levelled, const td_graph *cheetah, td_plan_key key,
                        uint32_t *samples);

#endif
