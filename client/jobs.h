/* A batch of any size, as jobs that a data owner's daemon will take. */
#ifndef TD_CLIENT_JOBS_H
#define TD_CLIENT_JOBS_H

#include "client/formats/results.h"
#include "client/terminal.h"

/* It points into the model. */
TD_RESULT td_signature_of_remote(const td_remote_model *model, td_signature *signature);

/* Fills in the results of results->model. The model owner sees the number and size of the jobs, so
 * no input value steers them: none is sent unless the daemon will accept every sample, and then all
 * are, even after one has gone out of range. */
TD_RESULT td_jobs_run(td_grpc_client *client, const td_inputs *inputs, const td_options *options,
                      td_progress *progress, td_results *results);

#endif
