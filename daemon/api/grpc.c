/* The API's calls over gRPC. */
#include "daemon/api/calls.h"
#include "proto/health.pb-c.h"
#include "proto/reflection.pb-c.h"
#include "proto/tandem.pb-c.h"

static void reply(void *call, const ProtobufCMessage *response) {
    td_grpc_reply(call, response);
}

static void fail(void *call, td_status status) {
    td_grpc_fail(call, status);
}

static void defer(void *call, void (*cancelled)(void *context), void *context) {
    td_grpc_defer(call, cancelled, context);
}

static bool send_ahead(void *call, const ProtobufCMessage *response) {
    return td_grpc_send(call, response);
}

static const td_api_transport grpc = {reply, fail, defer, send_ahead};

#define OVER_GRPC(name)                                                                            \
    static td_status name(void *api, td_grpc_call *call, const ProtobufCMessage *request) {        \
        return td_api_##name(api, (td_api_call){.over = &grpc, .handle = call}, request);          \
    }

OVER_GRPC(model_infer)
OVER_GRPC(model_stream_infer)
OVER_GRPC(infer_with_progress)
OVER_GRPC(generate)
OVER_GRPC(server_live)
OVER_GRPC(server_ready)
OVER_GRPC(server_metadata)
OVER_GRPC(model_ready)
OVER_GRPC(model_metadata)
OVER_GRPC(model_config)
OVER_GRPC(model_statistics)
OVER_GRPC(repository_index)

#define INFERENCE(name, type)                                                                      \
    "/inference.GRPCInferenceService/" name, &inference__##type##_request__descriptor
#define TANDEM(name, type) "/tandem.v1.Tandem/" name, &type##_request__descriptor
#define HEALTH(name, type)                                                                         \
    "/grpc.health.v1.Health/" name, &grpc__health__v1__health_##type##_request__descriptor
#define REFLECTION(version)                                                                        \
    "/grpc.reflection." version ".ServerReflection/ServerReflectionInfo",                          \
        &grpc__reflection__v1__server_reflection_request__descriptor

const td_grpc_method td_api_methods[] = {
    {INFERENCE("ModelInfer", model_infer), model_infer, false},
    {INFERENCE("ModelStreamInfer", model_infer), model_stream_infer, true},
    {INFERENCE("ServerLive", server_live), server_live, false},
    {INFERENCE("ServerReady", server_ready), server_ready, false},
    {INFERENCE("ServerMetadata", server_metadata), server_metadata, false},
    {INFERENCE("ModelReady", model_ready), model_ready, false},
    {INFERENCE("ModelMetadata", model_metadata), model_metadata, false},
    {INFERENCE("ModelConfig", model_config), model_config, false},
    {INFERENCE("RepositoryIndex", repository_index), repository_index, false},
    {TANDEM("Infer", inference__model_infer), infer_with_progress, false},
    {TANDEM("Status", tandem__v1__status), td_api_status, false},
    {TANDEM("DescribeModel", tandem__v1__describe_model), td_api_describe_model, false},
    {HEALTH("Check", check), td_api_health_check, false},
    {HEALTH("List", list), td_api_health_list, false},
    {HEALTH("Watch", check), td_api_health_watch, false},
    {REFLECTION("v1"), td_api_reflect, true},
    {REFLECTION("v1alpha"), td_api_reflect, true},
    {INFERENCE("ModelStatistics", model_statistics), model_statistics, false},
    {TANDEM("Generate", tandem__v1__generate), generate, false},
};
const size_t td_api_method_count = TD_COUNT(td_api_methods);
