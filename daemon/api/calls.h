/* Inside the API: its state, and the handlers of its calls. */
#ifndef TD_DAEMON_API_CALLS_H
#define TD_DAEMON_API_CALLS_H

#include <stdio.h>
#include <sys/queue.h>

#include "daemon/api/api.h"
#include "daemon/api/call.h"
#include "net/grpc/server.h"
#include "net/http/server.h"
#include "net/watch.h"

/* Stock clients have versions as text. */
typedef struct {
    char text[sizeof "4294967295"];
} td_api_version;

td_api_version td_api_version_of(uint32_t version);

#define TD_API_NAME_BYTES (4 * TD_MAX_MODEL_NAME_BYTES)
#define TD_API_CHOICE(kind) INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_##kind##_PARAM

struct td_api {
    uv_loop_t *loop;
    td_limits limits;
    td_service *service;
    td_grpc_server *server;              /* NULL without `api` */
    td_http_server *http;                /* NULL without `http` */
    td_http_server *monitor;             /* NULL without `metrics` */
    int64_t certificate_expiry, started; /* in seconds since 1970; the first is 0 without TLS */

    size_t text_requests, text_bytes; /* that are being tokenised */

    uint64_t http_calls[TD_GRPC_STATUSES]; /* that have ended, by gRPC's status for the same */

    bool draining;
    int undrained; /* servers */
    void (*drained)(void *context);
    void *drained_context;
    td_watch drain, health; /* only their timers */
    LIST_HEAD(, td_health_watcher) watchers;
};

extern const td_grpc_method td_api_methods[];
extern const size_t td_api_method_count;

/* td_service_find for a caller's name, which is then safe to echo, and version. */
TD_RESULT td_api_find(td_api *api, const char *name, const char *version, const td_offer **offer);

/* The name that ModelInfer takes: PEER/NAME only where NAME is ambiguous. */
void td_api_name(td_api *api, const char *peer, const char *model, char name[TD_API_NAME_BYTES]);

/* A port's shape as callers see it, after `batch`, and with `tokens` rows if it has one for each.
 * Returns its rank. */
size_t td_api_shape(const td_port *port, int64_t batch, int64_t tokens,
                    int64_t shape[TD_MAX_RANK + 1]);

/* The graph's inputs, and after them "text" if the model has a tokeniser. */
size_t td_api_input_count(const td_offer *offer);

/* The service's state, which is not ready once the API drains. */
TD_RESULT td_api_describe(td_api *api, td_service_state *state);

/* A line of /proc/self/status, such as "VmRSS:", in bytes; 0 if there is none. */
uint64_t td_api_process_bytes(const char *key);

/* Tells those who watch the daemon's health of a change, and lets them go if it drains. */
void td_api_health_update(td_watch *timer);

/* In Prometheus's text format. */
TD_RESULT td_api_write_metrics(td_api *api, FILE *out);

/* For td_http_options: at the `metrics` address, and at `http`. */
void td_api_serve_page(void *api, td_http_call *call, const td_http_request *request);
void td_api_refuse_page(void *api, td_http_call *call, const td_http_request *request,
                        enum http_status status, enum td_code code);
void td_api_serve_http(void *api, td_http_call *call, const td_http_request *request);
void td_api_refuse_http(void *api, td_http_call *call, const td_http_request *request,
                        enum http_status status, enum td_code code);

/* A failure is sent as the call's. To succeed, the handler has answered or deferred it. The request
 * is valid until it returns. */
typedef td_status td_api_handler(td_api *api, td_api_call call, const ProtobufCMessage *request);

td_api_handler td_api_server_live, td_api_server_ready, td_api_server_metadata, td_api_model_ready,
    td_api_model_metadata, td_api_model_config, td_api_model_statistics, td_api_repository_index;
td_api_handler td_api_model_infer, td_api_model_stream_infer, td_api_infer_with_progress,
    td_api_generate;

/* The calls that only gRPC has. */
typedef td_status td_api_grpc_handler(void *api, td_grpc_call *call,
                                      const ProtobufCMessage *request);

td_api_grpc_handler td_api_status, td_api_describe_model;
td_api_grpc_handler td_api_health_check, td_api_health_list, td_api_health_watch;
td_api_grpc_handler td_api_reflect;

#endif
