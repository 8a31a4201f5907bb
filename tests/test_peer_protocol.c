/* A mock peer with a pinned certificate breaks the protocol. The real services that it talks to run
 * on the test's own loop: `vendor`, a model owner, and `clinic`, a data owner of both vendor and
 * the mock. After each fault a job between those two must still succeed. */
#include <stdio.h>

#include "base/file.h"
#include "daemon/session.h"
#include "net/message.h"
#include "tests/support/check.h"
#include "tests/support/loopback.h"

/* Only a hang takes this long. */
#define await(condition)                                                                           \
    do {                                                                                           \
        loopback_run_until(&loop, condition, 120);                                                 \
        if (!(condition))                                                                          \
            stop_test("gave up waiting for %s", #condition);                                       \
    } while (0)

#define BODY(Type, TYPE, ...)                                                                      \
    (&(Tandem__Peer__##Type){.base = PROTOBUF_C_MESSAGE_INIT(&tandem__peer__##TYPE##__descriptor), \
                             __VA_ARGS__})
#define HELLO(...) TD_CONTROL(HELLO, hello, BODY(Hello, hello, __VA_ARGS__))
#define WELCOME(...) TD_CONTROL(WELCOME, welcome, BODY(Welcome, welcome, __VA_ARGS__))
#define OFFER(...) TD_CONTROL(OFFER, offer, BODY(Offer, offer, __VA_ARGS__))
#define ATTACH(...) TD_CONTROL(ATTACH, attach, BODY(Attach, attach, __VA_ARGS__))
#define PING(...) TD_CONTROL(PING, ping, BODY(Ping, ping, __VA_ARGS__))
#define OPEN(...) TD_CONTROL(OPEN, open, BODY(Open, open, __VA_ARGS__))
#define ANSWER(...) TD_CONTROL(ANSWER, answer, BODY(Answer, answer, __VA_ARGS__))
#define RELEASE(...) TD_CONTROL(RELEASE, release, BODY(Release, release, __VA_ARGS__))
#define EVICT() TD_CONTROL(EVICT, evict, BODY(Evict, evict))
#define GOODBYE(...) TD_CONTROL(GOODBYE, goodbye, BODY(Goodbye, goodbye, __VA_ARGS__))

/* In ONNX, y = Relu(x) on three values a sample. */
static const char relu_onnx[] =
    "\x08\x09\x42\x02\x10\x13\x3a\x2f"
    "\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
    "\x5a\x14\x0a\x01x\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01n\x0a\x02\x08\x03"
    "\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01";

enum { MAX_BATCH = 4096, BUDGET_BYTES = 1 << 20 };

static uv_loop_t loop;
static td_config *configs[2];
static td_service *vendor, *clinic;
static char vendor_address[TD_ADDRESS_BYTES];

/* ---- The mock ---- */

typedef struct {
    td_link *link;
    bool opened, closed;
    unsigned hellos, offers, answers, evictions;
    uint8_t session[TD_SESSION_ID_BYTES];
    char refusal[512], goodbye[512];
} connection;

static td_tls *tls_to_vendor;
static td_listener *listener;
static td_devices devices;
static td_served *relu;
static connection control;

static void on_opened(void *context, td_link *link, size_t peer, const char *address) {
    (void)link, (void)peer, (void)address;
    ((connection *)context)->opened = true;
}

static void on_frame(void *context, td_link *link, const uint8_t *bytes, size_t len_bytes) {
    (void)link;
    connection *c = context;
    TD_AUTO(td_message_drop) td_control *message = NULL;
    assert_ok(td_control_read(bytes, len_bytes, &message));
    switch (message->body_case) {
    case TANDEM__PEER__CONTROL__BODY_HELLO: c->hellos++; break;
    case TANDEM__PEER__CONTROL__BODY_OFFER: c->offers++; break;
    case TANDEM__PEER__CONTROL__BODY_EVICT: c->evictions++; break;
    case TANDEM__PEER__CONTROL__BODY_WELCOME:
        memcpy(c->session, message->welcome->session.data, sizeof c->session);
        break;
    case TANDEM__PEER__CONTROL__BODY_ANSWER:
        c->answers++;
        td_peer_text(c->refusal, message->answer->refusal);
        break;
    case TANDEM__PEER__CONTROL__BODY_GOODBYE:
        td_peer_text(c->goodbye, message->goodbye->reason);
        break;
    default: break;
    }
}

static void on_closed(void *context, td_link *link, const td_error *error) {
    (void)link, (void)error;
    ((connection *)context)->link = NULL;
    ((connection *)context)->closed = true;
}

static const td_link_events events = {on_opened, on_frame, on_closed};

static void dial(connection *c) {
    *c = (connection){0};
    td_dial_options options = {.address = vendor_address,
                               .tls = tls_to_vendor,
                               .timeout_seconds = 120,
                               .events = &events,
                               .context = c};
    assert_ok(td_link_dial(&loop, &options, &c->link));
    await(c->opened);
}

static void say(const td_control *message) {
    assert_ok(td_control_send(control.link, message));
}

/* ---- The real services ---- */

static bool offered(const char *name, const td_offer **offer) {
    return !td_service_find(clinic, name, offer).code;
}

static struct {
    bool done;
    td_error error;
    uint64_t output[3];
} job;

static void on_done(void *context, const td_job_result *result) {
    (void)context;
    job.done = true;
    td_error_save(&job.error, result->status);
    if (!result->status.code)
        memcpy(job.output, result->outputs[0], sizeof job.output);
}

static void assert_serving(void) {
    const uint64_t input[] = {5, (uint64_t)-7, 9}, expected[] = {5, 0, 9};
    const td_offer *offer;
    td_job *submitted;
    await(offered("vendor/relu", &offer));
    job.done = false;
    assert_ok(td_service_submit(clinic, offer, 1, (const uint64_t *[]){input}, on_done, NULL,
                                &submitted));
    await(job.done);
    assert_ok(td_error_raise(&job.error));
    assert_memory_equal(job.output, expected, sizeof expected);
}

static void assert_ended(const char *reason) {
    await(control.closed);
    if (!strstr(control.goodbye, reason))
        stop_test("wanted \"%s\", got \"%s\"", reason, control.goodbye);
    assert_serving();
}

/* ---- Against the model owner ---- */

static void greet(void) {
    dial(&control);
    say(HELLO(.version = TD_PROTOCOL_VERSION, .threads = 1));
    await(control.offers);
}

/* The plan stays among the model's recent ones. */
static const td_plan *plan_for(uint32_t batch) {
    const td_plan *plan;
    uint64_t needed_bytes;
    assert_ok(td_served_get_plan(relu, (td_plan_key){batch, 1, TD_SHAPE_RIPPLE}, UINT64_MAX,
                                 &needed_bytes, &plan));
    td_served_put_plan(relu, plan);
    return plan;
}

static ProtobufCBinaryData hash_for(uint32_t batch) {
    const td_plan *plan = plan_for(batch);
    return (ProtobufCBinaryData){sizeof plan->hash, (uint8_t *)plan->hash};
}

static void open_run(uint64_t run, uint32_t batch, bool ahead) {
    unsigned before = control.answers;
    say(OPEN(.run = run, .batch = batch, .plan_hash = hash_for(batch), .ahead = ahead));
    await(control.answers > before);
}

static void greet_and_open(void) {
    greet();
    open_run(5, 1, false);
    assert_string_equal(control.refusal, "");
}

TEST(a_bad_hello_ends_the_session) {
    dial(&control);
    say(HELLO(.version = TD_PROTOCOL_VERSION + 1, .threads = 1));
    assert_ended("speaks protocol version");
    dial(&control);
    say(HELLO(.version = TD_PROTOCOL_VERSION));
    assert_ended("no threads");
}

TEST(a_connection_that_starts_out_of_turn_is_dropped) {
    uint8_t unknown[TD_SESSION_ID_BYTES] = {0};
    const td_control *firsts[] = {OPEN(.run = 1, .batch = 1), PING(.echo = true), ATTACH(.lane = 0),
                                  ATTACH(.session = {sizeof unknown, unknown})};
    for (size_t i = 0; i < TD_COUNT(firsts); i++) {
        dial(&control);
        say(firsts[i]);
        await(control.closed);
        assert_int_equal(control.answers + control.offers, 0);
    }
    assert_serving();
}

TEST(the_model_owner_refuses_messages_out_of_turn) {
    const td_control *messages[] = {HELLO(.version = TD_PROTOCOL_VERSION, .threads = 1),
                                    WELCOME(.threads = 1),
                                    OFFER(.cpu_layers = 1),
                                    ATTACH(.lane = 0),
                                    ANSWER(.run = 1),
                                    EVICT(),
                                    &(td_control)TANDEM__PEER__CONTROL__INIT};
    for (size_t i = 0; i < TD_COUNT(messages); i++) {
        greet();
        say(messages[i]);
        assert_ended("out of turn");
    }
    greet();
    assert_ok(td_link_send(control.link, "\x0a\xff", 2));
    assert_ended("not a valid Control");
}

TEST(a_bad_open_or_release_ends_the_session) {
    ProtobufCBinaryData hash = hash_for(1);
    const struct {
        const td_control *message;
        const char *reason;
    } cases[] = {
        {OPEN(.run = 5, .batch = 1, .plan_hash = hash), "beyond what it was offered"},
        {OPEN(.run = 6, .model = 1, .batch = 1, .plan_hash = hash), "beyond what it was offered"},
        {OPEN(.run = 6, .batch = 0, .plan_hash = hash), "beyond what it was offered"},
        {OPEN(.run = 6, .batch = MAX_BATCH + 1, .plan_hash = hash), "beyond what it was offered"},
        {OPEN(.run = 6, .batch = 2, .plan_hash = hash), "differently"},
        {OPEN(.run = 6, .batch = 1, .tree_shape = true, .plan_hash = hash), "differently"},
        {OPEN(.run = 6, .batch = 1), "differently"},
        {RELEASE(.run = 4), "does not hold"},
        {RELEASE(.run = 5, .tasks = UINT64_MAX), "more tasks than it has"},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        greet_and_open();
        say(cases[i].message);
        assert_ended(cases[i].reason);
    }
    for (uint64_t tasks = 0; tasks < 2; tasks++) { /* freed at once, or waiting for a task */
        greet_and_open();
        say(RELEASE(.run = 5, .tasks = tasks));
        say(RELEASE(.run = 5, .tasks = tasks));
        assert_ended("does not hold");
    }
}

TEST(too_large_a_run_is_refused_and_too_many_end_the_session) {
    greet();
    open_run(1, MAX_BATCH, false);
    assert_non_null(strstr(control.refusal, "memory_mb"));
    for (uint64_t run = 2; run < 3 * (uint64_t)TD_SESSION_RUNS; run++)
        say(OPEN(.run = run, .batch = 1, .plan_hash = hash_for(1)));
    assert_ended("beyond what it was offered");
}

TEST(a_peer_that_sits_on_the_budget_loses_it_to_a_waiting_job) {
    greet();
    uint32_t batch = 1;
    while (plan_for(batch + 1)->bytes <= BUDGET_BYTES)
        batch++;
    open_run(1, batch, true); /* one run may take more than the peer's share */
    assert_string_equal(control.refusal, "");
    td_limits *limits = &configs[TD_MODEL_OWNER]->limits, usual = *limits;
    limits->stall_seconds = 1;
    assert_serving();
    *limits = usual;
    assert_int_equal(control.evictions, 1);
    assert_ended("left its room unused");
}

/* The last lanes are for evaluation, and need no set-up. */
static uint32_t lane_count(void) {
    td_pipeline *pipeline;
    assert_ok(td_pipeline_new(&(td_pipeline_options){.threads = 1}, &pipeline));
    uint32_t count = td_pipeline_lanes(pipeline);
    td_pipeline_free(pipeline);
    return count;
}

static td_lane *attach(uint32_t index, uint32_t lpn_set) {
    static connection c;
    td_lane *lane;
    dial(&c);
    assert_ok(td_control_send(c.link, ATTACH(.session = {sizeof control.session, control.session},
                                             .lane = index, .lpn_set = lpn_set)));
    assert_ok(td_link_detach(c.link, &lane));
    return lane;
}

TEST(a_bad_lane_ends_the_session) {
    uint32_t last = lane_count() - 1;
    const uint32_t cases[][2] = {{last, 0}, {last + 1, 0}, {UINT32_MAX, 0}, {0, TD_LPN_SETS}};
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        greet();
        td_lane *good = attach(last, 0);
        td_lane *bad = attach(cases[i][0], cases[i][1]);
        assert_ended("a lane that does not exist or is taken");
        td_lane_free(good);
        td_lane_free(bad);
    }
}

static td_lane *announce(uint32_t index, uint64_t run, uint64_t task) {
    td_lane *lane = attach(index, 0);
    const uint64_t announcement[] = {run, task};
    assert_ok(td_channel_send(td_lane_channel(lane), announcement, sizeof announcement));
    return lane;
}

TEST(an_unknown_or_repeated_task_ends_the_session) {
    uint32_t last = lane_count() - 1, tasks = plan_for(1)->task_count[TD_TASK_EVALUATE];
    const uint64_t cases[][2] = {{6, 0}, {5, tasks}, {5, UINT64_C(1) << 32}, {5, tasks - 1}};
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        greet_and_open();
        td_lane *waiting = announce(last, 5, tasks - 1);
        td_lane *bad = announce(last - 1, cases[i][0], cases[i][1]);
        assert_ended("a task that is unknown or already done");
        td_lane_free(waiting);
        td_lane_free(bad);
    }
}

TEST(a_task_whose_preparation_never_comes_ends_the_session) {
    td_limits *limits = &configs[TD_MODEL_OWNER]->limits, usual = *limits;
    limits->stall_seconds = 0.1;
    greet_and_open();
    *limits = usual;
    td_lane *lane = announce(lane_count() - 1, 5, 0);
    assert_ended("did not become ready");
    td_lane_free(lane);
}

/* ---- Against the data owner ---- */

/* The clinic dials again whenever its session ends. Its latest connection waits here. */
static connection caller;

static void on_accepted(void *context, td_link *link, size_t peer, const char *address) {
    (void)context, (void)peer, (void)address;
    td_link_close(caller.link);
    caller = (connection){.link = link};
    td_link_set_owner(link, &events, &caller);
}

static void pick_up(void) {
    await(caller.link && caller.hellos);
    control = caller;
    caller = (connection){0};
    td_link_set_owner(control.link, &events, &control);
}

static uint8_t session_id[TD_SESSION_ID_BYTES];
#define ID                                                                                         \
    { sizeof session_id, session_id }

TEST(the_data_owner_refuses_a_bad_start) {
    const struct {
        const td_control *message;
        const char *reason;
    } cases[] = {
        {WELCOME(.threads = 1, .max_batch = 1), "malformed"},
        {WELCOME(.session = ID, .threads = 0, .max_batch = 1), "malformed"},
        {WELCOME(.session = ID, .threads = 2, .max_batch = 1), "malformed"},
        {WELCOME(.session = ID, .threads = 1, .max_batch = 0), "malformed"},
        {WELCOME(.session = ID, .threads = 1, .max_batch = 1, .model_count = UINT32_MAX), "limit"},
        {OFFER(.offer = {relu->offer_len_bytes, relu->offer_bytes}), "an offer out of turn"},
        {PING(.echo = true), "an echo out of turn"},
        {ANSWER(.run = 1), "a run that was not waiting"},
        {HELLO(.version = TD_PROTOCOL_VERSION, .threads = 1), "a message out of turn"},
        {OPEN(.run = 1, .batch = 1), "a message out of turn"},
        {RELEASE(.run = 1), "a message out of turn"},
        {ATTACH(.session = ID), "a message out of turn"},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        pick_up();
        say(cases[i].message);
        assert_ended(cases[i].reason);
    }
}

TEST(the_data_owner_refuses_bad_offers) {
    const td_control *welcome =
        WELCOME(.session = ID, .threads = 1, .max_batch = 1, .model_count = 1);
    const td_control *offer = OFFER(.offer = {relu->offer_len_bytes, relu->offer_bytes});
    pick_up();
    say(welcome);
    say(welcome);
    assert_ended("welcome is out of turn");

    pick_up();
    say(welcome);
    say(OFFER(.offer = {relu->offer_len_bytes - 1, relu->offer_bytes}));
    assert_ended("bad offer");

    pick_up();
    say(welcome);
    say(EVICT());
    say(offer);
    say(offer);
    assert_ended("an offer out of turn");
}

TEST(offers_may_not_fill_the_memory) {
    /* A valid offer, and then an unknown field of 14 MiB. */
    static const uint8_t field[] = {0x7a, 0x80, 0x80, 0x80, 0x07};
    size_t len_bytes = relu->offer_len_bytes + sizeof field + (14 << 20);
    TD_AUTO(td_drop) uint8_t *padded = td_calloc(len_bytes, 1);
    memcpy(mempcpy(padded, relu->offer_bytes, relu->offer_len_bytes), field, sizeof field);
    pick_up();
    td_link_set_queue_limit(control.link, SIZE_MAX);
    say(WELCOME(.session = ID, .threads = 1, .max_batch = 1, .model_count = 100));
    for (size_t sent = 0; sent <= TD_LINK_QUEUE_BYTES; sent += len_bytes)
        say(OFFER(.offer = {len_bytes, padded}));
    assert_ended("offers take over");
}

TEST(an_offer_may_not_have_endless_layers_to_plan) {
    static td_node nodes[TD_MAX_NODES] = {{.op = TD_OP_INPUT, .count = 3}};
    uint32_t input = 0;
    for (size_t i = 1; i < TD_COUNT(nodes); i++)
        nodes[i] = (td_node){TD_OP_LINEAR, 3, 1, &input,
                             .conv = {3, 3, 1, td_axis_pointwise(1), td_axis_pointwise(1)}};
    td_graph graph = *relu->offer->graph;
    graph.nodes = nodes;
    graph.node_count = TD_COUNT(nodes);
    TD_AUTO(td_drop) uint8_t *bytes = NULL;
    size_t len_bytes;
    assert_ok(td_offer_encode(&(td_offer){.name = "deep", .graph = &graph}, &bytes, &len_bytes));
    pick_up();
    say(WELCOME(.session = ID, .threads = 1, .max_batch = 1, .model_count = 1));
    say(OFFER(.offer = {len_bytes, bytes}));
    assert_ended("linear layers at most");
}

TEST(the_reason_for_a_goodbye_reaches_callers_without_control_characters) {
    const td_offer *offer;
    pick_up();
    say(GOODBYE(.reason = "protocol version 9\n\x1b[2J"));
    await(control.closed);
    assert_refused(td_service_find(clinic, "mock/relu", &offer), TD_EUNAVAILABLE,
                   "saying: protocol version 9??[2J");
    assert_serving();
}

/* ---- Setting up ---- */

TD_PRINTF(2) static td_service *start(td_role role, const char *format, ...) {
    char keys[512], text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(keys, sizeof keys, format, args);
    va_end(args);
    snprintf(text, sizeof text,
             "{%s, 'device': 'cpu', 'threads': 1, 'memory_mb': 1, 'prepare_ahead': 0,"
             " 'limits': {'handshake_seconds': 600, 'peer_timeout_seconds': 600}}",
             keys);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    td_service *service;
    assert_ok(td_file_write("config.json", text, strlen(text), 0600));
    assert_ok(td_config_load("config.json", &configs[role]));
    assert_ok(td_service_new(&loop, configs[role], &service));
    return service;
}

static td_listener *listen_as_mock(char address[TD_ADDRESS_BYTES]) {
    static const td_link_events accepting = {.opened = on_accepted};
    TD_AUTO(td_tls_drop) td_tls *tls = NULL;
    td_listener *made;
    assert_ok(loopback_tls("mock", "clinic", &tls));
    td_listen_options options = {
        .address = "127.0.0.1:0", .tls = tls, .handshake_seconds = 120, .events = &accepting};
    assert_ok(td_listener_new(&loop, &options, &made));
    loopback_address(td_listener_port(made), address);
    return made;
}

static int set_up(void **unused) {
    char mock_address[TD_ADDRESS_BYTES];
    td_log_set_level(TD_LOG_ERROR);
    assert_false(loopback_enter_folder(unused) || uv_loop_init(&loop));
    assert_ok(loopback_tls("mock", "vendor", &tls_to_vendor));
    assert_ok(td_file_write("relu.onnx", relu_onnx, sizeof relu_onnx - 1, 0600));
    listener = listen_as_mock(mock_address);
    td_listener_close(listen_as_mock(vendor_address)); /* which finds a free port */
    uv_run(&loop, UV_RUN_NOWAIT);

    vendor = start(TD_MODEL_OWNER,
                   "'identity': {'certificate': 'vendor.crt', 'key': 'vendor.key'},"
                   "'listen': '%s', 'models': [{'file': 'relu.onnx'}], 'peers': ["
                   " {'name': 'clinic', 'certificate': 'clinic.crt', 'models': ['relu']},"
                   " {'name': 'mock', 'certificate': 'mock.crt', 'models': ['relu']}]",
                   vendor_address);
    clinic = start(TD_DATA_OWNER,
                   "'identity': {'certificate': 'clinic.crt', 'key': 'clinic.key'},"
                   "'api': 'unix:unused', 'link': 'lan', 'peers': ["
                   " {'name': 'vendor', 'certificate': 'vendor.crt', 'address': '%s'},"
                   " {'name': 'mock', 'certificate': 'mock.crt', 'address': '%s'}]",
                   vendor_address, mock_address);
    assert_ok(
        td_devices_init(&devices, &(td_device_request){.choice = TD_DEVICE_CPU, .threads = 1}));
    assert_ok(td_served_load(configs[TD_MODEL_OWNER]->models[0], &devices, BUDGET_BYTES, &relu));
    assert_serving();
    return 0;
}

static int tear_down(void **unused) {
    if (!relu)
        return 1;
    td_link_close(control.link);
    td_link_close(caller.link);
    td_listener_close(listener);
    td_service_stop(clinic);
    td_service_stop(vendor);
    uv_run(&loop, UV_RUN_DEFAULT);
    td_service_free(clinic);
    td_service_free(vendor);
    td_served_free(relu);
    td_devices_clear(&devices);
    td_tls_free(tls_to_vendor);
    td_config_free(configs[0]);
    td_config_free(configs[1]);
    return uv_loop_close(&loop) || loopback_leave_folder(unused);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_hello_ends_the_session),
        cmocka_unit_test(a_connection_that_starts_out_of_turn_is_dropped),
        cmocka_unit_test(the_model_owner_refuses_messages_out_of_turn),
        cmocka_unit_test(a_bad_open_or_release_ends_the_session),
        cmocka_unit_test(too_large_a_run_is_refused_and_too_many_end_the_session),
        cmocka_unit_test(a_peer_that_sits_on_the_budget_loses_it_to_a_waiting_job),
        cmocka_unit_test(a_bad_lane_ends_the_session),
        cmocka_unit_test(an_unknown_or_repeated_task_ends_the_session),
        cmocka_unit_test(a_task_whose_preparation_never_comes_ends_the_session),
        cmocka_unit_test(the_data_owner_refuses_a_bad_start),
        cmocka_unit_test(the_data_owner_refuses_bad_offers),
        cmocka_unit_test(offers_may_not_fill_the_memory),
        cmocka_unit_test(an_offer_may_not_have_endless_layers_to_plan),
        cmocka_unit_test(the_reason_for_a_goodbye_reaches_callers_without_control_characters),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
