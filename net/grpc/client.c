#include "net/grpc/client.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "net/grpc/http2.h"
#include "net/grpc/wire.h"

typedef struct {
    const char *path;
    const ProtobufCMessage *message;
    const ProtobufCMessageDescriptor *response_type;
    td_grpc_receiver *receive;
    void *context;
    double deadline; /* 0 for none */
} order;

typedef struct {
    const order *asked;
    int32_t stream;
    td_buffer request;
    td_grpc_reader response;
    int http_status, grpc_status; /* -1 until they arrive */
    char text[TD_ERROR_BYTES];
    td_error abandoned; /* for a bad response, or by the receiver */
    bool over;
    uint32_t reset_code;
} call;

struct td_grpc_client {
    td_address address;
    char name[TD_ADDRESS_BYTES], server_name[TD_ADDRESS_BYTES];
    SSL_CTX *tls;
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

static td_status take(call *current, const uint8_t *bytes, size_t len_bytes) {
    const order *asked = current->asked;
    while (len_bytes) {
        TD_TRY(td_grpc_reader_take(&current->response, &bytes, &len_bytes, admit, NULL));
        if (!td_grpc_reader_complete(&current->response))
            break;
        TD_AUTO(td_message_drop) ProtobufCMessage *response = NULL;
        TD_TRY(td_grpc_reader_unpack(&current->response, asked->response_type, &response));
        td_grpc_reader_clear(&current->response);
        TD_TRY(asked->receive(asked->context, &response));
    }
    return TD_OK;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t len_bytes, void *user) {
    (void)session, (void)flags;
    call *current = call_of(user, stream);
    if (current && current->http_status == 200 && !current->over) {
        td_error_save(&current->abandoned, take(current, bytes, len_bytes));
        current->over = current->abandoned.code != TD_SUCCESS;
    }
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
        current->over = true;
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
            td_status ignored = td_http2_receive(http);
            (void)ignored;
            return *done ? TD_OK : TD_STATUS(TD_EUNAVAILABLE);
        }
        if (*done)
            break;
        TD_REQUIRE(nghttp2_session_want_read(http->session), TD_EUNAVAILABLE,
                   "the other side ended the connection or does not speak HTTP/2");
        short events = POLLIN | (td_http2_unsent(http) ? POLLOUT : 0);
        TD_REQUIRE((!deadline || td_clock_seconds() < deadline) &&
                       td_socket_wait(http->fd, events, deadline),
                   TD_EDEADLINE, "no answer came before the deadline");
        td_status read = td_http2_receive(http);
        if (read.code && !*done)
            return TD_STATUS(TD_EUNAVAILABLE);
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
    td_http2_options options = {
        .subscribe = subscribe, .tls = client->tls, .server_name = client->server_name};
    TD_TRY(td_http2_init(&client->http, fd, &options));
    td_status status = run_until(&client->http, &client->greeted, deadline);
    TD_REQUIRE(status.code != TD_EUNAVAILABLE || client->tls, TD_EUNAVAILABLE,
               "%s; it may need TLS, or have too many connections", td_error_text());
    return status;
}

static td_status reconnect(td_grpc_client *client, double deadline) {
    td_http2_clear(&client->http);
    if (!greet(client, deadline).code)
        return TD_OK;
    td_http2_clear(&client->http);
    return td_fail(TD_EUNAVAILABLE, "cannot connect to %s: %s", client->name, td_error_text());
}

static td_status use_tls(td_grpc_client *client, const td_grpc_credentials *tls) {
    if (!tls || !(tls->ca || tls->certificate || tls->key || tls->server_name))
        return TD_OK;
    const char *host = client->address.is_unix ? "localhost" : client->address.host;
    snprintf(client->server_name, sizeof client->server_name, "%s",
             tls->server_name ? tls->server_name : host);
    td_grpc_tls_files files = {.certificate = tls->certificate, .key = tls->key, .ca = tls->ca};
    return td_grpc_tls_context(&files, &client->tls).code ? TD_STATUS(TD_EINVAL) : TD_OK;
}

td_status td_grpc_client_new(const char *address, const td_grpc_credentials *tls,
                             double timeout_seconds, td_grpc_client **out) {
    TD_AUTO(td_grpc_client_drop) td_grpc_client *client = NULL;
    TD_ALLOC(client, 1);
    client->http.fd = -1;
    client->connect_seconds = timeout_seconds;
    TD_TRY(td_address_parse(address, &client->address));
    td_address_format(&client->address, client->name);
    TD_TRY(use_tls(client, tls));
    TD_TRY(reconnect(client, deadline_after(timeout_seconds)));
    *out = TD_TAKE(client);
    return TD_OK;
}

void td_grpc_client_free(td_grpc_client *client) {
    if (!client)
        return;
    td_http2_clear(&client->http);
    SSL_CTX_free(client->tls);
    free(client);
}

/* ---- Calls ---- */

static td_status ensure_connected(td_grpc_client *client, double deadline) {
    if (client->http.session && !td_http2_receive(&client->http).code && !client->dismissed)
        return TD_OK;
    double own = deadline_after(client->connect_seconds);
    return reconnect(client, own && (!deadline || own < deadline) ? own : deadline);
}

static td_status submit(td_grpc_client *client, call *current) {
    const order *asked = current->asked;
    char timeout[16];
    td_grpc_timeout_format(fmax(asked->deadline - td_clock_seconds(), 0), timeout);
    nghttp2_nv headers[] = {
        td_http2_header(":method", "POST"),
        td_http2_header(":scheme", client->tls ? "https" : "http"),
        td_http2_header(":path", asked->path),
        td_http2_header(":authority", client->address.is_unix ? "localhost" : client->name),
        td_http2_header("te", "trailers"),
        td_http2_header("content-type", TD_GRPC_CONTENT_TYPE),
        td_http2_header("grpc-timeout", timeout),
    };
    nghttp2_data_provider body = td_http2_body(&current->request);
    size_t count = TD_COUNT(headers) - (asked->deadline ? 0 : 1);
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
    if (!ended->grpc_status) {
        TD_REQUIRE(!ended->response.prefix_bytes, TD_EINTERNAL, "%s cut a message short",
                   client->name);
        return TD_OK;
    }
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

static td_status attempt(td_grpc_client *client, const order *asked, bool *unstarted) {
    TD_AUTO(call_clear) call current = {.asked = asked, .http_status = -1, .grpc_status = -1};
    TD_TRY(td_grpc_pack(asked->message, &current.request));
    TD_TRY(ensure_connected(client, asked->deadline));

    client->current = &current;
    td_status status = submit(client, &current);
    if (!status.code)
        status = run_until(&client->http, &current.over, asked->deadline);
    client->current = NULL;
    /* Hanging up cancels the call, and makes nghttp2 let go of its request. */
    if (status.code || current.abandoned.code)
        td_http2_clear(&client->http);
    *unstarted = current.reset_code == NGHTTP2_REFUSED_STREAM && current.http_status < 0;
    TD_TRY(td_error_raise(&current.abandoned));
    if (current.grpc_status < 0)
        TD_TRY_IN(status, "%s", client->name);
    return outcome(client, &current);
}

/* A request that crosses the server's GOAWAY was not started, and goes again. */
td_status td_grpc_client_stream(td_grpc_client *client, const char *path,
                                const ProtobufCMessage *request,
                                const ProtobufCMessageDescriptor *response_type,
                                double timeout_seconds, td_grpc_receiver *receive, void *context) {
    order asked = {path, request, response_type, receive, context, deadline_after(timeout_seconds)};
    bool unstarted = false;
    td_status status = attempt(client, &asked, &unstarted);
    return unstarted ? attempt(client, &asked, &unstarted) : status;
}

static td_status keep_one(void *context, ProtobufCMessage **response) {
    ProtobufCMessage **kept = context;
    TD_REQUIRE(!*kept, TD_EINTERNAL, "the server sent more than one response");
    *kept = TD_TAKE(*response);
    return TD_OK;
}

td_status td_grpc_client_call(td_grpc_client *client, const char *path,
                              const ProtobufCMessage *request,
                              const ProtobufCMessageDescriptor *response_type,
                              double timeout_seconds, ProtobufCMessage **response) {
    TD_AUTO(td_message_drop) ProtobufCMessage *kept = NULL;
    TD_TRY(td_grpc_client_stream(client, path, request, response_type, timeout_seconds, keep_one,
                                 &kept));
    TD_REQUIRE(kept, TD_EINTERNAL, "%s sent no response", client->name);
    *response = TD_TAKE(kept);
    return TD_OK;
}
