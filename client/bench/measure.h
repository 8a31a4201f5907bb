/* The method of `tandem bench`; docs/commands.md describes it. Times are the caller's, from sending
 * a request to holding its result. */
#ifndef TD_CLIENT_BENCH_MEASURE_H
#define TD_CLIENT_BENCH_MEASURE_H

#include "client/bench/conversations.h"

typedef struct {
    td_remote_state *state; /* its last Status */
    uint32_t gpu_layers, cpu_layers, gpu_products;
    uint64_t peak_rss_bytes, peak_gpu_bytes;
} td_party_usage;

/* A time is NaN if it was not measured. */
typedef struct {
    uint32_t batch, repeat;
    uint32_t tokens; /* 0 unless the model reads texts */
    double setup_s, session_s, first_s, cold_s, ready_s, sustained_s;
    td_remote_cost cost; /* of the last cold job, or without one of the first job measured */
    char *layer_costs;   /* that job's, as JSON */
    td_token_figures generation; /* with --generate: the median run's, by token_s */
    td_party_usage parties[TD_TRIAL_PARTIES];
} td_figures;

/* Also writes --trace. Clear the figures even after a failure. */
TD_RESULT td_measure(const td_options *options, const td_description *model, uint32_t memory_mb,
                     td_figures *figures);
void td_figures_clear(td_figures *figures);

#endif
