#include "engine/cheetah/plan.h"

#include <openssl/evp.h>
#include <string.h>

#include "he/cheetah/noise.h"

/* A slice is worth a thread from the first size, and fits a core's cache up to the second. */
enum { MIN_SLICE = 8192, MAX_SLICE = 131072 };

enum { MAX_CIRCUITS = 1024, STEP_SPENDERS = 4 /* operations of one step that need material */ };

static td_needs needs_of(const td_operation *operation, size_t values) {
    td_needs needs = {0};
    if (operation->primitive->needs)
        operation->primitive->needs(operation, values, &needs);
    return needs;
}

/* ---- Steps ---- */

/* A node can follow others within a slice if it reads them only at its own index. */
static bool joins(const td_plan *plan, const td_cheetah_step *step, const td_operation *next) {
    if (step->first->primitive->step_kind != TD_STEP_SLICED ||
        next->primitive->step_kind != TD_STEP_SLICED ||
        step->values != (size_t)next->node->count * plan->key.batch)
        return false;
    for (uint32_t i = 0; next->primitive->reads_anywhere && i < next->node->input_count; i++)
        if (next->node->inputs[i] >= step->first_node)
            return false;
    uint32_t spenders = next->primitive->needs != NULL;
    for (const td_operation *operation = step->first; operation < step->end; operation++)
        spenders += operation->primitive->needs != NULL;
    return spenders <= STEP_SPENDERS;
}

/* A step is named after its first circuit, or else its last node. */
static void add_operation(td_plan *plan, td_operation operation) {
    td_cheetah_plan *own = plan->own;
    td_cheetah_step *step = own->step_count ? &own->steps[own->step_count - 1] : NULL;
    if (!step || !joins(plan, step, &operation)) {
        td_operation *place = step ? step->end : own->operations;
        size_t count = operation.node ? operation.node->count : plan->output_count;
        step = &own->steps[own->step_count++];
        *step = (td_cheetah_step){place, place, operation.index, .values = count * plan->key.batch};
        plan->step_count++;
    }
    bool named = false;
    for (const td_operation *earlier = step->first; earlier < step->end; earlier++)
        named |= earlier->primitive->circuit != NULL;
    if (!named)
        plan->steps[plan->step_count - 1] = (td_plan_step){
            .name = operation.node ? td_node_kind(operation.node) : "reveal",
            .named_node = operation.index,
            .category = operation.primitive->step_kind == TD_STEP_LINEAR ? "product" : NULL};
    step->end_node = operation.index + (operation.node != NULL);
    *step->end++ = operation;
}

static td_status find_steps(td_plan *plan) {
    static const td_primitive nothing = {.step_kind = TD_STEP_SLICED};
    const td_graph *graph = plan->graph;
    TD_AUTO(td_drop) bool *feeds_layer = NULL;
    TD_ALLOC(feeds_layer, graph->node_count);
    for (const td_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (td_primitive_of(node->op)->step_kind == TD_STEP_LINEAR)
            feeds_layer[node->inputs[0]] = true;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        td_operation operation = {td_primitive_of(graph->nodes[i].op), plan, i,
                                  .node = &graph->nodes[i]};
        bool reshares = feeds_layer[i] || operation.primitive->masked;
        if (reshares && operation.primitive->step_kind != TD_STEP_SLICED) { /* in a step after it */
            add_operation(plan, operation);
            operation.primitive = &nothing;
        }
        operation.reshares = reshares;
        add_operation(plan, operation);
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        plan->output_count += graph->nodes[graph->outputs[i].tensor].count;
    add_operation(plan, (td_operation){&td_reveal_primitive, plan, .index = graph->node_count});
    return TD_OK;
}

/* ---- Circuits ---- */

static bool same_spec(const td_truncation *a, const td_truncation *b) {
    return a->ring_bits == b->ring_bits && a->shift == b->shift &&
           a->magnitude_bits == b->magnitude_bits && a->guard_bits == b->guard_bits &&
           a->relu == b->relu && a->fast == b->fast && a->step == b->step;
}

/* Returns the place of the operation's circuit in `specs`, which is `count` if it is new there. */
static uint32_t find_spec(const td_operation *operation, td_truncation *specs, uint32_t count) {
    const td_format *format = &operation->plan->graph->format;
    specs[count] = (td_truncation){.ring_bits = operation->node->ring_bits,
                                   .shape = operation->plan->key.shape};
    operation->primitive->circuit(format, operation->node, &specs[count]);
    uint32_t at = 0;
    while (!same_spec(&specs[at], &specs[count]))
        at++;
    return at;
}

static td_status build_circuits(td_cheetah_plan *own) {
    td_truncation specs[MAX_CIRCUITS + 1];
    td_operation *end = own->steps[own->step_count - 1].end;
    uint32_t count = 0;
    for (const td_operation *operation = own->operations; operation < end; operation++) {
        count += operation->node && operation->primitive->circuit &&
                 find_spec(operation, specs, count) == count;
        TD_REQUIRE(count <= MAX_CIRCUITS, TD_ELIMIT, "over %d kinds of comparison", MAX_CIRCUITS);
    }
    TD_ALLOC(own->circuits, count);
    for (uint32_t i = 0; i < count; i++)
        td_circuit_build(&own->circuits[i], &specs[i]);
    for (td_operation *operation = own->operations; operation < end; operation++)
        if (operation->node && operation->primitive->circuit)
            operation->circuit = &own->circuits[find_spec(operation, specs, count)];
    return TD_OK;
}

/* ---- Material ---- */

/* Gathers what a step's operations need for one slice, and gives each its place in that. */
static td_status order_material(td_cheetah_step *step, bool last) {
    td_material_order *order = &step->orders[last];
    td_supply supplies[STEP_SPENDERS * TD_MAX_GATES];
    for (td_operation *operation = step->first; operation < step->end; operation++) {
        td_needs needs =
            needs_of(operation, last ? td_last_slice_values(step) : step->slice_values);
        operation->material_at[last].plane = order->supply_planes;
        operation->material_at[last].triple = order->triple_blocks;
        for (uint32_t i = 0; i < needs.supply_count; i++) {
            supplies[order->supply_count++] = needs.supplies[i];
            order->supply_planes += td_supply_planes(&needs.supplies[i]);
        }
        order->triple_blocks += needs.triple_blocks;
        if (needs.triple_blocks) /* a triple holds in every smaller ring too */
            order->ring_bits = TD_MAX(order->ring_bits, operation->node->ring_bits);
    }
    TD_ALLOC(order->supplies, order->supply_count);
    memcpy(order->supplies, supplies, order->supply_count * sizeof *supplies);
    return TD_OK;
}

static td_status cut_slices(td_plan *plan, td_cheetah_step *step, uint32_t *tasks) {
    uint64_t threads = plan->key.threads, slices = td_ceil_div(step->values, MIN_SLICE);
    if (slices > threads)
        slices = td_round_up(td_ceil_div(step->values, MAX_SLICE), threads);
    step->slice_values =
        step->first->primitive->step_kind == TD_STEP_SLICED
            ? td_round_up(td_ceil_div(step->values, slices), 2 * (size_t)TD_BLOCK_VALUES)
            : step->values;
    TD_TRY(order_material(step, false));
    TD_TRY(order_material(step, true));
    size_t slice_bytes = td_material_bytes(step->orders);
    tasks[TD_TASK_EVALUATE] = (uint32_t)td_ceil_div(step->values, step->slice_values);
    tasks[TD_TASK_OT] = slice_bytes ? tasks[TD_TASK_EVALUATE] : 0;
    step->material_at = plan->bytes;
    plan->bytes += tasks[TD_TASK_OT] * slice_bytes;
    return TD_OK;
}

static td_status tile_layers(td_plan *plan, const td_he_params *const *params) {
    td_noise_account account = {0};
    for (uint32_t s = 0; s < plan->step_count; s++) {
        td_cheetah_step *step = &((td_cheetah_plan *)plan->own)->steps[s];
        const td_conv *layer = needs_of(step->first, step->values).layer;
        if (!layer)
            continue;
        const td_he_constants *c = &params[td_layer_ring_index(plan->graph, step->first->node)]->c;
        TD_TRY((plan->key.shape == TD_CIRCUIT_TREE ? td_tiling_plan_far : td_tiling_plan)(
            c, layer, plan->key.batch, &step->tiling));
        td_noise_add_layer(&account, c, &step->tiling);
        step->first->tiling = &step->tiling;
        plan->steps[s].tasks[TD_TASK_HE] = step->tiling.pieces;
    }
    return td_noise_check(&account);
}

/* ---- Tensors ---- */

typedef struct {
    size_t at, len_bytes;
    uint32_t last_reader; /* a node; the room is free in the steps after that one's */
} room;

/* Tensors that are filled before evaluation get fresh room. Others
 * take the smallest that has been vacated. */
static td_status place_tensors(td_plan *plan) {
    const td_graph *graph = plan->graph;
    TD_AUTO(td_drop) uint32_t *last_reader = NULL;
    TD_AUTO(td_drop) room *rooms = NULL;
    TD_ALLOC(last_reader, graph->node_count);
    TD_ALLOC(rooms, graph->node_count);
    for (uint32_t i = 0; i < graph->node_count; i++) {
        last_reader[i] = i;
        for (uint32_t j = 0; j < graph->nodes[i].input_count; j++)
            last_reader[graph->nodes[i].inputs[j]] = i;
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        last_reader[graph->outputs[i].tensor] = graph->node_count;

    const td_cheetah_step *step = td_cheetah_step_of(plan, 0);
    for (uint32_t i = 0, count = 0; i < graph->node_count; i++) {
        while (i >= step->end_node)
            step++;
        bool fresh = td_primitive_of(graph->nodes[i].op)->filled_early;
        room *best = NULL;
        for (room *r = rooms; !fresh && r < rooms + count; r++)
            if (r->last_reader < step->first_node && r->len_bytes >= 8 * step->values &&
                (!best || r->len_bytes < best->len_bytes))
                best = r;
        if (!best) {
            best = &rooms[count++];
            *best = (room){td_plan_take(plan, step->values), 8 * step->values, 0};
        }
        best->last_reader = last_reader[i];
        plan->tensor_at[i] = best->at;
    }
    plan->results_at = td_plan_take(plan, plan->output_count * plan->key.batch);
    plan->tensor_bytes = plan->bytes;
    return TD_OK;
}

/* ---- The whole ---- */

/* Covers what decides the size and order of messages. */
static td_status hash_plan(td_plan *plan, const td_he_params *const *params) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool hashed = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (uint32_t i = 0; hashed && i < plan->step_count; i++) {
        const td_cheetah_step *s = td_cheetah_step_of(plan, i);
        const td_tiling *t = &s->tiling;
        uint64_t facts[] = {params[0]->c.q_low,
                            params[1]->c.q_low,
                            t->ring_bits,
                            s->first->node ? s->first->node->ring_bits
                                           : plan->graph->output_ring_bits,
                            s->first->primitive->step_kind,
                            s->end_node,
                            s->values,
                            s->slice_values,
                            td_material_bytes(s->orders),
                            t->fold,
                            t->strips,
                            t->log_g,
                            t->log_pack,
                            t->piece_tiles,
                            t->piece_groups};
        hashed = EVP_DigestUpdate(context, facts, sizeof facts);
    }
    hashed = hashed && EVP_DigestFinal_ex(context, plan->hash, NULL);
    EVP_MD_CTX_free(context);
    TD_REQUIRE(hashed, TD_EINTERNAL, "OpenSSL cannot hash");
    return TD_OK;
}

td_status td_cheetah_plan_new(const td_graph *graph, const td_he_params *const *params,
                              td_plan_key key, uint64_t limit_bytes, uint64_t *needed_bytes,
                              td_plan **made) {
    size_t most = 2 * (size_t)graph->node_count + 1;
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    td_cheetah_plan *own;
    TD_TRY(td_plan_new(graph, key, most, &plan));
    TD_ALLOC(own, 1);
    plan->own = own;
    TD_ALLOC(own->steps, most);
    TD_ALLOC(own->operations, most);
    TD_TRY(find_steps(plan));
    TD_TRY(build_circuits(own));
    TD_TRY(place_tensors(plan));
    for (uint32_t s = 0; plan->tensor_bytes <= limit_bytes && s < plan->step_count; s++)
        TD_TRY(cut_slices(plan, &own->steps[s], plan->steps[s].tasks));
    *needed_bytes = plan->bytes;
    TD_REQUIRE(
        plan->bytes <= limit_bytes, TD_ELIMIT,
        "a batch of %u needs %s%.1f MiB of prepared material, and the budget (memory_mb) is %.1f",
        key.batch, plan->bytes == plan->tensor_bytes ? "over " : "",
        (double)plan->bytes / (1 << 20), (double)limit_bytes / (1 << 20));

    TD_TRY(tile_layers(plan, params));
    TD_TRY(td_plan_number_tasks(plan));
    TD_TRY(hash_plan(plan, params));
    *made = TD_TAKE(plan);
    return TD_OK;
}

void td_cheetah_plan_free(void *plan) {
    td_cheetah_plan *own = plan;
    for (uint32_t s = 0; s < own->step_count; s++) {
        free(own->steps[s].orders[0].supplies);
        free(own->steps[s].orders[1].supplies);
    }
    free(own->steps);
    free(own->operations);
    free(own->circuits);
    free(own);
}
