#include "engine/generation/needs.h"

#include "mpc/few_products.h"
#include "mpc/guard.h"
#include "mpc/matmul.h"
#include "mpc/ot/schedule.h"

/* One flight is worth about as much as comparing a value for every so many of its bits. */
enum { BITS_A_FREE_VALUE = 32, LEAST_FREE_VALUES = 1024, MOST_FREE_VALUES = 1 << 16 };

/* ---- Choices ---- */

td_tuned_machine td_tuned_machine_of(const td_served *served, const td_tuning *tuning,
                                     const td_machine_ops *ops, uint32_t stage,
                                     const td_token_row *rows, uint32_t row_count) {
    size_t free_values = TD_MAX(tuning->flight_bits / BITS_A_FREE_VALUE, LEAST_FREE_VALUES);
    return (td_tuned_machine){{ops, served->offer->decoder, stage, row_count, rows,
                               .point_bits = TD_NOISY_BITS,
                               .free_values = TD_MIN(free_values, MOST_FREE_VALUES)},
                              td_memo_of(served),
                              tuning};
}

/* Nothing else goes on during a flight, so all of it is lost, where a batch loses a quarter. */
static void build(const td_machine *m, td_truncation spec, size_t count, td_circuit *circuit) {
    const td_tuned_machine *tuned = (const td_tuned_machine *)m;
    uint64_t values = TD_MAX(count, 2 * (size_t)TD_BLOCK_VALUES);
    uint64_t flight = 4 * (uint64_t)TD_BIT_PRICE * tuned->tuning->flight_bits;
    spec.prices = (td_circuit_prices){
        tuned->tuning->ot_price, (uint32_t)(flight >> (td_ceil_log2(values + values / 2) - 1))};
    td_memo_circuit(tuned->memo, &spec, circuit);
}

void td_cut_circuit(const td_machine *m, td_cutting how, size_t count, td_circuit *circuit) {
    td_cut cut = how.cut;
    build(m,
          (td_truncation){how.ring_bits, cut.shift, cut.magnitude,
                          td_cut_guards(cut) ? td_cut_ring(cut) - cut.shift - cut.magnitude - 1 : 0,
                          how.relu, .noisy = how.noisy},
          count, circuit);
}

void td_step_circuit(const td_machine *m, uint32_t magnitude, uint32_t ring_bits, size_t count,
                     td_circuit *circuit) {
    build(m, (td_truncation){ring_bits, .magnitude_bits = magnitude, .step = true}, count, circuit);
}

void td_cleaning_circuit(const td_machine *m, uint32_t ring_bits, td_circuit *circuit) {
    build(m, (td_truncation){ring_bits, .cleans = true}, m->row_count, circuit);
}

uint32_t td_append_ring(const td_machine *m) {
    return TD_MAX(td_decoder_product(m->decoder, m->stage + 1, TD_PRODUCT_SCORES).ring_bits,
                  td_decoder_product(m->decoder, m->stage + 1, TD_PRODUCT_MIX).ring_bits);
}

/* ---- Counting ---- */

typedef struct {
    td_tuned_machine tuned;
    td_stage_needs *needs;
    size_t supply_room;
} counter;

static td_stage_needs *needs_of(td_machine *m) {
    return ((counter *)m)->needs;
}

static void add_flight(td_machine *m, size_t len_bytes) {
    needs_of(m)->cost.online_bytes += len_bytes;
    needs_of(m)->cost.rounds += len_bytes > 0;
}

static td_status add_supplies(td_machine *m, const td_supply *supplies, size_t count) {
    counter *c = (counter *)m;
    td_material_order *order = c->needs->orders;
    if (order->supply_count + count > c->supply_room) {
        c->supply_room = 2 * c->supply_room + 4 * (size_t)TD_MAX_GATES;
        td_supply *larger = realloc(order->supplies, c->supply_room * sizeof *larger);
        TD_REQUIRE(larger, TD_ENOMEM, "out of memory");
        order->supplies = larger;
    }
    for (const td_supply *s = supplies; s < supplies + count; s++) {
        order->supplies[order->supply_count++] = *s;
        order->supply_planes += td_supply_planes(s);
        c->needs->cost.ots += 2 * s->blocks * s->choices * TD_BLOCK_VALUES;
    }
    return TD_OK;
}

static td_status add_circuit(td_machine *m, const td_circuit *circuit, size_t count) {
    td_supply supplies[TD_MAX_GATES];
    td_circuit_supplies(circuit, count, supplies);
    for (uint32_t flight = 0; flight < circuit->flights; flight++)
        add_flight(m, 2 * td_flight_planes(circuit, flight) * td_half_blocks(count) *
                          sizeof(td_plane));
    return add_supplies(m, supplies, circuit->gate_count);
}

static uint64_t *take(td_machine *m, size_t count) {
    needs_of(m)->room_words += count;
    return NULL;
}

static td_status cut(td_machine *m, td_cutting how, td_words x) {
    td_circuit circuit;
    td_cut_circuit(m, how, x.count, &circuit);
    return add_circuit(m, &circuit, x.count);
}

static td_status step(td_machine *m, uint32_t magnitude, uint32_t ring_bits, td_words x) {
    td_circuit circuit;
    td_step_circuit(m, magnitude, ring_bits, x.count, &circuit);
    return add_circuit(m, &circuit, x.count);
}

static td_status look_up(td_machine *m, td_table_name table, uint32_t ring_bits, td_words x) {
    const td_lookup_circuit *circuit;
    td_supply supplies[TD_MAX_LOOKUP_GATES];
    TD_TRY(td_memo_lookup(((counter *)m)->tuned.memo, table, ring_bits, &circuit));
    td_lookup_supplies(circuit, x.count, supplies);
    for (uint32_t flight = 0; flight < circuit->flights; flight++)
        add_flight(m, 2 * td_lookup_flight_planes(circuit, flight) * td_half_blocks(x.count) *
                          sizeof(td_plane));
    return add_supplies(m, supplies, circuit->gate_count);
}

static td_status multiply(td_machine *m, uint32_t ring_bits, td_words x, td_words y) {
    td_stage_needs *needs = needs_of(m);
    if (!td_products_take_triples(y.count)) {
        td_supply supply = td_few_products_supply(ring_bits, x.count);
        add_flight(m, 2 * supply.blocks * (ring_bits + 1) * sizeof(td_plane));
        return add_supplies(m, &supply, 1);
    }
    TD_REQUIRE(needs->order_count < TD_MOST_ORDERS, TD_EINTERNAL, "a stage has too many products");
    size_t blocks = td_triples_blocks(x.count);
    needs->orders[needs->order_count++] =
        (td_material_order){.triple_blocks = blocks, .ring_bits = ring_bits};
    needs->cost.ots += 2 * blocks * ring_bits * TD_BLOCK_VALUES;
    needs->cost.bytes += blocks * td_triples_block_bytes(ring_bits);
    add_flight(m, 4 * td_packed_bytes(x.count, ring_bits));
    return TD_OK;
}

/* Its room is for its masks, and for attention's two terms. */
static td_status product(td_machine *m, td_product_name name, td_words x, td_words y,
                         td_words out) {
    td_product p = td_decoder_product(m->decoder, m->stage, name);
    take(m, x.count + y.count + out.count);
    add_flight(m,
               (p.form == TD_BY_WEIGHTS ? 1 : 2) * td_packed_bytes(x.count + y.count, p.ring_bits));
    if (p.form != TD_BY_SQUARE)
        return TD_OK;
    td_circuit circuit;
    td_cleaning_circuit(m, p.ring_bits, &circuit);
    return add_circuit(m, &circuit, out.count);
}

static td_status append(td_machine *m, td_words x) {
    take(m, x.count);
    add_flight(m, 2 * td_packed_bytes(x.count, td_append_ring(m)));
    return TD_OK;
}

static td_status require_zero(td_machine *m, uint32_t ring_bits, td_words x) {
    (void)m, (void)ring_bits, (void)x;
    return TD_OK;
}

static td_status perturb(td_machine *m, td_words logits) {
    (void)m, (void)logits;
    return TD_OK;
}

static const td_machine_ops ops = {take,    cut,    step,         look_up, multiply,
                                   product, append, require_zero, perturb};

td_status td_stage_needs_count(const td_served *served, const td_tuning *tuning, uint32_t stage,
                               const td_token_row *rows, uint32_t row_count,
                               td_stage_needs *needs) {
    counter c = {td_tuned_machine_of(served, tuning, &ops, stage, rows, row_count), needs, 0};
    td_machine *m = &c.tuned.machine;
    const td_decoder *d = m->decoder;
    needs->order_count = 1;
    td_stage_run(m, (td_row_state){{NULL, (size_t)row_count * d->is.width},
                                   {NULL, row_count * td_query_width(d)}});
    TD_TRY(m->status);
    if (stage == d->is.blocks) {
        td_supply supply = td_guard_supply(row_count);
        TD_TRY(add_supplies(m, &supply, 1));
        add_flight(m, 16 * (size_t)row_count);
        add_flight(m, row_count * (16 + td_packed_bytes(td_result_count(d), td_result_ring(d))));
    }
    for (uint32_t i = 0; i < needs->order_count; i++)
        needs->material_bytes += td_material_bytes(&needs->orders[i]);
    needs->cost.online_bytes += TD_ANNOUNCEMENT_BYTES;
    needs->cost.bytes +=
        needs->cost.online_bytes + TD_ANNOUNCEMENT_BYTES +
        (uint64_t)((double)needs->cost.ots * td_ferret_bytes_an_ot(tuning->lpn_set));
    return TD_OK;
}

void td_stage_needs_clear(td_stage_needs *needs) {
    free(TD_TAKE(needs->orders->supplies));
}
