/* What a run will cost, from its plan alone. Tests hold it to what real runs report. */
#ifndef TD_ENGINE_COST_H
#define TD_ENGINE_COST_H

#include "engine/plan.h"

#define TD_ANNOUNCEMENT_BYTES 16 /* which name each task to the peer */

typedef struct {
    uint64_t bytes, online_bytes; /* payload in both directions: all of it, and evaluation's */
    uint64_t rounds;              /* evaluation's flights in sequence */
    uint64_t ots;
    uint64_t memory_bytes; /* of each party's budget */
} td_cost;

/* Plans with no limit on memory. `graph` has passed td_graph_check. */
TD_RESULT td_graph_cost(const td_graph *graph, td_plan_key key, td_cost *cost);

#endif
