/* What `run` and `infer` got back, and the forms in which users see it. */
#ifndef TD_CLIENT_RESULTS_H
#define TD_CLIENT_RESULTS_H

#include "client/inputs.h"
#include "client/options.h"
#include "client/remote.h"

typedef struct {
    td_remote_model *model;
    td_array *outputs; /* by port, rows in input order */
    double seconds;
    uint64_t bytes, online_bytes, rounds; /* summed over the jobs */
    size_t jobs;
} td_results;

void td_results_clear(td_results *results);

/* Writes --output, then prints JSON, or the top classes or the values. */
TD_RESULT td_results_report(const td_results *results, const td_inputs *inputs,
                            const td_options *options);

#endif
