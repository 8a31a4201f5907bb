/* A run is one batch through one model. Its plan cuts it into tasks and lays out its memory. Both
 * parties derive the plan from public facts alone, and compare its hash.
 *
 * A step is a linear layer, a chain of other nodes that can go slice by slice, or the opening of
 * the outputs. Preparation has a task for each piece of a linear layer and for each slice that
 * needs OTs; evaluation has a task for each slice, and takes the steps in order.
 *
 * Under "he" nothing is prepared. The request has a task for each plaintext modulus, in which the
 * model owner evaluates as it receives, and then comes the reply. */
#ifndef TD_ENGINE_PLAN_H
#define TD_ENGINE_PLAN_H

#include "engine/levelled/program.h"
#include "he/cheetah/tiling.h"
#include "models/graph/graph.h"
#include "mpc/circuit.h"
#include "mpc/party.h"

typedef enum { TD_TASK_HE, TD_TASK_OT, TD_TASK_EVALUATE, TD_TASK_KINDS } td_task_kind;
typedef enum {
    TD_STEP_LINEAR,
    TD_STEP_SLICED,
    TD_STEP_REVEAL,
    TD_STEP_REQUEST,
    TD_STEP_REPLY
} td_step_kind;

#define TD_STEP_CIRCUITS 4 /* the most in one step */
#define TD_STEP_SUPPLIES (TD_STEP_CIRCUITS * TD_MAX_GATES)

typedef struct {
    td_step_kind kind;
    uint32_t first_node, end_node;
    uint32_t named_node; /* the one that reports know it by */
    const char *name;
    size_t values, slice_values;
    uint32_t first_task[TD_TASK_KINDS], tasks[TD_TASK_KINDS];
    uint32_t products; /* nodes that multiply */
    size_t material_at, slice_material_bytes;
    td_tiling tiling;
} td_plan_step;

typedef struct {
    uint32_t batch, threads;
    td_circuit_shape shape;
} td_plan_key;

typedef struct {
    const td_graph *graph;
    td_plan_key key;
    td_circuit *circuits; /* the distinct ones */
    uint32_t circuit_count;
    uint8_t *circuit_of; /* by node: 1 + its place in `circuits`, or 0 */
    uint32_t step_count;
    td_plan_step *steps;
    uint32_t task_count[TD_TASK_KINDS], *step_of[TD_TASK_KINDS];
    bool *masked;      /* by tensor: whether it is reshared under a prepared mask */
    size_t *tensor_at; /* by tensor */
    size_t output_count, results_at;
    size_t reply_at; /* under "he": the model owner's reply, or the data owner's integers */
    size_t tensor_bytes, bytes; /* the material, or the room to evaluate in, follows the tensors */
    uint8_t hash[32];
} td_plan;

/* Fails with TD_ELIMIT, stating the need in *needed_bytes too, if the run takes more than
 * limit_bytes. `graph` has passed td_graph_check and outlives the plan. */
TD_RESULT td_plan_new(const td_graph *graph, const td_he_constants *c, td_plan_key key,
                      uint64_t limit_bytes, uint64_t *needed_bytes, td_plan **plan);
/* The same for "he". The model owner's run also reserves host_bytes, to evaluate in. */
TD_RESULT td_plan_new_levelled(const td_program *program, td_role role, uint64_t host_bytes,
                               td_plan_key key, uint64_t limit_bytes, uint64_t *needed_bytes,
                               td_plan **plan);
void td_plan_free(td_plan *plan);
TD_DEFINE_DROP(td_plan)

/* Each step of such a plan is one flight, and takes as long as the model owner computes. */
TD_SHARED bool td_plan_is_levelled(const td_plan *plan) {
    return plan->graph->format.protocol == TD_PROTOCOL_HE;
}

/* A lane waits for the link about half the time. */
TD_SHARED uint32_t td_evaluation_lanes(uint32_t threads) {
    return TD_MAX(2 * threads, 8u);
}

/* NULL for a node that compares nothing. */
const td_circuit *td_plan_circuit(const td_plan *plan, uint32_t index);

/* A slice's material is its circuits' supplies and then its triples. Returns how many supplies a
 * slice of `values` values has, and their planes. */
size_t td_plan_supplies(const td_plan *plan, const td_plan_step *step, size_t values,
                        td_supply supplies[TD_STEP_SUPPLIES], size_t *planes);

#endif
