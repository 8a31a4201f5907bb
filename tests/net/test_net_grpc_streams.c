/* Streams, limits, draining and TLS. */
#include "net/tls/tls.h"
#include "tests/support/grpc_fixture.h"

#define SAYING(letter) "\0\0\0\0\3\x0a\1" letter
#define LARGEST_PREFIX "\0\1\0\0\0"

/* Reads to the end of the connection, which must come. */
static void expect_hang_up(int fd) {
    char bytes[256];
    do
        assert_true(td_socket_wait(fd, POLLIN, td_clock_seconds() + 60));
    while (read(fd, bytes, sizeof bytes) > 0);
}

/* By what has arrived so far. */
static bool is_connected(raw *me) {
    return (!td_socket_wait(me->http.fd, POLLIN, td_clock_seconds()) ||
            !td_http2_receive(&me->http).code) &&
           nghttp2_session_check_request_allowed(me->http.session);
}

static void raw_await(raw *me, const char *expected) {
    while (!strstr(me->seen, expected)) {
        assert_true(td_socket_wait(me->http.fd, POLLIN, td_clock_seconds() + 60));
        assert_ok(td_http2_receive(&me->http));
    }
}

/* ---- Streams ---- */

TEST(answers_leave_in_the_order_of_their_requests) {
    raw me;
    raw_send(&me, &(raw_request){"/t/Many", BODY(SAYING("A") EMPTY SAYING("C"))});
    wait_for(holds == 1);
    CLIENT(client);
    assert_ok(call(client, "/t/Release", "B"));
    raw_expect(&me, ";ABCgrpc-status=0;");
}

TEST(a_stream_ends_after_the_answers_that_came_before_its_fault) {
    check_raw((raw_request){"/t/Many", BODY("")}, "grpc-status=0;");
    check_raw(
        (raw_request){"/t/Many", BODY(SAYING("A") SAYING("!") SAYING("C")), .unfinished = true},
        ";Agrpc-status=11;grpc-message=too loud;");
    check_raw((raw_request){"/t/Many", BODY(SAYING("A") "\0\0")}, ";Agrpc-status=13;");
    check_raw((raw_request){"/t/Many", "grpc-timeout", "1S", BODY(EMPTY EMPTY), .unfinished = true},
              "grpc-status=4;");
    assert_int_equal(cancellations, holds);
}

static td_status give_up(void *context, ProtobufCMessage **response) {
    (void)context;
    return td_fail(TD_ECANCELLED, "heard %s", ((note *)*response)->name);
}

TEST(news_comes_before_the_answer_and_the_hearer_may_cancel) {
    CLIENT(client);
    note request = INFERENCE__MODEL_READY_REQUEST__INIT;
    request.name = "news";
    assert_refused(
        td_grpc_client_stream(client, "/t/Announce", &request.base, NOTE, 0, give_up, NULL),
        TD_ECANCELLED, "heard news");
    wait_for(cancellations == 1);

    raw me;
    raw_send(&me, &(raw_request){"/t/Announce", BODY(SAYING("A"))});
    wait_for(holds == 2);
    assert_ok(call(client, "/t/Release", "B"));
    raw_expect(&me, ";ABgrpc-status=0;");
}

/* ---- Limits ---- */

static int begin_strict(void **state) {
    td_grpc_limits usual = limits;
    limits.streams = 2;
    limits.handshake_seconds = limits.idle_seconds = 1;
    begin(state);
    limits = usual;
    return 0;
}

TEST(silent_and_stalled_connections_end_but_a_waiting_call_stays) {
    caller waiting;
    start(&waiting, "/t/Hold", "done");
    wait_for(holds == 1);
    int silent = loopback_connect(port);
    raw stalled;
    raw_send(&stalled, &(raw_request){BODY("\0\0"), .unfinished = true});
    raw_expect(&stalled, "grpc-status=14;grpc-message=nothing moved for 1 s (limits.idle_seconds)");
    expect_hang_up(silent);
    close(silent);
    CLIENT(client);
    assert_ok(call(client, "/t/Release", "done"));
    assert_ok(finish(&waiting));
}

TEST(one_stream_cannot_pile_up_requests) {
    check_raw((raw_request){"/t/Many", BODY(SAYING("A") SAYING("B") SAYING("C"))},
              ";ABgrpc-status=8;");
}

TEST(a_caller_is_refused_when_every_connection_has_work) {
    raw busy[MAX_CONNECTIONS];
    for (size_t i = 0; i < TD_COUNT(busy); i++)
        raw_send(&busy[i], &(raw_request){"/t/Hold", BODY(EMPTY)});
    wait_for(holds == MAX_CONNECTIONS);
    td_grpc_client *late;
    assert_refused(td_grpc_client_new(address, NULL, 60, &late), TD_EUNAVAILABLE, "cannot connect");
    assert_int_equal(cancellations, 0);
    for (size_t i = 0; i < TD_COUNT(busy); i++)
        raw_clear(&busy[i]);
}

/* The caller is older than they are, and has been as silent. */
TEST(connections_that_never_greet_take_no_caller_s_place) {
    raw slow;
    raw_send(&slow, &(raw_request){"/t/Many", BODY(SAYING("A")), .unfinished = true});
    raw_await(&slow, ";A");
    raw idle;
    raw_send(&idle, &(raw_request){BODY(SAYING("A"))});
    raw_await(&idle, "grpc-status=0;");
    int strangers[2 * MAX_CONNECTIONS];
    for (size_t i = 0; i < TD_COUNT(strangers); i++)
        strangers[i] = loopback_connect(port);
    expect_hang_up(strangers[MAX_CONNECTIONS]);
    assert_true(is_connected(&slow));
    assert_true(is_connected(&idle));
    for (size_t i = 0; i < TD_COUNT(strangers); i++)
        close(strangers[i]);
    raw_clear(&slow);
    raw_clear(&idle);
}

TEST(streams_with_no_request_lock_nobody_out) {
    raw open[MAX_CONNECTIONS];
    for (size_t i = 0; i < TD_COUNT(open); i++) {
        raw_send(&open[i], &(raw_request){"/t/Many", BODY(SAYING("A")), .unfinished = true});
        raw_await(&open[i], ";A");
    }
    usleep(1100000); /* at least the second that a stream may pause for */
    CLIENT(client);
    assert_ok(call(client, "/t/Echo", "late"));
    raw_expect(&open[0], "grpc-status=14;grpc-message=the connection was idle");
    for (size_t i = 1; i < TD_COUNT(open); i++) {
        assert_true(is_connected(&open[i]));
        raw_clear(&open[i]);
    }
}

/* Another stream on the same connection, whose message is announced and never sent. */
static void hoard(raw *me) {
    nghttp2_nv headers[] = {td_http2_header(":method", "POST"), td_http2_header(":scheme", "http"),
                            td_http2_header(":authority", "test"),
                            td_http2_header(":path", "/t/Echo"),
                            td_http2_header("content-type", "application/grpc")};
    nghttp2_session *session = me->http.session;
    int32_t stream = nghttp2_submit_headers(session, 0, -1, NULL, headers, TD_COUNT(headers), NULL);
    assert_ok(td_http2_flush(&me->http));
    td_buffer_put(&me->body, LARGEST_PREFIX, 5);
    nghttp2_data_provider body = td_http2_body(&me->body);
    assert_int_equal(nghttp2_submit_data(session, 0, stream, &body), 0);
    assert_ok(td_http2_flush(&me->http));
}

TEST(messages_share_one_budget_and_a_hoarder_makes_way) {
    raw hoarder;
    raw_send(&hoarder, &(raw_request){BODY(LARGEST_PREFIX), .unfinished = true});
    for (int i = 0; i < 4; i++)
        hoard(&hoarder);
    raw_await(&hoarder, "grpc-status=8;grpc-message=messages in transit");

    static char large[100000];
    memset(large, 'x', sizeof large - 1);
    CLIENT(client);
    assert_ok(call(client, "/t/Echo", "small"));
    while (call(client, "/t/Echo", large).code == TD_ELIMIT)
        usleep(50000);
    assert_ok(call(client, "/t/Echo", large));
    expect_hang_up(hoarder.http.fd);
    raw_clear(&hoarder);
}

/* ---- Draining ---- */

TEST(draining_lets_open_calls_finish) {
    raw streaming, late;
    CLIENT(idle);
    raw_send(&late, &(raw_request){"/t/Release", BODY(SAYING("A")), .unfinished = true});
    raw_send(&streaming, &(raw_request){"/t/Many", BODY(EMPTY), .unfinished = true});
    wait_for(holds == 1);
    assert_ok(call(idle, "/t/Drain", ""));
    assert_refused(call(idle, "/t/Echo", ""), TD_EUNAVAILABLE, "Connection refused");
    assert_int_equal(drains, 0);

    nghttp2_data_provider nothing = td_http2_body(&late.body);
    assert_int_equal(
        nghttp2_submit_data(late.http.session, NGHTTP2_FLAG_END_STREAM, late.stream, &nothing), 0);
    assert_ok(td_http2_flush(&late.http));
    raw_expect(&late, ";Agrpc-status=0;");
    raw_expect(&streaming, ";Agrpc-status=14;");
    wait_for(drains == 1);
    assert_int_equal(cancellations, 0);
}

/* ---- TLS ---- */

TEST(large_messages_cross_tls_and_only_a_local_address_goes_without) {
    uv_loop_t loop;
    td_grpc_server *open_to_all;
    assert_int_equal(uv_loop_init(&loop), 0);
    assert_refused(listen_on(&loop, "0.0.0.0:0", &open_to_all), TD_EINVAL, "needs TLS");
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);

    assert_ok(td_tls_keygen("api", "api.crt", "api.key"));
    assert_ok(td_tls_keygen("app", "app.crt", "app.key"));
    assert_ok(
        td_grpc_tls_context(&(td_grpc_tls_files){"api.crt", "api.key", "app.crt"}, &server_tls));
    serve_on("127.0.0.1:0");
    SSL_CTX_free(TD_TAKE(server_tls));
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    assert_ok(td_grpc_client_new(
        address, &(td_grpc_credentials){"api.crt", "app.crt", "app.key", "api"}, 60, &client));
    TD_AUTO(td_drop) char *large = calloc(8 << 20, 1);
    for (size_t i = 0; i < (8 << 20) - 1; i++)
        large[i] = (char)('a' + i % 23);
    assert_ok(call(client, "/t/Echo", large));
    assert_ok(call(client, "/t/Echo", "small"));
    assert_true(loopback_thread_stop(&served));
}

#define STRICT(test) cmocka_unit_test_setup_teardown(test, begin_strict, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVED(answers_leave_in_the_order_of_their_requests),
        SERVED(a_stream_ends_after_the_answers_that_came_before_its_fault),
        SERVED(news_comes_before_the_answer_and_the_hearer_may_cancel),
        STRICT(silent_and_stalled_connections_end_but_a_waiting_call_stays),
        STRICT(one_stream_cannot_pile_up_requests),
        SERVED(a_caller_is_refused_when_every_connection_has_work),
        SERVED(connections_that_never_greet_take_no_caller_s_place),
        SERVED(streams_with_no_request_lock_nobody_out),
        SERVED(messages_share_one_budget_and_a_hoarder_makes_way),
        SERVED(draining_lets_open_calls_finish),
        cmocka_unit_test(large_messages_cross_tls_and_only_a_local_address_goes_without),
    };
    return cmocka_run_group_tests(tests, loopback_enter_folder, loopback_leave_folder);
}
