#include "tests/support/mock_peer.h"

#include <stdio.h>

#include "base/file.h"
#include "net/message.h"

/* In ONNX, y = Relu(x) on three values a sample. */
static const char relu_onnx[] =
    "\x08\x09\x42\x02\x10\x13\x3a\x2f"
    "\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
    "\x5a\x14\x0a\x01x\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01n\x0a\x02\x08\x03"
    "\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01";

uv_loop_t loop;
td_config *configs[2];
td_service *vendor, *clinic;
td_served *relu;
connection control;

static char vendor_address[TD_ADDRESS_BYTES];
static td_tls *tls_to_vendor;
static td_listener *listener;
static td_devices devices;

/* ---- The mock ---- */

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
    case TANDEM__PEER__CONTROL__BODY_WITHDRAW: c->withdrawals++; break;
    case TANDEM__PEER__CONTROL__BODY_WELCOME:
        c->version = message->welcome->version;
        memcpy(c->session, message->welcome->session.data, sizeof c->session);
        break;
    case TANDEM__PEER__CONTROL__BODY_ANSWER:
        c->answers++;
        td_peer_text(c->refusal, message->answer->refusal);
        break;
    case TANDEM__PEER__CONTROL__BODY_SHARE:
        c->shares++;
        c->share_bytes = message->share->bytes;
        break;
    case TANDEM__PEER__CONTROL__BODY_ADMITTED:
        c->admissions++;
        td_peer_text(c->refusal, message->admitted->refusal);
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

void mock_dial(connection *c) {
    *c = (connection){0};
    td_dial_options options = {.address = vendor_address,
                               .tls = tls_to_vendor,
                               .timeout_seconds = 120,
                               .events = &events,
                               .context = c};
    assert_ok(td_link_dial(&loop, &options, &c->link));
    await(c->opened);
}

void say(const td_control *message) {
    assert_ok(td_control_send(control.link, message));
}

/* The clinic dials again whenever its session ends. Its latest connection waits here. */
static connection caller;

static void on_accepted(void *context, td_link *link, size_t peer, const char *address) {
    (void)context, (void)peer, (void)address;
    td_link_close(caller.link);
    caller = (connection){.link = link};
    td_link_set_owner(link, &events, &caller);
}

void mock_pick_up(void) {
    await(caller.link && caller.hellos);
    control = caller;
    caller = (connection){0};
    td_link_set_owner(control.link, &events, &control);
}

/* ---- The real services ---- */

static bool offered(const char *name, const td_offer **offer) {
    return !td_service_find(clinic, name, 0, offer).code;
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

void assert_serving(void) {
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

void assert_ended(const char *reason) {
    await(control.closed);
    if (!strstr(control.goodbye, reason))
        stop_test("wanted \"%s\", got \"%s\"", reason, control.goodbye);
    assert_serving();
}

/* ---- Setting up ---- */

TD_PRINTF(1) static td_config *configure(const char *format, ...) {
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
    td_config *config;
    assert_ok(td_file_write("config.json", text, strlen(text), 0600));
    assert_ok(td_config_load("config.json", &config));
    return config;
}

static td_config *configure_vendor(const char *mock_keys) {
    return configure(
        "'identity': {'certificate': 'vendor.crt', 'key': 'vendor.key'},"
        "'listen': '%s', 'models': [{'file': 'relu.onnx'},"
        " {'file': 'relu.onnx', 'name': 'twin'}], 'peers': ["
        " {'name': 'clinic', 'certificate': 'clinic.crt', 'models': ['relu']},"
        " {'name': 'mock', 'certificate': 'mock.crt', 'models': ['relu', 'twin'], %s}]",
        vendor_address, mock_keys);
}

void mock_reconfigure(const char *keys) {
    td_snapshot *snapshot;
    assert_ok(td_service_load(vendor, configure_vendor(keys), &snapshot));
    assert_ok(td_service_adopt(vendor, snapshot));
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

int mock_set_up(void **unused) {
    char mock_address[TD_ADDRESS_BYTES];
    td_log_set_level(TD_LOG_ERROR);
    assert_false(loopback_enter_folder(unused) || uv_loop_init(&loop));
    assert_ok(loopback_tls("mock", "vendor", &tls_to_vendor));
    assert_ok(td_file_write("relu.onnx", relu_onnx, sizeof relu_onnx - 1, 0600));
    listener = listen_as_mock(mock_address);
    td_listener_close(listen_as_mock(vendor_address)); /* which finds a free port */
    uv_run(&loop, UV_RUN_NOWAIT);

    configs[TD_MODEL_OWNER] = configure_vendor("'share': 1");
    assert_ok(td_service_new(&loop, configs[TD_MODEL_OWNER], NULL, &vendor));
    configs[TD_DATA_OWNER] =
        configure("'identity': {'certificate': 'clinic.crt', 'key': 'clinic.key'},"
                  "'api': 'unix:unused', 'link': 'lan', 'peers': ["
                  " {'name': 'vendor', 'certificate': 'vendor.crt', 'address': '%s'},"
                  " {'name': 'mock', 'certificate': 'mock.crt', 'address': '%s'}]",
                  vendor_address, mock_address);
    assert_ok(td_service_new(&loop, configs[TD_DATA_OWNER], NULL, &clinic));
    assert_ok(
        td_devices_init(&devices, &(td_device_request){.choice = TD_DEVICE_CPU, .threads = 1}));
    assert_ok(td_served_load(configs[TD_MODEL_OWNER]->models[0], &devices, BUDGET_BYTES, &relu));
    assert_serving();
    return 0;
}

int mock_tear_down(void **unused) {
    if (!relu)
        return 1;
    td_link_close(control.link);
    td_link_close(caller.link);
    td_listener_close(listener);
    td_service_stop(clinic, NULL);
    td_service_stop(vendor, NULL);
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
