#include "client/budget.h"

#include <unistd.h>

#include "client/trial.h"
#include "daemon/config.h"
#include "engine/generation/cost.h"

enum { STEP_MB = 256, MOST_DECODER_MB = 32 << 10 };

/* The daemons choose their circuits once they know the link, so this tries both extremes. */
static td_status need_of(const td_graph *graph, uint32_t batch, uint32_t threads,
                         uint64_t *len_bytes) {
    const td_tuning tunings[] = {
        td_tuning_of_cpus(TD_LINK_LAN, threads),
        td_tuning_for(TD_LINK_WAN, threads, td_speed_of_card(), td_speed_of_card())};
    *len_bytes = 0;
    for (size_t i = 0; i < TD_COUNT(tunings); i++) {
        td_cost cost;
        TD_TRY(td_graph_cost(graph, (td_plan_key){batch, threads, tunings[i]}, &cost));
        *len_bytes = TD_MAX(*len_bytes, cost.memory_bytes + cost.memory_bytes / 16);
    }
    return TD_OK;
}

/* Both parties are on this machine. */
static uint64_t spare_bytes(void) {
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 3;
}

uint32_t td_budget_for_decoder(const td_options *options) {
    uint32_t spare_mb = (uint32_t)TD_MIN(spare_bytes() >> 20, (uint64_t)MOST_DECODER_MB);
    return options->memory_mb ? options->memory_mb : TD_MAX(spare_mb, td_default_memory_mb());
}

static td_status need_of_decoder(const td_offer *offer, uint32_t threads, uint64_t *len_bytes) {
    td_generation_cost cost;
    TD_TRY(td_generation_predict(offer,
                                 (td_plan_key){1, threads, td_tuning_of_cpus(TD_LINK_LAN, threads)},
                                 TD_USUAL_BLOCK_ROWS, &cost));
    *len_bytes = TD_MIN(cost.token.memory_bytes + cost.token.memory_bytes / 4, spare_bytes());
    return TD_OK;
}

td_status td_budget_for(const td_model *model, uint32_t batch, const td_options *options,
                        uint32_t *memory_mb) {
    *memory_mb = options->memory_mb;
    if (*memory_mb || !(td_model_attends(model) || model->offer->decoder))
        return TD_OK;
    uint64_t one_bytes;
    TD_TRY(model->offer->decoder
               ? need_of_decoder(model->offer, td_trial_threads(options), &one_bytes)
               : need_of(model->offer->graph, 1, td_trial_threads(options), &one_bytes));
    /* The parties split a batch that does not fit. */
    uint64_t len_bytes = TD_MAX(one_bytes, TD_MIN(batch * one_bytes, spare_bytes()));
    uint64_t needed_mb = td_round_up(td_ceil_div(len_bytes, 1 << 20), STEP_MB);
    *memory_mb = needed_mb > td_default_memory_mb() ? (uint32_t)needed_mb : 0;
    return TD_OK;
}
