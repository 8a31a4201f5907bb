#include <openssl/ssl.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/loopback.h"
#include "tests/support/seeded.h"

enum { LARGE_BYTES = 24 << 20 };

/* All that one end has been told. */
typedef struct {
    td_link *link;
    td_connection *lane;
    bool opened, detach_on_frame, close_on_frame;
    size_t peer, frames, refusals;
    char address[TD_ADDRESS_BYTES];
    uint8_t *last;
    size_t last_bytes;
    td_error closed, refused;
} party;

static uv_loop_t loop;
static td_listener *listener;
static party vendor, clinic;

#define wait_for(condition)                                                                        \
    do {                                                                                           \
        loopback_run_until(&loop, condition, 10);                                                  \
        assert_true(condition);                                                                    \
    } while (0)

static void on_opened(void *context, td_link *link, size_t peer, const char *address) {
    party *me = context;
    me->link = link;
    me->opened = true;
    me->peer = peer;
    snprintf(me->address, sizeof me->address, "%s", address);
}

/* Reads the frame last: it must outlive the link's end. */
static void on_frame(void *context, td_link *link, const uint8_t *bytes, size_t len_bytes) {
    party *me = context;
    assert_ptr_equal(link, me->link);
    if (me->detach_on_frame)
        assert_ok(td_link_detach(TD_TAKE(me->link), &me->lane));
    if (me->close_on_frame)
        td_link_close(TD_TAKE(me->link));
    free(me->last);
    me->last = memcpy(td_calloc(len_bytes, 1), bytes, len_bytes);
    me->last_bytes = len_bytes;
    me->frames++;
}

static void on_closed(void *context, td_link *link, const td_error *error) {
    party *me = context;
    assert_ptr_equal(link, TD_TAKE(me->link));
    td_link_close(link);
    me->closed = *error;
}

static void on_refused(void *context, const char *address, const td_error *error,
                       bool certificate) {
    party *me = context;
    assert_int_equal(certificate, !!strstr(error->text, "certificate"));
    assert_non_null(strstr(address, "127.0.0.1"));
    me->refused = *error;
    me->refusals++;
}

static const td_link_events events = {on_opened, on_frame, on_closed};

static int begin(void **state) {
    (void)state;
    vendor = clinic = (party){0};
    return uv_loop_init(&loop);
}

static void party_clear(party *me) {
    td_link_close(me->link);
    td_connection_free(me->lane);
    free(me->last);
    *me = (party){0};
}

/* Fails if any handle is left. */
static int end(void **state) {
    (void)state;
    party_clear(&vendor);
    party_clear(&clinic);
    td_listener_close(TD_TAKE(listener));
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop);
}

static td_status listen_with(td_tls *tls, const char *address, double seconds,
                             td_listener **opened) {
    td_listen_options options = {.address = address,
                                 .tls = tls,
                                 .handshake_seconds = seconds,
                                 .max_handshakes = 4,
                                 .events = &events,
                                 .context = &vendor,
                                 .refused = on_refused};
    return td_listener_new(&loop, &options, opened);
}

static td_status listen_as(const char *name, const char *peer, const char *address,
                           double seconds) {
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    TD_TRY(loopback_tls(name, peer, &tls));
    return listen_with(tls, address, seconds, &listener);
}

static void dial_with(td_tls *tls, size_t peer, const char *host, uint16_t port, double seconds) {
    char address[TD_ADDRESS_BYTES];
    snprintf(address, sizeof address, "%s:%u", host, port);
    td_dial_options options = {.address = address,
                               .tls = tls,
                               .peer = peer,
                               .token = "routing-token",
                               .timeout_seconds = seconds,
                               .events = &events,
                               .context = &clinic};
    assert_ok(td_link_dial(&loop, &options, &clinic.link));
}

static void dial_port(const char *host, uint16_t port, double seconds) {
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    assert_ok(loopback_tls("clinic", "vendor", &tls));
    dial_with(tls, 0, host, port, seconds);
}

static void dial_as(const char *name, const char *peer) {
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    assert_ok(loopback_tls(name, peer, &tls));
    dial_with(tls, 0, "127.0.0.1", td_listener_port(listener), 10);
}

static void connect_both(void) {
    if (!listener)
        assert_ok(listen_as("vendor", "clinic", "127.0.0.1:0", 10));
    dial_as("clinic", "vendor");
    wait_for(vendor.opened && clinic.opened);
}

static uint8_t *large_frame(void) {
    uint64_t seed = 5, *words = malloc(LARGE_BYTES);
    assert_non_null(words);
    for (size_t i = 0; i < LARGE_BYTES / sizeof *words; i++)
        words[i] = seeded_next(&seed);
    return (uint8_t *)words;
}

/* ---- Frames ---- */

TEST(frames_arrive_whole_and_in_order) {
    assert_ok(listen_as("vendor", "clinic", "localhost:0", 10));
    dial_port("localhost", td_listener_port(listener), 10);
    assert_ok(td_link_send(clinic.link, "early", 5));
    wait_for(vendor.frames == 1 && clinic.opened);
    assert_memory_equal(vendor.last, "early", 5);

    assert_ok(td_link_send(vendor.link, NULL, 0));
    wait_for(clinic.frames == 1);
    assert_int_equal(clinic.last_bytes, 0);

    TD_AUTO(td_drop) uint8_t *large = large_frame();
    td_link_set_frame_limit(clinic.link, LARGE_BYTES);
    for (size_t size = 1; size <= 1000; size++)
        assert_ok(td_link_send(vendor.link, large, size * 7));
    assert_ok(td_link_send(vendor.link, large, LARGE_BYTES));
    wait_for(clinic.frames == 1002);
    assert_int_equal(clinic.last_bytes, LARGE_BYTES);
    assert_true(!memcmp(clinic.last, large, LARGE_BYTES));
    assert_true(td_link_silent_seconds(clinic.link) < td_link_silent_seconds(vendor.link));
}

TEST(an_oversized_frame_ends_the_link) {
    static const uint8_t bytes[101];
    connect_both();
    td_link_set_frame_limit(vendor.link, 100);
    assert_ok(td_link_send(clinic.link, bytes, 100));
    assert_ok(td_link_send(clinic.link, bytes, 101));
    wait_for(vendor.closed.code && clinic.closed.code);
    assert_int_equal(vendor.frames, 1);
    assert_refused(td_error_raise(&vendor.closed), TD_EPEER, "101 bytes; the limit is 100");
    assert_refused(td_error_raise(&clinic.closed), TD_EUNAVAILABLE, "connection was");
}

TEST(the_queue_is_bounded_and_drains) {
    static const uint8_t bytes[60000];
    connect_both();
    size_t sent = 0;
    while (sent < 4000 && !td_link_send(clinic.link, bytes, sizeof bytes).code)
        sent++;
    assert_refused(td_link_send(clinic.link, bytes, sizeof bytes), TD_ELIMIT, "limit is 67108864");
    wait_for(vendor.frames == sent);
    assert_ok(td_link_send(clinic.link, bytes, sizeof bytes));
}

TEST(closing_in_a_callback_stops_the_frames) {
    connect_both();
    vendor.close_on_frame = true;
    assert_ok(td_link_send(clinic.link, "one", 3));
    assert_ok(td_link_send(clinic.link, "two", 3));
    wait_for(clinic.closed.code);
    assert_int_equal(vendor.frames, 1);
    assert_int_equal(vendor.closed.code, TD_SUCCESS);
}

TEST(finishing_delivers_the_queue_despite_unread_input) {
    TD_AUTO(td_drop) uint8_t *large = large_frame();
    connect_both();
    td_link_set_frame_limit(clinic.link, LARGE_BYTES);
    assert_ok(td_link_send(clinic.link, "unread", 6));
    assert_ok(td_link_send(vendor.link, large, LARGE_BYTES));
    td_link_finish(TD_TAKE(vendor.link), 10);
    wait_for(clinic.closed.code);
    assert_int_equal(clinic.last_bytes, LARGE_BYTES);
    assert_int_equal(vendor.frames, 0);
    assert_refused(td_error_raise(&clinic.closed), TD_EUNAVAILABLE, "closed by the other side");
}

TEST(finishing_gives_up_on_a_deaf_peer) {
    connect_both();
    td_listener_close(TD_TAKE(listener));
    assert_ok(td_link_detach(TD_TAKE(clinic.link), &clinic.lane));
    td_link_finish(TD_TAKE(vendor.link), 0.05);
    wait_for(!uv_loop_alive(&loop));
    assert_int_equal(vendor.closed.code, TD_SUCCESS);
}

/* ---- Detaching ---- */

TEST(a_lane_gets_the_bytes_behind_the_last_frame) {
    char text[6];
    connect_both();
    vendor.detach_on_frame = true;
    assert_ok(td_link_send(clinic.link, "hello", 5));
    assert_ok(td_link_detach(TD_TAKE(clinic.link), &clinic.lane));
    assert_ok(td_channel_send(&clinic.lane->channel, "stream", 6));
    wait_for(vendor.lane);
    assert_memory_equal(vendor.last, "hello", 5);
    assert_ok(td_channel_exchange(&vendor.lane->channel, "answer", 6, text, 6));
    assert_memory_equal(text, "stream", 6);
    assert_ok(td_channel_receive(&clinic.lane->channel, text, 6));
    assert_memory_equal(text, "answer", 6);
}

static void *send_tail(void *status) {
    *(td_status *)status = td_channel_send(&clinic.lane->channel, "tail", 4);
    return NULL;
}

TEST(a_lane_gets_a_frame_that_was_half_sent_and_half_read) {
    TD_AUTO(td_drop) uint8_t *large = large_frame();
    TD_AUTO(td_drop) uint8_t *received = malloc(LARGE_BYTES + 8);
    connect_both();
    td_link_set_frame_limit(vendor.link, LARGE_BYTES);
    assert_ok(td_link_send(clinic.link, large, LARGE_BYTES));
    for (int i = 0; i < 3; i++)
        loopback_turn(&loop);
    assert_ok(td_link_detach(TD_TAKE(clinic.link), &clinic.lane));
    assert_ok(td_link_detach(TD_TAKE(vendor.link), &vendor.lane));

    pthread_t sender;
    td_status sent;
    assert_int_equal(pthread_create(&sender, NULL, send_tail, &sent), 0);
    vendor.lane->stall_seconds = 10;
    assert_ok(td_channel_receive(&vendor.lane->channel, received, LARGE_BYTES + 8));
    pthread_join(sender, NULL);
    assert_int_equal(sent.code, TD_SUCCESS);
    assert_memory_equal(received, &(uint32_t){LARGE_BYTES}, 4);
    assert_true(!memcmp(received + 4, large, LARGE_BYTES));
    assert_memory_equal(received + 4 + LARGE_BYTES, "tail", 4);
}

/* ---- Certificates ---- */

static void check_refusal(const char *vendor_words, const char *clinic_words) {
    wait_for(vendor.refusals && clinic.closed.code);
    assert_false(vendor.opened || clinic.opened);
    assert_refused(td_error_raise(&vendor.refused), TD_EUNAVAILABLE, vendor_words);
    assert_refused(td_error_raise(&clinic.closed), TD_EUNAVAILABLE, clinic_words);
    party_clear(&vendor);
    party_clear(&clinic);
}

TEST(an_unknown_certificate_is_refused_by_either_side) {
    assert_ok(listen_as("vendor", "clinic", "127.0.0.1:0", 10));
    dial_as("stranger", "vendor");
    check_refusal("unknown certificate (/CN=stranger, SHA-256", "must name a copy of stranger.crt");
    dial_as("clinic", "stranger");
    check_refusal("refused our certificate as unknown", "which is not stranger.crt");
    assert_ok(td_tls_keygen("clinic", "namesake.crt", "namesake.key"));
    dial_as("namesake", "vendor");
    check_refusal("unknown certificate (/CN=clinic", "as unknown");
    connect_both();
}

TEST(a_pinned_certificate_is_refused_outside_its_dates) {
    assert_ok(td_tls_keygen_dated("old", "old.crt", "old.key", -30, -1));
    assert_ok(td_tls_keygen_dated("new", "new.crt", "new.key", 1, 30));
    assert_ok(listen_as("vendor", "old", "127.0.0.1:0", 10));
    dial_as("old", "vendor");
    check_refusal("old.crt expired on 2", "old.crt as expired");
    td_listener_close(TD_TAKE(listener));
    assert_ok(listen_as("new", "clinic", "127.0.0.1:0", 10));
    dial_as("clinic", "new");
    check_refusal("new.crt as bad or not valid yet", "new.crt is not valid until 2");
}

TEST(each_side_learns_or_demands_the_index_of_its_peer) {
    assert_ok(td_tls_keygen("a", "a.crt", "a.key"));
    assert_ok(td_tls_keygen("b", "b.crt", "b.key"));
    const td_tls_peer pins[] = {{.certificate = "a.crt"}, {.certificate = "b.crt"}};
    TD_AUTO(td_tls_drop) td_tls *a = NULL;
    TD_AUTO(td_tls_drop) td_tls *b = NULL;
    assert_ok(td_tls_new("a.crt", "a.key", pins, 2, &a));
    assert_ok(td_tls_new("b.crt", "b.key", pins, 2, &b));
    assert_ok(listen_with(a, "127.0.0.1:0", 10, &listener));
    dial_with(b, 1, "127.0.0.1", td_listener_port(listener), 10);
    check_refusal("as unknown", "which is not b.crt");
    dial_with(b, 0, "127.0.0.1", td_listener_port(listener), 10);
    wait_for(vendor.opened && clinic.opened);
    assert_int_equal(vendor.peer, 1);
    assert_int_equal(clinic.peer, 0);
    assert_non_null(strstr(vendor.address, "127.0.0.1:"));
}

/* OpenSSL's plain client, with no certificate. Returns the cipher it was offered, if any. */
static const char *try_plain_client(int max_version) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_max_proto_version(context, max_version);
    SSL *ssl = SSL_new(context);
    int fd = loopback_connect(td_listener_port(listener));
    BIO_socket_nbio(fd, 1);
    SSL_set_fd(ssl, fd);
    vendor.refusals = 0;
    loopback_run_until(&loop, (SSL_connect(ssl), vendor.refusals), 10);
    const char *cipher = SSL_get_cipher_name(ssl);
    SSL_free(ssl);
    SSL_CTX_free(context);
    close(fd);
    return cipher;
}

TEST(old_tls_and_anonymous_clients_are_refused) {
    signal(SIGPIPE, SIG_IGN); /* for OpenSSL's own socket calls */
    assert_ok(listen_as("vendor", "clinic", "127.0.0.1:0", 10));
    try_plain_client(TLS1_2_VERSION);
    assert_refused(td_error_raise(&vendor.refused), TD_EPEER, "does not speak TLS 1.3");
    assert_string_equal(try_plain_client(TLS1_3_VERSION), "TLS_AES_128_GCM_SHA256");
    assert_refused(td_error_raise(&vendor.refused), TD_EUNAVAILABLE, "presented no certificate");
    signal(SIGPIPE, SIG_DFL);
}

/* ---- Sockets ---- */

TEST(stray_bytes_and_idle_connections_disturb_no_link) {
    assert_ok(listen_as("vendor", "clinic", "127.0.0.1:0", 60));
    int idle[6], stray = loopback_connect(td_listener_port(listener));
    assert_int_equal(write(stray, "GET / HTTP/1.1\r\n\r\n", 18), 18);
    wait_for(vendor.refusals == 1);
    assert_refused(td_error_raise(&vendor.refused), TD_EPEER, "does not speak TLS 1.3");
    for (size_t i = 0; i < TD_COUNT(idle); i++)
        idle[i] = loopback_connect(td_listener_port(listener));
    wait_for(vendor.refusals == 3);
    assert_refused(td_error_raise(&vendor.refused), TD_ELIMIT, "more than 4 handshakes");
    assert_int_equal(read(idle[0], &(char){0}, 1), 0);
    connect_both();
    for (size_t i = 0; i < TD_COUNT(idle); i++)
        close(idle[i]);
    close(stray);
    assert_ok(td_link_send(clinic.link, "still here", 10));
    wait_for(vendor.frames == 1);
}

TEST(an_unfinished_handshake_times_out_on_the_listener) {
    assert_ok(listen_as("vendor", "clinic", "127.0.0.1:0", 0.05));
    int idle = loopback_connect(td_listener_port(listener));
    wait_for(vendor.refusals);
    assert_refused(td_error_raise(&vendor.refused), TD_EUNAVAILABLE, "timed out after 0.05 s");
    close(idle);
}

TEST(dialling_a_closed_then_a_mute_port_fails_with_the_cause) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&at, sizeof at), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&at, &(socklen_t){sizeof at}), 0);
    dial_port("127.0.0.1", ntohs(at.sin_port), 10);
    wait_for(clinic.closed.code);
    assert_refused(td_error_raise(&clinic.closed), TD_EUNAVAILABLE, "Connection refused");
    assert_refused(td_error_raise(&clinic.closed), TD_EUNAVAILABLE, "connect to 127.0.0.1:");

    party_clear(&clinic);
    assert_int_equal(listen(fd, 1), 0);
    dial_port("127.0.0.1", ntohs(at.sin_port), 0.3);
    wait_for(clinic.closed.code);
    assert_refused(td_error_raise(&clinic.closed), TD_EUNAVAILABLE, "0.3 s in the TLS handshake");
    char hello[4096];
    int accepted = accept(fd, NULL, NULL);
    ssize_t len = read(accepted, hello, sizeof hello);
    assert_true(len > 0 && memmem(hello, (size_t)len, "routing-token", 13));
    close(accepted);
    close(fd);
}

TEST(a_dial_can_be_abandoned_at_any_stage) {
    assert_ok(listen_as("vendor", "clinic", "127.0.0.1:0", 10));
    for (int turns = 0; turns < 8; turns++) {
        dial_port("localhost", td_listener_port(listener), 10);
        for (int i = 0; i < turns && !vendor.opened; i++)
            loopback_turn(&loop);
        td_link_close(TD_TAKE(clinic.link));
        loopback_run_until(&loop, false, 0.01);
        assert_int_equal(clinic.closed.code, TD_SUCCESS);
        party_clear(&vendor);
    }
}

TEST(a_port_is_refused_while_taken_and_free_at_once_afterwards) {
    char address[TD_ADDRESS_BYTES];
    connect_both();
    loopback_address(td_listener_port(listener), address);
    assert_refused(listen_as("vendor", "clinic", address, 10), TD_EIO, address);
    for (int restart = 0; restart < 3; restart++) {
        td_listener_close(TD_TAKE(listener));
        party_clear(&vendor);
        assert_ok(listen_as("vendor", "clinic", address, 10));
        party_clear(&clinic);
        connect_both();
    }
}

TEST(ipv6_works) {
    if (listen_as("vendor", "clinic", "[::1]:0", 10).code)
        skip();
    dial_port("[::1]", td_listener_port(listener), 10);
    wait_for(vendor.opened && clinic.opened);
    assert_non_null(strstr(vendor.address, "[::1]:"));
}

#define ON_LOOP(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_LOOP(frames_arrive_whole_and_in_order),
        ON_LOOP(an_oversized_frame_ends_the_link),
        ON_LOOP(the_queue_is_bounded_and_drains),
        ON_LOOP(closing_in_a_callback_stops_the_frames),
        ON_LOOP(finishing_delivers_the_queue_despite_unread_input),
        ON_LOOP(finishing_gives_up_on_a_deaf_peer),
        ON_LOOP(a_lane_gets_the_bytes_behind_the_last_frame),
        ON_LOOP(a_lane_gets_a_frame_that_was_half_sent_and_half_read),
        ON_LOOP(an_unknown_certificate_is_refused_by_either_side),
        ON_LOOP(a_pinned_certificate_is_refused_outside_its_dates),
        ON_LOOP(each_side_learns_or_demands_the_index_of_its_peer),
        ON_LOOP(old_tls_and_anonymous_clients_are_refused),
        ON_LOOP(stray_bytes_and_idle_connections_disturb_no_link),
        ON_LOOP(an_unfinished_handshake_times_out_on_the_listener),
        ON_LOOP(dialling_a_closed_then_a_mute_port_fails_with_the_cause),
        ON_LOOP(a_dial_can_be_abandoned_at_any_stage),
        ON_LOOP(a_port_is_refused_while_taken_and_free_at_once_afterwards),
        ON_LOOP(ipv6_works),
    };
    return cmocka_run_group_tests(tests, loopback_enter_folder, loopback_leave_folder);
}
