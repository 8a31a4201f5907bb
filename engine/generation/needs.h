/* A machine that only counts what a stage needs and costs (models/decoder/machine.h), and the
 * choices that it shares with the one that runs it. */
#ifndef TD_ENGINE_GENERATION_NEEDS_H
#define TD_ENGINE_GENERATION_NEEDS_H

#include "engine/generation/protocol.h"
#include "models/decoder/stages.h"

/* How the machines of one session pick their circuits. */
typedef struct {
    td_machine machine;
    td_memo *memo;
    const td_tuning *tuning;
} td_tuned_machine;

td_tuned_machine td_tuned_machine_of(const td_served *served, const td_tuning *tuning,
                                     const td_machine_ops *ops, uint32_t stage,
                                     const td_token_row *rows, uint32_t row_count);

void td_cut_circuit(const td_machine *m, td_cutting how, size_t count, td_circuit *circuit);
void td_step_circuit(const td_machine *m, uint32_t magnitude, uint32_t ring_bits, size_t count,
                     td_circuit *circuit);
void td_cleaning_circuit(const td_machine *m, uint32_t ring_bits, td_circuit *circuit);

/* Otherwise they go by mpc/few_products.h. */
TD_SHARED bool td_products_take_triples(size_t count) {
    return count >= TD_BLOCK_VALUES / 2;
}

/* New keys and values are opened under their masks in this ring. */
uint32_t td_append_ring(const td_machine *m);

TD_SHARED size_t td_result_count(const td_decoder *d) {
    return d->is.reveals_scores ? d->is.vocabulary : 1;
}

/* Its material is that of the orders in turn: the first has all supplies, and each later one the
 * triples of one product. */
enum { TD_MOST_ORDERS = 4 };

typedef struct {
    td_material_order orders[TD_MOST_ORDERS];
    uint32_t order_count;
    size_t material_bytes, room_words;
    td_cost cost;
} td_stage_needs;

/* `needs` starts zeroed, and is to be cleared even if this fails. */
TD_RESULT td_stage_needs_count(const td_served *served, const td_tuning *tuning, uint32_t stage,
                               const td_token_row *rows, uint32_t row_count, td_stage_needs *needs);
void td_stage_needs_clear(td_stage_needs *needs);

#endif
