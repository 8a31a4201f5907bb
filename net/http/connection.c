#include "net/http/connection.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "net/socket.h"

enum { BUFFER_BYTES = 64 << 10, RESPONSE_HEAD_BYTES = 512, LINGER_SECONDS = 1 };

/* ---- Sending ---- */

td_status td_http_connection_say(td_http_connection *connection, const void *bytes,
                                 size_t len_bytes) {
    TD_TRY(td_buffer_reserve(&connection->out, len_bytes));
    td_buffer_put(&connection->out, bytes, len_bytes);
    return TD_OK;
}

static bool unsent(const td_http_connection *connection) {
    return td_buffer_size(&connection->out) ||
           (connection->tls.ssl && td_grpc_tls_unsent(&connection->tls));
}

static td_status flush(td_http_connection *connection) {
    size_t before = td_buffer_size(&connection->out);
    bool moved = false;
    if (connection->tls.ssl)
        TD_TRY(td_grpc_tls_send(&connection->tls, connection->fd, &connection->out, &moved));
    else if (before)
        TD_TRY(td_socket_send(connection->fd, &connection->out, &moved));
    if (before && moved)
        td_http_moved(connection, before - td_buffer_size(&connection->out));
    return TD_OK;
}

static void put_head(td_http_connection *connection, const td_http_response *response, bool ends) {
    td_http_call *call = &connection->call;
    char head[RESPONSE_HEAD_BYTES], length[64] = "";
    call->in_chunks = !ends && connection->parser.http_minor;
    connection->last |= !ends && !call->in_chunks;
    if (ends)
        snprintf(length, sizeof length, "Content-Length: %zu\r\n", response->body_bytes);
    int head_bytes =
        snprintf(head, sizeof head,
                 "HTTP/1.1 %u %s\r\nContent-Type: %s\r\n%sCache-Control: no-store\r\n"
                 "X-Content-Type-Options: nosniff\r\n%s%s\r\n",
                 response->status, http_status_str(response->status), response->content_type,
                 call->in_chunks ? "Transfer-Encoding: chunked\r\n" : length,
                 response->headers ? response->headers : "",
                 connection->last ? "Connection: close\r\n" : "");
    td_buffer_put(&connection->out, head, (size_t)head_bytes);
}

static void put_text(td_buffer *out, const char *text) {
    td_buffer_put(out, text, strlen(text));
}

static td_status queue(td_http_connection *connection, const td_http_response *response,
                       bool ends) {
    td_http_call *call = &connection->call;
    td_buffer *out = &connection->out;
    size_t body_bytes = call->request.method == HTTP_HEAD ? 0 : response->body_bytes;
    char size[32];
    snprintf(size, sizeof size, "%zx\r\n", body_bytes);
    TD_TRY(td_http_hold(connection, body_bytes));
    TD_TRY(td_buffer_reserve(out, RESPONSE_HEAD_BYTES + sizeof size + body_bytes));
    if (!call->has_sent)
        put_head(connection, response, ends);
    call->has_sent = true;
    put_text(out, call->in_chunks && body_bytes ? size : "");
    td_buffer_put(out, response->body, body_bytes);
    put_text(out, call->in_chunks && body_bytes ? "\r\n" : "");
    put_text(out, call->in_chunks && ends ? "0\r\n\r\n" : "");
    return TD_OK;
}

bool td_http_send(td_http_call *call, const td_http_response *part) {
    td_http_connection *connection = TD_CONTAINER(call, td_http_connection, call);
    if (unsent(connection) || queue(connection, part, false).code)
        return false;
    td_watch_want(&connection->watch, UV_WRITABLE);
    return true;
}

bool td_http_has_sent(const td_http_call *call) {
    return call->has_sent;
}

bool td_http_reply(td_http_call *call, const td_http_response *response) {
    td_http_connection *connection = TD_CONTAINER(call, td_http_connection, call);
    call->cancelled = NULL;
    connection->phase = TD_HTTP_SENDING;
    td_http_moved(connection, 0);
    td_watch_want(&connection->watch, UV_WRITABLE);
    td_status status = queue(connection, response, true);
    if (status.code && response->status == HTTP_STATUS_OK)
        td_http_request_refuse(connection, status);
    else if (status.code)
        connection->last = true;
    return !status.code;
}

void td_http_defer(td_http_call *call, void (*cancelled)(void *context), void *context) {
    call->cancelled = cancelled;
    call->context = context;
}

/* ---- Ending ---- */

static void release(td_watch *watch) {
    free(TD_CONTAINER(watch, td_http_connection, watch));
}

static void cancel(td_http_call *call) {
    if (call->cancelled)
        TD_TAKE(call->cancelled)(call->context);
}

static void disconnect(td_http_connection *connection) {
    cancel(&connection->call);
    td_http_request_reset(connection);
    td_http_release(connection);
    td_watch_close(&connection->watch, release);
    td_grpc_tls_clear(&connection->tls);
    td_socket_drop(&connection->fd);
    td_buffer_clear(&connection->in);
    td_buffer_clear(&connection->out);
    td_http_forget(connection);
}

/* A port check, which connects and leaves, is no refusal. */
static void disconnect_because(td_http_connection *connection, const td_error *error) {
    td_status ignored = flush(connection); /* an answer or a TLS alert tells the caller why */
    ignored = td_error_raise(error);
    (void)ignored;
    if (error->code != TD_EUNAVAILABLE && !connection->greeted)
        td_http_refused(connection->server, connection->address);
    disconnect(connection);
}

void td_http_connection_end(td_http_connection *connection, td_status why) {
    td_error error;
    td_error_save(&error, why);
    cancel(&connection->call);
    if (connection->phase == TD_HTTP_RECEIVING || connection->phase == TD_HTTP_WORKING)
        td_http_request_refuse(connection, td_error_raise(&error));
    disconnect_because(connection, &error);
}

/* Anything that reaches a closed TCP socket makes it drop what it has not yet sent, and many
 * clients read an answer only once they have sent all. */
static void linger(td_http_connection *connection) {
    shutdown(connection->fd, SHUT_WR);
    connection->phase = TD_HTTP_LINGERING;
    td_watch_set_timer(&connection->watch, LINGER_SECONDS);
}

static td_status discard(td_http_connection *connection) {
    bool moved = false;
    td_wipe(connection->in.bytes, connection->in.end);
    connection->in.begin = connection->in.end = 0;
    TD_TRY(td_socket_receive(connection->fd, &connection->in, &moved));
    if (moved && td_clock_seconds() - connection->active_at <
                     connection->server->options.limits.handshake_seconds)
        td_watch_set_timer(&connection->watch, LINGER_SECONDS);
    return TD_OK;
}

/* ---- Running ---- */

static void on_timer(td_watch *watch) {
    td_http_connection *connection = TD_CONTAINER(watch, td_http_connection, watch);
    const td_http_options *options = &connection->server->options;
    double limit = options->limits.idle_seconds;
    double idle =
        connection->phase == TD_HTTP_WORKING ? 0 : td_clock_seconds() - connection->active_at;
    if (connection->phase == TD_HTTP_LINGERING || options->public_pages)
        disconnect(connection);
    else if (!connection->greeted)
        td_http_connection_end(connection,
                               td_fail(TD_EDEADLINE,
                                       "it sent no request within %g s (limits.handshake_seconds)",
                                       options->limits.handshake_seconds));
    else if (idle < limit)
        td_watch_set_timer(watch, limit - idle);
    else
        td_http_connection_end(
            connection,
            td_fail(TD_EUNAVAILABLE, "nothing moved for %g s (limits.idle_seconds)", limit));
}

/* Reads the socket once at most, and only when all that came before is used. */
static td_status receive(td_http_connection *connection) {
    td_grpc_tls *tls = &connection->tls;
    for (bool read = false, moved = false; connection->phase <= TD_HTTP_RECEIVING;) {
        if (tls->ssl && !td_buffer_size(&connection->in))
            TD_TRY(td_grpc_tls_decrypt(tls, &connection->in));
        if (td_buffer_size(&connection->in)) {
            td_http_request_read(connection);
            continue;
        }
        if (read)
            break;
        read = true;
        TD_TRY(tls->ssl ? td_grpc_tls_fill(tls, connection->fd)
                        : td_socket_receive(connection->fd, &connection->in, &moved));
    }
    return TD_OK;
}

static void end_call(td_http_connection *connection) {
    td_buffer_clear(&connection->out);
    td_http_release(connection);
    td_http_request_reset(connection);
    connection->phase = TD_HTTP_WAITING;
    if (connection->last)
        linger(connection);
}

static td_status advance(td_http_connection *connection) {
    TD_REQUIRE(connection->phase != TD_HTTP_WORKING || unsent(connection), TD_EUNAVAILABLE,
               "the caller hung up");
    TD_TRY(flush(connection));
    if (connection->phase == TD_HTTP_WORKING && !unsent(connection))
        td_http_release(connection);
    if (connection->phase == TD_HTTP_SENDING && !unsent(connection))
        end_call(connection);
    bool greeted = connection->greeted;
    TD_TRY(connection->phase == TD_HTTP_LINGERING ? discard(connection) : receive(connection));
    if (connection->greeted && !greeted && !connection->server->options.public_pages)
        td_watch_set_timer(&connection->watch, connection->server->options.limits.idle_seconds);
    TD_TRY(flush(connection));
    bool sending = connection->phase == TD_HTTP_SENDING || unsent(connection);
    td_watch_want(&connection->watch, sending                                ? UV_WRITABLE
                                      : connection->phase == TD_HTTP_WORKING ? UV_DISCONNECT
                                                                             : UV_READABLE);
    return TD_OK;
}

static void on_ready(td_watch *watch) {
    td_http_connection *connection = TD_CONTAINER(watch, td_http_connection, watch);
    td_status status = advance(connection);
    if (!status.code)
        return;
    td_error error;
    td_error_save(&error, status);
    disconnect_because(connection, &error);
}

static td_status open_connection(td_http_connection *connection) {
    const td_http_options *options = &connection->server->options;
    TD_TRY(td_buffer_reserve(&connection->in, BUFFER_BYTES));
    if (options->tls)
        TD_TRY(td_grpc_tls_init(&connection->tls, options->tls, NULL));
    TD_TRY(td_watch_attach(&connection->watch, connection->fd));
    td_watch_want(&connection->watch, UV_READABLE);
    td_watch_set_timer(&connection->watch, options->limits.handshake_seconds);
    return TD_OK;
}

td_status td_http_connection_start(td_http_server *server, int fd, const char *address) {
    td_http_connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        td_socket_drop(&fd);
        return td_fail(TD_ENOMEM, "out of memory");
    }
    connection->server = server;
    connection->fd = fd;
    connection->active_at = td_clock_seconds();
    snprintf(connection->address, sizeof connection->address, "%s", address);
    td_watch_init(&connection->watch, server->drain.timer.loop, on_ready, on_timer);
    td_http_request_reset(connection);
    TAILQ_INSERT_TAIL(&server->connections, connection, entry);
    server->counts.connections++;
    td_status status = open_connection(connection);
    if (status.code)
        disconnect(connection);
    return status;
}
