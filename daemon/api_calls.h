/* Inside the API: its state, and the handlers that have files of their own. */
#ifndef TD_DAEMON_API_CALLS_H
#define TD_DAEMON_API_CALLS_H

#include "daemon/api.h"
#include "net/grpc_server.h"

/* A model has one version, and stock clients want it to be a number. */
#define TD_API_MODEL_VERSION "1"

struct td_api {
    const td_config *config;
    td_service *service;
    td_grpc_server *server;
};

/* td_service_find for a caller's name, which is then safe to echo, and version. */
TD_RESULT td_api_find(td_api *api, const char *name, const char *version, const td_offer **offer);

/* A port's shape as callers see it, after `batch`. Returns its rank. */
size_t td_api_shape(const td_port *port, int64_t batch, int64_t shape[TD_MAX_RANK + 1]);

TD_RESULT td_api_model_infer(void *api, td_grpc_call *call, const ProtobufCMessage *request);
TD_RESULT td_api_status(void *api, td_grpc_call *call, const ProtobufCMessage *request);
TD_RESULT td_api_describe_model(void *api, td_grpc_call *call, const ProtobufCMessage *request);

#endif
