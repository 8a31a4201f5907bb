#include <stdio.h>
#include <string.h>

#include "net/grpc_connection.h"
#include "net/grpc_wire.h"

enum {
    BUFFERED_MESSAGES = 4,
    MIN_BUFFERED_BYTES = 64 << 20,
    /* Always admitted, so that a busy server still answers questions about its state. */
    SMALL_MESSAGE_BYTES = 256,
};

typedef enum { RECEIVING, HANDLING, ANSWERED } call_state;

/* Lives as long as its stream, which outlasts the answer. */
struct td_grpc_call {
    LIST_ENTRY(td_grpc_call) entry;
    td_grpc_connection *connection;
    td_watch deadline;
    int32_t stream;
    call_state state;

    char path[256];
    const td_grpc_method *method;
    bool is_post, is_grpc, names_encoding, bad_timeout;
    double timeout_seconds; /* negative for none */
    size_t header_bytes;

    td_grpc_reader request;
    td_buffer response;
    size_t buffered_bytes;
    void (*cancelled)(void *context);
    void *context;
};

static td_grpc_call *call_of(nghttp2_session *session, int32_t stream) {
    return nghttp2_session_get_stream_user_data(session, stream);
}

static void set_buffered(td_grpc_call *call, size_t len_bytes) {
    td_grpc_server *server = call->connection->server;
    server->buffered_bytes = server->buffered_bytes - call->buffered_bytes + len_bytes;
    call->buffered_bytes = len_bytes;
}

static void drop_request(td_grpc_call *call) {
    td_grpc_reader_clear(&call->request);
    set_buffered(call, 0);
}

/* ---- Answering ---- */

/* The bytes leave on the connection's next turn, since sending may end other calls. */
static void answer(td_grpc_call *call, const nghttp2_nv *headers, size_t count,
                   const nghttp2_data_provider *body) {
    nghttp2_session *session = call->connection->http.session;
    call->state = ANSWERED;
    call->cancelled = NULL;
    drop_request(call);
    set_buffered(call, td_buffer_size(&call->response));
    if (nghttp2_submit_response(session, call->stream, headers, count, body))
        nghttp2_submit_rst_stream(session, 0, call->stream, NGHTTP2_INTERNAL_ERROR);
    td_watch_want(&call->connection->watch, UV_READABLE | UV_WRITABLE);
}

void td_grpc_fail(td_grpc_call *call, td_status status) {
    char code[16], text[TD_GRPC_TEXT_BYTES];
    snprintf(code, sizeof code, "%d", td_grpc_status(status.code));
    td_grpc_escape(td_error_text(), text);
    nghttp2_nv headers[] = {
        td_http2_header(":status", "200"),
        td_http2_header("content-type", TD_GRPC_CONTENT_TYPE),
        td_http2_header("grpc-accept-encoding", "identity"),
        td_http2_header("grpc-status", code),
        td_http2_header("grpc-message", text),
    };
    answer(call, headers, TD_COUNT(headers), NULL);
}

void td_grpc_reply(td_grpc_call *call, const ProtobufCMessage *response) {
    td_status status = td_grpc_pack(response, &call->response);
    if (status.code) {
        td_grpc_fail(call, status);
        return;
    }
    nghttp2_nv headers[] = {
        td_http2_header(":status", "200"),
        td_http2_header("content-type", TD_GRPC_CONTENT_TYPE),
        td_http2_header("grpc-accept-encoding", "identity"),
    };
    nghttp2_data_provider body = td_http2_body(&call->response);
    answer(call, headers, TD_COUNT(headers), &body);
}

void td_grpc_defer(td_grpc_call *call, void (*cancelled)(void *context), void *context) {
    call->cancelled = cancelled;
    call->context = context;
}

static void cancel(td_grpc_call *call) {
    if (call->cancelled)
        TD_TAKE(call->cancelled)(call->context);
}

/* A status says why, where a bare reset would leave the caller to guess from its own clock. Only
 * a reply that is under way has to be reset. */
static void on_deadline(td_watch *deadline) {
    td_grpc_call *call = TD_CONTAINER(deadline, td_grpc_call, deadline);
    if (call->state == ANSWERED) {
        nghttp2_submit_rst_stream(call->connection->http.session, 0, call->stream, NGHTTP2_CANCEL);
        td_watch_want(&call->connection->watch, UV_READABLE | UV_WRITABLE);
        return;
    }
    cancel(call);
    td_grpc_fail(call, td_fail(TD_EDEADLINE, "the deadline of %g s passed", call->timeout_seconds));
}

/* ---- Receiving ---- */

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    td_grpc_connection *connection = TD_CONTAINER(user, td_grpc_connection, http);
    td_grpc_call *call = calloc(1, sizeof *call);
    if (!call)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    call->connection = connection;
    call->stream = frame->hd.stream_id;
    call->timeout_seconds = -1;
    td_watch_init(&call->deadline, connection->server->loop, NULL, on_deadline);
    LIST_INSERT_HEAD(&connection->calls, call, entry);
    nghttp2_session_set_stream_user_data(session, call->stream, call);
    return 0;
}

/* nghttp2 terminates both strings, and has refused any with a zero byte inside. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *key,
                     size_t key_bytes, const uint8_t *text, size_t text_bytes, uint8_t flags,
                     void *user) {
    (void)flags, (void)user;
    td_grpc_call *call = call_of(session, frame->hd.stream_id);
    if (!call || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    const char *name = (const char *)key, *value = (const char *)text;
    call->header_bytes += key_bytes + text_bytes + 32; /* as HTTP/2 counts them */
    if (!strcmp(name, ":path"))
        snprintf(call->path, sizeof call->path, "%s", value);
    else if (!strcmp(name, ":method"))
        call->is_post = !strcmp(value, "POST");
    else if (!strcmp(name, "content-type"))
        call->is_grpc = !strncmp(value, TD_GRPC_CONTENT_TYPE, strlen(TD_GRPC_CONTENT_TYPE));
    else if (!strcmp(name, "grpc-encoding"))
        call->names_encoding = strcmp(value, "identity") != 0;
    else if (!strcmp(name, "grpc-timeout"))
        call->bad_timeout = !td_grpc_timeout_parse(value, &call->timeout_seconds);
    return 0;
}

static td_status start(td_grpc_call *call) {
    if (!call->is_grpc || !call->is_post) {
        nghttp2_nv status = td_http2_header(":status", call->is_grpc ? "405" : "415");
        answer(call, &status, 1, NULL);
        return TD_OK;
    }
    TD_REQUIRE(call->header_bytes <= TD_HTTP2_HEADER_LIST_BYTES, TD_ELIMIT,
               "the headers have %zu bytes; the limit is %d", call->header_bytes,
               TD_HTTP2_HEADER_LIST_BYTES);
    TD_REQUIRE(!call->bad_timeout, TD_EINTERNAL, "grpc-timeout is malformed");
    const td_grpc_options *options = &call->connection->server->options;
    for (size_t i = 0; i < options->method_count; i++)
        if (!strcmp(options->methods[i].path, call->path))
            call->method = &options->methods[i];
    TD_REQUIRE(call->method, TD_EUNSUPPORTED, "there is no method %s", call->path);
    if (call->timeout_seconds >= 0)
        td_watch_set_timer(&call->deadline, call->timeout_seconds);
    return TD_OK;
}

static td_status admit(void *context, bool compressed, size_t len_bytes) {
    td_grpc_call *call = context;
    const td_grpc_server *server = call->connection->server;
    TD_REQUIRE(!compressed || call->names_encoding, TD_EINTERNAL,
               "the message is marked as compressed, but grpc-encoding names no method");
    TD_REQUIRE(!compressed, TD_EUNSUPPORTED, "compression is not supported; turn it off");
    size_t limit = server->options.message_bytes;
    TD_REQUIRE(len_bytes <= limit, TD_ELIMIT,
               "the request has %zu bytes; the limit on a message is %zu", len_bytes, limit);
    size_t budget = TD_MAX(BUFFERED_MESSAGES * limit, (size_t)MIN_BUFFERED_BYTES);
    TD_REQUIRE(len_bytes <= SMALL_MESSAGE_BYTES || server->buffered_bytes + len_bytes <= budget,
               TD_ELIMIT, "messages in transit would pass the limit of %zu bytes; try again",
               budget);
    set_buffered(call, len_bytes);
    return TD_OK;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t len_bytes, void *user) {
    (void)flags, (void)user;
    td_grpc_call *call = call_of(session, stream);
    if (!call || call->state != RECEIVING)
        return 0;
    td_status status = td_grpc_reader_feed(&call->request, bytes, len_bytes, admit, call);
    if (status.code)
        td_grpc_fail(call, status);
    return 0;
}

static td_status dispatch(td_grpc_call *call) {
    TD_AUTO(td_message_drop) ProtobufCMessage *request = NULL;
    TD_TRY(td_grpc_reader_unpack(&call->request, call->method->request_type, &request));
    drop_request(call);
    call->state = HANDLING;
    TD_TRY(call->method->handle(call->connection->server->options.context, call, request));
    TD_REQUIRE(call->state == ANSWERED || call->cancelled, TD_EINTERNAL, "%s gave no answer",
               call->path);
    return TD_OK;
}

static bool ends_stream(const nghttp2_frame *frame) {
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
    (void)user;
    td_grpc_call *call = call_of(session, frame->hd.stream_id);
    if (!call)
        return 0;
    td_status status = TD_OK;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        status = start(call);
    if (!status.code && call->state == RECEIVING && ends_stream(frame))
        status = dispatch(call);
    if (status.code && call->state != ANSWERED)
        td_grpc_fail(call, status);
    return 0;
}

/* ---- Ending ---- */

/* Tells a caller that is still sending to stop. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *user) {
    (void)user;
    int32_t stream = frame->hd.stream_id;
    if (ends_stream(frame) && !nghttp2_session_get_stream_remote_close(session, stream))
        nghttp2_submit_rst_stream(session, 0, stream, NGHTTP2_NO_ERROR);
    return 0;
}

static void release(td_watch *deadline) {
    free(TD_CONTAINER(deadline, td_grpc_call, deadline));
}

static void end(td_grpc_call *call) {
    cancel(call);
    LIST_REMOVE(call, entry);
    drop_request(call);
    td_buffer_clear(&call->response);
    td_watch_close(&call->deadline, release);
}

static int on_stream_closed(nghttp2_session *session, int32_t stream, uint32_t reason, void *user) {
    (void)reason, (void)user;
    td_grpc_call *call = call_of(session, stream);
    if (call)
        end(call);
    return 0;
}

void td_grpc_calls_refuse(td_grpc_connection *connection) {
    for (td_grpc_call *call = LIST_FIRST(&connection->calls); call; call = LIST_NEXT(call, entry)) {
        cancel(call);
        if (call->state != ANSWERED)
            td_grpc_fail(call, td_fail(TD_EUNAVAILABLE, "the server is shutting down"));
    }
}

void td_grpc_calls_end(td_grpc_connection *connection) {
    while (!LIST_EMPTY(&connection->calls))
        end(LIST_FIRST(&connection->calls));
}

void td_grpc_calls_subscribe(nghttp2_session_callbacks *callbacks) {
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
}
