#include "engine/cheetah/protocol.h"

#include <string.h>

#include "base/random.h"
#include "engine/cheetah/plan.h"
#include "mpc/reshare.h"

/* Tiling a layer takes up to three milliseconds, and a peer picks how many. */
enum { MAX_LINEAR_LAYERS = 2048 };

/* ---- Models ---- */

static td_status check_layer_count(const td_graph *graph) {
    for (uint32_t i = 0, count = 0; i < graph->node_count; i++) {
        td_op op = graph->nodes[i].op;
        TD_REQUIRE(count < MAX_LINEAR_LAYERS || (op != TD_OP_LINEAR && op != TD_OP_MATMUL),
                   TD_ELIMIT, "a model may have %d linear layers at most", MAX_LINEAR_LAYERS);
        count += op == TD_OP_MATMUL ? 2 : op == TD_OP_LINEAR;
    }
    return TD_OK;
}

/* Tiles a layer, to see that it can be and where it runs. At a greater length the data owner only
 * finds its keys, so that a peer cannot multiply its work by the number of lengths. */
static td_status count_layer(td_served *served, td_devices *devices, const td_he_layer *layer,
                             uint32_t rows) {
    td_cheetah_model *own = served->own;
    td_role role = served->model ? TD_MODEL_OWNER : TD_DATA_OWNER;
    double byte_cost = td_tuning_of_cpus(TD_LINK_LAN, devices->threads).byte_nanos * 1e-3;
    uint32_t set = td_he_layer_set(layer);
    TD_TRY(td_devices_params(devices, set, &own->params[set]));
    if (role == TD_DATA_OWNER && served != served->shortest) {
        memcpy(served->layers, served->shortest->layers, sizeof served->layers);
        return TD_OK;
    }
    td_tiling tiling;
    TD_TRY(td_tiling_plan(layer, rows, byte_cost, &tiling));
    td_piece piece = td_tiling_piece(&tiling, 0);
    served->layers[td_devices_place_piece(devices, role, &piece)]++;
    return TD_OK;
}

static td_status count_node(td_served *served, td_devices *devices, const td_layers *layers,
                            uint32_t index) {
    const td_node *node = &layers->graph->nodes[index];
    if (node->op == TD_OP_MATMUL) {
        td_matmul_layers both = td_matmul_layers_of(node, layers->noise[index].gain);
        for (uint32_t side = 0; side < both.side_count; side++)
            TD_TRY(count_layer(served, devices, &both.sides[side], 1));
        return TD_OK;
    }
    td_he_layer layer = td_layers_describe(layers, index);
    served->gpu_products +=
        served->model &&
        td_devices_place_product(devices, &node->conv, td_layer_rows(node)) == TD_ON_GPU;
    return count_layer(served, devices, &layer, td_layer_rows(node));
}

static td_status count_layers(td_served *served, td_devices *devices) {
    const td_graph *graph = served->offer->graph;
    TD_AUTO(td_layers_clear) td_layers layers = {0};
    TD_TRY(check_layer_count(graph));
    TD_TRY(td_layers_init(&layers, graph));
    for (uint32_t i = 0; i < graph->node_count; i++) {
        if (graph->nodes[i].op != TD_OP_LINEAR && graph->nodes[i].op != TD_OP_MATMUL)
            continue;
        TD_TRY_IN(count_node(served, devices, &layers, i), "node \"%s\"",
                  served->model ? served->model->node_names[i] : "");
    }
    return TD_OK;
}

static td_status place_weights(td_served *served, td_place place, td_backend *backend) {
    const td_graph *graph = served->offer->graph;
    td_cheetah_model *own = served->own, *shortest = served->shortest->own;
    TD_ALLOC(own->weights[place], graph->node_count);
    td_he_weights **weights = own->weights[place];
    for (uint32_t i = 0; i < graph->node_count; i++) {
        const td_layer *layer = &served->model->layers[i];
        if (layer->lender)
            weights[i] = shortest->weights[place][layer->lender];
        else if (graph->nodes[i].op == TD_OP_LINEAR)
            TD_TRY(
                backend->weights_new(backend, &graph->nodes[i].conv, layer->weights, &weights[i]));
    }
    return TD_OK;
}

static td_status load(td_served *served, td_devices *devices, uint64_t budget_bytes) {
    td_cheetah_model *own;
    TD_ALLOC(own, 1);
    served->own = own;
    own->gpu = devices->backends[TD_ON_GPU];
    TD_TRY(count_layers(served, devices));
    if (!served->model)
        return TD_OK;
    if (served == served->shortest) /* a longer text that does not fit is refused when it comes */
        TD_TRY(td_served_check_budget(served, budget_bytes));
    for (td_place place = 0; place <= td_devices_best(devices); place++)
        if (devices->backends[place])
            TD_TRY(place_weights(served, place, devices->backends[place]));
    return TD_OK;
}

static void unload(td_served *served) {
    td_cheetah_model *own = served->own;
    for (td_place place = 0; place < TD_PLACES; place++) {
        for (uint32_t i = 0; own->weights[place] && i < served->offer->graph->node_count; i++)
            if (!served->model->layers[i].lender)
                td_resident_free(own->weights[place][i]);
        free(own->weights[place]);
    }
    free(own);
}

static uint32_t largest_batch(const td_served *served) {
    (void)served;
    return UINT32_MAX;
}

static td_status make_plan(const td_served *served, td_plan_key key, uint64_t limit_bytes,
                           uint64_t *needed_bytes, td_plan **plan) {
    return td_cheetah_plan_new(served->offer->graph, key, limit_bytes, needed_bytes, plan);
}

static td_status predict_cost(const td_graph *graph, td_plan_key key, td_cost *cost) {
    TD_TRY(check_layer_count(graph));
    return td_cheetah_cost(graph, key, cost);
}

/* ---- Runs ---- */

static td_status start_run(td_run *run) {
    const td_cheetah_model *model = run->served->own;
    if (!run->block->pin)
        run->block->pin = td_backend_try_pin(model->gpu, run->block->bytes, run->block->cap_bytes);
    td_cheetah_run *own;
    TD_ALLOC_SECRET(own, 1);
    run->own = own;
    TD_ALLOC_SECRET(own->digests, run->plan->key.batch);
    TD_ALLOC(own->pieces_applied, run->plan->step_count);
    return td_random_bytes(&own->mask, sizeof own->mask);
}

/* Material is wiped as it is spent. */
static bool end_run(td_run *run) {
    td_cheetah_run *own = run->own;
    if (own) {
        td_secret_free((void *)own->digests);
        free((void *)own->pieces_applied);
    }
    td_secret_free(own);
    return run->evaluations_done == run->plan->task_count[TD_TASK_EVALUATE] &&
           run->samples == run->plan->key.batch;
}

static td_status reshare(const td_slice *slice) {
    const td_operation *operation = slice->operation;
    TD_AUTO(td_mask_wipe)
    td_mask mask = {td_cheetah_mask(slice->run->own, operation->index),
                    td_drawn_masks(slice->run, operation), operation->drawn.bits};
    return td_reshare(&slice->worker->party, operation->node->ring_bits, &mask, slice->first,
                      td_slice_output(slice), slice->count);
}

static td_plane *material_of(const td_task *task, const td_cheetah_step *step, size_t slice) {
    return (td_plane *)(task->run->block->bytes + step->material_at +
                        slice * td_material_bytes(step->orders));
}

static td_status run_task(const td_task *task) {
    td_worker *w = task->worker;
    const td_plan_step *outline = &task->run->plan->steps[task->step];
    const td_cheetah_step *step = td_cheetah_step_of(task->run->plan, task->step);
    bool last = task->part + 1 == outline->tasks[task->kind];
    if (task->kind == TD_TASK_HE)
        return step->first->primitive->prepare(task, step->first);
    if (task->kind == TD_TASK_OT)
        return w->ots->make(w->ots, &w->party, &step->task_orders[last],
                            material_of(task, step, (size_t)task->part * outline->ot_slices));

    size_t first = task->part * step->slice_values;
    if (first >= step->values / task->run->plan->key.batch * task->run->samples)
        return TD_OK; /* all of the slice is of samples that are left out */
    const td_material_order *order = &step->orders[last];
    td_plane *material = material_of(task, step, task->part);
    td_triples *triples = (td_triples *)(material + order->supply_planes);
    for (const td_operation *operation = step->first; operation < step->end; operation++) {
        td_slice slice = {w,
                          task->run,
                          operation,
                          first,
                          TD_MIN(step->slice_values, step->values - first),
                          material + operation->material_at[last].plane,
                          triples + operation->material_at[last].triple};
        if (operation->primitive->evaluate)
            TD_TRY(operation->primitive->evaluate(&slice));
        if (operation->reshares)
            TD_TRY(reshare(&slice));
    }
    return TD_OK;
}

const td_protocol_ops td_cheetah_ops = {
    .load = load,
    .unload = unload,
    .largest_batch = largest_batch,
    .plan = make_plan,
    .free_plan = td_cheetah_plan_free,
    .cost = predict_cost,
    .traffic = td_cheetah_traffic,
    .add_keys = td_cheetah_add_keys,
    .free_keys = td_cheetah_free_keys,
    .keys_bytes = td_cheetah_keys_bytes,
    .start_run = start_run,
    .end_run = end_run,
    .run_task = run_task,
};
