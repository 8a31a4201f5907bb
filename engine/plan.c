#include "engine/plan.h"

#include <assert.h>
#include <openssl/evp.h>

#include "he/cheetah/noise.h"
#include "models/graph/local.h"
#include "mpc/guard.h"
#include "mpc/multiply.h"

/* A slice is worth a thread from the first size, and fits a core's cache up to the second. */
enum { MIN_SLICE = 8192, MAX_SLICE = 131072, MAX_TASKS = 1 << 20 };

static td_truncation spec_of(const td_plan *plan, const td_node *node) {
    const td_format *format = &plan->graph->format;
    td_truncation spec = {.ring_bits = format->ring_bits, .shape = plan->key.shape};
    if (node->op == TD_OP_TRUNCATE) {
        spec.shift = node->truncate.shift;
        spec.magnitude_bits = node->truncate.magnitude;
        spec.relu = node->truncate.relu;
        spec.guard = node->truncate.guard;
        spec.fast = spec.shift && format->rounding == TD_ROUNDING_FAST && !node->truncate.exact;
    } else {
        spec.relu = node->op == TD_OP_MAX; /* of the difference, which takes a bit more */
        spec.step = node->op == TD_OP_STEP;
        spec.magnitude_bits = node->max.magnitude + spec.relu;
    }
    return spec;
}

static bool same_spec(const td_truncation *a, const td_truncation *b) {
    return a->shift == b->shift && a->magnitude_bits == b->magnitude_bits && a->relu == b->relu &&
           a->guard == b->guard && a->fast == b->fast && a->step == b->step;
}

static td_status build_circuits(td_plan *plan) {
    td_truncation specs[UINT8_MAX];
    TD_ALLOC(plan->circuit_of, plan->graph->node_count);
    for (uint32_t i = 0; i < plan->graph->node_count; i++) {
        const td_node *node = &plan->graph->nodes[i];
        if (node->op != TD_OP_TRUNCATE && node->op != TD_OP_MAX && node->op != TD_OP_STEP)
            continue;
        td_truncation spec = spec_of(plan, node);
        uint32_t at = 0;
        while (at < plan->circuit_count && !same_spec(&specs[at], &spec))
            at++;
        TD_REQUIRE(at < UINT8_MAX, TD_ELIMIT, "over %d kinds of comparison", UINT8_MAX);
        specs[at] = spec;
        plan->circuit_count += at == plan->circuit_count;
        plan->circuit_of[i] = (uint8_t)(at + 1);
    }
    TD_ALLOC(plan->circuits, plan->circuit_count);
    for (uint32_t i = 0; i < plan->circuit_count; i++)
        td_circuit_build(&plan->circuits[i], &specs[i]);
    return TD_OK;
}

const td_circuit *td_plan_circuit(const td_plan *plan, uint32_t index) {
    return plan->circuit_of[index] ? &plan->circuits[plan->circuit_of[index] - 1] : NULL;
}

size_t td_plan_supplies(const td_plan *plan, const td_plan_step *step, size_t values,
                        td_supply supplies[TD_STEP_SUPPLIES], size_t *planes) {
    if (step->kind == TD_STEP_REVEAL) {
        supplies[0] = td_guard_supply(plan->key.batch);
        *planes = td_supply_planes(supplies);
        return 1;
    }
    size_t count = 0;
    *planes = 0;
    for (uint32_t node = step->first_node; node < step->end_node; node++) {
        const td_circuit *circuit = td_plan_circuit(plan, node);
        if (circuit) {
            *planes += td_circuit_supplies(circuit, values, supplies + count);
            count += circuit->gate_count;
        }
    }
    return count;
}

/* ---- Steps ---- */

/* A node can follow others within a slice if it reads them only at its own index. */
static bool joins(const td_plan *plan, const td_plan_step *step, uint32_t index) {
    const td_node *node = &plan->graph->nodes[index];
    if (step->kind != TD_STEP_SLICED || step->values != (size_t)node->count * plan->key.batch)
        return false;
    uint32_t circuits = 0;
    for (uint32_t i = step->first_node; i <= index; i++)
        circuits += td_plan_circuit(plan, i) || plan->graph->nodes[i].op == TD_OP_MULTIPLY;
    bool gathers = td_op_is_local(node->op) && node->op != TD_OP_ADD;
    for (uint32_t i = 0; gathers && i < node->input_count; i++)
        if (node->inputs[i] >= step->first_node)
            return false;
    return circuits <= TD_STEP_CIRCUITS;
}

static void add_step(td_plan *plan, td_step_kind kind, uint32_t index) {
    const td_node *node = &plan->graph->nodes[index];
    plan->steps[plan->step_count++] =
        (td_plan_step){.kind = kind,
                       .first_node = index,
                       .end_node = index + 1,
                       .named_node = index,
                       .name = td_node_kind(node),
                       .values = (size_t)node->count * plan->key.batch};
}

/* An input is masked even if no linear layer reads it, so that all shares are uniform. */
static void find_steps(td_plan *plan) {
    const td_graph *graph = plan->graph;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        plan->masked[i] = graph->nodes[i].op == TD_OP_INPUT;
        if (graph->nodes[i].op == TD_OP_LINEAR)
            plan->masked[graph->nodes[i].inputs[0]] = true;
    }
    for (uint32_t i = 0; i < graph->node_count; i++) {
        td_plan_step *last = i ? &plan->steps[plan->step_count - 1] : NULL;
        if (graph->nodes[i].op == TD_OP_LINEAR) {
            add_step(plan, TD_STEP_LINEAR, i);
            if (plan->masked[i])
                add_step(plan, TD_STEP_SLICED, i);
        } else if (last && joins(plan, last, i)) {
            last->end_node++;
            if (!td_plan_circuit(plan, last->named_node)) {
                last->named_node = i;
                last->name = td_node_kind(&graph->nodes[i]);
            }
        } else {
            add_step(plan, TD_STEP_SLICED, i);
        }
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        plan->output_count += graph->nodes[graph->outputs[i].tensor].count;
    plan->steps[plan->step_count++] =
        (td_plan_step){.kind = TD_STEP_REVEAL,
                       .first_node = graph->node_count,
                       .end_node = graph->node_count,
                       .named_node = graph->node_count,
                       .name = "reveal",
                       .values = plan->output_count * plan->key.batch};
}

static void cut_slices(const td_plan *plan, td_plan_step *step) {
    assert(step->values);
    uint64_t threads = plan->key.threads, slices = td_ceil_div(step->values, MIN_SLICE);
    if (slices > threads)
        slices = td_round_up(td_ceil_div(step->values, MAX_SLICE), threads);
    step->slice_values =
        step->kind == TD_STEP_SLICED
            ? td_round_up(td_ceil_div(step->values, slices), 2 * (size_t)TD_BLOCK_VALUES)
            : step->values;
    td_supply supplies[TD_STEP_SUPPLIES];
    size_t planes;
    td_plan_supplies(plan, step, step->slice_values, supplies, &planes);
    for (uint32_t i = step->first_node; i < step->end_node; i++)
        step->products += plan->graph->nodes[i].op == TD_OP_MULTIPLY;
    step->slice_material_bytes =
        planes * sizeof(td_plane) +
        step->products * td_triples_blocks(step->slice_values) * sizeof(td_triples);
    step->tasks[TD_TASK_EVALUATE] = (uint32_t)td_ceil_div(step->values, step->slice_values);
    step->tasks[TD_TASK_OT] = step->slice_material_bytes ? step->tasks[TD_TASK_EVALUATE] : 0;
}

/* ---- Memory ---- */

typedef struct {
    size_t at, len_bytes;
    uint32_t last_reader; /* a node; the room is free in the steps after that one's */
} room;

static size_t take(td_plan *plan, size_t values) {
    size_t at = plan->bytes;
    plan->bytes += td_round_up(8 * values, sizeof(td_plane));
    return at;
}

/* Inputs and linear layers' outputs are filled before evaluation, so they get fresh room. Others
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

    const td_plan_step *step = plan->steps;
    for (uint32_t i = 0, count = 0; i < graph->node_count; i++) {
        while (i >= step->end_node)
            step++;
        bool fresh = graph->nodes[i].op == TD_OP_INPUT || graph->nodes[i].op == TD_OP_LINEAR;
        room *best = NULL;
        for (room *r = rooms; !fresh && r < rooms + count; r++)
            if (r->last_reader < step->first_node && r->len_bytes >= 8 * step->values &&
                (!best || r->len_bytes < best->len_bytes))
                best = r;
        if (!best) {
            best = &rooms[count++];
            *best = (room){take(plan, step->values), 8 * step->values, 0};
        }
        best->last_reader = last_reader[i];
        plan->tensor_at[i] = best->at;
    }
    plan->results_at = take(plan, plan->output_count * plan->key.batch);
    plan->tensor_bytes = plan->bytes;
    return TD_OK;
}

/* ---- Tasks ---- */

static td_status tile_layers(td_plan *plan, const td_he_constants *c) {
    td_noise_account account = {0};
    for (td_plan_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind != TD_STEP_LINEAR)
            continue;
        TD_TRY((plan->key.shape == TD_CIRCUIT_TREE ? td_tiling_plan_far : td_tiling_plan)(
            c, &plan->graph->nodes[step->first_node].conv, plan->key.batch, &step->tiling));
        td_noise_add_layer(&account, c, &step->tiling);
        step->tasks[TD_TASK_HE] = step->tiling.pieces;
    }
    return td_noise_check(&account);
}

static td_status number_tasks(td_plan *plan, td_task_kind kind) {
    uint64_t count = 0;
    for (uint32_t s = 0; s < plan->step_count; s++) {
        plan->steps[s].first_task[kind] = (uint32_t)count;
        count += plan->steps[s].tasks[kind];
    }
    TD_REQUIRE(count <= MAX_TASKS, TD_ELIMIT, "a batch of %u takes over %d tasks", plan->key.batch,
               MAX_TASKS);
    plan->task_count[kind] = (uint32_t)count;
    TD_ALLOC(plan->step_of[kind], count);
    for (uint32_t s = 0, task = 0; s < plan->step_count; s++)
        for (uint32_t i = 0; i < plan->steps[s].tasks[kind]; i++)
            plan->step_of[kind][task++] = s;
    return TD_OK;
}

/* Covers what decides the size and order of messages. */
static td_status hash_plan(td_plan *plan, const td_he_constants *c) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool hashed = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (const td_plan_step *s = plan->steps; hashed && s < plan->steps + plan->step_count; s++) {
        const td_tiling *t = &s->tiling;
        uint64_t facts[] = {c->q_low,
                            c->ring_bits,
                            s->kind,
                            s->end_node,
                            s->values,
                            s->slice_values,
                            s->slice_material_bytes,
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

td_status td_plan_new(const td_graph *graph, const td_he_constants *c, td_plan_key key,
                      uint64_t limit_bytes, uint64_t *needed_bytes, td_plan **made) {
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    TD_ALLOC(plan, 1);
    plan->graph = graph;
    plan->key = key;
    TD_ALLOC(plan->steps, 2 * (size_t)graph->node_count + 1);
    TD_ALLOC(plan->masked, graph->node_count);
    TD_ALLOC(plan->tensor_at, graph->node_count);
    TD_TRY(build_circuits(plan));
    find_steps(plan);
    TD_TRY(place_tensors(plan));
    for (td_plan_step *step = plan->steps;
         plan->tensor_bytes <= limit_bytes && step < plan->steps + plan->step_count; step++) {
        cut_slices(plan, step);
        step->material_at = plan->bytes;
        plan->bytes += step->tasks[TD_TASK_OT] * step->slice_material_bytes;
    }
    *needed_bytes = plan->bytes;
    TD_REQUIRE(
        plan->bytes <= limit_bytes, TD_ELIMIT,
        "a batch of %u needs %s%.1f MiB of prepared material, and the budget (memory_mb) is %.1f",
        key.batch, plan->bytes == plan->tensor_bytes ? "over " : "",
        (double)plan->bytes / (1 << 20), (double)limit_bytes / (1 << 20));

    TD_TRY(tile_layers(plan, c));
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        TD_TRY(number_tasks(plan, kind));
    TD_TRY(hash_plan(plan, c));
    *made = TD_TAKE(plan);
    return TD_OK;
}

static void place_levelled(td_plan *plan, const td_program *program, td_role role) {
    const td_graph *graph = plan->graph;
    size_t batch = plan->key.batch, values = td_levelled_last(graph)->count;
    plan->output_count = graph->output_count * values;
    if (role == TD_DATA_OWNER) {
        plan->tensor_at[0] = take(plan, batch * graph->nodes->count);
        plan->results_at = take(plan, batch * plan->output_count);
    }
    plan->reply_at = take(plan, role == TD_DATA_OWNER ? batch * values * td_levelled_words(graph)
                                                      : td_program_reply_bytes(program) / 8);
    plan->tensor_bytes = plan->bytes;
}

td_status td_plan_new_levelled(const td_program *program, td_role role, uint64_t host_bytes,
                               td_plan_key key, uint64_t limit_bytes, uint64_t *needed_bytes,
                               td_plan **made) {
    const td_graph *graph = program->graph;
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    TD_ALLOC(plan, 1);
    plan->graph = graph;
    plan->key = key;
    TD_ALLOC(plan->steps, 2);
    TD_ALLOC(plan->tensor_at, graph->node_count);
    place_levelled(plan, program, role);
    *needed_bytes = plan->bytes += host_bytes;
    TD_REQUIRE(plan->bytes <= limit_bytes, TD_ELIMIT,
               "a batch of %u needs %.1f MiB, and the budget (memory_mb) is %.1f", key.batch,
               (double)plan->bytes / (1 << 20), (double)limit_bytes / (1 << 20));
    TD_REQUIRE(key.batch <= td_program_slots(program), TD_ELIMIT,
               "a batch of %u is more than a ciphertext's %u slots", key.batch,
               td_program_slots(program));

    plan->steps[plan->step_count++] =
        (td_plan_step){.kind = TD_STEP_REQUEST,
                       .name = "request",
                       .tasks[TD_TASK_EVALUATE] = program->spec.plains};
    plan->steps[plan->step_count++] = (td_plan_step){.kind = TD_STEP_REPLY,
                                                     .named_node = graph->node_count,
                                                     .name = "reply",
                                                     .tasks[TD_TASK_EVALUATE] = 1};
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        TD_TRY(number_tasks(plan, kind));
    struct {
        td_bfv_spec spec;
        td_stage reply;
    } facts = {program->spec, program->stages[program->stage_count - 1]};
    TD_REQUIRE(EVP_Digest(&facts, sizeof facts, plan->hash, NULL, EVP_sha256(), NULL), TD_EINTERNAL,
               "OpenSSL cannot hash");
    *made = TD_TAKE(plan);
    return TD_OK;
}

void td_plan_free(td_plan *plan) {
    if (!plan)
        return;
    for (td_task_kind kind = 0; kind < TD_TASK_KINDS; kind++)
        free(plan->step_of[kind]);
    free(plan->steps);
    free(plan->masked);
    free(plan->circuits);
    free(plan->circuit_of);
    free(plan->tensor_at);
    free(plan);
}
