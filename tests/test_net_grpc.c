#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "net/grpc_client.h"
#include "net/grpc_server.h"
#include "net/http2.h"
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
static _Atomic int holds, cancellations;

#define wait_for(condition)                                                                        \
    do {                                                                                           \
        for (int tries_ = 0; tries_ < 10000 && !(condition); tries_++)                             \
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

static td_status listen_on(uv_loop_t *loop, const char *where, td_grpc_server **opened) {
    static const td_grpc_method methods[] = {{"/t/Echo", NOTE, echo, false},
                                             {"/t/Refuse", NOTE, refuse, false},
                                             {"/t/Hold", NOTE, hold, false},
                                             {"/t/Release", NOTE, release, false}};
    td_grpc_options options = {
        .address = where,
        .methods = methods,
        .method_count = TD_COUNT(methods),
        .limits = {.message_bytes = MESSAGE_BYTES, .connections = MAX_CONNECTIONS}};
    return td_grpc_server_new(loop, &options, opened);
}

static void close_server(void) {
    td_grpc_server_close(TD_TAKE(server));
}

static void serve_on(const char *where) {
    holds = cancellations = 0;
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

TEST(messages_pass_up_to_the_limit) {
    CLIENT(client);
    assert_ok(call(client, "/t/Echo", ""));
    TD_AUTO(td_drop) char *large = calloc(MESSAGE_BYTES, 1);
    for (size_t i = 0; i < MESSAGE_BYTES - 4; i++) /* its tag and length take 5 bytes */
        large[i] = (char)('a' + i % 23);
    assert_refused(call(client, "/t/Echo", large), TD_ELIMIT, "has 16777217 bytes; the limit");
    assert_ok(call(client, "/t/Echo", large + 1));
}

TEST(statuses_and_their_messages_come_through) {
    static const enum td_code same[] = {TD_EINVAL,    TD_ENOTFOUND,  TD_EUNSUPPORTED,
                                        TD_ERANGE,    TD_ELIMIT,     TD_EUNAVAILABLE,
                                        TD_EDEADLINE, TD_ECANCELLED, TD_EINTERNAL};
    CLIENT(client);
    for (size_t i = 0; i < TD_COUNT(same); i++)
        assert_refused(call(client, "/t/Refuse", (char[]){(char)same[i], 0}), same[i],
                       "100% caf\xc3\xa9\n");
    assert_refused(call(client, "/t/Refuse", (char[]){TD_EPEER, 0}), TD_EUNAVAILABLE, "100%");
    assert_refused(call(client, "/t/Refuse", (char[]){TD_EDEVICE, 0}), TD_EINTERNAL, "100%");
    assert_refused(call(client, "/t/echo", ""), TD_EUNSUPPORTED, "no method /t/echo");
}

TEST(a_deadline_cancels_the_work_and_the_client_goes_on) {
    CLIENT(client);
    assert_refused(expect(client, "/t/Hold", "", "", 0.2), TD_EDEADLINE, "deadline");
    wait_for(cancellations == 1);
    assert_ok(call(client, "/t/Echo", "next"));
}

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

TEST(callers_get_their_own_answers_while_one_waits) {
    caller waiting, busy[8];
    start(&waiting, "/t/Hold", "at last");
    wait_for(holds == 1);
    for (size_t i = 0; i < TD_COUNT(busy); i++)
        start(&busy[i], "/t/Echo", NULL);
    for (size_t i = 0; i < TD_COUNT(busy); i++)
        assert_ok(finish(&busy[i]));
    CLIENT(client);
    assert_ok(call(client, "/t/Release", "at last"));
    assert_ok(finish(&waiting));
    assert_int_equal(cancellations, 0);
}

TEST(closing_fails_open_calls_and_a_client_outlives_a_restart) {
    CLIENT(client);
    caller waiting;
    start(&waiting, "/t/Hold", "");
    wait_for(holds == 1);
    assert_true(loopback_thread_stop(&served));
    assert_int_equal(cancellations, 1);
    assert_refused(finish(&waiting), TD_EUNAVAILABLE, "shutting down");
    assert_refused(call(client, "/t/Echo", ""), TD_EUNAVAILABLE, "Connection refused");
    serve_on(address);
    assert_ok(call(client, "/t/Echo", "again"));
}

TEST(stray_bytes_and_idle_connections_lock_nobody_out) {
    caller waiting;
    start(&waiting, "/t/Hold", "done");
    wait_for(holds == 1);
    int idle[2 * MAX_CONNECTIONS], stray = loopback_connect(port);
    char bytes[256];
    ssize_t got = write(stray, "GET / HTTP/1.1\r\nHost: x\r\n\r\n", 27);
    while (got > 0)
        got = read(stray, bytes, sizeof bytes);
    assert_int_equal(got, 0);
    for (size_t i = 0; i < TD_COUNT(idle); i++)
        idle[i] = loopback_connect(port);
    CLIENT(client);
    assert_ok(call(client, "/t/Release", "done"));
    assert_ok(finish(&waiting));
    while ((got = read(idle[0], bytes, sizeof bytes)) > 0)
        continue;
    assert_int_equal(got, 0);
    for (size_t i = 0; i < TD_COUNT(idle); i++)
        close(idle[i]);
    close(stray);
}

TEST(a_unix_socket_replaces_only_a_dead_one) {
    int dead = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr_un at = {AF_UNIX, "api.sock"};
    assert_int_equal(bind(dead, (struct sockaddr *)&at, sizeof at), 0);
    close(dead);
    serve_on("unix:api.sock");

    uv_loop_t loop;
    td_grpc_server *second;
    assert_int_equal(uv_loop_init(&loop), 0);
    assert_ok(td_file_write("precious", "x", 1, 0600));
    assert_refused(listen_on(&loop, "unix:api.sock", &second), TD_EIO, "already in use");
    assert_refused(listen_on(&loop, "unix:precious", &second), TD_EIO, "unix:precious");
    assert_int_equal(access("precious", F_OK), 0);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);

    struct stat info;
    assert_int_equal(stat("api.sock", &info), 0);
    assert_int_equal(info.st_mode & 0777, 0660);
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    assert_ok(td_grpc_client_new("unix:api.sock", NULL, 10, &client));
    assert_ok(call(client, "/t/Echo", "local"));
    assert_true(loopback_thread_stop(&served));
    assert_int_equal(access("api.sock", F_OK), -1);
}

/* ---- With requests that our client would not make ---- */

typedef struct {
    td_http2 http;
    td_buffer body;
    int32_t stream;
    char seen[1024]; /* the response's headers, as "name=value;" */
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

static int raw_closed(nghttp2_session *session, int32_t stream, uint32_t code, void *user) {
    (void)session, (void)stream, (void)code;
    ((raw *)user)->closed = true;
    return 0;
}

static void raw_subscribe(nghttp2_session_callbacks *callbacks) {
    nghttp2_session_callbacks_set_on_header_callback(callbacks, raw_header);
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

static void check_raw(raw_request request, const char *expected) {
    raw me;
    raw_send(&me, &request);
    while (!me.closed) {
        assert_true(td_socket_wait(me.http.fd, POLLIN, td_clock_seconds() + 10));
        assert_ok(td_http2_receive(&me.http));
    }
    if (!strstr(me.seen, expected))
        stop_test("wanted %s in %s", expected, me.seen);
    raw_clear(&me);
}

#define EMPTY "\0\0\0\0\0"

TEST(odd_requests_get_the_status_that_grpc_prescribes) {
    static char long_value[9000];
    memset(long_value, 'x', sizeof long_value - 1);
    static const struct {
        raw_request request;
        const char *expected;
    } cases[] = {
        {{BODY(EMPTY)}, "grpc-status=0;"},
        {{BODY(EMPTY), .name = "grpc-encoding", .value = "gzip"}, "grpc-status=0;"},
        {{BODY(EMPTY), .name = "grpc-timeout", .value = "99999999H"}, "grpc-status=0;"},
        {{BODY(EMPTY), .name = "grpc-timeout", .value = "soon"}, "grpc-status=13;"},
        {{BODY(EMPTY), .type = "text/plain"}, ":status=415;"},
        {{BODY(EMPTY), .method = "PUT"}, ":status=405;"},
        {{BODY(EMPTY), .name = "padding", .value = long_value}, "grpc-status=8;"},
        {{BODY("")}, "grpc-status=12;"},
        {{BODY(EMPTY EMPTY)}, "grpc-status=12;"},
        {{BODY("\0\0\0")}, "grpc-status=13;"},
        {{BODY("\0\0\0\0\2\x0a")}, "grpc-status=13;"},
        {{BODY("\0\0\0\0\1\xff")}, "grpc-status=13;"},
        {{BODY("\7\0\0\0\0")}, "grpc-status=13;"},
        {{BODY("\1\0\0\0\0")}, "grpc-status=13;"},
        {{BODY("\1\0\0\0\0"), .name = "grpc-encoding", .value = "gzip"},
         "grpc-accept-encoding=identity;grpc-status=12;"},
        {{BODY("\0\xff\xff\xff\xff"), .unfinished = true}, "grpc-status=8;"},
        {{BODY("\0\0"), .unfinished = true, .name = "grpc-timeout", .value = "10m"},
         "grpc-status=4;"},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++)
        check_raw(cases[i].request, cases[i].expected);
}

TEST(a_reset_a_lost_connection_and_a_timeout_each_cancel) {
    raw me;
    raw_send(&me, &(raw_request){"/t/Hold", BODY(EMPTY)});
    wait_for(holds == 1);
    nghttp2_submit_rst_stream(me.http.session, 0, me.stream, NGHTTP2_CANCEL);
    assert_ok(td_http2_flush(&me.http));
    wait_for(cancellations == 1);
    raw_clear(&me);

    raw_send(&me, &(raw_request){"/t/Hold", BODY(EMPTY)});
    wait_for(holds == 2);
    raw_clear(&me);
    wait_for(cancellations == 2);

    check_raw((raw_request){"/t/Hold", "grpc-timeout", "200m", BODY(EMPTY)}, "grpc-status=4;");
    assert_int_equal(cancellations, 3);
}

TEST(unfinished_requests_share_one_budget) {
    raw hoarders[4];
    static char text[100000] = {0};
    memset(text, 'x', sizeof text - 1);
    CLIENT(client);
    for (size_t i = 0; i < TD_COUNT(hoarders); i++)
        raw_send(&hoarders[i], &(raw_request){BODY("\0\1\0\0\0"), .unfinished = true});
    wait_for(call(client, "/t/Echo", text).code);
    assert_refused(call(client, "/t/Echo", text), TD_ELIMIT, "in transit");
    assert_ok(call(client, "/t/Echo", "small"));
    for (size_t i = 0; i < TD_COUNT(hoarders); i++)
        raw_clear(&hoarders[i]);
    wait_for(!call(client, "/t/Echo", text).code);
}

#define SERVED(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVED(messages_pass_up_to_the_limit),
        SERVED(statuses_and_their_messages_come_through),
        SERVED(a_deadline_cancels_the_work_and_the_client_goes_on),
        SERVED(callers_get_their_own_answers_while_one_waits),
        SERVED(closing_fails_open_calls_and_a_client_outlives_a_restart),
        SERVED(stray_bytes_and_idle_connections_lock_nobody_out),
        cmocka_unit_test(a_unix_socket_replaces_only_a_dead_one),
        SERVED(odd_requests_get_the_status_that_grpc_prescribes),
        SERVED(a_reset_a_lost_connection_and_a_timeout_each_cancel),
        SERVED(unfinished_requests_share_one_budget),
    };
    return cmocka_run_group_tests(tests, loopback_enter_folder, loopback_leave_folder);
}
