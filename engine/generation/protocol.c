#include "engine/generation/protocol.h"

#include "engine/generation/block.h"

enum { LEAST_WORK = 1 << 17, PRODUCTS_A_VALUE = 256 };

static size_t product_count(const td_served *served) {
    return td_product_index(served->offer->decoder->is.blocks + 1, 0);
}

static td_status place_weights(td_served *served, td_place place, td_backend *backend) {
    td_cheetah_model *own = served->own;
    TD_ALLOC(own->weights[place], product_count(served));
    for (size_t i = 0; i < product_count(served); i++) {
        uint32_t stage = (uint32_t)(i / TD_PRODUCTS);
        td_product p = td_decoder_product(served->offer->decoder, stage, i % TD_PRODUCTS);
        td_conv conv = td_product_layer(p).conv;
        if (p.form == TD_BY_WEIGHTS)
            TD_TRY(backend->weights_new(backend, &conv,
                                        served->model->stages[stage][i % TD_PRODUCTS].weights,
                                        &own->weights[place][i]));
    }
    return TD_OK;
}

/* The set that attention takes changes as the cache grows, so a session has keys for all. */
static td_status load(td_served *served, td_devices *devices, uint64_t budget_bytes) {
    const td_decoder *d = served->offer->decoder;
    td_generation_model *own;
    TD_ALLOC(own, 1);
    served->own = own;
    served->sample_work = LEAST_WORK + td_decoder_weight_count(d) / PRODUCTS_A_VALUE;
    own->cheetah.gpu = devices->backends[TD_ON_GPU];
    TD_TRY(td_memo_new(d, &own->memo));
    for (uint32_t set = 0; set < TD_HE_SETS; set++)
        TD_TRY(td_devices_params(devices, set, &own->cheetah.params[set]));
    for (size_t i = 0; i < product_count(served); i++) {
        td_product p = td_decoder_product(d, (uint32_t)(i / TD_PRODUCTS), i % TD_PRODUCTS);
        td_conv conv = td_product_layer(p).conv;
        served->layers[td_devices_best(devices)] += p.form != TD_BY_ABSENT;
        served->gpu_products += served->model && p.form == TD_BY_WEIGHTS &&
                                td_devices_place_product(devices, &conv, 1) == TD_ON_GPU;
    }
    if (!served->model)
        return TD_OK;
    uint64_t least_bytes = td_conversation_bytes(d, (td_conversation_sizes){32, 8, 0});
    TD_REQUIRE(least_bytes <= budget_bytes, TD_ELIMIT,
               "a conversation needs over %.1f MiB, and the budget (memory_mb) is %.1f",
               (double)least_bytes / (1 << 20), (double)budget_bytes / (1 << 20));
    for (td_place place = 0; place <= td_devices_best(devices); place++)
        if (devices->backends[place])
            TD_TRY(place_weights(served, place, devices->backends[place]));
    return TD_OK;
}

static void unload(td_served *served) {
    td_generation_model *own = served->own;
    for (td_place place = 0; place < TD_PLACES; place++) {
        for (size_t i = 0; own->cheetah.weights[place] && i < product_count(served); i++)
            td_resident_free(own->cheetah.weights[place][i]);
        free(own->cheetah.weights[place]);
    }
    td_memo_free(own->memo);
    free(own);
}

static uint32_t largest_batch(const td_served *served) {
    (void)served;
    return TD_MAX_BLOCK_ROWS;
}

/* ---- Runs ---- */

static const td_generation_run_ops *ops_of(const void *own) {
    return *(const td_generation_run_ops *const *)own;
}

td_run_kind td_run_kind_of(const td_plan *plan) {
    return plan->protocol == &td_generation_ops ? ops_of(plan->own)->kind : TD_RUN_OF_GRAPH;
}

td_status td_generation_plan_new(const td_served *served, td_plan_key key, size_t steps,
                                 const td_generation_run_ops *ops, size_t own_bytes,
                                 td_plan **made) {
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    TD_TRY(td_plan_new(served->offer->graph, key, steps, &plan));
    plan->protocol = &td_generation_ops;
    plan->single_use = true;
    plan->step_count = (uint32_t)steps;
    TD_REQUIRE((plan->own = calloc(1, own_bytes)), TD_ENOMEM, "out of memory");
    *(const td_generation_run_ops **)plan->own = ops;
    *made = TD_TAKE(plan);
    return TD_OK;
}

static void free_plan(void *own) {
    if (ops_of(own)->clear_plan)
        ops_of(own)->clear_plan(own);
    free(own);
}

static uint64_t traffic(const td_plan *plan) {
    return ops_of(plan->own)->traffic ? ops_of(plan->own)->traffic(plan) : 0;
}

static td_status start_run(td_run *run) {
    return ops_of(run->plan->own)->start(run);
}

static bool end_run(td_run *run) {
    if (run->own)
        ops_of(run->plan->own)->end(run);
    return false;
}

static td_status run_task(const td_task *task) {
    return ops_of(task->run->plan->own)->run_task(task);
}

const td_protocol_ops td_generation_ops = {
    .load = load,
    .unload = unload,
    .largest_batch = largest_batch,
    .free_plan = free_plan,
    .traffic = traffic,
    .add_keys = td_cheetah_add_keys,
    .free_keys = td_cheetah_free_keys,
    .keys_bytes = td_cheetah_keys_bytes,
    .start_run = start_run,
    .end_run = end_run,
    .run_task = run_task,
};
