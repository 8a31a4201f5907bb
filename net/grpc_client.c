#include "net/grpc_client.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "net/grpc_wire.h"
#include "net/http2.h"

typedef struct {
    int32_t stream;
    td_buffer request;
    td_grpc_reader response;
    int http_status, grpc_status; /* -1 until they arrive */
    char text[TD_ERROR_BYTES];
    td_error bad_response;
    bool closed;
    uint32_t reset_code;
} call;

struct td_grpc_client {
    td_address address;
    char name[TD_ADDRESS_BYTES];
    double connect_seconds;
    td_http2 http; /* its session is NULL while disconnected */
    bool greeted, dismissed;
    call *current;
};

/* ---- nghttp2's callbacks ---- */

static call *call_of(void *user, int32_t stream) {
    call *current = TD_CONTAINER(user, td_grpc_client, http)->current;
    return current && current->stream == stream ? current : NULL;
}

static int parse_status(const char *text) {
    char *end;
    long number = strtol(text, &end, 10);
    return end > text && !*end && number >= 0 && number < 1000 ? (int)number : -1;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *key,
                     size_t key_bytes, const uint8_t *text, size_t text_bytes, uint8_t flags,
                     void *user) {
    (void)session, (void)key_bytes, (void)text_bytes, (void)flags;
    call *current = call_of(user, frame->hd.stream_id);
    const char *name = (const char *)key, *value = (const char *)text;
    if (!current)
        return 0;
    if (!strcmp(name, ":status"))
        current->http_status = parse_status(value);
    else if (!strcmp(name, "grpc-status"))
        current->grpc_status = parse_status(value);
    else if (!strcmp(name, "grpc-message"))
        td_grpc_unescape(value, current->text);
    return 0;
}

static td_status admit(void *context, bool compressed, size_t len_bytes) {
    (void)context;
    TD_REQUIRE(!compressed, TD_EINTERNAL, "the response is compressed");
    TD_REQUIRE(len_bytes <= INT32_MAX, TD_ELIMIT, "the response claims %zu bytes", len_bytes);
    return TD_OK;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t len_bytes, void *user) {
    (void)session, (void)flags;
    call *current = call_of(user, stream);
    if (current && current->http_status == 200 && !current->bad_response.code)
        td_error_save(&current->bad_response,
                      td_grpc_reader_feed(&current->response, bytes, len_bytes, admit, NULL));
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
    (void)session;
    td_grpc_client *client = TD_CONTAINER(user, td_grpc_client, http);
    client->greeted |= frame->hd.type == NGHTTP2_SETTINGS;
    client->dismissed |= frame->hd.type == NGHTTP2_GOAWAY;
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream, uint32_t code, void *user) {
    (void)session;
    call *current = call_of(user, stream);
    if (current) {
        current->closed = true;
        current->reset_code = code;
    }
    return 0;
}

static void subscribe(nghttp2_session_callbacks *callbacks) {
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
}

/* ---- The connection ---- */

static double deadline_after(double seconds) {
    return seconds > 0 ? td_clock_seconds() + seconds : 0;
}

static td_status run_until(td_http2 *http, const bool *done, double deadline) {
    while (!*done) {
        td_status written = td_http2_flush(http);
        if (written.code) { /* the server may have answered before it left */
            TD_TRY(td_http2_receive(http));
            return *done ? TD_OK : written;
        }
        if (*done)
            break;
        TD_REQUIRE(nghttp2_session_want_read(http->session), TD_EUNAVAILABLE,
                   "the other side ended the connection or does not speak cleartext HTTP/2");
        short events = POLLIN | (td_buffer_size(&http->out) ? POLLOUT : 0);
        TD_REQUIRE((!deadline || td_clock_seconds() < deadline) &&
                       td_socket_wait(http->fd, events, deadline),
                   TD_EDEADLINE, "no answer came before the deadline");
        TD_TRY(td_http2_receive(http));
    }
    return TD_OK;
}

static td_status open_socket(const td_address *address, double deadline, int *fd) {
    td_endpoints endpoints;
    TD_TRY(td_endpoints_resolve(address, &endpoints));
    int failure = 0;
    for (size_t i = 0; i < endpoints.count; i++) {
        failure = td_socket_connect(&endpoints.items[i], fd);
        if (!failure)
            failure = td_socket_wait(*fd, POLLOUT, deadline) ? td_socket_error(*fd) : ETIMEDOUT;
        if (!failure)
            return TD_OK;
        td_socket_drop(fd);
    }
    return td_fail(TD_EUNAVAILABLE, "%s", strerror(failure));
}

static td_status greet(td_grpc_client *client, double deadline) {
    int fd = -1;
    TD_TRY(open_socket(&client->address, deadline, &fd));
    client->greeted = client->dismissed = false;
    TD_TRY(td_http2_init(&client->http, fd, false, subscribe));
    return run_until(&client->http, &client->greeted, deadline);
}

static td_status reconnect(td_grpc_client *client, double deadline) {
    td_http2_clear(&client->http);
    if (!greet(client, deadline).code)
        return TD_OK;
    td_http2_clear(&client->http);
    return td_fail(TD_EUNAVAILABLE, "cannot connect to %s: %s", client->name, td_error_text());
}

td_status td_grpc_client_new(const char *address, double timeout_seconds, td_grpc_client **out) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_ALLOC(client, 1);
    client->http.fd = -1;
    client->connect_seconds = timeout_seconds;
    TD_TRY(td_address_parse(address, &client->address));
    td_address_format(&client->address, client->name);
    TD_TRY(reconnect(client, deadline_after(timeout_seconds)));
    *out = TD_TAKE(client);
    return TD_OK;
}

void td_grpc_client_free(td_grpc_client *client) {
    if (!client)
        return;
    td_http2_clear(&client->http);
    free(client);
}

/* ---- Calls ---- */

static td_status ensure_connected(td_grpc_client *client, double deadline) {
    if (client->http.session && !td_http2_receive(&client->http).code && !client->dismissed)
        return TD_OK;
    double own = deadline_after(client->connect_seconds);
    return reconnect(client, own && (!deadline || own < deadline) ? own : deadline);
}

static td_status submit(td_grpc_client *client, call *current, const char *path, double seconds) {
    char timeout[16];
    td_grpc_timeout_format(TD_MAX(seconds, 0), timeout);
    nghttp2_nv headers[] = {
        td_http2_header(":method", "POST"),
        td_http2_header(":scheme", "http"),
        td_http2_header(":path", path),
        td_http2_header(":authority", client->address.is_unix ? "localhost" : client->name),
        td_http2_header("te", "trailers"),
        td_http2_header("content-type", TD_GRPC_CONTENT_TYPE),
        td_http2_header("grpc-timeout", timeout),
    };
    nghttp2_data_provider body = td_http2_body(&current->request);
    size_t count = TD_COUNT(headers) - (seconds > 0 ? 0 : 1);
    current->stream =
        nghttp2_submit_request(client->http.session, NULL, headers, count, &body, NULL);
    TD_REQUIRE(current->stream > 0, TD_EUNAVAILABLE, "HTTP/2 failed: %s",
               nghttp2_strerror(current->stream));
    return TD_OK;
}

static td_status outcome(const td_grpc_client *client, const call *ended) {
    if (ended->grpc_status > 0) {
        enum td_code code = td_grpc_code(ended->grpc_status);
        return td_fail(code, "%s", ended->text[0] ? ended->text : td_code_name(code));
    }
    TD_TRY_IN(td_error_raise(&ended->bad_response), "%s", client->name);
    if (!ended->grpc_status)
        return TD_OK;
    TD_REQUIRE(ended->reset_code == NGHTTP2_NO_ERROR,
               ended->reset_code == NGHTTP2_CANCEL ? TD_ECANCELLED : TD_EUNAVAILABLE,
               "%s reset the call (%s)", client->name, nghttp2_http2_strerror(ended->reset_code));
    return td_fail(TD_EINTERNAL, "%s answered with HTTP status %d and no gRPC status", client->name,
                   ended->http_status);
}

static void call_clear(call *current) {
    td_buffer_clear(&current->request);
    td_grpc_reader_clear(&current->response);
}

td_status td_grpc_client_call(td_grpc_client *client, const char *path,
                              const ProtobufCMessage *request,
                              const ProtobufCMessageDescriptor *response_type,
                              double timeout_seconds, ProtobufCMessage **response) {
    double deadline = deadline_after(timeout_seconds);
    TD_AUTO(call_clear) call current = {.http_status = -1, .grpc_status = -1};
    TD_TRY(td_grpc_pack(request, &current.request));
    TD_TRY(ensure_connected(client, deadline));

    client->current = &current;
    td_status status = submit(client, &current, path, timeout_seconds);
    if (!status.code)
        status = run_until(&client->http, &current.closed, deadline);
    client->current = NULL;
    if (status.code) /* hanging up cancels the call, and makes nghttp2 let go of its request */
        td_http2_clear(&client->http);
    if (current.grpc_status < 0)
        TD_TRY_IN(status, "%s", client->name);
    TD_TRY(outcome(client, &current));
    return td_grpc_reader_unpack(&current.response, response_type, response);
}
