#include "daemon/api/calls.h"

#include <time.h>

#include "net/address.h"
#include "net/tls/pem.h"
#include "proto/health.pb-c.h"
#include "proto/reflection.pb-c.h"
#include "proto/tandem.pb-c.h"

#define INFERENCE(name, type)                                                                      \
    "/inference.GRPCInferenceService/" name, &inference__##type##_request__descriptor
#define TANDEM(name, type) "/tandem.v1.Tandem/" name, &type##_request__descriptor
#define HEALTH(name, type)                                                                         \
    "/grpc.health.v1.Health/" name, &grpc__health__v1__health_##type##_request__descriptor
#define REFLECTION(version)                                                                        \
    "/grpc.reflection." version ".ServerReflection/ServerReflectionInfo",                          \
        &grpc__reflection__v1__server_reflection_request__descriptor

const td_grpc_method td_api_methods[] = {
    {INFERENCE("ModelInfer", model_infer), td_api_model_infer, false},
    {INFERENCE("ModelStreamInfer", model_infer), td_api_model_stream_infer, true},
    {INFERENCE("ServerLive", server_live), td_api_server_live, false},
    {INFERENCE("ServerReady", server_ready), td_api_server_ready, false},
    {INFERENCE("ServerMetadata", server_metadata), td_api_server_metadata, false},
    {INFERENCE("ModelReady", model_ready), td_api_model_ready, false},
    {INFERENCE("ModelMetadata", model_metadata), td_api_model_metadata, false},
    {INFERENCE("ModelConfig", model_config), td_api_model_config, false},
    {INFERENCE("RepositoryIndex", repository_index), td_api_repository_index, false},
    {TANDEM("Infer", inference__model_infer), td_api_infer_with_progress, false},
    {TANDEM("Status", tandem__v1__status), td_api_status, false},
    {TANDEM("DescribeModel", tandem__v1__describe_model), td_api_describe_model, false},
    {HEALTH("Check", check), td_api_health_check, false},
    {HEALTH("List", list), td_api_health_list, false},
    {HEALTH("Watch", check), td_api_health_watch, false},
    {REFLECTION("v1"), td_api_reflect, true},
    {REFLECTION("v1alpha"), td_api_reflect, true},
};
const size_t td_api_method_count = TD_COUNT(td_api_methods);

td_status td_api_describe(td_api *api, td_service_state *state) {
    TD_TRY(td_service_describe(api->service, state));
    state->draining |= api->draining;
    state->ready &= !api->draining;
    return TD_OK;
}

/* ---- Certificates ---- */

static td_status load_tls(const td_config *config, SSL_CTX **tls) {
    td_grpc_tls_files files = {config->api_tls.certificate, config->api_tls.key,
                               config->api_tls.client_ca};
    if (files.certificate)
        TD_TRY_IN(td_grpc_tls_context(&files, tls), "api_tls");
    return TD_OK;
}

static td_status check_dates(const td_config *config, const SSL_CTX *tls) {
    return tls ? td_pem_check_dates(SSL_CTX_get0_certificate(tls), config->api_tls.certificate)
               : TD_OK;
}

static int64_t expiry_of(const SSL_CTX *tls) {
    return tls ? td_pem_expiry(SSL_CTX_get0_certificate(tls)) : 0;
}

td_status td_api_check(const td_config *config) {
    TD_AUTO(td_grpc_tls_context_drop) SSL_CTX *tls = NULL;
    TD_TRY(load_tls(config, &tls));
    return check_dates(config, tls);
}

td_status td_api_reload(td_api *api, const td_config *config) {
    if (!api->server)
        return TD_OK;
    TD_AUTO(td_grpc_tls_context_drop) SSL_CTX *tls = NULL;
    TD_TRY(load_tls(config, &tls));
    TD_TRY_IN(td_grpc_server_set_tls(api->server, tls), "api");
    api->certificate_expiry = expiry_of(tls);
    return TD_OK;
}

/* ---- Life ---- */

static td_status announce(const char *what, const char *configured, uint16_t port) {
    td_address address;
    char text[TD_ADDRESS_BYTES];
    TD_TRY(td_address_parse(configured, &address));
    address.port = port;
    td_address_format(&address, text);
    td_log(TD_LOG_INFO, "serving %s on %s", what, text);
    return TD_OK;
}

static td_status start_calls(td_api *api, const td_config *config) {
    TD_AUTO(td_grpc_tls_context_drop) SSL_CTX *tls = NULL;
    TD_TRY(load_tls(config, &tls));
    if (check_dates(config, tls).code)
        td_log(TD_LOG_WARNING, "%s", td_error_text());
    api->certificate_expiry = expiry_of(tls);
    td_grpc_options options = {.address = config->api,
                               .methods = td_api_methods,
                               .method_count = td_api_method_count,
                               .context = api,
                               .limits = {.message_bytes = api->limits.message_bytes,
                                          .connections = api->limits.api_connections,
                                          .streams = api->limits.api_streams,
                                          .handshake_seconds = api->limits.handshake_seconds,
                                          .idle_seconds = api->limits.idle_seconds},
                               .tls = tls};
    TD_TRY_IN(td_grpc_server_new(api->loop, &options, &api->server), "api");
    return announce("the API", config->api, td_api_port(api));
}

static td_status start(td_api *api, const td_config *config) {
    if (config->api)
        TD_TRY(start_calls(api, config));
    if (!config->metrics)
        return TD_OK;
    TD_TRY_IN(td_http_server_new(api->loop, config->metrics, td_api_serve_page, api, &api->monitor),
              "metrics");
    return announce("metrics", config->metrics, td_http_server_port(api->monitor));
}

static void on_nothing_to_drain(td_watch *drain) {
    td_api *api = TD_CONTAINER(drain, td_api, drain);
    api->drained(api->drained_context);
}

td_status td_api_new(uv_loop_t *loop, const td_config *config, td_service *service, td_api **out) {
    td_api *api;
    TD_ALLOC(api, 1);
    *api =
        (td_api){.loop = loop, .limits = config->limits, .service = service, .started = time(NULL)};
    td_watch_init(&api->drain, loop, NULL, on_nothing_to_drain);
    td_watch_init(&api->health, loop, NULL, td_api_health_update);
    td_status status = start(api, config);
    if (status.code)
        td_api_close(api);
    else
        *out = api;
    return status;
}

uint16_t td_api_port(const td_api *api) {
    return td_grpc_server_port(api->server);
}

void td_api_drain(td_api *api, void (*drained)(void *context), void *context) {
    api->draining = true;
    api->drained = drained;
    api->drained_context = context;
    td_api_health_update(&api->health);
    if (api->server)
        td_grpc_server_drain(api->server, drained, context);
    else
        td_watch_set_timer(&api->drain, 0);
}

static void release(td_watch *drain) {
    free(TD_CONTAINER(drain, td_api, drain));
}

static void close_drain(td_watch *health) {
    td_watch_close(&TD_CONTAINER(health, td_api, health)->drain, release);
}

void td_api_close(td_api *api) {
    if (!api)
        return;
    td_grpc_server_close(api->server);
    td_http_server_close(api->monitor);
    td_watch_stop_timer(&api->drain);
    td_watch_close(&api->health, close_drain);
}
