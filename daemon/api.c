#include "daemon/api_calls.h"

#include <string.h>

#include "models/values.h"
#include "proto/inference.pb-c.h"
#include "proto/tandem.pb-c.h"

#define INFERENCE "/inference.GRPCInferenceService/"
#define TANDEM "/tandem.v1.Tandem/"

typedef Inference__ModelMetadataResponse__TensorMetadata tensor_metadata;

td_status td_api_find(td_api *api, const char *name, const char *version, const td_offer **offer) {
    TD_REQUIRE(td_utf8_valid(name, strlen(name)), TD_EINVAL, "the model's name is not UTF-8");
    TD_TRY(td_service_find(api->service, name, offer));
    TD_REQUIRE(!version[0] || !strcmp(version, TD_API_MODEL_VERSION), TD_ENOTFOUND,
               "model \"%s\" has no version \"%.32s\"; its only one is " TD_API_MODEL_VERSION, name,
               version);
    return TD_OK;
}

size_t td_api_shape(const td_port *port, int64_t batch, int64_t shape[TD_MAX_RANK + 1]) {
    shape[0] = batch;
    for (uint32_t i = 0; i < port->rank; i++)
        shape[i + 1] = port->dims[i];
    return port->rank + 1;
}

static td_status server_live(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)context, (void)request;
    Inference__ServerLiveResponse response = INFERENCE__SERVER_LIVE_RESPONSE__INIT;
    response.live = true;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

static td_status server_ready(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)request;
    td_api *api = context;
    td_service_state state;
    TD_TRY(td_service_describe(api->service, &state));
    Inference__ServerReadyResponse response = INFERENCE__SERVER_READY_RESPONSE__INIT;
    response.ready = state.ready;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

/* Callers poll this until it is true, so a model that is absent is an answer, not an error. */
static td_status model_ready(void *context, td_grpc_call *call, const ProtobufCMessage *message) {
    const Inference__ModelReadyRequest *request = (const void *)message;
    const td_offer *offer;
    td_status found = td_api_find(context, request->name, request->version, &offer);
    if (found.code != TD_ENOTFOUND && found.code != TD_EUNAVAILABLE)
        TD_TRY(found);
    Inference__ModelReadyResponse response = INFERENCE__MODEL_READY_RESPONSE__INIT;
    response.ready = !found.code;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

static td_status server_metadata(void *context, td_grpc_call *call,
                                 const ProtobufCMessage *request) {
    (void)context, (void)request;
    Inference__ServerMetadataResponse response = INFERENCE__SERVER_METADATA_RESPONSE__INIT;
    response.name = "tandem";
    response.version = TD_VERSION;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

static td_status model_metadata(void *context, td_grpc_call *call,
                                const ProtobufCMessage *message) {
    const Inference__ModelMetadataRequest *request = (const void *)message;
    const td_offer *offer;
    TD_TRY(td_api_find(context, request->name, request->version, &offer));
    const td_graph *graph = offer->graph;

    size_t count = (size_t)graph->input_count + graph->output_count;
    TD_AUTO(td_drop) struct {
        tensor_metadata tensor;
        int64_t shape[TD_MAX_RANK + 1];
    } *ports = NULL;
    TD_AUTO(td_drop) tensor_metadata **list = NULL;
    TD_ALLOC(ports, count);
    TD_ALLOC(list, count);
    for (size_t i = 0; i < count; i++) {
        const td_port *port =
            i < graph->input_count ? &graph->inputs[i] : &graph->outputs[i - graph->input_count];
        tensor_metadata *tensor = list[i] = &ports[i].tensor;
        inference__model_metadata_response__tensor_metadata__init(tensor);
        tensor->name = port->name;
        tensor->datatype = (char *)td_type_name(port->type);
        tensor->shape = ports[i].shape;
        tensor->n_shape = td_api_shape(port, -1, tensor->shape);
    }

    Inference__ModelMetadataResponse response = INFERENCE__MODEL_METADATA_RESPONSE__INIT;
    response.name = request->name;
    response.versions = (char *[]){TD_API_MODEL_VERSION};
    response.n_versions = 1;
    response.platform = "tandem";
    response.inputs = list;
    response.n_inputs = graph->input_count;
    response.outputs = list + graph->input_count;
    response.n_outputs = graph->output_count;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

static const td_grpc_method methods[] = {
    {INFERENCE "ServerLive", &inference__server_live_request__descriptor, server_live},
    {INFERENCE "ServerReady", &inference__server_ready_request__descriptor, server_ready},
    {INFERENCE "ModelReady", &inference__model_ready_request__descriptor, model_ready},
    {INFERENCE "ServerMetadata", &inference__server_metadata_request__descriptor, server_metadata},
    {INFERENCE "ModelMetadata", &inference__model_metadata_request__descriptor, model_metadata},
    {INFERENCE "ModelInfer", &inference__model_infer_request__descriptor, td_api_model_infer},
    {TANDEM "Status", &tandem__v1__status_request__descriptor, td_api_status},
    {TANDEM "DescribeModel", &tandem__v1__describe_model_request__descriptor,
     td_api_describe_model},
};

td_status td_api_new(uv_loop_t *loop, const td_config *config, td_service *service, td_api **out) {
    TD_AUTO(td_drop) td_api *api = NULL;
    TD_ALLOC(api, 1);
    api->config = config;
    api->service = service;
    td_grpc_options options = {.address = config->api,
                               .methods = methods,
                               .method_count = TD_COUNT(methods),
                               .context = api,
                               .message_bytes = config->limits.message_bytes};
    TD_TRY_IN(td_grpc_server_new(loop, &options, &api->server), "api");
    *out = TD_TAKE(api);
    return TD_OK;
}

uint16_t td_api_port(const td_api *api) {
    return td_grpc_server_port(api->server);
}

void td_api_close(td_api *api) {
    if (!api)
        return;
    td_grpc_server_close(api->server);
    free(api);
}
