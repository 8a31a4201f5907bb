/* A run is one batch through one model. Its plan cuts it into tasks and lays out its memory. Both
 * parties derive the plan from public facts alone, and compare its hash.
 *
 * Evaluation takes the steps in order, and a step's tasks in any order. A step's evaluation needs
 * the HE tasks of all steps up to `last_layer`. If it has OT tasks, each of those serves
 * `ot_slices` of its evaluation tasks in turn. They wait until `ots_after` evaluation tasks are
 * done, whose room they may then take. */
#ifndef TD_ENGINE_PLAN_H
#define TD_ENGINE_PLAN_H

#include "engine/tuning.h"
#include "models/graph/graph.h"
#include "mpc/circuit.h"

typedef enum { TD_TASK_HE, TD_TASK_OT, TD_TASK_EVALUATE, TD_TASK_KINDS } td_task_kind;
#define TD_TASK_KIND_NAMES "he", "ot", "evaluate"

typedef struct {
    const char *name;
    uint32_t named_node;  /* the one that reports know it by */
    const char *category; /* of its evaluation in a timeline, or NULL for the usual one */
    bool lengthy;         /* its evaluation waits for a thread, as preparation does */
    uint32_t first_task[TD_TASK_KINDS], tasks[TD_TASK_KINDS];
    uint32_t last_layer, ot_slices, ots_after;
} td_plan_step;

typedef struct {
    uint32_t batch, threads;
    td_tuning tuning;
} td_plan_key;

bool td_plan_keys_equal(const td_plan_key *a, const td_plan_key *b);

/* A run's memory is its tensors, and then its material or its room to evaluate in. */
typedef struct {
    const struct td_protocol_ops *protocol;
    const td_graph *graph;
    td_plan_key key;
    uint32_t step_count;
    td_plan_step *steps;
    uint32_t task_count[TD_TASK_KINDS], *step_of[TD_TASK_KINDS];
    size_t *tensor_at; /* by tensor */
    size_t output_count, results_at;
    size_t tensor_bytes, bytes;
    uint8_t hash[32];
    bool single_use; /* it is kept by no model, and td_served_put_plan frees it */
    void *own;       /* the protocol's */
} td_plan;

void td_plan_free(td_plan *plan);
TD_DEFINE_DROP(td_plan)

/* A lane waits for the link about half the time. */
TD_SHARED uint32_t td_evaluation_lanes(uint32_t threads) {
    return TD_MAX(2 * threads, 8u);
}

/* ---- For the protocols, which make plans ---- */

/* With no steps yet. `graph` has passed td_graph_check and outlives the plan. */
TD_RESULT td_plan_new(const td_graph *graph, td_plan_key key, size_t most_steps, td_plan **plan);

/* Adds room for this many ring values, and returns its place. */
size_t td_plan_take(td_plan *plan, size_t values);

/* Once every step has its `tasks`. */
TD_RESULT td_plan_number_tasks(td_plan *plan);

#endif
