#include "daemon/api/http/exchange.h"

#include <stdio.h>
#include <string.h>

#include "net/grpc/wire.h"

#define JSON "application/json"
#define EVENTS "text/event-stream"

/* ---- Errors ---- */

/* By gRPC's status, so that both APIs sort failures alike. */
static const struct {
    const char *name;
    enum http_status status;
} failures[TD_GRPC_STATUSES] = {
    [1] = {"CANCELLED", HTTP_STATUS_SERVICE_UNAVAILABLE},
    [3] = {"INVALID_ARGUMENT", HTTP_STATUS_BAD_REQUEST},
    [4] = {"DEADLINE_EXCEEDED", HTTP_STATUS_GATEWAY_TIMEOUT},
    [5] = {"NOT_FOUND", HTTP_STATUS_NOT_FOUND},
    [8] = {"RESOURCE_EXHAUSTED", HTTP_STATUS_TOO_MANY_REQUESTS},
    [11] = {"OUT_OF_RANGE", HTTP_STATUS_BAD_REQUEST},
    [12] = {"UNIMPLEMENTED", HTTP_STATUS_NOT_IMPLEMENTED},
    [13] = {"INTERNAL", HTTP_STATUS_INTERNAL_SERVER_ERROR},
    [14] = {"UNAVAILABLE", HTTP_STATUS_SERVICE_UNAVAILABLE},
};

static bool is_openai(const char *path) {
    return !strncmp(path, "/v1/", strlen("/v1/"));
}

static void send_error(td_api *api, td_http_call *call, bool openai, enum td_code code,
                       td_http_response response) {
    int kind = td_grpc_status(code);
    response.status = response.status ? response.status : failures[kind].status;
    TD_AUTO(td_api_writer_clear) td_api_writer body = {0};
    td_api_write(&body, td_http_has_sent(call) ? "data: {\"error\":{"
                        : openai               ? "{\"error\":{"
                                               : "{");
    td_api_write_text(&body, openai ? "message" : "error", td_error_text());
    td_api_write_text(&body, "code", failures[kind].name);
    if (openai)
        td_api_write(&body, "\"type\":\"%s\",\"param\":null}",
                     response.status < 500 ? "invalid_request_error" : "server_error");
    td_api_write_end(&body, td_http_has_sent(call) ? "}\n\n" : "}\n");
    response.content_type = JSON;
    response.body = body.text.bytes;
    response.body_bytes = body.failed ? 0 : body.text.end;
    api->http_calls[kind]++;
    td_http_reply(call, &response);
}

void td_api_send_error(td_api *api, td_http_call *call, const char *path, enum http_status status,
                       enum td_code code, const char *headers) {
    send_error(api, call, is_openai(path), code,
               (td_http_response){.status = status, .headers = headers});
}

/* ---- As the handlers see it ---- */

static void exchange_free(td_api_exchange *exchange) {
    td_names_clear(&exchange->exceptions);
    td_api_writer_clear(&exchange->body);
    free(exchange);
}

void td_api_exchange_fail(td_api_exchange *exchange, td_status status) {
    send_error(exchange->api, exchange->call, exchange->openai, status.code, (td_http_response){0});
    exchange_free(exchange);
}

static void fail(void *exchange, td_status status) {
    td_api_exchange_fail(exchange, status);
}

static td_status send_answer(td_api_exchange *exchange, const ProtobufCMessage *response) {
    TD_TRY(exchange->answer(exchange, response));
    if (!exchange->json_bytes && !exchange->streams)
        td_api_write_end(&exchange->body, "\n");
    TD_REQUIRE(!exchange->body.failed, TD_ENOMEM, "out of memory");
    char length[64];
    snprintf(length, sizeof length, TD_API_JSON_LENGTH ": %zu\r\n", exchange->json_bytes);
    bool sent = td_http_reply(
        exchange->call, &(td_http_response){exchange->status,
                                            exchange->streams      ? EVENTS
                                            : exchange->json_bytes ? "application/octet-stream"
                                                                   : JSON,
                                            exchange->json_bytes ? length : NULL,
                                            exchange->body.text.bytes, exchange->body.text.end});
    exchange->api->http_calls[0] += sent;
    return TD_OK;
}

static void reply(void *exchange, const ProtobufCMessage *response) {
    td_status status = send_answer(exchange, response);
    if (status.code)
        td_api_exchange_fail(exchange, status);
    else
        exchange_free(exchange);
}

static bool send_ahead(void *handle, const ProtobufCMessage *response) {
    td_api_exchange *exchange = handle;
    if (!exchange->streams)
        return false;
    td_api_writer *body = &exchange->body;
    bool sent = !exchange->answer(exchange, response).code && !body->failed &&
                td_http_send(exchange->call, &(td_http_response){exchange->status, EVENTS, NULL,
                                                                 body->text.bytes, body->text.end});
    td_api_writer_clear(body);
    return sent;
}

static void on_cancelled(void *context) {
    td_api_exchange *exchange = context;
    exchange->api->http_calls[td_grpc_status(TD_ECANCELLED)]++;
    exchange->cancelled(exchange->context);
    exchange_free(exchange);
}

static void defer(void *handle, void (*cancelled)(void *context), void *context) {
    td_api_exchange *exchange = handle;
    exchange->cancelled = cancelled;
    exchange->context = context;
    td_http_defer(exchange->call, on_cancelled, exchange);
}

td_status td_api_exchange_new(td_api *api, td_http_call *call, const char *path,
                              td_api_exchange **exchange) {
    TD_ALLOC(*exchange, 1);
    **exchange = (td_api_exchange){
        .api = api, .call = call, .openai = is_openai(path), .status = HTTP_STATUS_OK};
    return TD_OK;
}

td_status td_api_exchange_ask(td_api_exchange *exchange, td_api_handler *handler,
                              const ProtobufCMessage *request, td_api_answer *answer) {
    static const td_api_transport http = {reply, fail, defer, send_ahead};
    exchange->answer = answer;
    return handler(exchange->api, (td_api_call){&http, exchange, exchange->as_json}, request);
}
