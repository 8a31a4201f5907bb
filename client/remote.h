/* A daemon's API as C calls. It links nothing above net/. */
#ifndef TD_CLIENT_REMOTE_H
#define TD_CLIENT_REMOTE_H

#include "client/array.h"
#include "models/metadata.h"
#include "net/grpc_client.h"
#include "proto/inference.pb-c.h"
#include "proto/tandem.pb-c.h"

typedef Tandem__V1__StatusResponse td_remote_state;

typedef struct {
    const char *name, *datatype;
    td_element element;
    td_dims sample;
} td_remote_port;

/* What a daemon says about a model, checked so that it is safe to compute with. */
typedef struct {
    const char *name; /* as the caller gave it, which must outlive this */
    td_remote_port *inputs, *outputs;
    size_t input_count, output_count;
    td_preprocess preprocess;
    Inference__ModelMetadataResponse *metadata;
    Tandem__V1__DescribeModelResponse *description;
} td_remote_model;

typedef struct {
    size_t samples;
    const double *const *inputs; /* by port, sample after sample */
    double *const *outputs;      /* likewise; NULL discards them */
    double timeout_seconds;      /* 0 is for ever */
    char **layer_costs; /* if set, receives the JSON of tandem.proto; the caller frees it */
} td_remote_job;

typedef struct {
    uint64_t bytes, online_bytes, rounds;
    bool prepared;
} td_remote_cost;

/* Opens a client for HOST:PORT or unix:PATH. */
TD_RESULT td_remote_connect(const char *address, td_grpc_client **client);

/* Free the state with td_message_free. */
TD_RESULT td_remote_status(td_grpc_client *client, td_remote_state **state);

TD_RESULT td_remote_model_new(td_grpc_client *client, const char *name, td_remote_model **model);
void td_remote_model_free(td_remote_model *model);
TD_DEFINE_DROP(td_remote_model)

/* The most samples that one job may hold under the daemon's limits, and at least 1. */
size_t td_remote_batch_limit(const td_remote_state *state, const td_remote_model *model);

TD_RESULT td_remote_infer(td_grpc_client *client, const td_remote_model *model,
                          const td_remote_job *job, td_remote_cost *cost);

#endif
