/* What each party does in each kind of task. */
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/trace.h"
#include "engine/levelled/protocol.h"
#include "models/graph/local.h"
#include "mpc/guard.h"
#include "mpc/multiply.h"
#include "mpc/reshare.h"
#include "mpc/truncate.h"

/* ---- Keys ---- */

static td_status send_keys(td_resident **secrets, td_worker *w, const td_he_params *params,
                           uint64_t *wire) {
    TD_AUTO(td_seed_wipe) td_seed secret = {{0}};
    TD_AUTO(td_seed_wipe) td_seed errors = {{0}};
    TD_TRY(td_random_bytes(&secret, sizeof secret));
    TD_TRY(td_random_bytes(&errors, sizeof errors));
    td_backend *const *backends = w->devices->backends;
    for (td_place place = 0; place < TD_PLACES; place++)
        if (backends[place])
            TD_TRY(backends[place]->secret_new(backends[place], params, &secret, &secrets[place]));
    td_place best = td_devices_best(w->devices);
    TD_TRY(backends[best]->keys_export(backends[best], secrets[best], &errors, wire));
    return td_channel_send(w->party.channel, wire, td_he_keys_bytes(&params->c));
}

td_status td_keyring_add(td_keyring *keyring, td_worker *w, const td_served *served) {
    if (served->network)
        return td_levelled_keys_add(&keyring->levelled, w, served->network);
    const td_he_params *params = served->params;
    td_resident **keys = keyring->of[params->c.ring_bits];
    if (keys[TD_ON_CPU] || keys[TD_ON_GPU])
        return TD_OK;
    TD_TRY(td_scratch_reserve(&w->party.scratch, td_he_keys_bytes(&params->c)));
    uint64_t *wire = (uint64_t *)w->party.scratch.bytes;
    if (w->party.role == TD_DATA_OWNER)
        return send_keys(keys, w, params, wire);
    TD_TRY(td_channel_receive(w->party.channel, wire, td_he_keys_bytes(&params->c)));
    for (td_place place = 0; place < TD_PLACES; place++) {
        td_backend *b = w->devices->backends[place];
        if (b)
            TD_TRY(b->keys_import(b, params, wire, &keys[place]));
    }
    return TD_OK;
}

void td_keyring_clear(td_keyring *keyring) {
    td_levelled_keys_free(TD_TAKE(keyring->levelled));
    for (size_t ring = 0; ring < TD_COUNT(keyring->of); ring++)
        for (td_place place = 0; place < TD_PLACES; place++)
            td_resident_free(TD_TAKE(keyring->of[ring][place]));
}

/* ---- Linear layers ---- */

static void add_bias(const td_layer *layer, size_t count, uint32_t batch, uint64_t *y) {
    for (uint32_t sample = 0; sample < batch; sample++)
        for (size_t i = 0; i < count / layer->bias_run; i++)
            for (uint64_t *end = y + layer->bias_run, bias = layer->bias[i]; y < end; y++)
                *y += bias;
}

/* Leaves W r - s with the data owner, and s + bias with the model owner. */
static td_status prepare_piece(td_worker *w, td_run *run, uint32_t step_index, uint32_t part) {
    const td_plan_step *step = &run->plan->steps[step_index];
    const td_node *node = &run->plan->graph->nodes[step->first_node];
    td_piece piece = td_tiling_piece(&step->tiling, part);
    td_place place = td_devices_place_piece(w->devices, w->party.role, &piece);
    td_backend *b = w->devices->backends[place];
    const td_resident *key = w->keyring->of[piece.t.ring_bits][place];
    td_channel *channel = w->party.channel;

    size_t request_bytes = td_piece_request_bytes(&piece),
           reply_bytes = 8 * td_piece_reply(&piece).words;
    TD_TRY(
        td_scratch_reserve(&w->party.scratch, td_round_up(request_bytes + reply_bytes, 1 << 22)));
    uint64_t *request = (uint64_t *)w->party.scratch.bytes, *reply = request + request_bytes / 8;
    uint64_t *share = run->tensors[step->first_node];
    TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
    TD_TRY(td_random_bytes(&seed, sizeof seed));

    if (w->party.role == TD_DATA_OWNER) {
        TD_AUTO(td_seed_wipe) td_seed mask = td_seed_derive(run->mask, node->inputs[0]);
        TD_TRY(b->encrypt(b, key, &piece, &mask, &seed, request));
        TD_TRY(td_channel_exchange(channel, request, request_bytes, reply, reply_bytes));
        return b->decrypt(b, key, &piece, reply, share);
    }
    TD_TRY(td_channel_receive(channel, request, request_bytes));
    TD_TRY(b->apply(b, key, run->served->weights[place][step->first_node], &piece, &seed, request,
                    reply, share));
    TD_TRY(td_channel_send(channel, reply, reply_bytes));
    if (++run->pieces_applied[step_index] == step->tiling.pieces)
        add_bias(&run->served->model->layers[step->first_node], node->count, piece.t.batch, share);
    return TD_OK;
}

/* The model owner adds W (x - r). The data owner's share is already complete. */
static td_status evaluate_linear(td_worker *w, td_run *run, const td_plan_step *step) {
    if (w->party.role == TD_DATA_OWNER)
        return TD_OK;
    const td_node *node = &run->plan->graph->nodes[step->first_node];
    const td_tiling *t = &step->tiling;
    td_place place = td_devices_place_product(w->devices, &t->layer, t->batch);
    td_backend *b = w->devices->backends[place];
    return b->product(b, run->served->weights[place][step->first_node], t->ring_bits, t->batch,
                      run->tensors[node->inputs[0]], run->tensors[step->first_node]);
}

/* ---- The other nodes ---- */

typedef struct {
    size_t first, count;
    td_plane *material;
} slice;

static slice slice_of(const td_run *run, const td_plan_step *step, uint32_t part) {
    size_t first = part * step->slice_values;
    return (slice){
        first, TD_MIN(step->slice_values, step->values - first),
        (td_plane *)(run->block->bytes + step->material_at + part * step->slice_material_bytes)};
}

static td_status prepare_slice(td_worker *w, const td_run *run, const td_plan_step *step, slice s) {
    td_supply supplies[TD_STEP_SUPPLIES];
    size_t planes, count = td_plan_supplies(run->plan, step, s.count, supplies, &planes);
    TD_TRY(
        td_material_make(w->ots, w->party.channel, &w->party.scratch, supplies, count, s.material));
    return td_triples_make(&w->party, w->ots, run->plan->graph->format.ring_bits,
                           (td_triples *)(s.material + planes),
                           step->products * td_triples_blocks(s.count));
}

static td_status evaluate_circuit(td_party *me, td_run *run, uint32_t index, slice *s) {
    const td_node *node = &run->plan->graph->nodes[index];
    const td_circuit *circuit = td_plan_circuit(run->plan, index);
    const uint64_t *in = run->tensors[node->inputs[0]] + s->first;
    uint64_t *out = run->tensors[index] + s->first;
    td_plane *material = s->material;
    td_supply supplies[TD_MAX_GATES];
    s->material += td_circuit_supplies(circuit, s->count, supplies);
    if (node->op == TD_OP_MAX)
        return td_maximum(me, circuit, material, in, run->tensors[node->inputs[1]] + s->first, out,
                          s->count);
    const td_plane *flags;
    TD_TRY(td_truncate(me, circuit, material, in, out, s->count, &flags));
    return circuit->spec.guard
               ? td_guard_absorb(run->digests, flags, index, s->first, s->count, node->count)
               : TD_OK;
}

/* An input is in place before evaluation starts: the value at the data owner, and zero at the
 * other. */
static td_status evaluate_slice(td_party *me, td_run *run, const td_plan_step *step, slice s) {
    const td_graph *graph = run->plan->graph;
    const td_layer *layers = me->role == TD_MODEL_OWNER ? run->served->model->layers : NULL;
    td_supply supplies[TD_STEP_SUPPLIES];
    size_t planes;
    td_plan_supplies(run->plan, step, s.count, supplies, &planes);
    td_triples *triples = (td_triples *)(s.material + planes);
    for (uint32_t i = step->first_node; i < step->end_node; i++) {
        const td_node *node = &graph->nodes[i];
        if (td_op_is_local(node->op)) {
            td_local_run(graph, layers, i, run->tensors, s.first, s.first + s.count);
        } else if (td_plan_circuit(run->plan, i)) {
            TD_TRY(evaluate_circuit(me, run, i, &s));
        } else if (node->op == TD_OP_MULTIPLY) {
            TD_TRY(td_multiply(
                me, graph->format.ring_bits, triples, run->tensors[node->inputs[0]] + s.first,
                run->tensors[node->inputs[1]] + s.first, run->tensors[i] + s.first, s.count));
            triples += td_triples_blocks(s.count);
        }
        if (run->plan->masked[i]) {
            TD_AUTO(td_seed_wipe) td_seed mask = td_seed_derive(run->mask, i);
            TD_TRY(td_reshare(me, graph->format.ring_bits, &mask, s.first,
                              run->tensors[i] + s.first, s.count));
        }
    }
    return TD_OK;
}

static td_status reveal(td_party *me, td_run *run, slice s) {
    const td_plan *plan = run->plan;
    uint64_t *to = run->results;
    for (size_t sample = 0; sample < plan->key.batch; sample++) {
        for (uint32_t i = 0; i < plan->graph->output_count; i++) {
            uint32_t tensor = plan->graph->outputs[i].tensor;
            size_t count = plan->graph->nodes[tensor].count;
            memcpy(to, run->tensors[tensor] + sample * count, count * sizeof *to);
            to += count;
        }
    }
    return td_guard_reveal(me, plan->graph->format.ring_bits, s.material, run->digests,
                           plan->key.batch, plan->output_count, run->results, run->in_range);
}

static td_status dispatch(td_worker *w, td_run *run, td_task_kind kind, uint32_t step_index,
                          uint32_t part) {
    const td_plan_step *step = &run->plan->steps[step_index];
    if (step->kind == TD_STEP_REQUEST)
        return td_levelled_request(w, run, part);
    if (step->kind == TD_STEP_REPLY)
        return td_levelled_reply(w, run);
    if (step->kind == TD_STEP_LINEAR)
        return kind == TD_TASK_HE ? prepare_piece(w, run, step_index, part)
                                  : evaluate_linear(w, run, step);
    slice s = slice_of(run, step, part);
    if (kind == TD_TASK_OT)
        return prepare_slice(w, run, step, s);
    return step->kind == TD_STEP_REVEAL ? reveal(&w->party, run, s)
                                        : evaluate_slice(&w->party, run, step, s);
}

td_status td_task_run(td_worker *w, td_run *run, td_task_kind kind, uint32_t task) {
    static const char *const categories[] = {"he", "ot", "evaluate"};
    uint32_t step_index = run->plan->step_of[kind][task];
    const td_plan_step *step = &run->plan->steps[step_index];
    td_throttle_enter(w->devices->throttle,
                      kind == TD_TASK_EVALUATE && step->kind != TD_STEP_REQUEST);
    double start = td_clock_seconds();
    td_status status = dispatch(w, run, kind, step_index, task - step->first_task[kind]);
    td_throttle_leave();
    bool product = kind == TD_TASK_EVALUATE && step->kind == TD_STEP_LINEAR;
    td_trace_span(product ? "product" : categories[kind], step->name, step->named_node, start,
                  td_clock_seconds());
    return status;
}
