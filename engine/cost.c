#include "engine/cost.h"

#include "engine/levelled/placement.h"
#include "mpc/guard.h"
#include "mpc/multiply.h"

enum { ANNOUNCEMENT_BYTES = 16 }; /* of each task */

/* Beside Ferret's messages, which depend on the run's OTs in all. */
static td_cost slice_cost(const td_plan *plan, const td_plan_step *step, size_t values) {
    uint32_t ring_bits = plan->graph->format.ring_bits;
    td_supply supplies[TD_STEP_SUPPLIES];
    size_t planes, count = td_plan_supplies(plan, step, values, supplies, &planes);
    size_t triples = step->products * td_triples_blocks(values);
    td_cost cost = {.bytes = triples * td_triples_block_bytes(ring_bits),
                    .online_bytes = 4 * td_packed_bytes(values, ring_bits) * step->products,
                    .rounds = step->products,
                    .ots = 2 * triples * ring_bits * TD_BLOCK_VALUES};
    for (size_t i = 0; i < count; i++)
        cost.ots += 2 * supplies[i].blocks * supplies[i].choices * TD_BLOCK_VALUES;
    if (step->kind == TD_STEP_REVEAL) {
        cost.online_bytes = plan->key.batch * (32 + td_packed_bytes(plan->output_count, ring_bits));
        cost.rounds = 2;
    }
    for (uint32_t node = step->first_node; node < step->end_node; node++) {
        const td_circuit *circuit = td_plan_circuit(plan, node);
        for (uint32_t flight = 0; circuit && flight < circuit->flights; flight++) {
            size_t message = td_flight_planes(circuit, flight) * td_half_blocks(values);
            cost.online_bytes += 2 * message * sizeof(td_plane);
            cost.rounds += message > 0;
        }
        if (plan->masked[node]) {
            cost.online_bytes += td_packed_bytes(values, ring_bits);
            cost.rounds++;
        }
    }
    return cost;
}

static void add_step(const td_plan *plan, const td_plan_step *step, td_cost *total) {
    uint32_t slices = step->tasks[TD_TASK_EVALUATE];
    total->bytes +=
        ANNOUNCEMENT_BYTES * (uint64_t)(step->tasks[TD_TASK_HE] + step->tasks[TD_TASK_OT]);
    total->online_bytes += ANNOUNCEMENT_BYTES * (uint64_t)slices;
    for (uint32_t i = 0; i < step->tasks[TD_TASK_HE]; i++) {
        td_piece piece = td_tiling_piece(&step->tiling, i);
        total->bytes += (uint64_t)td_piece_count(&piece).bytes;
    }
    for (uint32_t i = 0; step->kind != TD_STEP_LINEAR && i < slices; i++) {
        td_cost slice = slice_cost(
            plan, step, TD_MIN(step->slice_values, step->values - i * step->slice_values));
        total->bytes += slice.bytes;
        total->online_bytes += slice.online_bytes;
        total->ots += slice.ots;
        total->rounds += i % td_evaluation_lanes(plan->key.threads) ? 0 : slice.rounds;
    }
}

td_cost td_plan_cost(const td_plan *plan) {
    td_cost cost = {.memory_bytes = plan->bytes};
    for (uint32_t s = 0; s < plan->step_count; s++)
        add_step(plan, &plan->steps[s], &cost);
    double ferret_bytes = td_ferret_bytes_an_ot(td_circuit_lpn_set(plan->key.shape));
    cost.bytes += cost.online_bytes + (uint64_t)(ferret_bytes * (double)cost.ots);
    return cost;
}

static uint64_t run_bytes(const td_program *program) {
    return program->spec.plains * (td_program_request_bytes(program) + ANNOUNCEMENT_BYTES) +
           td_program_reply_bytes(program) + ANNOUNCEMENT_BYTES;
}

/* The memory is the larger party's, with the model owner on a CPU. */
static td_status levelled_cost(const td_graph *graph, td_plan_key key, td_cost *cost) {
    TD_AUTO(td_network_drop) td_network *network = NULL;
    TD_TRY(td_network_new(graph, NULL, &network));
    TD_TRY(td_columns_new(graph, &network->columns));
    const td_program *program = &network->program;
    uint64_t runs = td_ceil_div(key.batch, td_program_slots(program)),
             bytes = runs * run_bytes(program);
    *cost = (td_cost){.bytes = bytes, .online_bytes = bytes, .rounds = 2 * runs};
    key.batch = TD_MIN(key.batch, td_program_slots(program));
    for (td_role role = 0; role < 2; role++) {
        TD_AUTO(td_plan_drop) td_plan *plan = NULL;
        uint64_t needed_bytes,
            host_bytes = role == TD_MODEL_OWNER ? td_network_least_bytes(network) : 0;
        TD_TRY(
            td_plan_new_levelled(program, role, host_bytes, key, UINT64_MAX, &needed_bytes, &plan));
        cost->memory_bytes = TD_MAX(cost->memory_bytes, needed_bytes);
    }
    return TD_OK;
}

td_status td_graph_cost(const td_graph *graph, td_plan_key key, td_cost *cost) {
    if (graph->format.protocol == TD_PROTOCOL_HE)
        return levelled_cost(graph, key, cost);
    TD_AUTO(td_he_params_drop) td_he_params *params = NULL;
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    uint64_t needed_bytes;
    TD_TRY(td_he_params_new(TD_HE_LOG_N, graph->format.ring_bits, &params));
    TD_TRY(td_plan_new(graph, &params->c, key, UINT64_MAX, &needed_bytes, &plan));
    *cost = td_plan_cost(plan);
    return TD_OK;
}

td_status td_break_even(const td_graph *levelled, const td_graph *cheetah, td_plan_key key,
                        uint32_t *samples) {
    td_program program;
    td_cost cost;
    TD_TRY(td_program_choose(levelled, &program));
    uint64_t bytes = run_bytes(&program);
    uint32_t too_few = 0, slots = td_program_slots(&program);
    *samples = 0;
    while (*samples ? too_few + 1 < *samples : too_few < slots) { /* doubles, then bisects */
        key.batch = *samples ? (too_few + *samples) / 2 : TD_MAX(2 * too_few, 1u);
        TD_TRY(td_graph_cost(cheetah, key, &cost));
        *(cost.bytes > bytes ? samples : &too_few) = key.batch;
    }
    return TD_OK;
}
