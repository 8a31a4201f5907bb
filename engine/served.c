#include "engine/served.h"

#include "engine/levelled/protocol.h"

/* Tiling a layer takes the main thread up to half a millisecond, and a peer picks how many. */
enum { KEPT_PLANS = 8, MAX_LINEAR_LAYERS = 2048 };

struct td_kept_plan {
    td_kept_plan *next;
    td_plan *plan;
    unsigned holders;
};

static void drop_plans(td_served *served, unsigned keep) {
    unsigned place = 0;
    for (td_kept_plan **link = &served->plans; *link;) {
        td_kept_plan *kept = *link;
        if (place++ < keep || kept->holders) {
            link = &kept->next;
        } else {
            *link = kept->next;
            td_plan_free(kept->plan);
            free(kept);
        }
    }
}

static bool serves(const td_plan *plan, td_plan_key key, uint64_t limit_bytes) {
    return plan->key.batch == key.batch && plan->key.threads == key.threads &&
           plan->key.shape == key.shape && plan->bytes <= limit_bytes;
}

static const td_plan *hold(td_served *served, td_kept_plan *kept) {
    kept->next = served->plans;
    served->plans = kept;
    kept->holders++;
    drop_plans(served, KEPT_PLANS);
    return kept->plan;
}

const td_plan *td_served_find_plan(td_served *served, td_plan_key key, uint64_t limit_bytes) {
    td_kept_plan **link = &served->plans;
    while (*link && !serves((*link)->plan, key, limit_bytes))
        link = &(*link)->next;
    td_kept_plan *kept = *link;
    if (!kept)
        return NULL;
    *link = kept->next;
    return hold(served, kept);
}

uint32_t td_served_max_batch(const td_served *served) {
    return served->network ? td_program_slots(&served->network->program) : UINT32_MAX;
}

td_status td_served_make_plan(const td_served *served, td_plan_key key, uint64_t limit_bytes,
                              uint64_t *needed_bytes, td_plan **plan) {
    if (served->network)
        return td_plan_new_levelled(&served->network->program,
                                    served->model ? TD_MODEL_OWNER : TD_DATA_OWNER,
                                    served->host_bytes, key, limit_bytes, needed_bytes, plan);
    return td_plan_new(served->offer->graph, &served->params->c, key, limit_bytes, needed_bytes,
                       plan);
}

td_status td_served_keep_plan(td_served *served, td_plan *made, const td_plan **plan) {
    TD_AUTO(td_plan_drop) td_plan *owned = made;
    td_kept_plan *kept;
    TD_ALLOC(kept, 1);
    kept->plan = TD_TAKE(owned);
    *plan = hold(served, kept);
    return TD_OK;
}

void td_served_put_plan(td_served *served, const td_plan *plan) {
    for (td_kept_plan *kept = served->plans; kept; kept = kept->next)
        kept->holders -= kept->plan == plan;
}

static td_status set_up_layers(td_served *served, td_devices *devices, td_role role) {
    const td_graph *graph = served->offer->graph;
    if (graph->format.protocol == TD_PROTOCOL_HE) {
        for (uint32_t i = 0; i < graph->node_count; i++)
            served->layers[td_devices_best(devices)] += graph->nodes[i].op == TD_OP_LINEAR;
        return td_network_new(graph, served->model, &served->network);
    }
    TD_TRY(td_devices_params(devices, graph->format.ring_bits, &served->params));
    for (uint32_t i = 0, count = 0; i < graph->node_count; i++) {
        if (graph->nodes[i].op != TD_OP_LINEAR)
            continue;
        TD_REQUIRE(count < MAX_LINEAR_LAYERS, TD_ELIMIT,
                   "a model may have %d linear layers at most", MAX_LINEAR_LAYERS);
        count++;
        td_tiling tiling;
        TD_TRY_IN(td_tiling_plan(&served->params->c, &graph->nodes[i].conv, 1, &tiling),
                  "node \"%s\"", served->model ? served->model->node_names[i] : "");
        td_piece piece = td_tiling_piece(&tiling, 0);
        served->layers[td_devices_place_piece(devices, role, &piece)]++;
        served->gpu_products += role == TD_MODEL_OWNER &&
                                td_devices_place_product(devices, &tiling.layer, 1) == TD_ON_GPU;
    }
    return TD_OK;
}

static td_status place_weights(td_served *served, td_backend *backend, td_he_weights ***weights) {
    const td_graph *graph = served->offer->graph;
    TD_ALLOC(*weights, graph->node_count);
    for (uint32_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].op == TD_OP_LINEAR)
            TD_TRY(backend->weights_new(backend, &graph->nodes[i].conv,
                                        served->model->layers[i].weights, &(*weights)[i]));
    return TD_OK;
}

td_status td_served_load(const td_description *description, td_devices *devices,
                         uint64_t budget_bytes, td_served **made) {
    TD_AUTO(td_served_drop) td_served *served = NULL;
    TD_ALLOC(served, 1);
    TD_TRY(td_model_load(description, &served->model));
    served->offer = served->model->offer;
    TD_TRY(set_up_layers(served, devices, TD_MODEL_OWNER));
    if (served->network)
        TD_TRY(td_levelled_place(served, devices, budget_bytes));
    else
        served->gpu = devices->backends[TD_ON_GPU];
    TD_TRY(td_offer_encode(served->offer, &served->offer_bytes, &served->offer_len_bytes));

    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    uint64_t needed_bytes;
    TD_TRY(td_served_make_plan(served, (td_plan_key){1, 1, TD_CIRCUIT_RIPPLE}, budget_bytes,
                               &needed_bytes, &plan));
    for (td_place place = 0; served->params && place <= td_devices_best(devices); place++)
        if (devices->backends[place])
            TD_TRY(place_weights(served, devices->backends[place], &served->weights[place]));
    *made = TD_TAKE(served);
    return TD_OK;
}

td_status td_served_accept(const uint8_t *bytes, size_t len_bytes, td_devices *devices,
                           td_served **made) {
    TD_AUTO(td_served_drop) td_served *served = NULL;
    TD_ALLOC(served, 1);
    TD_TRY(td_offer_decode(bytes, len_bytes, &served->offer));
    TD_TRY(set_up_layers(served, devices, TD_DATA_OWNER));
    *made = TD_TAKE(served);
    return TD_OK;
}

void td_served_free(td_served *served) {
    if (!served)
        return;
    drop_plans(served, 0);
    td_network_free(served->network);
    for (td_place place = 0; place < TD_PLACES; place++) {
        for (uint32_t i = 0; served->weights[place] && i < served->offer->graph->node_count; i++)
            td_resident_free(served->weights[place][i]);
        free(served->weights[place]);
    }
    if (served->model)
        td_model_free(served->model);
    else
        td_offer_free(served->offer);
    free(served->offer_bytes);
    free(served);
}
