#include "engine/served.h"

#include "engine/protocol.h"
#include "models/graph/lengths.h"

enum { KEPT_PLANS = 16, BRIEF_WORK = 1 << 16, PRODUCTS_A_VALUE = 256 };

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
    return td_plan_keys_equal(&plan->key, &key) && plan->bytes <= limit_bytes;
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
    if (plan && plan->single_use)
        td_plan_free((td_plan *)plan);
}

td_status td_served_check_budget(const td_served *served, uint64_t budget_bytes) {
    TD_AUTO(td_plan_drop) td_plan *plan = NULL;
    uint64_t needed_bytes;
    return served->protocol->plan(served, (td_plan_key){1, 1, td_tuning_of_cpus(TD_LINK_LAN, 1)},
                                  budget_bytes, &needed_bytes, &plan);
}

td_served *td_served_at_length(td_served *served, uint32_t tokens) {
    td_served *at = served->shortest;
    while (at && td_graph_tokens(at->offer->graph) < tokens)
        at = at->longer;
    return at;
}

uint32_t td_served_size_class(const td_served *served, uint32_t samples) {
    if (served->protocol->flat_cost)
        samples = served->protocol->largest_batch(served);
    uint64_t work;
    if (__builtin_mul_overflow(served->sample_work, samples, &work))
        work = UINT64_MAX;
    uint32_t size_class = 0;
    for (; work > BRIEF_WORK; work = work / 8 + (work % 8 != 0))
        size_class++;
    return TD_MAX(size_class, (uint32_t)served->protocol->flat_cost);
}

static uint64_t sample_work(const td_graph *graph) {
    uint64_t work = 0;
    for (const td_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        size_t products = node->op == TD_OP_LINEAR   ? td_conv_fan_in(&node->conv)
                          : node->op == TD_OP_MATMUL ? node->matmul.inner
                                                     : 0;
        work += node->count + node->count * products / PRODUCTS_A_VALUE;
    }
    return work;
}

static td_status load(td_served *shortest, td_devices *devices, uint64_t budget_bytes) {
    for (td_served *served = shortest; served; served = served->longer) {
        served->shortest = shortest;
        served->sample_work = sample_work(served->offer->graph);
        served->protocol = td_protocol_ops_for(served->offer);
        TD_TRY(served->protocol->load(served, devices, budget_bytes));
        if (!served->offer->longer || served->offer->decoder)
            break;
        TD_ALLOC(served->longer, 1);
        served->longer->offer = served->offer->longer;
        served->longer->model = served->model ? served->model->longer : NULL;
    }
    return TD_OK;
}

td_status td_served_load(const td_description *description, td_devices *devices,
                         uint64_t budget_bytes, td_served **made) {
    TD_AUTO(td_served_drop) td_served *served = NULL;
    TD_ALLOC(served, 1);
    TD_TRY(td_model_load(description, &served->model));
    served->offer = served->model->offer;
    TD_TRY(load(served, devices, budget_bytes));
    TD_TRY(td_offer_encode(served->offer, &served->offer_bytes, &served->offer_len_bytes));
    *made = TD_TAKE(served);
    return TD_OK;
}

td_status td_served_accept(const uint8_t *bytes, size_t len_bytes, td_devices *devices,
                           td_served **made) {
    TD_AUTO(td_served_drop) td_served *served = NULL;
    TD_ALLOC(served, 1);
    TD_TRY(td_offer_decode(bytes, len_bytes, &served->offer));
    TD_TRY(load(served, devices, 0));
    *made = TD_TAKE(served);
    return TD_OK;
}

static void unload(td_served *served) {
    drop_plans(served, 0);
    if (served->own)
        served->protocol->unload(served);
}

void td_served_free(td_served *served) {
    if (!served)
        return;
    while (served->longer) {
        td_served *longer = served->longer;
        served->longer = longer->longer;
        unload(longer);
        free(longer);
    }
    unload(served);
    if (served->model)
        td_model_free(served->model);
    else
        td_offer_free(served->offer);
    free(served->offer_bytes);
    free(served);
}
