/* A small gRPC server on a thread of its own, and callers for it. */
#ifndef TD_TESTS_GRPC_FIXTURE_H
#define TD_TESTS_GRPC_FIXTURE_H

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "net/grpc/client.h"
#include "net/grpc/http2.h"
#include "net/grpc/server.h"
#include "proto/inference.pb-c.h"
#include "tests/support/check.h"
#include "tests/support/loopback.h"

/* Any message with a string in it would do. */
typedef Inference__ModelReadyRequest note;
#define NOTE (&inference__model_ready_request__descriptor)

enum { MESSAGE_BYTES = 16 << 20, MAX_CONNECTIONS = 12 };

static loopback_thread served;
static td_grpc_server *server;
static uint16_t port;
static char address[TD_ADDRESS_BYTES];
static td_grpc_call *held;
static _Atomic int holds, cancellations, drains;
static td_grpc_limits limits = {.message_bytes = MESSAGE_BYTES, .connections = MAX_CONNECTIONS};
static SSL_CTX *server_tls;

#define wait_for(condition)                                                                        \
    do {                                                                                           \
        for (int tries_ = 0; tries_ < 60000 && !(condition); tries_++)                             \
            usleep(1000);                                                                          \
        assert_true(condition);                                                                    \
    } while (0)

/* ---- The server ---- */

static td_status echo(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)context;
    td_grpc_reply(call, request);
    return TD_OK;
}

static td_status refuse(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)context, (void)call;
    return td_fail((enum td_code)((const note *)request)->name[0], "100%% caf\xc3\xa9\n");
}

static void on_cancelled(void *context) {
    (void)context;
    held = NULL;
    cancellations++;
}

static td_status hold(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)context, (void)request;
    td_grpc_defer(held = call, on_cancelled, NULL);
    holds++;
    return TD_OK;
}

static td_status release(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    td_grpc_reply(TD_TAKE(held), request);
    return echo(context, call, request);
}

/* In a stream: the empty text waits, and "!" fails. */
static td_status one_of_many(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    char first = ((const note *)request)->name[0];
    TD_REQUIRE(first != '!', TD_ERANGE, "too loud");
    return (first ? echo : hold)(context, call, request);
}

/* The second message finds the first still there. */
static td_status announce(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    TD_REQUIRE(td_grpc_send(call, request) && !td_grpc_send(call, request), TD_EINTERNAL,
               "messages pile up");
    return hold(context, call, request);
}

static void on_drained(void *context) {
    (void)context;
    drains++;
}

static td_status drain(void *context, td_grpc_call *call, const ProtobufCMessage *request) {
    td_grpc_server_drain(server, on_drained, NULL);
    return echo(context, call, request);
}

static td_status listen_on(uv_loop_t *loop, const char *where, td_grpc_server **opened) {
    static const td_grpc_method methods[] = {
        {"/t/Echo", NOTE, echo, false},       {"/t/Refuse", NOTE, refuse, false},
        {"/t/Hold", NOTE, hold, false},       {"/t/Release", NOTE, release, false},
        {"/t/Many", NOTE, one_of_many, true}, {"/t/Announce", NOTE, announce, false},
        {"/t/Drain", NOTE, drain, false}};
    td_grpc_options options = {.address = where,
                               .methods = methods,
                               .method_count = TD_COUNT(methods),
                               .limits = limits,
                               .tls = server_tls};
    return td_grpc_server_new(loop, &options, opened);
}

static void close_server(void) {
    td_grpc_server_close(TD_TAKE(server));
}

static void serve_on(const char *where) {
    holds = cancellations = drains = 0;
    assert_int_equal(uv_loop_init(&served.loop), 0);
    assert_ok(listen_on(&served.loop, where, &server));
    port = td_grpc_server_port(server);
    loopback_address(port, address);
    loopback_thread_start(&served, close_server);
}

static int begin(void **state) {
    (void)state;
    serve_on("127.0.0.1:0");
    return 0;
}

static int end(void **state) {
    (void)state;
    return !loopback_thread_stop(&served);
}

/* ---- With our client ---- */

static td_status expect(td_grpc_client *client, const char *path, const char *text,
                        const char *answer, double seconds) {
    note request = INFERENCE__MODEL_READY_REQUEST__INIT;
    request.name = (char *)text;
    TD_AUTO(td_message_drop) ProtobufCMessage *response = NULL;
    TD_TRY(td_grpc_client_call(client, path, &request.base, NOTE, seconds, &response));
    TD_REQUIRE(!strcmp(((note *)response)->name, answer), TD_EPEER, "the answer differs");
    return TD_OK;
}

static td_status call(td_grpc_client *client, const char *path, const char *text) {
    return expect(client, path, text, text, 20);
}

#define CLIENT(name)                                                                               \
    TD_AUTO(td_grpc_client_drop) td_grpc_client *name = NULL;                                      \
    assert_ok(td_grpc_client_new(address, NULL, 10, &name))

typedef struct {
    pthread_t thread;
    const char *path, *answer; /* without an answer, many calls that each expect their own */
    td_error error;
} caller;

static td_status make_calls(const caller *me) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_TRY(td_grpc_client_new(address, NULL, 10, &client));
    if (me->answer)
        return expect(client, me->path, "", me->answer, 0);
    for (int i = 0; i < 100; i++) {
        char text[64];
        snprintf(text, sizeof text, "%p %d", (const void *)me, i);
        TD_TRY(call(client, me->path, text));
    }
    return TD_OK;
}

static void *run_caller(void *context) {
    caller *me = context;
    td_error_save(&me->error, make_calls(me));
    return NULL;
}

static void start(caller *me, const char *path, const char *answer) {
    *me = (caller){.path = path, .answer = answer};
    assert_int_equal(pthread_create(&me->thread, NULL, run_caller, me), 0);
}

static td_status finish(caller *me) {
    pthread_join(me->thread, NULL);
    return td_error_raise(&me->error);
}

/* ---- With requests that our client would not make ---- */

typedef struct {
    td_http2 http;
    td_buffer body;
    int32_t stream;
    char seen[1024]; /* the response's headers as "name=value;", and its data's letters */
    bool closed;
} raw;

static int raw_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                      size_t name_bytes, const uint8_t *value, size_t value_bytes, uint8_t flags,
                      void *user) {
    (void)session, (void)frame, (void)name_bytes, (void)value_bytes, (void)flags;
    raw *me = user;
    size_t used = strlen(me->seen);
    snprintf(me->seen + used, sizeof me->seen - used, "%s=%s;", name, value);
    return 0;
}

static int raw_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                    size_t len_bytes, void *user) {
    (void)session, (void)flags, (void)stream;
    raw *me = user;
    for (size_t i = 0, used = strlen(me->seen); i < len_bytes && used + 1 < sizeof me->seen; i++)
        if (bytes[i] >= 'A')
            me->seen[used++] = (char)bytes[i];
    return 0;
}

static int raw_closed(nghttp2_session *session, int32_t stream, uint32_t code, void *user) {
    (void)session, (void)stream, (void)code;
    ((raw *)user)->closed = true;
    return 0;
}

static void raw_subscribe(nghttp2_session_callbacks *callbacks) {
    nghttp2_session_callbacks_set_on_header_callback(callbacks, raw_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, raw_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, raw_closed);
}

typedef struct {
    const char *path, *name, *value; /* and one header to add */
    const char *body;
    size_t body_bytes;
    const char *method, *type;
    bool unfinished;
} raw_request;

#define BODY(text) .body = (text), .body_bytes = sizeof(text) - 1

static void raw_send(raw *me, const raw_request *request) {
    nghttp2_nv headers[6] = {
        td_http2_header(":method", request->method ? request->method : "POST"),
        td_http2_header(":scheme", "http"),
        td_http2_header(":authority", "test"),
        td_http2_header(":path", request->path ? request->path : "/t/Echo"),
        td_http2_header("content-type", request->type ? request->type : "application/grpc+proto"),
    };
    size_t count = 5;
    if (request->name)
        headers[count++] = td_http2_header(request->name, request->value);
    *me = (raw){0};
    assert_ok(td_http2_init(&me->http, loopback_connect(port),
                            &(td_http2_options){.subscribe = raw_subscribe}));
    assert_ok(td_buffer_reserve(&me->body, request->body_bytes));
    td_buffer_put(&me->body, request->body, request->body_bytes);
    nghttp2_data_provider body = td_http2_body(&me->body);
    me->stream = nghttp2_submit_headers(me->http.session, 0, -1, NULL, headers, count, NULL);
    assert_ok(td_http2_flush(&me->http));
    uint8_t flags = request->unfinished ? 0 : NGHTTP2_FLAG_END_STREAM;
    assert_int_equal(nghttp2_submit_data(me->http.session, flags, me->stream, &body), 0);
    assert_ok(td_http2_flush(&me->http));
}

static void raw_clear(raw *me) {
    td_http2_clear(&me->http);
    td_buffer_clear(&me->body);
}

/* Waits for the stream's end. */
static void raw_expect(raw *me, const char *expected) {
    while (!me->closed) {
        assert_true(td_socket_wait(me->http.fd, POLLIN, td_clock_seconds() + 60));
        assert_ok(td_http2_receive(&me->http));
    }
    if (!strstr(me->seen, expected))
        stop_test("wanted %s in %s", expected, me->seen);
    raw_clear(me);
}

static void check_raw(raw_request request, const char *expected) {
    raw me;
    raw_send(&me, &request);
    raw_expect(&me, expected);
}

#define EMPTY "\0\0\0\0\0"

#define SERVED(test) cmocka_unit_test_setup_teardown(test, begin, end)

#endif
